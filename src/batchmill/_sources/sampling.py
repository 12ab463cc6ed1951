"""`Dataset.sample`: positions in which each example comes its expected number of times, rounded up or down.

The groups lie end to end on a line of length `size`, in a shuffled order, and each takes an equal part of it. A group's
members, shuffled too, divide its part by their weights. Marks are then set on the line, 1 apart from a random start,
and an example comes once for each mark in its part. With a size of 4, two groups, and the first mark at 0.9:

    weight    | 1 |     3     |   1   |   1   |
    marks            ^       ^       ^       ^
    times       0       2         1       1

Every machine must get the same result. So sums are of integers, or are taken in order, and every other operation on
floats is a single one that IEEE 754 defines.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import _kernels as kernels
from .._columns.column import Array
from .._errors import Error
from .._kernels.codes import Ints
from .._planning.keys import key_of
from .._planning.slices import slices_of
from .source import Source

_HALF_BITS = np.uint64(32)
_LOW_HALF = np.uint64((1 << 32) - 1)
_WEIGHT_BITS = 61  # A group's weights become whole numbers that add up to about this many bits.
_START_BITS = 16  # With more, a place on the line would not fit in a float.


def sampled_positions(source: Source, size: int, weights: Array | None, groups: Array | None, seed: int) -> Array:
    """`weights` are finite, not negative and not all 0. `groups` are integers."""
    count = len(source)
    dtype = np.int32 if count < 1 << 31 else np.int64
    positions = np.empty(size, dtype)
    in_line = None
    if size and (weights is not None or groups is not None):
        in_line = _Line(source, weights, groups, seed, dtype).at_marks(size)
    for part in slices_of(size):
        marks = _shuffled(np.arange(part.start, part.stop), size, seed, "order")
        if in_line is None:  # Equal weights need nothing that is as long as the dataset, which may be huge.
            positions[part] = _shuffled(marks % count, count, seed, "members")
        else:
            positions[part] = in_line.take(marks)
    return positions


def _shuffled(places: Ints, count: int, seed: int, purpose: str) -> Ints:
    """What a shuffle of `range(count)` has at these places. It takes their array over."""
    kernels.permute(places, count, key_of(seed, "sample", purpose))
    return places


class _Line:
    """The examples, group by group. It goes through them in slices, to hold only a few bytes for each."""

    def __init__(self, source: Source, weights: Array | None, groups: Array | None, seed: int, dtype: Any) -> None:
        self._source = source
        self._weights = weights
        self._seed = seed
        self._examples = np.empty(len(source), dtype)
        for part in slices_of(len(source)):
            self._examples[part] = _shuffled(np.arange(part.start, part.stop), len(source), seed, "members")
        self._starts_a_group = np.zeros(len(source), bool)
        self._starts_a_group[0] = True
        if groups is not None:
            self._sort_by(groups)
        self._group_count = int(np.count_nonzero(self._starts_a_group))
        self._greatest_exponent = 0 if weights is None else int(np.frexp(float(weights.max()))[1])

    def _sort_by(self, groups: Array) -> None:
        """Stably, by 32 bits of the ids at a time. With each example's place below those, a plain sort does that."""
        least = int(groups.min())
        bits = (int(groups.max()) - least).bit_length()
        count = len(groups)
        for shift in range(0, bits, 32):
            packed = np.empty(count, np.uint64)
            for part in slices_of(count):
                ids = groups.take(self._examples[part]).astype(np.uint64) - np.uint64(least % (1 << 64))
                places = np.arange(part.start, part.stop, dtype=np.uint64)
                packed[part] = ids >> np.uint64(shift) << _HALF_BITS | places
            packed.sort()
            examples = np.empty_like(self._examples)
            for part in slices_of(count):
                examples[part] = self._examples.take((packed[part] & _LOW_HALF).view(np.int64))
            self._examples = examples
            del packed
        for part in slices_of(count - 1):
            ids = groups.take(self._examples[part.start : part.stop + 1])
            self._starts_a_group[1:][part] = ids[1:] != ids[:-1]

    def _slices(self) -> Iterator[tuple[Array, Ints, Array]]:
        """Some examples, the number of each one's group, and its weight. No sum of those overflows."""
        last_group = -1
        for part in slices_of(len(self._examples)):
            examples = self._examples[part]
            groups = last_group + np.cumsum(self._starts_a_group[part], dtype=np.int64)
            last_group = int(groups[-1])
            weights = np.ones(len(examples))
            if self._weights is not None:
                weights = np.ldexp(self._weights.take(examples).astype(np.float64), -self._greatest_exponent)
            yield examples, groups, weights

    def _exponents(self) -> Array:
        """For each group, the power of 2 that scales its weights to `_WEIGHT_BITS`, which keeps their ratios exact."""
        totals = np.zeros(self._group_count)
        for _, groups, weights in self._slices():
            np.add.at(totals, groups, weights)
        if not totals.all():
            firsts = np.minimum.reduceat(self._examples, np.flatnonzero(self._starts_a_group))
            first = int(firsts[totals == 0].min())
            raise Error(
                f"{self._source.describe(first)}: at position {first:,}, all the weights of its group are 0, so "
                "nothing can fill that group's share. Leave the group out with select()."
            )
        _, exponents = np.frexp(totals)
        scaling: Array = _WEIGHT_BITS - exponents
        return scaling

    def at_marks(self, size: int) -> Array:
        """The example at each mark."""
        exponents = self._exponents()
        totals = np.zeros(self._group_count, np.int64)
        for _, groups, weights in self._slices():
            np.add.at(totals, groups, _whole(weights, exponents[groups]))

        drawn = np.empty(size, self._examples.dtype)
        filled = 0
        before_group = np.cumsum(totals) - totals  # Sums over many groups wrap around, which differences undo.
        before_slice = np.zeros(1, np.int64)
        for examples, groups, weights in self._slices():
            whole = _whole(weights, exponents[groups])
            running = before_slice + np.cumsum(whole)
            before_slice = running[-1:]
            ends = running - before_group[groups]
            own_totals = totals[groups]
            phases = self._phases(range(groups[0], groups[-1] + 1), size)[groups - groups[0]]
            marks_at_end = np.floor((phases + ends / own_totals * size) / self._group_count)
            marks_at_start = np.floor((phases + (ends - whole) / own_totals * size) / self._group_count)
            own = examples.repeat((marks_at_end - marks_at_start).astype(np.int64))
            drawn[filled : filled + len(own)] = own
            filled += len(own)
        assert filled == size
        return drawn

    def _phases(self, groups: range, size: int) -> Array:
        """How far each of these groups starts after the last mark before it, times the number of groups.

        None is a whole number, so a rounding error moves no mark across an end that falls on one.
        """
        count = self._group_count
        places = _shuffled(np.arange(groups.start, groups.stop), count, self._seed, "groups").astype(np.uint64)
        start = key_of(self._seed, "sample", "start") >> 1  # Its lowest bit is always set.
        whole, fraction = divmod(start, 1 << _START_BITS)
        phases = (places * np.uint64(size % count) + np.uint64(whole % count)) % np.uint64(count)
        return phases.astype(np.float64) + (fraction + 0.5) / (1 << _START_BITS)


def _whole(weights: Array, exponents: Array) -> Ints:
    whole: Ints = np.rint(np.ldexp(weights, exponents)).astype(np.int64)
    return whole
