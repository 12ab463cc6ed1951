"""Giving each example the number of its cell."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np

from .. import _kernels as kernels
from .._columns.column import Array
from .._errors import Error
from .._kernels.codes import Ints, Shorts
from . import bands
from .census import By, Census, Histogram, chunks, merged
from .grouping import Grouping

MAX_CELLS = 6000  # so that their cursors fit in a small state
LEFT_OUT = 0xFFFF
_LOOKED_UP = 1 << 20  # Up to this length, bands come from a table.
_SAMPLE = 1 << 16


def label(census: Census, grouping: Grouping, subjects: Census, labels: Shorts) -> int:
    """Give each of the `subjects` its cell, and return the number of cells: with the finest bands that fit the limit.

    They are the census's own examples, or stand for all that differ.
    """
    if grouping.style == "cuts":
        if (size := _try_cuts(subjects, grouping, [], list(grouping.cuts), labels)) is None:
            raise Error(f"The policy makes more than {MAX_CELLS:,} buckets, which is the limit.")
        return size
    names = _most_padded(census, grouping.by)[: 3 if grouping.style == "packing" else 2]
    histogram = merged(_scaled(census.histogram(((name, 1),)), factor) for name, factor in grouping.by)
    cuts_at: Callable[[int], list[int]] = partial(bands.bucket_cuts, histogram)
    if grouping.style == "packing":
        cuts_at = partial(bands.packing_cuts, histogram, features=max(1, len(names)))
    cuts_at = cache(cuts_at)
    names = names if len(grouping.by) > 1 else []
    part, factors = slice(0, subjects.count, subjects.count // _SAMPLE + 1), dict(grouping.by)
    axes = [subjects.longest(grouping.by, part), *(subjects.longest(((name, factors[name]),), part) for name in names)]

    def sample_fits(level: int) -> bool:
        if len(cuts := cuts_at(level)) >= MAX_CELLS:
            return False
        keys = np.zeros(len(axes[0]), np.int64)
        for axis in axes:
            keys = keys * (len(cuts) + 1) + np.searchsorted(cuts, axis, "right")
        return int(np.count_nonzero(np.diff(np.sort(keys)))) < MAX_CELLS

    first = 0 if sample_fits(0) else bisect_left(range(bands.LEVELS), True, key=sample_fits)
    for level in range(first, bands.LEVELS):
        if (size := _try_cuts(subjects, grouping, names, cuts_at(level), labels)) is not None:
            return size
    return label(census, replace(grouping, style="cuts"), subjects, labels)


def _scaled(histogram: Histogram, factor: int) -> Histogram:
    return histogram[0] * factor, histogram[1]


def _most_padded(census: Census, by: By) -> list[str]:
    """The features whose lengths vary, those that would be padded most first."""
    padding = {}
    for name, _ in by:
        lengths, counts = census.histogram(((name, 1),))
        padding[name] = int((lengths[-1] - lengths) @ counts)
    return sorted((name for name in padding if padding[name]), key=lambda name: -padding[name])


def _try_cuts(census: Census, grouping: Grouping, names: list[str], cuts: list[int], labels: Shorts) -> int | None:
    """Start from variants, and split by the band of the longest feature, then by that of each named one."""
    labels[:] = 0 if census.variants is None else census.variants
    ranks, width = np.arange(int(labels.max()) + 1), len(cuts) + 1  # where each label stands in the order of cells
    if len(ranks) * width > MAX_CELLS**2:
        return None
    if grouping.filters:
        for part in chunks(census.count):
            labels[part][np.logical_or(*grouping.drops(census, part))] = LEFT_OUT
    searched = bool(cuts) and cuts[-1] > _LOOKED_UP
    bands = np.arange(width) if searched else np.searchsorted(cuts, np.arange(max(cuts, default=0) + 1), "right")
    for name in (None, *names):
        table, count, rows = np.zeros(len(ranks) * width, np.uint16), 0, ranks * width
        order = len(cuts) - bands if name is None else bands
        for part in chunks(census.count):
            lengths = census.longest(grouping.by if name is None else ((name, dict(grouping.by)[name]),), part)
            lengths = np.searchsorted(cuts, lengths, "right") if searched else lengths
            if (count := kernels.refine(labels[part], lengths, order, rows, table, count, MAX_CELLS)) < 0:
                return None
        ranks = np.argsort(table[table > 0])
    final = np.full(LEFT_OUT + 1, LEFT_OUT, np.uint16)
    final[: len(ranks)] = ranks
    for part in chunks(census.count):
        labels[part] = final.take(labels[part])
    return len(ranks)


def labeller(distinct: Ints, labels: Shorts) -> Callable[[Array], Shorts]:
    """A function that gives lengths the `labels` that the `distinct` ones have."""
    if distinct[-1] > _LOOKED_UP:
        return lambda lengths: labels.take(distinct.searchsorted(lengths), mode="clip")
    table = np.full(distinct[-1] + 1, LEFT_OUT, np.uint16)
    table[distinct] = labels
    return lambda lengths: table.take(lengths, mode="clip")
