"""Dividing an endless row of turns among sources in given shares, so that any turn can be looked up at once.

The sources are the leaves of a binary tree. At each fork, the left side has had floor(t x share) of the first t turns
that came that way. With the weights 2 1 1 0 the root gives 3/4 to the left, which gives 2/3 to its own left:

    turn     0  1  2  3  4  5  6  7
    source   2  1  0  0  2  1  0  0

So over any turns in a row, a source misses its share by at most one turn for each level of the tree.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from .._kernels.codes import Ints

_BITS = 31  # of a share. With two products of at most 62 bits, the arithmetic is exact in int64.
_WHOLE = 1 << _BITS  # the share of a side that has every turn


def _gone_left(turns: Ints, left_shares: Ints) -> Ints:
    """How many of a fork's first `turns` went left. The turns are multiplied in two halves, so as not to overflow."""
    high, low = np.divmod(turns, _WHOLE)
    return high * left_shares + (low * left_shares >> _BITS)


def _left_share(left: float, right: float) -> int:
    """Out of `_WHOLE`, for sides of these weights. A side that has any weight gets some turns."""
    if not left:
        return 0
    share = max(1, math.floor(left / (left + right) * _WHOLE + 0.5))
    if right > 0:
        return min(share, _WHOLE - 1)
    return share


class Interleaver:
    """Fork f has the forks or leaves 2f and 2f + 1 below it. The root is fork 1."""

    def __init__(self, weights: Sequence[float]) -> None:
        self._sources = len(weights)
        self._levels = (len(weights) - 1).bit_length()
        leaves = 1 << self._levels
        unused_leaves = leaves - len(weights)
        node_weights = [0.0] * leaves + [*weights] + [0.0] * unused_leaves  # the forks, and then the leaves
        self._left_shares = np.zeros(leaves, np.int64)
        for fork in reversed(range(1, leaves)):
            left = node_weights[2 * fork]
            right = node_weights[2 * fork + 1]
            node_weights[fork] = left + right
            self._left_shares[fork] = _left_share(left, right)

    def whose(self, turns: Ints) -> tuple[Ints, Ints]:
        """Each turn's source, and how many turns that source has had before."""
        nodes = np.ones_like(turns)
        for _ in range(self._levels):  # `turns` counts only those that came to the same node.
            shares = self._left_shares[nodes]
            left_before = _gone_left(turns, shares)
            goes_right = _gone_left(turns + 1, shares) == left_before
            nodes = 2 * nodes + goes_right
            turns = np.where(goes_right, turns - left_before, left_before)
        first_leaf = 1 << self._levels
        return nodes - first_leaf, turns

    def counts(self, turns: int) -> Ints:
        """How many of the first turns each source has."""
        counts = np.array([turns])  # of each node at one level
        for level in range(self._levels):
            shares = self._left_shares[1 << level : 2 << level]
            left = _gone_left(counts, shares)
            counts = np.stack([left, counts - left], axis=1).ravel()
        return counts[: self._sources]
