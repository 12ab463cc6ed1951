"""The options `weights` and `groups` of `Dataset.sample`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NoReturn

import numpy as np

from .._columns.column import Array
from .._columns.foreign import checked_column
from .._errors import Error
from .source import Source


def checked_weights(source: Source, weights: object) -> Array:
    """A finite number for each example. None is negative, and some are above 0."""
    values = _one_for_each(source, "weights", weights)
    if values.dtype.hasobject and len(values) and values[0] is None:
        _refuse(source, 0, "the weight is missing. Give it a number, or 0 to leave the example out")
    if values.dtype.kind not in "biuf":
        raise Error(f"weights= takes numbers, not values such as {values[:1].tolist()!r:.60}.")
    is_fit = np.isfinite(values) & (values >= 0)
    if not is_fit.all():
        first = int(is_fit.argmin())
        found = "missing" if np.isnan(values[first]) else values[first]
        _refuse(source, first, f"the weight is {found}. Give it a finite number, or 0 to leave the example out")
    if len(values) and not values.any():
        raise Error(f"The weights are all 0, from position 0 to {len(values) - 1:,}, so there is nothing to sample.")
    return values


def checked_groups(source: Source, groups: object) -> Array:
    """An integer for each example, which is the same where the ids are."""
    ids = _one_for_each(source, "groups", groups)
    is_missing = np.equal(ids, np.array(None)) if ids.dtype.hasobject else ids != ids  # NaN and NaT
    if is_missing.any():
        _refuse(source, int(is_missing.argmax()), "the group is missing. Give it one, or leave it out with select()")
    if ids.dtype.kind in "biu":
        return ids
    if ids.dtype.kind in "mM":
        return ids.view(np.int64)
    if ids.dtype.kind == "f":
        bits: Array = (ids.astype(np.float64) + 0.0).view(np.int64)  # The sum turns -0.0 into 0.0.
        return bits
    numbers: dict[object, int] = {}
    return np.fromiter((numbers.setdefault(each, len(numbers)) for each in ids), np.int64, len(ids))


def _one_for_each(source: Source, option: str, given: object) -> Array:
    if isinstance(given, (str, Mapping)) or not hasattr(given, "__len__"):
        raise Error(f"{option}= takes an array with a value for each example, as column() gives, not {given!r:.60}.")
    if source.changes_by_epoch:
        raise Error(
            f"This mixture changes by epoch, so {option}= would not stay with its examples. Sample its sources."
        )
    if len(given) != len(source):
        raise Error(f"{option}= has {len(given):,} entries, but the dataset has {len(source):,} examples.")
    if not len(source):
        return np.zeros(0, np.int64)
    column = checked_column(option, given)
    if column.feature.shape:
        raise Error(f"{option}= takes one value for each example, but each has the shape {column.feature.shape}.")
    return column.values


def _refuse(source: Source, position: int, cause: str) -> NoReturn:
    raise Error(f"{source.describe(position)}: at position {position:,}, {cause}.")
