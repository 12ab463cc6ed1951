"""A length for each example, which need not be held as an array."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from .._kernels.codes import Ints
from .column import Array


class Lengths(Protocol):
    """Non-negative integers of any dtype. An array is one."""

    def __len__(self) -> int: ...

    def __getitem__(self, examples: slice | Ints, /) -> Array: ...


def lengths_at(lengths: Lengths, examples: Ints) -> Ints:
    """`take` is the faster, but would first copy an array that is broadcast."""
    is_plain = isinstance(lengths, np.ndarray) and lengths.flags.c_contiguous
    return (np.take(lengths, examples) if is_plain else lengths[examples]).astype(np.int64)  # type: ignore[call-overload]


def positions_in(examples: slice | Ints, count: int) -> Ints:
    return np.arange(*examples.indices(count)) if isinstance(examples, slice) else examples


@dataclass(frozen=True)
class SparseLengths:
    """`count` lengths, of which those at the ascending `positions` are `values` and all others 0."""

    count: int
    positions: Array
    values: Array

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, examples: slice | Ints) -> Array:
        examples = positions_in(examples, self.count)
        if not len(self.positions):
            return np.zeros(len(examples), self.values.dtype)
        at = self.positions.searchsorted(examples).clip(max=len(self.positions) - 1)
        return np.where(self.positions[at] == examples, self.values[at], 0)


@dataclass(frozen=True)
class DerivedLengths:
    """`count` lengths that are worked out when they are asked for, as those of a view are from its base's."""

    count: int
    of: Callable[[Ints], Array]

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, examples: slice | Ints) -> Array:
        return self.of(positions_in(examples, self.count))


@dataclass(frozen=True)
class SlicedLengths:
    """Those of `base` in a `window` with no gaps. A slice of them stays a slice, which is much faster to read."""

    base: Lengths
    window: range

    def __len__(self) -> int:
        return len(self.window)

    def __getitem__(self, examples: slice | Ints) -> Array:
        if not isinstance(examples, slice):
            return self.base[examples + self.window.start]
        own = self.window[examples]
        return self.base[slice(own.start, own.stop, None if own.step == 1 else own.step)]


def common_length(lengths: Lengths) -> int | None:
    """The length of all examples, if it is known without looking at them that they have the same."""
    return int(lengths[0]) if isinstance(lengths, np.ndarray) and lengths.strides == (0,) and len(lengths) else None
