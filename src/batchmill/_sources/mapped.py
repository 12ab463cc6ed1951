"""The source behind `Dataset.map`: a function's results, whose lengths or bounds on them are known ahead."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from .._columns.column import Array, UnfitValueError, constant
from .._columns.conforming import conform, default_of
from .._columns.inferring import column_of
from .._columns.lengths import Lengths, common_length
from .._digest import digest, digest_of_parts
from .._errors import Error, one_of
from .._kernels.codes import Ints
from .._planning.slices import slices_of
from .._schema import Feature, Schema, array_dtype, element_shape, fixed_length, is_text, is_variable
from .._threads import cached_property
from .applying import applied
from .blocks import FIRST_KEY, Example, Outcome
from .bounds import Bounds
from .calling import Caller, Failure
from .fetched import Fetched
from .results import Results
from .source import MappedFunction, Purpose, Source
from .views import SameExamples

_TRIED_EXAMPLES = 100  # for a first result, if examples may be skipped
_GUESSED_LENGTH = 1 << 14  # of a feature with no bound, if no result has been seen


def check_mappable(base: Source) -> None:
    if base.changes_by_epoch or len(base.schemas()) > 1:
        raise Error("This mixture changes by epoch, or has unlike sources. Map each source, and then mix them.")


class Mapped(SameExamples):
    """What `caller` makes of each example of `base`. Without `features`, the first result decides the schema.

    If it `skips`, an example is left out if the function fails on it, or the result does not keep to its `bounds`.
    `version` stands for the function in its fingerprint.
    """

    def __init__(
        self, base: Source, caller: Caller, bounds: Bounds, features: Schema, skips: bool, version: str
    ) -> None:
        super().__init__(base)
        self._caller = caller
        self._bounds = bounds
        self._skips = skips
        self._version = version
        self._guessed_lengths: dict[str, int] = {}  # those of the first result
        self.schema = dict(features) or self._first_schema()
        if self.schema:
            self._check_bounded_features()

    def _check_bounded_features(self) -> None:
        for name in self._bounds.by_name:
            one_of("feature in lengths", name, self.schema)
            if not is_variable(self.schema[name]):
                raise Error(f"lengths= names {name!r}, but that does not vary in length: it is {self.schema[name]}.")

    @property
    def is_computed(self) -> bool:
        return True

    def functions(self) -> list[MappedFunction]:
        own = MappedFunction(self._caller.function, runs_on_threads=not self._caller.processes)
        return [*self._base.functions(), own]

    @property
    def has_exact_lengths(self) -> bool:
        return self._bounds.are_exact

    @property
    def copying_depth(self) -> int:
        return self._base.copying_depth

    @property
    def unbounded(self) -> frozenset[str]:
        varying = (name for name, feature in self.schema.items() if is_variable(feature))
        return frozenset(varying) - self._bounds.by_name.keys()

    def _first_schema(self) -> dict[str, Feature]:
        """That of the first example that is not skipped."""
        failures = []
        for example in range(min(len(self), _TRIED_EXAMPLES)):
            (outcome,) = self._outcomes(np.array([example]), np.array([FIRST_KEY]))
            if not isinstance(outcome, Error):
                return self._schema_of(example, outcome)
            failures.append(outcome)
        if failures:
            failures[0].add_note(f"The first {len(failures):,} examples all failed. If that is right, pass features=.")
            raise failures[0]
        return {}

    def _schema_of(self, example: int, result: Example) -> dict[str, Feature]:
        """One result cannot show that a length is fixed, so every array counts as varying in its first axis."""
        schema = {}
        for name, value in result.items():
            try:
                column = column_of([_as_numpy(value)])
            except UnfitValueError as error:
                raise error.at(self.describe(example), name) from None
            self._guessed_lengths[name] = len(column.values)
            feature = column.feature
            if feature.shape:
                feature = replace(feature, shape=(None, *feature.shape[1:]))
            schema[name] = feature
        return schema

    def fetch(self, examples: Ints, keys: Ints | None) -> Fetched:
        assert keys is not None
        wanted = list(zip(examples.tolist(), keys.tolist(), strict=True))
        distinct = list(dict.fromkeys(wanted))  # The pieces of an example that is cut share one result.
        own_examples, own_keys = np.array(distinct).T.copy()
        outcomes = {}
        for (example, key), outcome in zip(distinct, self._outcomes(own_examples, own_keys), strict=True):
            outcomes[example, key] = outcome if isinstance(outcome, Error) else self._checked(example, outcome)
        in_order = [outcomes[each] for each in wanted]
        return Results(self.schema, in_order, lambda place: self.describe(int(examples[place])))

    def _outcomes(self, examples: Ints, keys: Ints) -> list[Outcome]:
        """The function's result for each example, not yet checked. One that the base skips keeps its error."""
        results = applied(self._caller, self._base, examples, keys)
        return [self._outcome_of(example, result) for example, result in zip(examples.tolist(), results, strict=True)]

    def _skipped(self, error: Error) -> Error:
        if not self._skips:
            raise error
        return error

    def _outcome_of(self, example: int, result: Any) -> Outcome:
        """From whatever the function returned or raised."""
        if isinstance(result, Error):
            return result
        if isinstance(result, Failure):
            error = Error(f"{self.describe(example)}: {result.summary}.")
            error.__cause__ = result.exception
            return self._skipped(error)
        if not (isinstance(result, Mapping) and result and all(isinstance(name, str) for name in result)):
            raise Error(
                f"{self.describe(example)}: the function must return a dict of features, not {result!r:.60}. "
                "To leave examples out, use select()."
            )
        return dict(result)

    def _checked(self, example: int, result: Example) -> Outcome:
        """The result with just the schema's features, each of its dtype and shape, and within its bound."""
        if result.keys() != self.schema.keys():
            result = self._with_defaults(example, result)
        checked = {}
        for name, feature in self.schema.items():
            try:
                checked[name] = _conformed(result[name], feature)
            except UnfitValueError as error:
                cause = f"{error.cause}. It is taken to be {feature}; see features="
                raise UnfitValueError(0, cause).at(self.describe(example), name) from None
        objection = self._bounds.objection_to(example, checked)
        if objection:
            return self._skipped(Error(f"{self.describe(example)}: {objection}."))
        return checked

    def _with_defaults(self, example: int, result: Example) -> Example:
        """For a result whose names are not the schema's. It may only lack features that have a default."""
        unknown = result.keys() - self.schema.keys()
        absent = [name for name in self.schema if name not in result]
        required = {name for name in absent if self.schema[name].default is None}
        if unknown or required:
            name = min(unknown | required)
            verb = "has" if name in unknown else "lacks"
            raise Error(
                f"{self.describe(example)}: the function's result {verb} {name!r}, but its features are "
                f"{list(self.schema)}. features= must name them all."
            )
        return result | {name: _default(name, self.schema[name]) for name in absent}

    def lengths(self, name: str) -> Lengths:
        if name in self._bounds.by_name:
            return self._bounds.by_name[name]
        length = fixed_length(self.schema[name])
        if length is None:
            length = self._guessed_lengths.get(name, _GUESSED_LENGTH)
        return constant(length, len(self))

    def fingerprint(self, purpose: Purpose = "state") -> str:
        bounds = self._digests_of_every_bound if purpose == "old state" else self._digests_of_bounds
        exact = ["exact"] if self._bounds.are_exact else []  # Exact lengths are planned in another way.
        return digest([self._base.fingerprint(purpose), "map", self._version, bounds, *exact])

    @cached_property
    def _digests_of_bounds(self) -> dict[str, int | str]:
        """One bound for all examples stands for itself, however it was given."""
        digests: dict[str, int | str] = {}
        for name, bounds in self._bounds.by_name.items():
            is_one_bound = common_length(bounds) is not None or (len(bounds) > 0 and bounds.min() == bounds.max())
            digests[name] = int(bounds[0]) if is_one_bound else _digest_of(bounds)
        return digests

    @cached_property
    def _digests_of_every_bound(self) -> dict[str, int | str]:
        """As old states have them. That takes going through all examples, even for one bound."""
        return {name: _digest_of(bounds) for name, bounds in self._bounds.by_name.items()}


def _digest_of(bounds: Array) -> str:
    return digest_of_parts(bounds[part].astype("<i8").data for part in slices_of(len(bounds)))


def _default(name: str, feature: Feature) -> Array:
    return default_of(name, feature, array_dtype(feature)).reshape([size or 0 for size in feature.shape])


def _as_numpy(value: Any) -> Any:
    """A tensor as an array."""
    return np.asarray(value) if hasattr(value, "__array__") and not np.isscalar(value) else value


def _conformed(value: Any, feature: Feature) -> Any:
    """The value as indexing a dataset gives it. Most are so already."""
    value = _as_numpy(value)
    if is_text(feature):
        fits = not feature.shape and type(value).__name__ == feature.dtype
    elif isinstance(value, (np.ndarray, np.generic)) and value.dtype == feature.dtype:
        fits_varying = is_variable(feature) and value.ndim > 0 and value.shape[1:] == element_shape(feature)
        fits = fits_varying or value.shape == feature.shape
    else:
        fits = False
    return value if fits else conform(column_of([value]), feature).examples()[0]
