"""Cells: groups of examples of nearly equal length. They depend on the data and a `Grouping`, never on a budget."""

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

    Cells are sorted by kind, then longest first. `maxima` has each cell's greatest length by feature.
    """

    grouping: Grouping
    members: Words | None
    edges: Ints
    kinds: Ints
    maxima: dict[str, Ints]

    def __len__(self) -> int:
        return len(self.kinds)

    @property
    def counts(self) -> Ints:
        return np.diff(self.edges)

    def examples(self, positions: Ints) -> Ints:
        return positions if self.members is None else self.members.take(positions).astype(np.int64)

    def covering(self, lengths: Ints) -> Ints:
        """For each cell, the greatest of `lengths` in it and the cells that a step starting there may spill into."""
        result = lengths.copy()
        for kind in np.unique(self.kinds):
            own = self.kinds == kind
            result[own] = np.maximum.accumulate(lengths[own][::-1])[::-1]
        return result

    def longest(self) -> Ints:
        products = [self.maxima[name] * factor for name, factor in self.grouping.by]
        return np.maximum.reduce(products) if products else np.ones(len(self), np.int64)


def make_cells(census: Census, grouping: Grouping, seen: Array | None = None) -> Cells:
    """Group the examples, leaving out those that are `seen` already."""
    if not census.count or (grouping == Grouping() and census.kinds is None and seen is None):
        kinds = np.zeros(min(1, census.count), np.int64)
        maxima = {name: kinds for name, _ in grouping.by}
        return Cells(grouping, None, np.array([0, census.count][: len(kinds) + 1]), kinds, maxima)
    labels, size = label(census, grouping)
    counts, kinds = np.zeros(size + 1, np.int64), np.zeros(size + 1, np.int64)
    maxima = {name: np.zeros(size + 1, np.int64) for name, _ in grouping.by}
    for part in chunks(census.count):
        own = np.minimum(labels[part], size).astype(np.int64)
        for name, most in maxima.items():
            np.maximum.at(most, own, census.lengths(name)[part].astype(np.int64))
        if census.kinds is not None:
            kinds[own] = census.kinds[part]
        if seen is not None:
            labels[part][seen[part]], own[seen[part]] = LEFT_OUT, size
        counts += np.bincount(own, minlength=size + 1)
    edges = offsets_of(counts[:size])
    members = np.empty(edges[-1], np.uint32)
    kernels.group(labels, edges[:-1].copy(), members)
    return Cells(grouping, members, edges, kinds[:size], {name: most[:size] for name, most in maxima.items()})
