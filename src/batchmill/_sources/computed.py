"""What only mapped datasets, and views and mixtures of them, have. The functions here answer for any source.

A computed source cannot fill a batch directly, since its lengths are only upper bounds. It is asked to compute some
examples first. Those are a small source of their own, `Results`, whose lengths are exact.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeAlias, TypeGuard

import numpy as np

from .._columns.column import Target, UnfitValueError, cast
from .._errors import Error, warn
from .._kernels.codes import Ints
from .._schema import Schema, array_dtype
from .source import Source

Example: TypeAlias = dict[str, Any]
Outcome: TypeAlias = Example | Error  # An error stands for an example that is skipped.


class Computed(Source, Protocol):
    @property
    def is_computed(self) -> bool: ...

    @property
    def unbounded(self) -> frozenset[str]:
        """The varying features that have no bounds. Their `lengths` are a guess, good only for sizing buffers."""

    def compute(self, examples: Ints, keys: Ints) -> list[Outcome]:
        """Each example's key decides its random numbers, together with its position."""


def is_computed(source: Source) -> TypeGuard[Computed]:
    return getattr(source, "is_computed", False)


def unbounded(source: Source) -> frozenset[str]:
    return source.unbounded if is_computed(source) else frozenset()


def warn_of_skipped(error: Error) -> None:
    warn(f"Skipped {error}", stacklevel=3)


class Results:
    """What became of some `examples` of a source. Those that were `kept` are numbered from 0."""

    def __init__(self, source: Source, schema: Schema, examples: Ints, outcomes: Sequence[Outcome]) -> None:
        self._source, self._schema = source, schema
        self.kept = np.array([not isinstance(outcome, Error) for outcome in outcomes], bool)
        self.skipped = [outcome for outcome in outcomes if isinstance(outcome, Error)]
        self._examples = examples[self.kept]
        self._values = [outcome for outcome in outcomes if not isinstance(outcome, Error)]

    def lengths(self, name: str) -> Ints:
        return np.array([len(each[name]) if self._schema[name].shape else 1 for each in self._values], np.int64)

    def fill(self, targets: Mapping[str, Target]) -> None:
        for name, target in targets.items():
            try:
                if self._schema[name].shape:
                    self._fill_arrays(name, target)
                else:
                    scalars = np.array([each[name] for each in self._values], array_dtype(self._schema[name]))
                    target.copy_from(scalars, np.arange(len(scalars)))
            except UnfitValueError as error:
                raise error.at(self._source.describe(int(self._examples[error.position])), name) from None

    def _fill_arrays(self, name: str, target: Target) -> None:
        """One by one, so that each value is copied only once."""
        skips = np.zeros_like(target.takes) if target.skips is None else target.skips
        places = zip(target.starts.tolist(), target.takes.tolist(), skips.tolist(), strict=True)
        for number, (start, take, skip) in enumerate(places):
            try:
                values = cast(self._values[number][name][skip : skip + take], target.out.dtype)
            except UnfitValueError as error:
                raise UnfitValueError(number, error.cause) from None
            target.out[start : start + take] = values
