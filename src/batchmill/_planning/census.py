"""All that the planner knows about a dataset: how long its examples are."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import TypeAlias

import numpy as np

from .._columns.column import Array
from .._columns.lengths import Lengths
from .._errors import Error, one_of
from .._kernels.codes import Ints
from .._schema import Schema, is_variable

# The features that count toward an example's length, each with a factor. The length is the largest product.
By: TypeAlias = tuple[tuple[str, int], ...]
Histogram: TypeAlias = tuple[Ints, Ints]  # distinct lengths, ascending, and how many examples have each

MAX_EXAMPLES = (1 << 32) - 1
_CHUNK = 1 << 16  # Working in chunks keeps temporary arrays small, and in the processor's cache.


def check_count(what: str, examples: int) -> None:
    """Call this before making any array of that length."""
    if examples > MAX_EXAMPLES:
        raise Error(f"{what} has {examples:,} examples; the limit is {MAX_EXAMPLES:,}.")


def chunks(count: int) -> Iterator[slice]:
    return (slice(start, min(count, start + _CHUNK)) for start in range(0, count, _CHUNK))


@dataclass(frozen=True)
class Census:
    """`bounds(name)` gives each example's least and greatest length in any epoch. They differ only in mixtures.

    Examples of different `variants` have different schemas, and so never share a step.
    """

    schema: Schema
    count: int
    bounds: Callable[[str], tuple[Lengths, Lengths]]
    describe: Callable[[int], str]
    variants: Array | None = None
    _histograms: dict[By, Histogram] = field(default_factory=dict)

    def sequences(self, names: str | Sequence[str] | None) -> By:
        """The named features; by default those of variable length or, if there are none, all but scalars."""
        if names is None:
            variable = [name for name, feature in self.schema.items() if is_variable(feature)]
            return tuple((name, 1) for name in variable or [n for n, f in self.schema.items() if f.shape])
        if not self.schema:  # Nothing is known of a dataset with no records.
            return ()
        chosen = [names] if isinstance(names, str) else list(names)
        for name in chosen:
            one_of("feature", name, self.schema)
            if not self.schema[name].shape:
                raise Error(f"Feature {name!r} is a scalar, so it has no length to batch by.")
        return tuple((name, 1) for name in chosen)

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
            self._histograms[by] = merged(_counted(self.longest(by, part)) for part in chunks(self.count))
        return self._histograms[by]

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
    if lengths.max() > _CHUNK:
        return np.unique(lengths, return_counts=True)
    counts = np.bincount(lengths)
    return np.flatnonzero(counts), counts[counts > 0]


def merged(histograms: Iterable[Histogram]) -> Histogram:
    parts = [(np.zeros(0, np.int64), np.zeros(0, np.int64)), *histograms]
    lengths, where = np.unique(np.concatenate([part[0] for part in parts]), return_inverse=True)
    counts = np.zeros(len(lengths), np.int64)
    np.add.at(counts, where, np.concatenate([part[1] for part in parts]))
    return lengths, counts
