"""Cells: groups of examples of nearly equal length. They depend on the data and a `Grouping`, never on a budget.

Six examples with the lengths 3 9 4 8 3 20, cut into bands at 5 and 10, make three cells, the longest first:

    cell      0     1       2
    members   5     1 3     0 2 4
    maxima    20    9       4

From here on the planner never looks at an example. It only counts how many it takes from each cell.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from .. import _kernels as kernels
from .._columns.column import Array, as_bytes, constant, offsets_of
from .._columns.lengths import Lengths, lengths_at
from .._errors import Error
from .._kernels.codes import Ints, Shorts
from .census import Allocate, Census, chunks, in_a_pass
from .grouping import Grouping
from .labelling import LEFT_OUT, label, labeller

_NARROW_MEMBERS = 1 << 32  # examples, up to which their numbers take four bytes


@dataclass(frozen=True)
class Cells:
    """Cell c is `members[edges[c]:edges[c + 1]]`, in dataset order. A lone cell of everything needs no list.

    Cells are sorted by variant, then longest first. `maxima` has each cell's greatest length by feature.
    """

    grouping: Grouping
    members: Lengths | None  # It may be a table that is checked as it is read.
    edges: Ints
    variants: Ints
    maxima: dict[str, Ints]

    def __len__(self) -> int:
        return len(self.variants)

    @property
    def counts(self) -> Ints:
        return np.diff(self.edges)

    def examples(self, positions: Ints) -> Ints:
        return positions if self.members is None else lengths_at(self.members, positions)

    def covering(self, lengths: Ints) -> Ints:
        """For each cell, the greatest of `lengths` in it and the cells that a step starting there may spill into."""
        result = lengths.copy()
        for variant in set(self.variants.tolist()):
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
    if seen is None:
        topic = ["cells", grouping.by, grouping.style, grouping.cuts, grouping.shortest, grouping.limits]
        members, edges, variants, *most = census.kept(topic, partial(_tables, census, grouping, None))
    else:
        members, edges, variants, *most = _tables(census, grouping, seen, np.empty)
    maxima = {name: each for (name, _), each in zip(grouping.by, most, strict=True)}
    return Cells(grouping, members if len(members) else None, edges.copy(), variants, maxima)


def _tables(census: Census, grouping: Grouping, seen: Array | None, allocate: Allocate) -> list[Array]:
    """The members, edges and variants, and then each feature's maxima.

    Where an example's cell follows from one length, it is enough to label each distinct length.
    """
    if len(grouping.by) == 1 and seen is None and census.variants is None and not census.inexact:
        ((name, _),) = grouping.by
        distinct, weights = census.histogram(((name, 1),))
        subjects = Census(census.schema, len(distinct), lambda _: (distinct, distinct), str)
        size = label(census, grouping, subjects, labels := np.empty(len(distinct), np.uint16))
        of_lengths = labeller(distinct, labels)
        labels_of: Callable[[slice], Shorts] = partial(_labels_by_length, census.lengths(name), of_lengths)
    else:
        subjects, weights = census, constant(1, census.count)
        size = label(census, grouping, census, labels := allocate(census.count, np.uint16))
        labels_of = labels.__getitem__
    counts, variants, *maxima = np.zeros((2 + len(grouping.by), size + 1), np.int64)
    for part in chunks(subjects.count):
        own = np.minimum(labels[part], size).astype(np.int64)
        for (name, _), most in zip(grouping.by, maxima, strict=True):
            np.maximum.at(most, own, subjects.lengths(name)[part].astype(np.int64))
        if census.variants is not None:
            variants[own] = census.variants[part]
        if seen is not None:
            labels[part][seen[part]], own[seen[part]] = LEFT_OUT, size
        np.add.at(counts, own, weights[part].astype(np.int64))
    edges = offsets_of(counts[:size])
    return [_members(census.count, edges, labels_of, allocate), edges, variants[:size], *(m[:size] for m in maxima)]


def _labels_by_length(lengths: Lengths, of_lengths: Callable[[Array], Shorts], part: slice) -> Shorts:
    return of_lengths(lengths[part])


def _members(count: int, edges: Ints, labels_of: Callable[[slice], Shorts], allocate: Allocate) -> Array:
    """A counting sort of the examples by cell. It is empty if one cell has them all."""
    if len(edges) == 2 and edges[1] == count:
        return np.zeros(0, np.uint32)
    members, cursors = allocate(int(edges[-1]), np.uint32 if count <= _NARROW_MEMBERS else np.int64), edges[:-1].copy()
    first = 0
    for labels in in_a_pass("grouping by length", count, labels_of):
        if kernels.group(labels, first, cursors, edges, as_bytes(members), members.itemsize) < 0:
            raise Error("The dataset's lengths changed while they were being grouped. Read it again.")
        first += len(labels)
    return members
