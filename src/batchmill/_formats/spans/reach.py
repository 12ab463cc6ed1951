"""All the bytes of each example, in formats that keep an example's columns together.

A column may rely on the others: on their sizes, or because the index holds values that were parsed from them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..._columns.column import Array, compact
from ..._kernels.codes import Ints
from ..._schema import array_dtype, element_values
from ..._storage.fileset import FileSet
from .index import FileIndex


@dataclass(frozen=True)
class Reach:
    files: FileSet
    starts: Array
    stops: Array

    def check(self, examples: Ints, file_of: Ints) -> None:
        self.files.check(file_of, self.starts[examples].astype(np.int64), self.stops[examples].astype(np.int64))


def reach_of(files: FileSet, indexes: Sequence[FileIndex]) -> Reach | None:
    """None unless an index is in doubt."""
    if not any(index.is_doubted for index in indexes):
        return None
    starts, stops = zip(*map(_ends, indexes), strict=True)
    return Reach(files, np.concatenate(starts), np.concatenate(stops))


def _ends(index: FileIndex) -> tuple[Array, Array]:
    lows = np.full(index.count, index.size)
    highs = np.zeros(index.count, np.int64)
    for spans in index.columns.values():
        if spans.inline is not None:
            continue
        starts = spans.starts.astype(np.int64)
        if spans.sizes is None:
            element_bytes = array_dtype(spans.feature).itemsize * element_values(spans.feature)
            sizes = spans.lengths.astype(np.int64) * element_bytes
        else:
            sizes = spans.sizes.astype(np.int64)
        own: slice | Array = slice(None)
        if spans.examples is not None:
            own = spans.examples
            starts = starts[:-1]
            sizes = sizes[:-1]
        lows[own] = np.where(starts > 0, np.minimum(lows[own], starts), lows[own])  # A missing member starts at 0.
        highs[own] = np.maximum(highs[own], starts + sizes)
    is_placed = highs > 0
    return compact(np.where(is_placed, lows, 0)), compact(np.where(is_placed, highs, index.size))
