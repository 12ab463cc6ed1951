"""Running totals of a count that each example has, and the example in which a total is reached.

With the counts 3 0 2, the points 0 1 2 lie in example 0, and the points 3 and 4 in example 2, at the offsets 0 and 1.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .. import _kernels as kernels
from .._columns.column import Array, offsets_of, ranges_of
from .._columns.lengths import SummedLengths, common_length, lengths_at
from .._kernels.codes import Ints, Table
from .census import Census
from .slices import map_slices

_EVERY_TOTAL = 1 << 20  # examples. A larger dataset keeps a total for each block, and adds up the block at hand.
_LEAST_BLOCK = 32
_MOST_BLOCKS = 1 << 21
_HALVING_EVERY = 4  # rounds of a search


class RunningTotals:
    """The running totals of a feature's lengths, or of what `counting` makes of them, which `topic` then names.

    They come from the cheapest of three places: from an index that stores them, from a product if all examples count
    the same, or else from a table that is made once.
    """

    def __init__(
        self, census: Census, name: str, counting: Callable[[Array], Array] | None = None, topic: str = ""
    ) -> None:
        self._lengths = census.lengths(name)
        self._counting = counting or np.asarray

        self._stored: SummedLengths | None = None
        if counting is None and isinstance(self._lengths, SummedLengths):
            self._stored = self._lengths
        self._count_of_each: int | None = None
        length = common_length(self._lengths)
        if length is not None:
            self._count_of_each = int(self._counting(np.array(length)))
        self._block_size = 1
        if census.count > _EVERY_TOTAL:
            self._block_size = max(_LEAST_BLOCK, census.count // _MOST_BLOCKS)

        if self._stored:
            _, totals = self._stored.known_totals()
            self.total = int(totals[-1])
        elif self._count_of_each is not None:
            self.total = self._count_of_each * census.count
        else:
            full_topic = ["totals", name, topic, self._block_size]
            (self._before_block,) = census.cached(full_topic, lambda _: [self._add_up_blocks()])
            self.total = int(self._before_block[-1])

    def _add_up_blocks(self) -> Ints:
        def block_sums(part: slice) -> Array:
            counts = self._counting(self._lengths[part])
            block_starts = np.arange(0, len(counts), self._block_size)
            return np.add.reduceat(counts, block_starts, dtype=np.int64)

        sums = map_slices("adding up lengths", len(self._lengths), block_sums, multiple=self._block_size)
        return offsets_of(np.concatenate([np.zeros(0, np.int64), *sums]))

    def find(self, points: Ints) -> tuple[Ints, Ints]:
        """The example that each point lies in, and its offset there. All must be below the total."""
        if self._stored:
            return _search(self._stored, points)
        if self._count_of_each is not None:
            count = max(1, self._count_of_each)
            return points // count, points % count
        blocks = ranges_of(self._before_block, points)
        offsets_in_block = points - self._before_block[blocks]
        if self._block_size == 1:
            return blocks, offsets_in_block
        block_starts = blocks * self._block_size
        counts = self._counting(self._lengths_in_blocks(block_starts))
        ends_before_point = counts.cumsum(axis=1) <= offsets_in_block[:, None]
        examples = block_starts + ends_before_point.sum(axis=1)
        offsets = offsets_in_block - (counts * ends_before_point).sum(axis=1)
        return examples, offsets

    def find_ends(self, starts: Ints, stops: Ints) -> tuple[Ints, Ints, Table]:
        """The first and the last example in each of some short ranges, and the offsets of its two ends in those."""
        has_every_total = not self._stored and self._count_of_each is None and self._block_size == 1
        if not has_every_total:
            ends, offsets = self.find(np.stack([starts, stops - 1], axis=1).ravel())
            return ends[::2], ends[1::2], offsets.reshape(-1, 2)
        firsts, first_offsets = self.find(starts)
        lasts = firsts.copy()
        kernels.find_onward(self._before_block, stops - 1, lasts)
        return firsts, lasts, np.stack([first_offsets, stops - 1 - self._before_block[lasts]], axis=1)

    def _lengths_in_blocks(self, block_starts: Ints) -> Ints:
        """A row of lengths for each block. What fills up the dataset's last block does not matter."""
        if not isinstance(self._lengths, SummedLengths):
            examples = np.minimum(block_starts[:, None] + np.arange(self._block_size), len(self._lengths) - 1)
            return lengths_at(self._lengths, examples.ravel()).reshape(examples.shape)
        rows = np.zeros((len(block_starts), self._block_size), np.int64)
        for row, start in zip(rows, block_starts.tolist(), strict=True):  # These lie in files: one read for each.
            lengths = self._lengths[start : start + self._block_size]
            row[: len(lengths)] = lengths
        return rows


def _search(lengths: SummedLengths, points: Ints) -> tuple[Ints, Ints]:
    """As `RunningTotals.find`, where each total takes a read. Each point lies in an example from its low to its high.

    Guessing by proportion takes a few reads where lengths are even. Halving in between bounds it where they are not.
    """
    known_examples, known_totals = lengths.known_totals()
    below = known_totals.searchsorted(points, "right") - 1
    low = known_examples[below]
    high = known_examples[below + 1]
    low_total = known_totals[below]
    high_total = known_totals[below + 1]
    rounds = 0
    while True:
        unsettled = np.flatnonzero(high - low > 1)
        if not len(unsettled):
            return low, points - low_total
        rounds += 1
        fraction: Array | float = 0.5
        if rounds % _HALVING_EVERY:
            fraction = (points[unsettled] - low_total[unsettled]) / (high_total[unsettled] - low_total[unsettled])
        own_low = low[unsettled]
        own_high = high[unsettled]
        guess = own_low + (fraction * (own_high - own_low)).astype(np.int64)
        guess = np.clip(guess, own_low + 1, own_high - 1)
        total = lengths.before(guess)

        is_low = total <= points[unsettled]
        raised = unsettled[is_low]
        low[raised] = guess[is_low]
        low_total[raised] = total[is_low]
        lowered = unsettled[~is_low]
        high[lowered] = guess[~is_low]
        high_total[lowered] = total[~is_low]
