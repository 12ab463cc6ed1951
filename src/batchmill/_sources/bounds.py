"""The option `lengths` of `Dataset.map`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from .._columns.column import Array, compact, constant
from .._errors import Error
from .blocks import Example
from .source import Source

LONGEST = 1 << 40


@dataclass(frozen=True)
class Bounds:
    """By feature, each example's greatest length or, if they `are_exact`, its only one."""

    by_name: dict[str, Array]
    are_exact: bool
    are_measured: bool

    def objection_to(self, example: int, result: Example) -> str | None:
        """What is wrong with the lengths of a result, if anything."""
        for name, bounds in self.by_name.items():
            length = len(result[name])
            bound = int(bounds[example])
            if self.are_exact and length != bound:
                rule = f"but lengths= said {bound:,}. With exact=True they must be equal, whatever the random numbers"
            elif length > bound:
                rule = f"over its bound of {bound:,}. lengths= must allow for rounded durations and for augmentation"
            else:
                continue
            if self.are_measured:
                rule += ". If what it measured has changed since, change version="
            return f"feature {name!r} has length {length:,}, {rule}"
        return None


def checked_bounds(base: Source, lengths: object, exact: bool) -> dict[str, Array]:
    """For each feature, a whole number for each example of `base`. Unless they are `exact`, they are rounded up."""
    if not isinstance(lengths, Mapping):
        raise Error(
            "lengths= takes a mapping from features to their examples' greatest lengths, or a function of an example "
            f"that returns one, not {lengths!r:.60}."
        )
    bounds = {}
    for name, given in lengths.items():
        values = np.asarray(given)
        if values.dtype.kind not in "iuf" or values.shape not in ((), (len(base),)):
            raise Error(f"lengths[{name!r}] must be a number, or {len(base):,} of them, not {given!r:.60}.")
        is_fit = (values >= 0) & (values.astype(np.float64) <= LONGEST)  # NaN is not.
        _require(is_fit, "be from 0 to 2^40", base, name, values)
        rounded = np.ceil(values).astype(np.int64)
        if exact:
            _require(rounded == values, "be a whole number under exact=True", base, name, values)
        if rounded.ndim:
            bounds[name] = compact(rounded)
        else:
            bounds[name] = constant(int(rounded), len(base))
    return bounds


def _require(is_fit: Array, rule: str, base: Source, name: str, values: Array) -> None:
    if not is_fit.all():
        first = int(is_fit.argmin())
        where = f"{base.describe(first)}: " if values.ndim else ""
        raise Error(f"{where}lengths[{name!r}] is {values.flat[first]}, but must {rule}.")
