"""Which examples of a source make up its share of a mixture, epoch by epoch.

A share of 13 from a source of 10 examples is one whole pass and a rest of 3. For the rest, the examples are sorted by
length, and position p of the rest takes the one at (10 p + 3 epoch mod 10) // 3 in that order:

    epoch        0  1  2  3  4
    position 0   0  1  2  3  0
    position 1   3  4  5  6  4
    position 2   6  7  8  9  7

So the rests go through the whole source before they start again, and a position only ever holds examples of about the
same length. That lets one plan, with one `len`, serve every epoch.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce

import numpy as np

from .._columns.column import Array, constant
from .._kernels.codes import Ints
from .._planning.keys import key_of, permutation
from .._schema import is_variable
from .source import Source


@dataclass(frozen=True)
class Share:
    """A source's `size` positions. If they end in a rest, `by_length` has the examples in order of length."""

    source: Source
    size: int
    by_length: Ints | None

    @staticmethod
    def of(source: Source, size: int) -> Share:
        if not size or size % len(source) == 0:
            return Share(source, size, None)
        shuffled = permutation(len(source), key_of("ring"))
        lengths = [source.bounds(name)[1][shuffled] for name, feature in source.schema.items() if is_variable(feature)]
        return Share(
            source, size, shuffled[np.lexsort([*lengths, reduce(np.maximum, lengths)])] if lengths else shuffled
        )

    @property
    def _rest(self) -> int:
        return self.size % len(self.source)

    def examples(self, positions: Ints, epoch: int) -> Ints:
        count = len(self.source)
        examples = positions % count
        if self.by_length is not None:
            late = positions >= self.size - self._rest
            examples[late] = self.by_length[(examples[late] * count + epoch * self._rest % count) // self._rest]
        return examples

    def bound(self, lengths: Array, extreme: np.ufunc) -> Array:
        """For each position, the least or greatest of the lengths that it holds in any epoch."""
        if lengths.strides == (0,):
            return constant(lengths[0], self.size)
        passes = np.tile(lengths, self.size // len(lengths))
        if self.by_length is None:
            return passes
        firsts, ordered = np.arange(self._rest) * len(lengths), lengths[self.by_length]
        farthest = ordered[(firsts + len(lengths) - 1) // self._rest]
        return np.concatenate([passes, extreme(extreme.reduceat(ordered, firsts // self._rest), farthest)])


def apportion(size: int, weights: list[float]) -> list[int]:
    """Whole numbers that add up to `size`, in proportion to the weights, by the largest remainders."""
    fractions = [Fraction(float(weight)) for weight in weights]
    total = sum(fractions) or 1
    exact = [fraction * size / total for fraction in fractions]
    shares = [math.floor(share) for share in exact]
    for number in sorted(range(len(exact)), key=lambda i: shares[i] - exact[i])[: size - sum(shares)]:
        shares[number] += 1
    return shares
