"""The results of a mapped function for some examples."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from .._columns.column import Target, UnfitValueError, cast
from .._errors import Error
from .._kernels.codes import Ints
from .._schema import Schema, array_dtype
from .blocks import Outcome
from .fetched import Fetched


class Results(Fetched):
    """`describe` says where the example at a place among the `outcomes` is."""

    def __init__(self, schema: Schema, outcomes: Sequence[Outcome], describe: Callable[[int], str]) -> None:
        self._schema = schema
        self._describe = describe
        self._count = len(outcomes)
        self._values = {place: each for place, each in enumerate(outcomes) if not isinstance(each, Error)}
        self.errors = {place: each for place, each in enumerate(outcomes) if isinstance(each, Error)}

    def lengths(self, name: str) -> Ints:
        lengths = np.ones(self._count, np.int64)
        if self._schema[name].shape:
            lengths[list(self._values)] = [len(example[name]) for example in self._values.values()]
        return lengths

    def fill(self, targets: Mapping[str, Target]) -> None:
        for name, target in targets.items():
            try:
                if self._schema[name].shape:
                    self._fill_arrays(name, target)
                else:
                    self._fill_scalars(name, target)
            except UnfitValueError as error:
                raise error.at(self._describe(error.position), name) from None

    def _fill_scalars(self, name: str, target: Target) -> None:
        places = np.array(list(self._values), np.int64)
        scalars = np.array([example[name] for example in self._values.values()], array_dtype(self._schema[name]))
        try:
            target.only(places).copy_from(scalars, np.arange(len(scalars)))
        except UnfitValueError as error:
            raise UnfitValueError(int(places[error.position]), error.cause) from None

    def _fill_arrays(self, name: str, target: Target) -> None:
        """One by one, so that each value is copied only once."""
        starts = target.starts.tolist()
        takes = target.takes.tolist()
        skips = [0] * len(takes) if target.skips is None else target.skips.tolist()
        for place, example in self._values.items():
            piece = example[name][skips[place] :][: takes[place]]
            try:
                values = cast(piece, target.out.dtype)
            except UnfitValueError as error:
                raise UnfitValueError(place, error.cause) from None
            target.out[starts[place] : starts[place] + takes[place]] = values
