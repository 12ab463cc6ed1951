"""Joining Python and NumPy values into a column, with the dtype and shape that hold them all exactly."""

from __future__ import annotations

import datetime
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from .._schema import Feature
from .column import Array, Column, UnfitValueError, offsets_of

TEXT_TYPES = (str, bytes)
LARGEST_EXACT_FLOAT = 1 << 53  # Past this, float64 does not have every whole number.
_EXACTLY: dict[type, Any] = {str: str.__str__, bytes: bytes}  # str() would give an enum's name


def column_of(cells: Sequence[Any]) -> Column:
    """Join one feature's values. An `UnfitValueError` gives the position of the first that cannot be joined."""
    try:
        values, lengths = _joined(cells)
    except (TypeError, ValueError, OverflowError):
        raise _first_misfit(cells) from None
    dtype: Any = values.dtype
    if dtype.hasobject:
        dtype = "str" if values.size and isinstance(values.flat[0], str) else "bytes"
    if lengths is None:
        return Column(Feature(dtype, ()), values, np.arange(len(values) + 1))
    if 0 in values.shape[1:]:
        raise UnfitValueError(0, f"only the first axis may be empty, but the rest are {values.shape[1:]}")
    length = lengths[0] if lengths.count(lengths[0]) == len(lengths) else None
    return Column(Feature(dtype, (length, *values.shape[1:])), values, offsets_of(lengths))


def whole_dtype(least: int, greatest: int) -> str | None:
    """The 64-bit integers that hold that range, if any do."""
    return next(
        (each for each in ("int64", "uint64") if np.iinfo(each).min <= least <= greatest <= np.iinfo(each).max), None
    )


def _joined(cells: Sequence[Any]) -> tuple[Array, list[int] | None]:
    """All values along one axis, and each cell's length unless they are scalars."""
    kinds = set(map(type, cells))
    if not any(issubclass(kind, (np.ndarray, list, tuple)) for kind in kinds):
        return _scalars(cells, kinds), None
    if kinds == {np.ndarray} and cells[0].ndim and len({cell.dtype for cell in cells}) == 1:
        values = np.concatenate([cell for cell in cells if cell.shape != (0,)] or cells)
        if values.dtype.kind in "biufcmM":
            return values.astype(values.dtype.newbyteorder("="), copy=False), list(map(len, cells))
    items = [cell[()] if isinstance(cell, np.ndarray) and not cell.ndim else cell for cell in cells]
    sized = {isinstance(item, (np.ndarray, list, tuple)) for item in items}
    if sized == {False}:
        return _joined(items)
    if sized != {True}:
        raise TypeError("scalars and arrays are mixed")
    values, inner = _joined(list(chain.from_iterable(items)))
    if inner is not None:
        if inner.count(inner[0]) != len(inner):
            raise ValueError("only the first axis may vary in length")
        values = values.reshape(len(inner), inner[0], *values.shape[1:])
    return values, list(map(len, items))


def _scalars(cells: Sequence[Any], kinds: set[type]) -> Array:
    for text in TEXT_TYPES:
        if kinds and all(issubclass(kind, text) for kind in kinds):
            return np.fromiter(cells if kinds == {text} else map(_EXACTLY[text], cells), object, len(cells))
    if kinds <= {int}:
        return np.array(cells, np.uint64 if cells and max(cells) >> 63 > 0 else np.int64)
    if kinds <= {datetime.date, datetime.datetime} and not any(getattr(c, "tzinfo", None) for c in cells):
        return np.array(cells, "datetime64")
    times = kinds in ({np.datetime64}, {np.timedelta64})
    if not times and not all(issubclass(kind, (int, float, complex, np.number, np.bool_)) for kind in kinds):
        raise TypeError("values must be numbers, times, bytes or strings, and not a mixture or None")
    values = np.array(cells)
    inexact = (cell for cell in cells if isinstance(cell, (int, np.integer)) and abs(int(cell)) > LARGEST_EXACT_FLOAT)
    if values.dtype.hasobject or (values.dtype.kind == "f" and kinds != {float} and any(inexact)):
        raise OverflowError("no one type holds all these numbers exactly")
    return values


def _first_misfit(cells: Sequence[Any]) -> UnfitValueError:
    good = 0
    bad = len(cells) + 1
    cause = ""
    while bad - good > 1:
        middle = (good + bad) // 2
        try:
            _joined(cells[:middle])
            good = middle
        except (TypeError, ValueError, OverflowError) as error:
            bad = middle
            cause = str(error)
    if "dimension" in cause:
        cause = "only the first axis may vary in length"
    earlier = f", after {_sketch(cells[0])}" if good else ""
    return UnfitValueError(good, f"found {_sketch(cells[good])}{earlier}; {cause}")


def _sketch(value: Any) -> str:
    return f"a {value.dtype} array of shape {value.shape}" if isinstance(value, np.ndarray) else f"{value!r:.60}"
