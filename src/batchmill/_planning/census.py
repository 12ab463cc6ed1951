"""The census: all that the planner knows about a dataset, which is how long its examples are."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import islice
from typing import Any, TypeAlias

import numpy as np

from .._columns.column import Array
from .._columns.lengths import Lengths, common_length
from .._errors import Error, one_of
from .._kernels.codes import Ints
from .._schema import Schema, is_variable
from .slices import map_slices, slices_of

# The features that count toward an example's length, each with a factor. The length is the largest product.
By: TypeAlias = tuple[tuple[str, int], ...]
Histogram: TypeAlias = tuple[Ints, Ints]  # distinct lengths, ascending, and how many examples have each

Allocate: TypeAlias = Callable[[int, Any], Array]  # like `numpy.empty`, for arrays as long as the dataset
Compute: TypeAlias = Callable[[Allocate], Sequence[Array]]

MAX_EXAMPLES = 1 << 40
MAX_LISTED_EXAMPLES = (1 << 32) - 1  # where there is an array as long in memory, as in a mixture
_MERGED_AT_ONCE = 64  # histograms
_COUNTED_UP_TO = 1 << 20  # Longer lengths are sorted to count them.


def by_feature(name: str, factor: int = 1) -> By:
    """An example's length is that of this one feature."""
    return ((name, factor),)


def check_count(what: str, examples: int, limit: int = MAX_EXAMPLES) -> None:
    """Call this before making any array of that length."""
    if examples > limit:
        raise Error(f"{what} has {examples:,} examples; the limit is {limit:,}.")


def _uncached(topic: Any, compute: Compute) -> Sequence[Array]:
    return compute(np.empty)


@dataclass(frozen=True)
class Census:
    """The lengths of `count` examples.

    Attributes:
        bounds: For a feature, each example's least and greatest length in any epoch. They differ only in mixtures.
        describe: Says where an example is, for an error's message.
        variants: Which schema each example has, if there are several. Unlike ones never share a step.
        cached: `cached(topic, compute)` gives tables that take reading all lengths. For a large dataset they may come
            from an earlier run, so the `topic`, in JSON values, must say all that they depend on beside the lengths.
        inexact: Why the lengths are only bounds, if they are.
        is_computed: Whether the examples are made when they are read, and so need keys for their random numbers.
        unbounded: The features of which not even a bound is known.
        known_histogram: Gives a histogram that follows from another census's, and so need not be counted.
        alike: The features to cut alike, if a larger dataset has decided that.
        counted: The feature whose elements count as tokens, if the user has chosen one.
        concatenated: Features that the examples have, but that are not in the `schema`, since the planner ignores them.
        within: For a message, what holds these examples if they are only some of a source's, as in " in its pool".
    """

    schema: Schema
    count: int
    bounds: Callable[[str], tuple[Lengths, Lengths]]
    describe: Callable[[int], str]
    variants: Array | None = None
    cached: Callable[[Any, Compute], Sequence[Array]] = _uncached
    inexact: str = ""
    is_computed: bool = False
    unbounded: frozenset[str] = frozenset()
    known_histogram: Callable[[By], Histogram | None] = lambda by: None
    alike: tuple[str, ...] | None = None
    counted: str | None = None
    concatenated: tuple[str, ...] = ()
    within: str = ""
    _histograms: dict[By, Histogram] = field(default_factory=dict, init=False)

    def without(self, concatenated: tuple[str, ...]) -> Census:
        if concatenated == self.concatenated:
            return self
        if self.counted in concatenated:
            raise Error(f"by={self.counted!r} counts a feature's tokens in rows, so it cannot be in concatenate=.")
        schema = {name: feature for name, feature in self.schema.items() if name not in concatenated}
        return replace(self, schema=schema, unbounded=self.unbounded - set(concatenated), concatenated=concatenated)

    def sequences(self, names: str | Sequence[str] | None) -> By:
        """The features to batch by: the named ones, which are checked, or else the default ones."""
        if names is None:
            return tuple((name, 1) for name in self._default_sequences())
        chosen = [names] if isinstance(names, str) else list(names)
        for name in self.concatenated:
            if name in chosen:
                raise Error(f"Feature {name!r} is in concatenate=, so the policy cannot batch by it.")
        if not self.schema:  # Nothing is known of a dataset with no records.
            return ()
        for name in chosen:
            one_of("feature", name, self.schema)
            if not self.schema[name].shape:
                raise Error(f"Feature {name!r} is a scalar, so it has no length to batch by.")
        self.require_bounds(chosen)
        return tuple((name, 1) for name in chosen)

    def _default_sequences(self) -> list[str]:
        """The features of variable length or, if there are none, all but scalars."""
        known = [name for name, feature in self.schema.items() if feature.shape and name not in self.unbounded]
        variable = [name for name in known if is_variable(self.schema[name])]
        return variable or known

    def require_bounds(self, names: Iterable[str]) -> None:
        lacking = self.unbounded.intersection(names)
        if lacking:
            raise Error(
                f"The policy needs the lengths of {min(lacking)!r}. Give them to map() with lengths=, or a fixed "
                "shape with features=. If it needs no padding, as with an image's patches, name it in concatenate=."
            )

    def lengths(self, name: str) -> Lengths:
        """Each example's greatest length in one feature."""
        _, greatest = self.bounds(name)
        return greatest

    def longest(self, by: By, part: slice | Ints, *, least: bool = False) -> Ints:
        """The lengths of some examples: each one's longest `by` feature. With `least`, in the epoch of its shortest."""
        if not by:
            chosen = range(self.count)[part] if isinstance(part, slice) else part
            return np.ones(len(chosen), np.int64)
        by_name = []
        for name, factor in by:
            lower, upper = self.bounds(name)
            lengths = lower[part] if least else upper[part]
            if factor != 1:
                lengths = lengths * np.int64(factor)
            by_name.append(lengths)
        return reduce(np.maximum, by_name).astype(np.int64)

    def histogram(self, by: By) -> Histogram:
        if by not in self._histograms:
            self._histograms[by] = self._histogram(by)
        return self._histograms[by]

    def _histogram(self, by: By) -> Histogram:
        if self.count and all(common_length(self.lengths(name)) is not None for name, _ in by):
            return self.longest(by, slice(0, 1)), np.array([self.count])
        known = self.known_histogram(by)
        if known:
            return known

        def of_slice(part: slice) -> Histogram:
            return _histogram_of(self.longest(by, part))

        def compute(_: Allocate) -> Histogram:
            return merged(map_slices("counting lengths", self.count, of_slice))

        lengths, counts = self.cached(["histogram", by], compute)
        return lengths, counts

    def greatest(self, name: str) -> int:
        """The greatest length of one feature in any example."""
        lengths, _ = self.histogram(by_feature(name))
        return int(lengths.max(initial=0))

    def refuse_longer(self, by: By, limit: int, advice: str) -> None:
        """If any example is over the limit, raise an error that names the first."""
        lengths, counts = self.histogram(by)
        too_long = int(counts[lengths > limit].sum())
        if not too_long:
            return
        first = self._first_longer(by, limit)
        own_lengths = {name: int(self.lengths(name)[first : first + 1][0]) for name, _ in by}
        scaled = {name: own_lengths[name] * factor for name, factor in by}
        name = max(scaled, key=scaled.__getitem__)
        raise Error(
            f"{self.describe(first)}: feature {name!r} has length {own_lengths[name]:,}, over the limit "
            f"of {limit:,}. In all {too_long:,} of {self.count:,} examples{self.within} are too long, "
            f"up to {lengths[-1]:,}. {advice}."
        )

    def _first_longer(self, by: By, limit: int) -> int:
        for part in slices_of(self.count):
            is_longer = self.longest(by, part) > limit
            if is_longer.any():
                return int(part.start + is_longer.argmax())
        raise AssertionError("the histogram and the lengths disagree")


def _histogram_of(lengths: Ints) -> Histogram:
    if lengths.max() > _COUNTED_UP_TO:
        return np.unique(lengths, return_counts=True)
    counts = np.bincount(lengths)
    distinct = np.flatnonzero(counts)
    return distinct, counts[distinct]


def merged(histograms: Iterable[Histogram]) -> Histogram:
    """One histogram of them all. Their lengths may be in any order, and may repeat. Only a few are held at a time."""
    total = (np.zeros(0, np.int64), np.zeros(0, np.int64))
    remaining = iter(histograms)
    while few := list(islice(remaining, _MERGED_AT_ONCE)):
        total = _sum_of([total, *few])
    return total


def _sum_of(histograms: list[Histogram]) -> Histogram:
    lengths = np.concatenate([own_lengths for own_lengths, _ in histograms])
    counts = np.concatenate([own_counts for _, own_counts in histograms])
    if lengths.max(initial=0) < 8 * len(lengths):  # A table of every length is then faster than sorting.
        candidates = np.arange(lengths.max() + 1)
        places = lengths
    else:
        candidates, places = np.unique(lengths, return_inverse=True)
    sums = np.zeros(len(candidates), np.int64)
    np.add.at(sums, places, counts)
    occurs = sums > 0
    return candidates[occurs], sums[occurs]
