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
        return Share(source, size, _in_order_of_length(source))

    @property
    def _rest(self) -> int:
        """The positions after its whole passes."""
        return self.size % len(self.source)

    def examples(self, positions: Ints, epoch: int) -> Ints:
        """The source's examples that these positions hold in that epoch."""
        count = len(self.source)
        if self.size == count:  # as in a blend, where a division for each example would be felt
            return positions
        examples = positions % count
        if self.by_length is not None:
            rest = self._rest
            is_in_rest = positions >= self.size - rest
            shift = epoch * rest % count
            places = (examples[is_in_rest] * count + shift) // rest
            examples[is_in_rest] = self.by_length[places]
        return examples

    def bound(self, lengths: Array, extreme: np.ufunc) -> Array:
        """For each position, the least or greatest of the source's `lengths` that it holds in any epoch.

        `extreme` is `numpy.minimum` or `numpy.maximum`.
        """
        if lengths.strides == (0,):  # All are the same.
            return constant(lengths[0], self.size)
        count = len(lengths)
        of_passes = np.tile(lengths, self.size // count)
        if self.by_length is None:
            return of_passes
        # A position of the rest holds the examples from its first place up to the next position's, and maybe that too.
        ordered = lengths[self.by_length]
        unshifted = np.arange(self._rest) * count
        up_to_the_next = extreme.reduceat(ordered, unshifted // self._rest)
        at_the_last_place = ordered[(unshifted + count - 1) // self._rest]
        return np.concatenate([of_passes, extreme(up_to_the_next, at_the_last_place)])


def _in_order_of_length(source: Source) -> Ints:
    """Its examples by their longest feature, and then by each feature. Ties are in a fixed, shuffled order."""
    shuffled = permutation(len(source), key_of("ring"))
    lengths = []
    for name, feature in source.schema.items():
        if is_variable(feature):
            _, greatest = source.bounds(name)
            lengths.append(greatest[shuffled])
    if not lengths:
        return shuffled
    longest = reduce(np.maximum, lengths)
    return shuffled[np.lexsort([*lengths, longest])]


def apportion(size: int, weights: list[float]) -> list[int]:
    """Whole numbers that add up to `size`, in proportion to the weights, by the largest remainders."""
    fractions = [Fraction(float(weight)) for weight in weights]
    total = sum(fractions) or 1
    exact = [fraction * size / total for fraction in fractions]
    shares = [math.floor(share) for share in exact]
    largest_remainder_first = sorted(range(len(exact)), key=lambda number: shares[number] - exact[number])
    missing = size - sum(shares)
    for number in largest_remainder_first[:missing]:
        shares[number] += 1
    return shares
