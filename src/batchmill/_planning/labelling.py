"""Giving each example the number of its cell."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from .. import _kernels as kernels
from .._errors import Error
from .._kernels.codes import Shorts
from . import bands
from .census import By, Census, chunks, merged
from .grouping import Grouping

MAX_CELLS = 6000  # so that their cursors fit in a small state
LEFT_OUT = 0xFFFF
_LOOKED_UP = 1 << 20  # Up to this length, bands come from a table.
_SAMPLE = 1 << 16


def label(census: Census, grouping: Grouping) -> tuple[Shorts, int]:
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
        if len(cuts := cuts_at(level)) >= MAX_CELLS:
            return False
        keys = np.zeros(len(axes[0]), np.int64)
        for axis in axes:
            keys = keys * (len(cuts) + 1) + np.searchsorted(cuts, axis, "right")
        return int(np.count_nonzero(np.diff(np.sort(keys)))) < MAX_CELLS

    first = 0 if sample_fits(0) else bisect_left(range(bands.LEVELS), True, key=sample_fits)
    for level in range(first, bands.LEVELS):
        if labelled := _try_cuts(census, grouping, names, cuts_at(level)):
            return labelled
    return label(census, replace(grouping, style="cuts"))


def _most_padded(census: Census, by: By) -> list[str]:
    """The features whose lengths vary, those that would be padded most first."""
    padding = {}
    for name, _ in by:
        lengths, counts = census.histogram(((name, 1),))
        padding[name] = int((lengths[-1] - lengths) @ counts)
    return sorted((name for name in padding if padding[name]), key=lambda name: -padding[name])


def _try_cuts(census: Census, grouping: Grouping, names: list[str], cuts: list[int]) -> tuple[Shorts, int] | None:
    """Start from variants, and split by the band of the longest feature, then by that of each named one."""
    labels = np.zeros(census.count, np.uint16) if census.variants is None else census.variants.astype(np.uint16)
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
            lengths = census.longest(grouping.by if name is None else ((name, 1),), part)
            lengths = np.searchsorted(cuts, lengths, "right") if searched else lengths
            if (count := kernels.refine(labels[part], lengths, order, rows, table, count, MAX_CELLS)) < 0:
                return None
        ranks = np.argsort(table[table > 0])
    final = np.full(LEFT_OUT + 1, LEFT_OUT, np.uint16)
    final[: len(ranks)] = ranks
    for part in chunks(census.count):
        labels[part] = final.take(labels[part])
    return labels, len(ranks)
