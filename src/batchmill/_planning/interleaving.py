"""Dealing an endless row of turns among sources in given shares, so that any turn can be looked up at once.

The sources are the leaves of a binary tree. At each fork, the left side has had floor(t x share) of the first t turns
that came that way. With the weights 2 1 1 0 the root gives 3/4 to the left, which gives 2/3 to its own left:

    turn     0  1  2  3  4  5  6  7
    source   2  1  0  0  2  1  0  0

So in any stretch of turns, each source is within one turn for each level of its share.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from .._kernels.codes import Ints

_BITS = 31  # of a share. With two products of at most 62 bits, the arithmetic is exact in int64.


def _had(turns: Ints, shares: Ints) -> Ints:
    high, low = np.divmod(turns, 1 << _BITS)
    return high * shares + (low * shares >> _BITS)


class Interleaver:
    """Fork f has the forks or leaves 2f and 2f + 1 below it. The root is fork 1."""

    def __init__(self, weights: Sequence[float]) -> None:
        self._sources, self._levels = len(weights), (len(weights) - 1).bit_length()
        leaves = 1 << self._levels
        sums = [0.0] * leaves + [*weights] + [0.0] * (leaves - len(weights))
        self._left_shares = np.zeros(leaves, np.int64)
        for fork in reversed(range(1, leaves)):
            left, right = sums[2 * fork : 2 * fork + 2]
            sums[fork] = left + right
            share = math.floor(left / sums[fork] * (1 << _BITS) + 0.5) if left else 0
            self._left_shares[fork] = min(max(share, left > 0), (1 << _BITS) - (right > 0))

    def whose(self, turns: Ints) -> tuple[Ints, Ints]:
        """Each turn's source, and how many turns that source has had before."""
        forks = np.ones_like(turns)
        for _ in range(self._levels):
            shares = self._left_shares[forks]
            before = _had(turns, shares)
            goes_right = _had(turns + 1, shares) == before
            forks, turns = 2 * forks + goes_right, np.where(goes_right, turns - before, before)
        return forks - (1 << self._levels), turns

    def counts(self, turns: int) -> Ints:
        """How many of the first turns each source has."""
        counts = np.array([turns])
        for level in range(self._levels):
            left = _had(counts, self._left_shares[1 << level : 2 << level])
            counts = np.stack([left, counts - left], axis=1).ravel()
        return counts[: self._sources]
