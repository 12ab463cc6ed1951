"""Cells: groups of examples of nearly equal length. They depend on the data and a `Grouping`, never on a budget."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from .. import _kernels as kernels
from .._columns.column import Array, offsets_of
from .._errors import Error
from .._kernels.codes import Ints, Shorts, Words
from . import bands
from .census import By, Census, chunks, merged

MAX_CELLS = 6000  # so that their cursors fit in a small state
MAX_EXAMPLES = (1 << 32) - 1
_LEFT_OUT = 0xFFFF
_LOOKED_UP = 1 << 20  # Up to this length, bands come from a table.
_SAMPLE = 1 << 16


@dataclass(frozen=True)
class Grouping:
    """Which examples are kept, and how they form cells: at the given `cuts`, or in bands fitted to the data."""

    by: By = ()
    style: Literal["cuts", "buckets", "packing"] = "cuts"
    cuts: tuple[int, ...] = ()
    shortest: int = 0
    limits: tuple[tuple[By, int], ...] = ()  # An example is dropped if it is over any of these.

    def reduced(self, census: Census) -> Grouping:
        """Without what makes no difference to this data, so that equal cells have equal groupings."""
        if not self.by:
            return Grouping()
        lengths = census.histogram(self.by)[0]
        cuts = {int(lengths[i]) for i in np.searchsorted(lengths, self.cuts) if 0 < i < len(lengths)}
        limits = tuple((by, limit) for by, limit in self.limits if (census.histogram(by)[0] > limit).any())
        return replace(self, cuts=tuple(sorted(cuts)), limits=limits)

    def drops(self, census: Census, part: slice | Ints) -> tuple[Array, Array]:
        """Which examples are too short, and which too long, in every epoch."""
        short = census.longest(self.by, part) < self.shortest
        long = np.zeros_like(short)
        for by, limit in self.limits:
            long |= census.longest(by, part, least=True) > limit
        return short, long & ~short

    @property
    def filters(self) -> bool:
        return bool(self.shortest or self.limits)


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
    if census.count > MAX_EXAMPLES:
        raise Error(f"The dataset has {census.count:,} examples; the limit is {MAX_EXAMPLES:,}.")
    if not census.count or (grouping == Grouping() and census.kinds is None and seen is None):
        kinds = np.zeros(min(1, census.count), np.int64)
        maxima = {name: kinds for name, _ in grouping.by}
        return Cells(grouping, None, np.array([0, census.count][: len(kinds) + 1]), kinds, maxima)
    labels, size = _label(census, grouping)
    counts, kinds = np.zeros(size + 1, np.int64), np.zeros(size + 1, np.int64)
    maxima = {name: np.zeros(size + 1, np.int64) for name, _ in grouping.by}
    for part in chunks(census.count):
        own = np.minimum(labels[part], size).astype(np.int64)
        for name, most in maxima.items():
            np.maximum.at(most, own, census.lengths(name)[part].astype(np.int64))
        if census.kinds is not None:
            kinds[own] = census.kinds[part]
        if seen is not None:
            labels[part][seen[part]], own[seen[part]] = _LEFT_OUT, size
        counts += np.bincount(own, minlength=size + 1)
    edges = offsets_of(counts[:size])
    members = np.empty(edges[-1], np.uint32)
    kernels.group(labels, edges[:-1].copy(), members)
    return Cells(grouping, members, edges, kinds[:size], {name: most[:size] for name, most in maxima.items()})


def _label(census: Census, grouping: Grouping) -> tuple[Shorts, int]:
    """Each example's cell, and the number of cells: with the finest bands that do not make too many."""
    if grouping.style == "cuts":
        if (labelled := _try_cuts(census, grouping, [], list(grouping.cuts))) is None:
            raise Error(f"The policy makes more than {MAX_CELLS:,} buckets, which is the limit.")
        return labelled
    names = _most_padded(census, grouping.by)[: 3 if grouping.style == "packing" else 2]
    histogram = merged(census.histogram(((name, 1),)) for name, _ in grouping.by)
    cuts_at: Callable[[int], list[int]] = partial(bands.bucket_cuts, histogram)
    if grouping.style == "packing":
        cuts_at = partial(bands.packing_cuts, histogram, features=max(1, len(names)))
    names = names if len(grouping.by) > 1 else []
    part = slice(0, census.count, census.count // _SAMPLE + 1)
    axes = [census.longest(grouping.by, part), *(census.lengths(name)[part] for name in names)]

    def sample_fits(level: int) -> bool:
        cuts, keys = cuts_at(level), np.zeros(len(axes[0]), np.int64)
        for axis in axes if len(cuts) < MAX_CELLS else ():
            keys = keys * (len(cuts) + 1) + np.searchsorted(cuts, axis, "right")
        return len(cuts) < MAX_CELLS and int(np.count_nonzero(np.diff(np.sort(keys)))) < MAX_CELLS

    first = 0 if sample_fits(0) else bisect_left(range(bands.LEVELS), True, key=sample_fits)
    for level in range(first, bands.LEVELS):
        if labelled := _try_cuts(census, grouping, names, cuts_at(level)):
            return labelled
    return _label(census, replace(grouping, style="cuts"))


def _most_padded(census: Census, by: By) -> list[str]:
    """The features whose lengths vary, those that would be padded most first."""
    padding = {}
    for name, _ in by:
        lengths, counts = census.histogram(((name, 1),))
        padding[name] = int((lengths[-1] - lengths) @ counts)
    return sorted((name for name in padding if padding[name]), key=lambda name: -padding[name])


def _try_cuts(census: Census, grouping: Grouping, names: list[str], cuts: list[int]) -> tuple[Shorts, int] | None:
    """Start from kinds, and split by the band of the longest feature, then by that of each named one."""
    labels = np.zeros(census.count, np.uint16) if census.kinds is None else census.kinds.astype(np.uint16)
    ranks, width = np.arange(int(labels.max()) + 1), len(cuts) + 1  # where each label stands in the order of cells
    if len(ranks) * width > MAX_CELLS**2:
        return None
    for part in chunks(census.count) if grouping.filters else ():
        labels[part][np.logical_or(*grouping.drops(census, part))] = _LEFT_OUT
    searched = bool(cuts) and cuts[-1] > _LOOKED_UP
    bands = np.arange(width) if searched else np.searchsorted(cuts, np.arange(max(cuts, default=0) + 1), "right")
    for name in (None, *names):
        table, count, rows = np.zeros(len(ranks) * width, np.uint16), 0, ranks * width
        order = len(cuts) - bands if name is None else bands
        for part in chunks(census.count):
            lengths = census.longest(grouping.by if name is None else ((name, 1),), part)
            lengths = np.searchsorted(cuts, lengths, "right") if searched else lengths
            if (count := kernels.refine(labels[part], lengths, order, rows, table, count, MAX_CELLS)) < 0:
                return None
        ranks = np.argsort(table[table > 0])
    final = np.full(_LEFT_OUT + 1, _LEFT_OUT, np.uint16)
    final[: len(ranks)] = ranks
    for part in chunks(census.count):
        labels[part] = final.take(labels[part])
    return labels, len(ranks)
