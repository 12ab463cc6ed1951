"""All that the planner knows about a dataset: how long its examples are."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial, reduce
from itertools import islice
from typing import Any, TypeAlias, TypeVar

import numpy as np

from .._columns.column import Array
from .._columns.lengths import Lengths, common_length
from .._errors import Error, one_of
from .._kernels.codes import Ints
from .._machine import cores
from .._progress import progress
from .._schema import Schema, is_variable
from .._threads import ThreadPool, check_stop

# The features that count toward an example's length, each with a factor. The length is the largest product.
By: TypeAlias = tuple[tuple[str, int], ...]
Histogram: TypeAlias = tuple[Ints, Ints]  # distinct lengths, ascending, and how many examples have each

Allocate: TypeAlias = Callable[[int, Any], Array]  # like `numpy.empty`, for arrays as long as the dataset
Compute: TypeAlias = Callable[[Allocate], Sequence[Array]]

T = TypeVar("T")

_MERGED_AT_ONCE = 64
_MOST_THREADS = 8
MAX_EXAMPLES = 1 << 40
MAX_LISTED_EXAMPLES = (1 << 32) - 1  # where there is an array as long in memory, as in a mixture
_THREADED_FROM = 1 << 22  # examples
_COUNTED_UP_TO = 1 << 20  # Longer lengths are sorted to count them.
_CHUNK = 1 << 17  # Working in chunks keeps temporary arrays small, and in the processor's cache.


def check_count(what: str, examples: int, limit: int = MAX_EXAMPLES) -> None:
    """Call this before making any array of that length."""
    if examples > limit:
        raise Error(f"{what} has {examples:,} examples; the limit is {limit:,}.")


def chunks(count: int, multiple: int = 1) -> Iterator[slice]:
    size = max(1, _CHUNK // multiple) * multiple
    for start in range(0, count, size):
        check_stop()
        yield slice(start, min(count, start + size))


def in_a_pass(label: str, count: int, work: Callable[[slice], T], multiple: int = 1) -> Iterator[T]:
    """The result for each chunk, in order. For a large dataset, threads work a few chunks ahead."""
    if count < _THREADED_FROM:
        yield from map(work, chunks(count, multiple))
        return
    threads, coming = min(cores(), _MOST_THREADS), deque[Future[T]]()
    with progress(label, count) as advance, ThreadPool(threads, "planning") as pool:
        for part in chunks(count, multiple):
            coming.append(pool.submit(work, part))
            advance(part.stop - part.start)
            if len(coming) > 2 * threads:
                yield coming.popleft().result()
        yield from (each.result() for each in coming)


def in_memory(topic: Any, compute: Compute) -> Sequence[Array]:
    return compute(np.empty)


@dataclass(frozen=True)
class Census:
    """`bounds(name)` gives each example's least and greatest length in any epoch. They differ only in mixtures.

    Examples of different `variants` have different schemas, and so never share a step.

    `kept(topic, compute)` gives tables that take a pass over all lengths. Of a large dataset it may have them from an
    earlier run, so the `topic`, in JSON values, must say all that they depend on beside the lengths.
    """

    schema: Schema
    count: int
    bounds: Callable[[str], tuple[Lengths, Lengths]]
    describe: Callable[[int], str]
    variants: Array | None = None
    kept: Callable[[Any, Compute], Sequence[Array]] = in_memory
    inexact: str = ""  # why the lengths are only bounds, if they are
    is_computed: bool = False  # The examples are made when they are read, and may be shorter than planned.
    unbounded: frozenset[str] = frozenset()  # the features of which not even a bound is known
    known_histogram: Callable[[By], Histogram | None] = lambda by: None  # if it follows from another census's
    alike: tuple[str, ...] | None = None  # the features to cut alike, if a larger dataset has decided that
    counted: str | None = None  # the feature whose elements count as tokens, if the user has chosen one
    _histograms: dict[By, Histogram] = field(default_factory=dict, init=False)

    def sequences(self, names: str | Sequence[str] | None) -> By:
        """The named features; by default those of variable length or, if there are none, all but scalars."""
        if names is None:
            known = {name: f for name, f in self.schema.items() if f.shape and name not in self.unbounded}
            return tuple((name, 1) for name in [name for name, f in known.items() if is_variable(f)] or known)
        if not self.schema:  # Nothing is known of a dataset with no records.
            return ()
        chosen = [names] if isinstance(names, str) else list(names)
        for name in chosen:
            one_of("feature", name, self.schema)
            if not self.schema[name].shape:
                raise Error(f"Feature {name!r} is a scalar, so it has no length to batch by.")
        self.require_bounds(chosen)
        return tuple((name, 1) for name in chosen)

    def require_bounds(self, names: Iterable[str]) -> None:
        if lacking := self.unbounded.intersection(names):
            raise Error(
                f"The policy needs the lengths of {min(lacking)!r}. Give map() upper bounds with lengths=, or a fixed "
                "shape with features=."
            )

    def lengths(self, name: str) -> Lengths:
        return self.bounds(name)[1]

    def longest(self, by: By, part: slice | Ints, *, least: bool = False) -> Ints:
        """The lengths of some examples."""
        if not by:
            return np.ones(len(range(self.count)[part]) if isinstance(part, slice) else len(part), np.int64)
        scaled = []
        for name, factor in by:
            lengths = self.bounds(name)[0 if least else 1][part]
            scaled.append(lengths if factor == 1 else lengths * np.int64(factor))
        return reduce(np.maximum, scaled).astype(np.int64)

    def histogram(self, by: By) -> Histogram:
        if by not in self._histograms:
            self._histograms[by] = self._histogram(by)
        return self._histograms[by]

    def _histogram(self, by: By) -> Histogram:
        if self.count and all(common_length(self.lengths(name)) is not None for name, _ in by):
            return self.longest(by, slice(0, 1)), np.array([self.count])
        if known := self.known_histogram(by):
            return known
        counted = partial(in_a_pass, "counting lengths", self.count, lambda part: _counted(self.longest(by, part)))
        lengths, counts = self.kept(["histogram", by], lambda _: merged(counted()))
        return lengths, counts

    def greatest(self, name: str) -> int:
        return int(self.histogram(((name, 1),))[0].max(initial=0))

    def refuse_longer(self, by: By, limit: int, advice: str) -> None:
        lengths, counts = self.histogram(by)
        if over := int(counts[lengths > limit].sum()):
            masks = ((part.start, self.longest(by, part) > limit) for part in chunks(self.count))
            first = next(start + int(mask.argmax()) for start, mask in masks if mask.any())
            own = {name: int(self.lengths(name)[first : first + 1][0]) for name, _ in by}
            name = max(by, key=lambda item: own[item[0]] * item[1])[0]
            raise Error(
                f"{self.describe(first)}: feature {name!r} has length {own[name]:,}, over the limit "
                f"of {limit:,}. In all {over:,} of {self.count:,} examples are too long, up to {lengths[-1]:,}. "
                f"{advice}."
            )


def _counted(lengths: Ints) -> Histogram:
    if lengths.max() > _COUNTED_UP_TO:
        return np.unique(lengths, return_counts=True)
    counts = np.bincount(lengths)
    distinct = np.flatnonzero(counts)
    return distinct, counts[distinct]


def merged(histograms: Iterable[Histogram]) -> Histogram:
    """Their lengths may be in any order, and may repeat. Only a few are held at a time."""
    total, rest = (np.zeros(0, np.int64), np.zeros(0, np.int64)), iter(histograms)
    while parts := list(islice(rest, _MERGED_AT_ONCE)):
        lengths, counts = (np.concatenate(each) for each in zip(total, *parts, strict=True))
        is_short = lengths.max(initial=0) < 8 * len(lengths)  # Then a table is faster than sorting.
        distinct, where = (
            (np.arange(lengths.max() + 1), lengths) if is_short else np.unique(lengths, return_inverse=True)
        )
        sums = np.zeros(len(distinct), np.int64)
        np.add.at(sums, where, counts)
        total = distinct[sums > 0], sums[sums > 0]
    return total
