"""The options `--then` and `--skip-steps`, by which a run changes as it goes."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from typing import Any

from .._errors import Error, one_of
from .._loading.stages import Stage
from .batching import PolicyOptions
from .options import one_number, pairs

_CHANGEABLE = (
    "chunk",
    "pack",
    "max-tokens",
    "batch-size",
    "batches-per-step",
    "overlap",
    "max-segments",
    "segment-multiple",
    "max-length",
    "too-long",
)


def stages_of(batching: PolicyOptions, batches_per_step: int | None, later: list[str]) -> list[Stage]:
    """Each of the `later` changes keeps the options that it does not name."""
    stages = [Stage(0, batching.policy(), batches_per_step)]
    for text in later:
        token, changes = _parsed(text)
        batches_per_step = changes.pop("batches_per_step", batches_per_step)
        batching = _changed(batching, changes)
        try:
            stages.append(Stage(token, batching.policy(), batches_per_step))
        except Error as error:
            raise Error(f"From token {token:,}: {error}") from None
    return stages


def _parsed(text: str) -> tuple[int, dict[str, Any]]:
    token, _, listed = text.partition(":")
    if not listed:
        raise Error(f"--then takes TOKEN:OPTION=VALUE,..., as in 9e11:chunk=32768,batch-size=1, not {text!r}.")
    changes: dict[str, Any] = {}
    for option, value in pairs("--then", listed.split(",")).items():
        one_of("option for --then", option, _CHANGEABLE)
        name = option.replace("-", "_")
        if option == "too-long":
            changes[name] = value
        else:
            changes[name] = one_number(f"{option} in --then", value)
    return one_number("--then", token), changes


def _changed(batching: PolicyOptions, changes: dict[str, Any]) -> PolicyOptions:
    """Another kind of policy starts from its own defaults, except that `Pack` and `Chunk` hand on their rows."""
    is_bucketing = batching.chunk is None and batching.pack is None and batching.batch_size is None
    if "max_tokens" in changes and not is_bucketing:
        return PolicyOptions(**changes)
    if any(kind in changes and getattr(batching, kind) is None for kind in ("chunk", "pack")):
        batching = PolicyOptions(batch_size=batching.batch_size)
    return replace(batching, **changes)


def steps_in(text: str) -> Iterable[int]:
    """Step numbers, and ranges that include both ends, as in 7,100-119."""
    ranges = []
    for part in text.split(","):
        first, dash, last = part.partition("-")
        if not dash:
            last = first
        if not (first.isdecimal() and last.isdecimal() and int(first) <= int(last)):
            raise Error(f"--skip-steps takes steps and ranges of them, as in 7,100-119, not {part!r}.")
        ranges.append(range(int(first), int(last) + 1))
    if len(ranges) == 1:
        return ranges[0]
    return chain.from_iterable(ranges)
