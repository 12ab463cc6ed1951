"""Which examples of a source make up its share of a mixture, epoch by epoch."""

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
from .dataset import Dataset


@dataclass(frozen=True)
class Share:
    """A source's `size` positions: whole passes, and then a rest that holds other examples in each epoch.

    For the rest, the n examples stand on a `ring` in order of length, and r evenly spaced hands move on by r / n of
    their spacing in each epoch. So no example is used twice before all were used once, and a position's length
    stays within narrow bounds. That lets one plan, with one `len`, serve every epoch.
    """

    source: Dataset
    size: int
    ring: Ints | None

    @staticmethod
    def of(source: Dataset, size: int) -> Share:
        if not size or size % len(source) == 0:
            return Share(source, size, None)
        ring = permutation(len(source), key_of("ring"))
        lengths = [source._bounds(name)[1][ring] for name, feature in source.schema.items() if is_variable(feature)]
        return Share(source, size, ring[np.lexsort([*lengths, reduce(np.maximum, lengths)])] if lengths else ring)

    @property
    def _rest(self) -> int:
        return self.size % len(self.source)

    def examples(self, positions: Ints, epoch: int) -> Ints:
        count = len(self.source)
        examples = positions % count
        if self.ring is not None:
            late = positions >= self.size - self._rest
            examples[late] = self.ring[(examples[late] * count + epoch * self._rest % count) // self._rest]
        return examples

    def bound(self, lengths: Array, extreme: np.ufunc) -> Array:
        """For each position, the least or greatest of the lengths that it holds in any epoch."""
        if lengths.strides == (0,):
            return constant(lengths[0], self.size)
        passes = np.tile(lengths, self.size // len(lengths))
        if self.ring is None:
            return passes
        hands, ordered = np.arange(self._rest) * len(lengths), lengths[self.ring]
        farthest = ordered[(hands + len(lengths) - 1) // self._rest]
        return np.concatenate([passes, extreme(extreme.reduceat(ordered, hands // self._rest), farthest)])


def apportion(size: int, weights: list[float]) -> list[int]:
    """Whole numbers that add up to `size`, in proportion to the weights, by the largest remainders."""
    fractions = [Fraction(float(weight)) for weight in weights]
    total = sum(fractions) or 1
    exact = [fraction * size / total for fraction in fractions]
    shares = [math.floor(share) for share in exact]
    for number in sorted(range(len(exact)), key=lambda i: shares[i] - exact[i])[: size - sum(shares)]:
        shares[number] += 1
    return shares
