"""A blend as the user asked for it, before any policy is known."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..._errors import Error, whole_number
from ..._sources.mixture import Mixture
from ..._sources.source import Source
from ..._text import counted


class Stage(NamedTuple):
    """From that token of the run on, the sources have these shares, which add up to 1."""

    start: int
    shares: dict[str, float]


def token_count(name: str, value: Any, least: int = 1) -> int:
    """People write 1e12."""
    is_whole = isinstance(value, float) and value.is_integer()
    return whole_number(name, int(value) if is_whole else value, least)


def checked_stages(what: str, given: Any) -> list[tuple[int, Any]]:
    """A schedule's values, each with its first token."""
    are_pairs = isinstance(given, Sequence) and all(isinstance(each, Sequence) and len(each) == 2 for each in given)
    if not (are_pairs and given):
        raise Error(f"{what} takes one value, or a list of (token, value), not {given!r:.60}.")
    stages: list[tuple[int, Any]] = []
    for token, value in given:
        start = token_count("A stage's first token", token, 0)
        is_in_order = start > stages[-1][0] if stages else start == 0
        if not is_in_order:
            raise Error(f"Stages must be in order and start at token 0, but stage {len(stages)} starts at {start:,}.")
        stages.append((start, value))
    return stages


@dataclass(frozen=True, repr=False)
class Blend:
    """What `blend` returns: a training run, for `Loader`.

    >>> bm.blend({"web": bm.from_arrays({"input_ids": [[1, 2]]})}, weights={"web": 1}, tokens=100)
    <Blend of 100 tokens from 1 source in 1 stage>
    """

    _sources: dict[str, Source]
    _joined: Mixture  # all the examples of the sources, end to end
    _stages: list[Stage]
    _tokens: int  # in the whole run
    _max_passes: float | None
    _pool: int | None  # the tokens of the run that are shuffled together
    _by: str | None  # the feature whose tokens are counted, if the user chose one

    def _has_weight(self, name: str) -> bool:
        """Whether that source gets a share in any stage."""
        return any(stage.shares.get(name) for stage in self._stages)

    def __repr__(self) -> str:
        sources = counted(len(self._sources), "source")
        stages = counted(len(self._stages), "stage")
        return f"<Blend of {self._tokens:,} tokens from {sources} in {stages}>"
