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
from typing import NamedTuple

import numpy as np

from .. import _kernels as kernels
from .._columns.column import Array, as_bytes, constant, offsets_of
from .._columns.lengths import Lengths, lengths_at
from .._errors import Error
from .._kernels.codes import Ints, Shorts
from .census import Allocate, Census, by_feature
from .grouping import Grouping
from .labelling import LEFT_OUT, label, labeller
from .slices import map_slices, slices_of

_NARROW_MEMBERS = 1 << 32  # examples, up to which their numbers take four bytes


@dataclass(frozen=True)
class Cells:
    """Cell c is `members[edges[c]:edges[c + 1]]`, in dataset order. Cells are sorted by variant, then longest first.

    Attributes:
        members: None if one cell has every example. It may be a table that is checked as it is read.
        variants: Which schema each cell's members have.
        maxima: Each cell's greatest length, by feature.
    """

    grouping: Grouping
    members: Lengths | None
    edges: Ints
    variants: Ints
    maxima: dict[str, Ints]

    def __len__(self) -> int:
        return len(self.variants)

    @property
    def counts(self) -> Ints:
        """The members of each cell."""
        return np.diff(self.edges)

    def examples(self, positions: Ints) -> Ints:
        """The examples at these positions of `members`."""
        if self.members is None:
            return positions
        return lengths_at(self.members, positions)

    def covering(self, lengths: Ints) -> Ints:
        """For each cell, the greatest of `lengths` in it and the cells that a step starting there may spill into."""
        result = lengths.copy()
        for variant in set(self.variants.tolist()):
            own = self.variants == variant
            last_first = lengths[own][::-1]
            result[own] = np.maximum.accumulate(last_first)[::-1]
        return result

    def longest(self) -> Ints:
        """The length of each cell's longest member, as its grouping measures that."""
        scaled = [self.maxima[name] * factor for name, factor in self.grouping.by]
        if not scaled:
            return np.ones(len(self), np.int64)
        longest: Ints = np.maximum.reduce(scaled)
        return longest


def make_cells(census: Census, grouping: Grouping, seen: Array | None = None) -> Cells:
    """Group the examples, leaving out those that are `seen` already."""
    all_are_alike = grouping == Grouping() and census.variants is None and seen is None
    if all_are_alike or not census.count:
        return _ungrouped(census.count, grouping)
    if seen is None:
        topic = ["cells", grouping.by, grouping.style, grouping.cuts, grouping.shortest, grouping.limits]
        tables = census.cached(topic, partial(_tables, census, grouping, None))
    else:
        tables = _tables(census, grouping, seen, np.empty)
    members, edges, variants, *maxima = tables
    names = [name for name, _ in grouping.by]
    maxima_by_name = dict(zip(names, maxima, strict=True))
    return Cells(grouping, members if len(members) else None, edges.copy(), variants, maxima_by_name)


def _ungrouped(examples: int, grouping: Grouping) -> Cells:
    """One cell of all the examples, or no cell if there are none."""
    edges = np.array([0, examples] if examples else [0])
    zeros = np.zeros(len(edges) - 1, np.int64)
    return Cells(grouping, None, edges, variants=zeros, maxima={name: zeros for name, _ in grouping.by})


class _Labelled(NamedTuple):
    """Which of so many `cells` each example is in.

    Attributes:
        samples: What was labelled: the examples themselves, or one of each length.
        labels: The cell of each sample, or `LEFT_OUT`.
        weights: How many examples each sample stands for.
        labels_of: Gives the cells of a slice of the examples.
    """

    cells: int
    samples: Census
    labels: Shorts
    weights: Array
    labels_of: Callable[[slice], Shorts]


def _label_each_example(census: Census, grouping: Grouping, allocate: Allocate) -> _Labelled:
    labels = allocate(census.count, np.uint16)
    cells = label(census, grouping, census, labels)
    return _Labelled(cells, census, labels, constant(1, census.count), labels.__getitem__)


def _label_each_length(census: Census, grouping: Grouping) -> _Labelled:
    """That is enough where an example's cell follows from the length of one feature."""
    name, _ = grouping.by[0]
    distinct, weights = census.histogram(by_feature(name))
    samples = Census(census.schema, len(distinct), bounds=lambda _: (distinct, distinct), describe=str)
    labels = np.empty(len(distinct), np.uint16)
    cells = label(census, grouping, samples, labels)
    labels_of_lengths = labeller(distinct, labels)
    lengths = census.lengths(name)
    return _Labelled(cells, samples, labels, weights, lambda part: labels_of_lengths(lengths[part]))


def _tables(census: Census, grouping: Grouping, seen: Array | None, allocate: Allocate) -> list[Array]:
    """The arrays of `Cells`, as they are cached: the members, edges and variants, and then each feature's maxima."""
    one_length_decides = len(grouping.by) == 1 and seen is None and census.variants is None and not census.inexact
    if one_length_decides:
        labelled = _label_each_length(census, grouping)
    else:
        labelled = _label_each_example(census, grouping, allocate)

    spare = labelled.cells  # One more cell takes the examples that are left out. It is dropped at the end.
    counts = np.zeros(spare + 1, np.int64)
    variants = np.zeros(spare + 1, np.int64)
    maxima = np.zeros((len(grouping.by), spare + 1), np.int64)
    for part in slices_of(labelled.samples.count):
        labels = labelled.labels[part]
        cell_of = np.minimum(labels, spare).astype(np.int64)
        for (name, _), own_maxima in zip(grouping.by, maxima, strict=True):
            np.maximum.at(own_maxima, cell_of, labelled.samples.lengths(name)[part].astype(np.int64))
        if census.variants is not None:
            variants[cell_of] = census.variants[part]
        if seen is not None:  # Only now, so that a cell has the same maxima whichever of its members were seen.
            labels[seen[part]] = LEFT_OUT
            cell_of[seen[part]] = spare
        np.add.at(counts, cell_of, labelled.weights[part].astype(np.int64))

    edges = offsets_of(counts[:spare])
    members = _members(census.count, edges, labelled.labels_of, allocate)
    return [members, edges, variants[:spare], *maxima[:, :spare]]


def _members(count: int, edges: Ints, labels_of: Callable[[slice], Shorts], allocate: Allocate) -> Array:
    """A counting sort of the examples by cell. It is empty if one cell has them all."""
    if len(edges) == 2 and edges[1] == count:
        return np.zeros(0, np.uint32)
    dtype = np.uint32 if count <= _NARROW_MEMBERS else np.int64
    members = allocate(int(edges[-1]), dtype)
    next_places = edges[:-1].copy()  # in each cell
    first = 0
    for labels in map_slices("grouping by length", count, labels_of):
        if kernels.group(labels, first, next_places, edges, as_bytes(members), members.itemsize) < 0:
            raise Error("The dataset's lengths changed while they were being grouped. Read it again.")
        first += len(labels)
    return members
