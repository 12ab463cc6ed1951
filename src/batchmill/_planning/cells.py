"""Cells: groups of examples of nearly equal length. They depend on the data and a `Grouping`, never on a budget.

Six examples with the lengths 3 9 4 8 3 20, cut into bands at 5 and 10, make three cells, the longest first:

    cell      0     1       2
    members   5     1 3     0 2 4
    maxima    20    9       4

From here on the planner never looks at an example. It only counts how many it takes from each cell.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .. import _kernels as kernels
from .._columns.column import Array, offsets_of
from .._kernels.codes import Ints, Words
from .census import Census, chunks
from .grouping import Grouping
from .labelling import LEFT_OUT, label


@dataclass(frozen=True)
class Cells:
    """Cell c is `members[edges[c]:edges[c + 1]]`, in dataset order. A lone cell of everything needs no list.

    Cells are sorted by variant, then longest first. `maxima` has each cell's greatest length by feature.
    """

    grouping: Grouping
    members: Words | None
    edges: Ints
    variants: Ints
    maxima: dict[str, Ints]

    def __len__(self) -> int:
        return len(self.variants)

    @property
    def counts(self) -> Ints:
        return np.diff(self.edges)

    def examples(self, positions: Ints) -> Ints:
        return positions if self.members is None else self.members.take(positions).astype(np.int64)

    def covering(self, lengths: Ints) -> Ints:
        """For each cell, the greatest of `lengths` in it and the cells that a step starting there may spill into."""
        result = lengths.copy()
        for variant in np.unique(self.variants):
            own = self.variants == variant
            result[own] = np.maximum.accumulate(lengths[own][::-1])[::-1]
        return result

    def longest(self) -> Ints:
        products = [self.maxima[name] * factor for name, factor in self.grouping.by]
        return np.maximum.reduce(products) if products else np.ones(len(self), np.int64)


def make_cells(census: Census, grouping: Grouping, seen: Array | None = None) -> Cells:
    """Group the examples, leaving out those that are `seen` already."""
    if not census.count or (grouping == Grouping() and census.variants is None and seen is None):
        variants = np.zeros(min(1, census.count), np.int64)
        maxima = {name: variants for name, _ in grouping.by}
        return Cells(grouping, None, np.array([0, census.count][: len(variants) + 1]), variants, maxima)
    labels, size = label(census, grouping)
    counts, variants = np.zeros(size + 1, np.int64), np.zeros(size + 1, np.int64)
    maxima = {name: np.zeros(size + 1, np.int64) for name, _ in grouping.by}
    for part in chunks(census.count):
        own = np.minimum(labels[part], size).astype(np.int64)
        for name, most in maxima.items():
            np.maximum.at(most, own, census.lengths(name)[part].astype(np.int64))
        if census.variants is not None:
            variants[own] = census.variants[part]
        if seen is not None:
            labels[part][seen[part]], own[seen[part]] = LEFT_OUT, size
        counts += np.bincount(own, minlength=size + 1)
    edges = offsets_of(counts[:size])
    members = np.empty(edges[-1], np.uint32)
    kernels.group(labels, edges[:-1].copy(), members)
    return Cells(grouping, members, edges, variants[:size], {name: most[:size] for name, most in maxima.items()})
