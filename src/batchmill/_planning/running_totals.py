"""Running totals of a count that each example has, and the example in which a total is reached.

With the counts 3 0 2, the points 0 1 2 lie in example 0, and the points 3 and 4 in example 2, at the offsets 0 and 1.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .._columns.column import Array, offsets_of, ranges_of
from .._columns.lengths import SummedLengths, common_length, lengths_at
from .._kernels.codes import Ints
from .census import Census, in_a_pass

_EVERY_TOTAL = 1 << 20  # examples. A larger dataset keeps a total for each block, and adds up the block at hand.
_LEAST_BLOCK = 32
_MOST_BLOCKS = 1 << 21


class RunningTotals:
    """Of a feature's lengths, or of what `counting` makes of them, which its `topic` then names."""

    def __init__(
        self, census: Census, name: str, counting: Callable[[Array], Array] | None = None, topic: str = ""
    ) -> None:
        self._lengths, self._counting = census.lengths(name), counting or np.asarray
        self._summed = self._lengths if counting is None and isinstance(self._lengths, SummedLengths) else None
        self._common = (
            None if (length := common_length(self._lengths)) is None else int(self._counting(np.array(length)))
        )
        self._block = 1 if census.count <= _EVERY_TOTAL else max(_LEAST_BLOCK, census.count // _MOST_BLOCKS)
        if self._summed:
            self.total = int(self._summed.known_totals()[1][-1])
        elif self._common is not None:
            self.total = self._common * census.count
        else:
            (self._before,) = census.kept(["totals", name, topic, self._block], lambda _: [self._block_totals()])
            self.total = int(self._before[-1])

    def _block_totals(self) -> Ints:
        def sums(part: slice) -> Array:
            counts = self._counting(self._lengths[part])
            return np.add.reduceat(counts, np.arange(0, len(counts), self._block), dtype=np.int64)

        parts = in_a_pass("adding up lengths", len(self._lengths), sums, multiple=self._block)
        return offsets_of(np.concatenate([np.zeros(0, np.int64), *parts]))

    def find(self, points: Ints) -> tuple[Ints, Ints]:
        """The example that each point lies in, and its offset there. All must be below the total."""
        if self._summed:
            return _searched(self._summed, points)
        if self._common is not None:
            return points // max(1, self._common), points % max(1, self._common)
        blocks = ranges_of(self._before, points)
        offsets = points - self._before[blocks]
        if self._block == 1:
            return blocks, offsets
        counts = self._counting(self._blocks(blocks * self._block))
        are_passed = counts.cumsum(axis=1) <= offsets[:, None]
        return blocks * self._block + are_passed.sum(axis=1), offsets - (counts * are_passed).sum(axis=1)

    def _blocks(self, firsts: Ints) -> Ints:
        """A row of lengths for each block. What fills up the last does not matter."""
        if not isinstance(self._lengths, SummedLengths):
            examples = np.minimum(firsts[:, None] + np.arange(self._block), len(self._lengths) - 1)
            return lengths_at(self._lengths, examples.ravel()).reshape(examples.shape)
        rows = np.zeros((len(firsts), self._block), np.int64)
        for row, first in zip(rows, firsts.tolist(), strict=True):
            own = self._lengths[first : first + self._block]
            row[: len(own)] = own
        return rows


def _searched(lengths: SummedLengths, points: Ints) -> tuple[Ints, Ints]:
    """Guessing by proportion takes a few reads where lengths are even. Halving in between bounds it where not."""
    examples, totals = lengths.known_totals()
    at = totals.searchsorted(points, "right") - 1
    low, high, low_total, high_total = examples[at], examples[at + 1], totals[at], totals[at + 1]
    turn = 0
    while len(own := np.flatnonzero(high - low > 1)):
        turn += 1
        share = (points[own] - low_total[own]) / (high_total[own] - low_total[own]) if turn % 4 else 0.5
        guess = np.clip(low[own] + (share * (high[own] - low[own])).astype(np.int64), low[own] + 1, high[own] - 1)
        total = lengths.before(guess)
        is_low = total <= points[own]
        low[own[is_low]], low_total[own[is_low]] = guess[is_low], total[is_low]
        high[own[~is_low]], high_total[own[~is_low]] = guess[~is_low], total[~is_low]
    return low, points - low_total
