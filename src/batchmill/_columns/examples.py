"""From examples, which are dicts of Python and NumPy values, to columns."""

from __future__ import annotations

import datetime
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from .._errors import Error
from .._schema import Feature, Schema, array_dtype, fixed_length, is_text, merge, step_items, step_shape
from .column import Array, Block, Column, UnfitValueError, cast, offsets_of

_BLOCK_ROWS = 4096
_BLOCK_BYTES = 8 << 20
_TEXT = (str, bytes)
_EXACTLY: dict[type, Any] = {str: str.__str__, bytes: bytes}  # str() would give an enum's name


class Collector:
    """Gathers examples into blocks, and checks that all have the same keys, kinds and step shapes.

    `describe(n)` names the n-th example in errors. Features that are not `declared` are inferred.
    """

    def __init__(self, declared: Schema, describe: Callable[[int], str] = "example {:,}".format) -> None:
        self._declared, self._describe = declared, describe
        self._seen: dict[str, Feature] = {}
        self._cells: dict[str, list[Any]] = {}
        self._done = self.rows = self._bytes = 0

    def add(self, example: Any) -> bool:
        """Take a copy of an example, since a generator may reuse its arrays. Return whether a block is full."""
        if type(example) is not dict or example.keys() != self._cells.keys() or not example:
            example = self._completed(example)
        for name, cells in self._cells.items():
            value = example[name]
            kind = type(value)
            if kind is np.ndarray:
                self._bytes += value.nbytes
                value = value.copy()
            elif kind is list:
                self._bytes += 32 * len(value)
                value = _snapshot(value) if value and not isinstance(value[0], (int, float, str)) else value[:]
            elif kind in _TEXT:
                self._bytes += len(value)
            elif kind is not int and kind is not float:
                value = _snapshot(value)
                self._bytes += getattr(value, "nbytes", 8)
            cells.append(value)
        self.rows += 1
        return self.rows >= _BLOCK_ROWS or self._bytes >= _BLOCK_BYTES

    def _completed(self, example: Any) -> Mapping[str, Any]:
        where = self._describe(self._done + self.rows)
        if not isinstance(example, Mapping) or not example:
            raise Error(f"{where}: expected a dict of features, found {example!r:.80}.")
        defaults = {
            name: default_of(name, feature, array_dtype(feature)).reshape(feature.shape)  # type: ignore[arg-type]
            for name, feature in self._declared.items()
            if feature.default is not None and name not in example
        }
        complete = {**example, **defaults}
        if not self._cells:
            self._cells = {name: [] for name in (*complete, *self._declared)}
        for name in complete:
            if not isinstance(name, str):
                raise Error(f"{where}: feature names must be strings, not {name!r}.")
            if name not in self._cells:
                raise Error(f"{where} has the key {name!r}, which earlier ones lack.")
        for name in self._cells.keys() - complete.keys():
            raise Error(f"{where} lacks the key {name!r}.")
        return complete

    def flush(self) -> Block:
        """The examples added since the last flush, of which there must be some."""
        block = {}
        for name, cells in self._cells.items():
            try:
                block[name] = self._column(name, cells)
            except UnfitValueError as error:
                where = self._describe(self._done + error.position)
                raise Error(f"{where}: feature {name!r}: {error.cause}.") from None
            cells.clear()
        self._done += self.rows
        self.rows = self._bytes = 0
        return block

    def _column(self, name: str, cells: list[Any]) -> Column:
        if name in self._declared:
            return conform(column_of(cells), self._declared[name])
        column = column_of(cells)
        seen = self._seen.get(name, column.feature)
        if array_dtype(seen).kind == "f" and np.can_cast(column.values.dtype, seen.dtype):
            column = conform(column, replace(column.feature, dtype=seen.dtype))
        if (merged := merge(seen, column.feature)) is None:
            fractions = [i for i, cell in enumerate(cells) if np.asarray(cell).dtype.kind == "f"]
            advice = "Declare it with features=" if fractions else "They must agree"
            cause = f"it is {column.feature} from here on, but was {seen}. {advice}"
            raise UnfitValueError(fractions[0] if fractions else 0, cause)
        self._seen[name] = merged
        return column if merged == column.feature else conform(column, merged)


def default_of(name: str, feature: Feature, dtype: np.dtype[Any]) -> Array:
    """A feature's default, as the steps of one example."""
    try:
        value = np.array(feature.default, object if is_text(feature) else None)
        return cast(np.broadcast_to(value, (fixed_length(feature) or 0, *step_shape(feature))).copy(), dtype)
    except (ValueError, UnfitValueError):
        raise Error(f"The default of feature {name!r} does not fit {feature}.") from None


def blocks_of(examples: Iterable[Any], collector: Collector) -> Iterator[Block]:
    for example in examples:
        if collector.add(example):
            yield collector.flush()
    if collector.rows:
        yield collector.flush()


def _snapshot(value: Any) -> Any:
    if isinstance(value, (list, tuple, range)):
        return [_snapshot(item) for item in value]
    if isinstance(value, (bytearray, memoryview)):
        return bytes(value)
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        return None
    return np.asarray(value).copy() if hasattr(value, "__array__") and not np.isscalar(value) else value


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
    for text in _TEXT:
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
    inexact = (cell for cell in cells if isinstance(cell, (int, np.integer)) and abs(int(cell)) > 1 << 53)
    if values.dtype.hasobject or (values.dtype.kind == "f" and kinds != {float} and any(inexact)):
        raise OverflowError("no one type holds all these numbers exactly")
    return values


def _first_misfit(cells: Sequence[Any]) -> UnfitValueError:
    good, bad, cause = 0, len(cells) + 1, ""
    while bad - good > 1:
        middle = (good + bad) // 2
        try:
            _joined(cells[:middle])
            good = middle
        except (TypeError, ValueError, OverflowError) as error:
            bad, cause = middle, str(error)
    if "dimension" in cause:
        cause = "only the first axis may vary in length"
    earlier = f", after {_sketch(cells[0])}" if good else ""
    return UnfitValueError(good, f"found {_sketch(cells[good])}{earlier}; {cause}")


def _sketch(value: Any) -> str:
    return f"a {value.dtype} array of shape {value.shape}" if isinstance(value, np.ndarray) else f"{value!r:.60}"


def conform(column: Column, feature: Feature) -> Column:
    """Give a column the dtype and shape of `feature`. Flat values are folded, but no axis is rearranged."""
    values, offsets = column.values, column.offsets
    if is_text(feature) and values.size and feature.dtype != column.feature.dtype:
        raise UnfitValueError(0, f"{values.flat[0]!r:.60} is not of type {feature.dtype}")
    if values.ndim > 1 and values.shape[1:] != step_shape(feature):
        raise UnfitValueError(0, f"expected shape {feature.shape}, found {column.feature.shape}")
    try:
        values = cast(values, array_dtype(feature))
    except UnfitValueError as error:
        raise UnfitValueError(int(np.searchsorted(offsets, error.position, "right")) - 1, error.cause) from None
    items = np.diff(offsets) * step_items(column.feature)
    if (wrong := wrong_size(items, feature)) is not None:
        raise UnfitValueError(wrong, f"{items[wrong]:,} values do not make shape {feature.shape}")
    values = values[offsets[0] : offsets[-1]].reshape(-1, *step_shape(feature))
    return Column(feature, values, offsets_of(items // step_items(feature)))


def wrong_size(items: Array, feature: Feature, unit: int = 1) -> int | None:
    """The first example whose `items`, `unit` of them to a value, cannot take the feature's shape."""
    length, step = fixed_length(feature), np.int64(step_items(feature) * unit)
    if length is None and step == 1:
        return None
    wrong = items % step != 0 if length is None else items != length * step
    if feature.default is not None:
        wrong &= items != 0
    return int(wrong.argmax()) if wrong.any() else None
