"""The source behind `Dataset.map`: a function's results, of which only upper bounds on the lengths are known."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from .._columns.column import Array, UnfitValueError, compact, constant
from .._columns.conforming import conform, default_of
from .._columns.inferring import column_of
from .._columns.lengths import Lengths, common_length
from .._digest import digest, digest_of_parts
from .._errors import Error, one_of
from .._kernels.codes import Ints
from .._planning.slices import slices_of
from .._schema import Feature, Schema, array_dtype, element_shape, fixed_length, is_text, is_variable
from .._threads import cached_property
from .blocks import FIRST_KEY, Example, Outcome, outcomes_of
from .calling import Call, Caller, Failure, WorkerDiedError
from .fetched import Fetched
from .results import Results
from .source import Purpose, Source
from .views import SameExamples

_LONGEST = 1 << 40
_KEY_STEP = 0x1E3779B97F4A7C15  # A map under another gets other keys, and so other random numbers.
_TRIED_EXAMPLES = 100  # for a first result, if examples may be skipped
_GUESSED_LENGTH = 1 << 14  # of a feature with no bound, if no result has been seen


def checked_bounds(base: Source, lengths: object) -> dict[str, Array]:
    """The option `lengths`, rounded up."""
    if not isinstance(lengths, Mapping):
        raise Error(f"lengths= takes a mapping from features to their examples' greatest lengths, not {lengths!r:.60}.")
    bounds = {}
    for name, given in lengths.items():
        values = np.asarray(given)
        if values.dtype.kind not in "iuf" or values.shape not in ((), (len(base),)):
            raise Error(f"lengths[{name!r}] must be a number, or {len(base):,} of them, not {given!r:.60}.")
        is_unfit = ~((values >= 0) & (values.astype(np.float64) <= _LONGEST))  # NaN is unfit too.
        if is_unfit.any():
            first = int(is_unfit.argmax())
            where = f"{base.describe(first)}: " if values.ndim else ""
            raise Error(f"{where}lengths[{name!r}] is {values.flat[first]}, but must be from 0 to 2^40.")
        rounded = np.ceil(values).astype(np.int64)
        if rounded.ndim:
            bounds[name] = compact(rounded)
        else:
            bounds[name] = constant(int(rounded), len(base))
    return bounds


class Mapped(SameExamples):
    """What `caller` makes of each example of `base`. Without `features`, the first result decides the schema.

    If it `skips`, an example on which the function fails is left out. `version` stands for the function in its
    fingerprint.
    """

    def __init__(
        self, base: Source, caller: Caller, bounds: dict[str, Array], features: Schema, skips: bool, version: str
    ) -> None:
        if base.changes_by_epoch or len(base.schemas()) > 1:
            raise Error("This mixture changes by epoch, or has unlike sources. Map each source, and then mix them.")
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
        for name in self._bounds:
            one_of("feature in lengths", name, self.schema)
            if not is_variable(self.schema[name]):
                raise Error(f"lengths= names {name!r}, but that does not vary in length: it is {self.schema[name]}.")

    @property
    def is_computed(self) -> bool:
        return True

    @property
    def unbounded(self) -> frozenset[str]:
        varying = (name for name, feature in self.schema.items() if is_variable(feature))
        return frozenset(varying) - self._bounds.keys()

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
        outcomes = self._outcomes(examples, keys)
        for place, example in enumerate(examples.tolist()):
            outcome = outcomes[place]
            if not isinstance(outcome, Error):
                outcomes[place] = self._checked(example, outcome)
        return Results(self.schema, outcomes, lambda place: self.describe(int(examples[place])))

    def _outcomes(self, examples: Ints, keys: Ints) -> list[Outcome]:
        """The function's result for each example, not yet checked. One that the base skips keeps its error."""
        outcomes = outcomes_of(self._base, examples, keys + _KEY_STEP)
        places = []  # of the calls, among the examples
        calls = []
        for place, (outcome, example, key) in enumerate(zip(outcomes, examples.tolist(), keys.tolist(), strict=True)):
            if not isinstance(outcome, Error):
                seed = [key % (1 << 64), example]
                places.append(place)
                calls.append(Call(outcome, seed))
        try:
            results = self._caller(calls)
        except WorkerDiedError as died:
            first = int(examples[places[died.start]])
            others = died.stop - died.start - 1
            where = f"this example or one of the {others:,} sent with it" if others else "this example"
            raise Error(
                f"{self.describe(first)}: a worker died at {where}. It may have run out of memory, or crashed in a "
                "library. With processes=0 the function runs in this process."
            ) from died.__cause__
        for place, result in zip(places, results, strict=True):
            outcomes[place] = self._outcome_of(int(examples[place]), result)
        return outcomes

    def _outcome_of(self, example: int, result: Any) -> Outcome:
        """From whatever the function returned or raised."""
        if isinstance(result, Failure):
            error = Error(f"{self.describe(example)}: {result.summary}.")
            error.__cause__ = result.exception
            if not self._skips:
                raise error
            return error
        if not (isinstance(result, Mapping) and result and all(isinstance(name, str) for name in result)):
            raise Error(
                f"{self.describe(example)}: the function must return a dict of features, not {result!r:.60}. "
                "To leave examples out, use select()."
            )
        return dict(result)

    def _checked(self, example: int, result: Example) -> Example:
        """The result with just the schema's features, each of its dtype and shape, and within its bound."""
        if result.keys() != self.schema.keys():
            result = self._with_defaults(example, result)
        checked = {}
        for name, feature in self.schema.items():
            try:
                value = _conformed(result[name], feature)
            except UnfitValueError as error:
                cause = f"{error.cause}. It is taken to be {feature}; see features="
                raise UnfitValueError(0, cause).at(self.describe(example), name) from None
            if name in self._bounds:
                bound = int(self._bounds[name][example])
                if len(value) > bound:
                    raise Error(
                        f"{self.describe(example)}: feature {name!r} has length {len(value):,}, over its bound of "
                        f"{bound:,}. lengths= must allow for rounded durations and for augmentation."
                    )
            checked[name] = value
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
        if name in self._bounds:
            return self._bounds[name]
        length = fixed_length(self.schema[name])
        if length is None:
            length = self._guessed_lengths.get(name, _GUESSED_LENGTH)
        return constant(length, len(self))

    def fingerprint(self, purpose: Purpose = "state") -> str:
        bounds = self._digests_of_every_bound if purpose == "old state" else self._digests_of_bounds
        return digest([self._base.fingerprint(purpose), "map", self._version, bounds])

    @cached_property
    def _digests_of_bounds(self) -> dict[str, int | str]:
        """One bound for all examples stands for itself, however it was given."""
        digests: dict[str, int | str] = {}
        for name, bounds in self._bounds.items():
            is_one_bound = common_length(bounds) is not None or (len(bounds) > 0 and bounds.min() == bounds.max())
            digests[name] = int(bounds[0]) if is_one_bound else _digest_of(bounds)
        return digests

    @cached_property
    def _digests_of_every_bound(self) -> dict[str, int | str]:
        """As old states have them. That takes going through all examples, even for one bound."""
        return {name: _digest_of(bounds) for name, bounds in self._bounds.items()}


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
