"""A length for each example, which need not be held as an array."""

from __future__ import annotations

from abc import ABC, abstractmethod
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
    # `take` is the faster, but would first copy an array that is broadcast.
    if isinstance(lengths, np.ndarray) and lengths.flags.c_contiguous:
        return lengths.take(examples).astype(np.int64)
    return lengths[examples].astype(np.int64)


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


class SummedLengths(ABC):
    """Lengths from an index that holds their running totals already. Reading a slice of them is much the cheaper."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, examples: slice | Ints, /) -> Array: ...

    @abstractmethod
    def before(self, examples: Ints) -> Ints:
        """For each of these, the sum of all earlier lengths."""

    @abstractmethod
    def known_totals(self) -> tuple[Ints, Ints]:
        """Some examples whose `before` is known without reading, and those sums. They include the start and the end."""


def sliced(base: Lengths, window: range) -> Lengths:
    """The lengths of the examples in `window`, whose step is 1. If `base` knows running totals, so do they."""
    return _SlicedSums(base, window) if isinstance(base, SummedLengths) else _SlicedLengths(base, window)


class _SlicedLengths:
    """A slice of them stays a slice, which is much faster to read."""

    def __init__(self, base: Lengths, window: range) -> None:
        self._base = base
        self._window = window

    def __len__(self) -> int:
        return len(self._window)

    def __getitem__(self, examples: slice | Ints) -> Array:
        if not isinstance(examples, slice):
            return self._base[examples + self._window.start]
        own = self._window[examples]
        return self._base[slice(own.start, own.stop, None if own.step == 1 else own.step)]


class _SlicedSums(_SlicedLengths, SummedLengths):
    def __init__(self, base: SummedLengths, window: range) -> None:
        super().__init__(base, window)
        self._sums = base
        examples, totals = base.known_totals()
        self._skipped = int(base.before(np.array([window.start]))[0])
        end = totals[-1] if window.stop == len(base) else base.before(np.array([window.stop]))[0]
        is_inside = (examples > window.start) & (examples < window.stop)
        self._known_examples = np.concatenate([[window.start], examples[is_inside], [window.stop]]) - window.start
        self._known_totals = np.concatenate([[self._skipped], totals[is_inside], [end]]) - self._skipped

    def before(self, examples: Ints) -> Ints:
        return self._sums.before(examples + self._window.start) - self._skipped

    def known_totals(self) -> tuple[Ints, Ints]:
        return self._known_examples, self._known_totals


def common_length(lengths: Lengths) -> int | None:
    """The length of all examples, if it is known without looking at them that they have the same."""
    if isinstance(lengths, np.ndarray) and lengths.strides == (0,) and len(lengths):  # One value is broadcast.
        return int(lengths[0])
    return None
