"""Making columns of the types that were decided, and setting aside the rows that do not fit."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from .._columns.column import Block, Column, UnfitValueError
from .._columns.conforming import conform
from .._columns.foreign import from_arrow
from .._columns.inferring import column_of
from .._schema import Feature, array_dtype, element_shape
from .forms import ANY_LIST, Form, as_text, form_of, held_or_none, kind_of, python_cells
from .numbers import value_of
from .rows import BadRowError, ColumnType, Rows, check_text, each_of, has_surrogates


def fitted_block(rows: Rows, types: dict[str, ColumnType], most_bad: int) -> Block:
    """The block is empty if no row is left, or more than `most_bad` are bad."""
    rows.columns = {name: rows.columns.get(name, [None] * len(rows.numbers)) for name in types}
    for name, wanted in types.items():
        cells = rows.columns[name]
        if not (isinstance(cells, list) or _fits_whole(cells, wanted)):
            cells = rows.columns[name] = python_cells(cells)
        if isinstance(cells, list) and not _all_fit(cells, wanted):
            rows.columns[name], causes = each_of(cells, partial(_fitted, name, wanted))
            rows.set_aside({position: f"column {name!r}: {cause}" for position, cause in causes.items()})
    while rows.numbers and len(rows.bad) <= most_bad:
        block = {}
        for name, wanted in types.items():
            try:
                block[name] = _column(rows.columns[name], wanted)
            except UnfitValueError as error:  # a number that is out of range, which is rare
                rows.set_aside({error.position: f"column {name!r}: {error.cause}. See --type"})
                break
        else:
            return block
    return {}


def _fits_whole(cells: Any, wanted: ColumnType) -> bool:
    """Whether an Arrow array needs no look at each cell."""
    holds_gaps = not wanted.shape and (wanted.dtype.startswith("float") or kind_of(wanted.dtype) == "time")
    if not (wanted.is_uniform or holds_gaps or (kind_of(wanted.dtype) == "number" and not cells.null_count)):
        return False
    held = held_or_none(cells.slice(0, 0) if kind_of(wanted.dtype) in ("text", "bytes") else cells)
    return (
        held is not None
        and kind_of(held.feature.dtype) == kind_of(wanted.dtype)
        and (len(held.feature.shape) == len(wanted.shape))
    )


def _all_fit(cells: list[Any], wanted: ColumnType) -> bool:
    """A quick check, for the usual case."""
    if wanted.dtype == "str":
        return not wanted.shape and set(map(type, cells)) == {str} and not any(map(has_surrogates, cells))
    return wanted.is_uniform and kind_of(wanted.dtype) == "number"


def _fitted(name: str, wanted: ColumnType, cell: Any) -> Any:
    kind = kind_of(wanted.dtype)
    if cell is None:
        return [] if wanted.shape else _value(wanted.dtype, None)
    if wanted.takes_any_form and kind in ("text", "bytes") and not wanted.shape:
        return _value(wanted.dtype, cell if type(cell) is bytes else as_text(cell))
    form, _, types = form_of(cell)
    is_spelled_out = wanted.takes_any_form and form == Form("text", wanted.shape)
    if form != Form(kind, wanted.shape) and not (form == ANY_LIST and wanted.shape) and not is_spelled_out:
        expected = Form(kind, wanted.shape)
        raise BadRowError(f"found {cell!r:.60}, where {expected} is expected. --type {name}=str keeps it, as text")
    return cell if kind == "number" and not types & {str, type(None)} else _each_value(wanted.dtype, cell)


def _each_value(dtype: str, cell: Any) -> Any:
    return [_each_value(dtype, each) for each in cell] if type(cell) is list else _value(dtype, cell)


def _value(dtype: str, value: Any) -> Any:
    """A missing value is NaN among floats, NaT among times and empty among texts. Whole numbers cannot say so."""
    if dtype in ("str", "bytes"):
        if type(value) is bytes:
            return value
        check_text(text := value or "")
        return text if dtype == "str" else text.encode()
    if type(value) is str:
        return value_of(value, dtype)
    if value is None and kind_of(dtype) == "time":
        return np.array("NaT", dtype)[()]
    if value is None and not dtype.startswith("float"):
        raise BadRowError("the value is missing; only a column whose --type is a float or str can hold that")
    return math.nan if value is None else value


def _column(cells: Any, wanted: ColumnType) -> Column:
    column = column_of(cells) if isinstance(cells, list) else from_arrow(cells).column()
    if column.feature.shape == (0,):  # Empty lists say nothing of their type.
        feature = Feature(wanted.dtype, (0, *wanted.shape[1:]))
        return Column(feature, np.empty((0, *element_shape(feature)), array_dtype(feature)), column.offsets)
    if not column.values.size and column.feature.shape[1:] != wanted.shape[1:]:  # Nor of the width of their rows.
        feature = Feature(wanted.dtype, wanted.shape)
        return Column(feature, np.empty((0, *element_shape(feature)), array_dtype(feature)), column.offsets)
    return conform(column, Feature(wanted.dtype, column.feature.shape))
