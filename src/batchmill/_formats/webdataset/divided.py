"""Examples whose members lie in two tars, and so come as two halves.

Keys often start again in each tar, so a key that two tars share shows nothing. But two examples with one key and no
extension in common are halves. Only each tar's first and last example are compared, which finds tars that were cut by
size, and tars of images beside tars of their captions.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..._schema import array_dtype
from ..spans.index import FRAME, FileIndex, Spans, looked_up
from .indexing import NO_CLASS


class Divided(NamedTuple):
    """The members of `key` lie in the tars with these numbers."""

    key: str
    first_tar: int
    second_tar: int


def first_divided(indexes: Sequence[FileIndex], present: Mapping[str, int]) -> Divided | None:
    """`present` counts the examples that have each feature, in all the tars."""
    total = sum(index.count for index in indexes)
    if any(count == total for name, count in present.items() if name != "key"):
        return None  # All examples have that extension in common.
    seen: dict[str, tuple[int, set[str]]] = {}  # by key, the last tar that had it, and its extensions there
    for tar, index in enumerate(indexes):
        if not index.count:
            continue
        for example in (0, index.count - 1):
            key = _key_of(index.columns["key"], example)
            extensions = _extensions_of(index, example)
            other_tar, others = seen.get(key, (tar, set()))
            if other_tar != tar and others and extensions and others.isdisjoint(extensions):
                return Divided(key, other_tar, tar)
            seen[key] = tar, extensions
    return None


def _key_of(keys: Spans, example: int) -> str:
    assert keys.inline is not None
    assert keys.sizes is not None
    frame = keys.inline[int(keys.starts[example]) :][: int(keys.sizes[example])]
    return frame[FRAME.size :].tobytes().decode()


def _extensions_of(index: FileIndex, example: int) -> set[str]:
    extensions = set()
    for name, spans in index.columns.items():
        if spans.inline is None:
            is_there = _start_of(spans, example) > 0  # A header comes before any member's bytes.
        elif name == "key" or name.startswith("json."):
            continue
        else:
            label = np.frombuffer(spans.inline, array_dtype(spans.feature), 1, _start_of(spans, example))
            is_there = label[0] != NO_CLASS
        if is_there:
            extensions.add(name)
    return extensions


def _start_of(spans: Spans, example: int) -> int:
    if spans.examples is None:
        return int(spans.starts[example])
    return int(looked_up(spans.examples, spans.starts, np.array([example]))[0])
