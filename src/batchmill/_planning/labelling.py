"""Giving each example its label, which is the number of its cell.

Examples share a cell if they have one variant, and their lengths lie in the same bands. The bands are the finest that
make no more than `MAX_CELLS` cells.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from .. import _kernels as kernels
from .._columns.column import Array
from .._errors import Error
from .._kernels.codes import Ints, Shorts
from .bands import LEVELS, bucket_cuts, packing_cuts
from .census import By, Census, by_feature, merged
from .grouping import Grouping
from .slices import slices_of

MAX_CELLS = 6000  # so that their cursors fit in a small state
LEFT_OUT = 0xFFFF  # the label of an example that is in no cell
_LOOKED_UP = 1 << 20  # Up to this length, bands come from a table.
_SAMPLE = 1 << 16  # examples, from which the first level to try is chosen


def label(census: Census, grouping: Grouping, samples: Census, labels: Shorts) -> int:
    """Write the cell of each of the `samples` to `labels`, and return the number of cells.

    The samples are the census's own examples, or one of each length that it has.
    """
    if grouping.style == "cuts":
        cells = _try_cuts(samples, grouping, [], list(grouping.cuts), labels)
        if cells is None:
            raise Error(f"The policy makes more than {MAX_CELLS:,} buckets, which is the limit.")
        return cells

    most_features = 3 if grouping.style == "packing" else 2
    names = _most_padded(census, grouping.by)[:most_features]
    cuts_at = _cuts_by_level(census, grouping, len(names))
    also_by: list[By] = []  # Of several features, each of these has to lie in one band as well as the longest.
    if len(grouping.by) > 1:
        factors = dict(grouping.by)
        also_by = [by_feature(name, factors[name]) for name in names]

    for level in range(_first_level(samples, [grouping.by, *also_by], cuts_at), LEVELS):
        cells = _try_cuts(samples, grouping, also_by, cuts_at(level), labels)
        if cells is not None:
            return cells
    return label(census, replace(grouping, style="cuts"), samples, labels)


def _most_padded(census: Census, by: By) -> list[str]:
    """The features whose lengths vary, those that would be padded most first."""
    padding = {}
    for name, _ in by:
        lengths, counts = census.histogram(by_feature(name))
        padding[name] = int((lengths[-1] - lengths) @ counts)
    varying = [name for name in padding if padding[name]]
    return sorted(varying, key=lambda name: -padding[name])


def _cuts_by_level(census: Census, grouping: Grouping, features: int) -> Callable[[int], list[int]]:
    """A function that gives the cuts at a level of coarseness. The same cuts serve all features."""
    histograms = []
    for name, factor in grouping.by:
        lengths, counts = census.histogram(by_feature(name))
        histograms.append((lengths * factor, counts))
    histogram = merged(histograms)

    @cache
    def cuts_at(level: int) -> list[int]:
        if grouping.style == "packing":
            return packing_cuts(histogram, level, max(1, features))
        return bucket_cuts(histogram, level)

    return cuts_at


def _first_level(census: Census, measures: list[By], cuts_at: Callable[[int], list[int]]) -> int:
    """The finest level at which a sample makes few enough cells. That saves trying finer ones on all the examples."""
    sample = slice(0, census.count, census.count // _SAMPLE + 1)
    lengths_by_measure = [census.longest(by, sample) for by in measures]

    def sample_fits(level: int) -> bool:
        cuts = cuts_at(level)
        if len(cuts) >= MAX_CELLS:
            return False
        keys = np.zeros(len(lengths_by_measure[0]), np.int64)  # Each band is one digit of an example's key.
        for lengths in lengths_by_measure:
            keys = keys * (len(cuts) + 1) + np.searchsorted(cuts, lengths, "right")
        cells = 1 + int(np.count_nonzero(np.diff(np.sort(keys))))
        return cells <= MAX_CELLS

    if sample_fits(0):
        return 0
    return bisect_left(range(LEVELS), True, key=sample_fits)


def _try_cuts(census: Census, grouping: Grouping, also_by: list[By], cuts: list[int], labels: Shorts) -> int | None:
    """Fill in the `labels` and return the number of cells, or None if these cuts make too many.

    Labels start as the variants. They are split by the band of the longest feature, and then by each of `also_by`.
    """
    labels[:] = 0 if census.variants is None else census.variants
    cell_of_label = np.arange(int(labels.max()) + 1)
    if len(cell_of_label) * (len(cuts) + 1) > MAX_CELLS**2:
        return None
    if grouping.filters:
        for part in slices_of(census.count):
            is_short, is_long = grouping.drops(census, part)
            labels[part][is_short | is_long] = LEFT_OUT

    for number, by in enumerate([grouping.by, *also_by]):
        split = _split_labels(census, by, cuts, labels, cell_of_label, longest_first=number == 0)
        if split is None:
            return None
        cell_of_label = split

    final = np.full(LEFT_OUT + 1, LEFT_OUT, np.uint16)
    final[: len(cell_of_label)] = cell_of_label
    for part in slices_of(census.count):
        labels[part] = final.take(labels[part])
    return len(cell_of_label)


def _split_labels(
    census: Census, by: By, cuts: list[int], labels: Shorts, cell_of_label: Ints, longest_first: bool
) -> Ints | None:
    """In place, give examples of one label different labels if their lengths are in different bands.

    Labels are numbered as they turn up, so `cell_of_label` says where each stands in the order of cells. Return the
    same for the new labels, or None if there would be too many.
    """
    bands = len(cuts) + 1
    # The kernel looks each length's band up. Where that table would be huge, it is given bands in place of lengths.
    is_searched = bool(cuts) and cuts[-1] > _LOOKED_UP
    if is_searched:
        band_of = np.arange(bands)
    else:
        every_length = np.arange(max(cuts, default=0) + 1)
        band_of = np.searchsorted(cuts, every_length, "right")
    if longest_first:
        band_of = len(cuts) - band_of

    new_labels = np.zeros(len(cell_of_label) * bands, np.uint16)  # by old cell and band: 1 + the new label, or 0
    row_starts = cell_of_label * bands
    count = 0
    for part in slices_of(census.count):
        lengths = census.longest(by, part)
        if is_searched:
            lengths = np.searchsorted(cuts, lengths, "right")
        count = kernels.refine(labels[part], lengths, band_of, row_starts, new_labels, count, MAX_CELLS)
        if count < 0:
            return None
    return np.argsort(new_labels[new_labels > 0])


def labeller(distinct: Ints, labels: Shorts) -> Callable[[Array], Shorts]:
    """A function that gives lengths the `labels` that the `distinct` ones have."""
    if distinct[-1] > _LOOKED_UP:
        return lambda lengths: labels.take(distinct.searchsorted(lengths), mode="clip")
    table = np.full(distinct[-1] + 1, LEFT_OUT, np.uint16)
    table[distinct] = labels
    return lambda lengths: table.take(lengths, mode="clip")
