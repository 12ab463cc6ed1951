"""The form of a cell: what kind of values it holds, and in what shape."""

from __future__ import annotations

import base64
import datetime
import json
from collections.abc import Container
from decimal import Decimal
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from .._columns.column import UnfitValueError
from .._columns.foreign import HeldColumn, from_arrow

_KINDS = {
    bool: "number",
    int: "number",
    float: "number",
    str: "text",
    bytes: "bytes",
    datetime.date: "time",
    datetime.datetime: "time",
    datetime.timedelta: "time",
}


class Form(NamedTuple):
    """`kind` is "number", "text", "bytes" or "time", or "nested" for what no feature can hold, or "chat"."""

    kind: str
    shape: tuple[int | None, ...] = ()

    def __str__(self) -> str:
        one = {"number": "a number", "time": "a time", "nested": "nested data", "chat": "a chat"}.get(self.kind)
        if not self.shape:
            return one or self.kind
        return f"a list of {self.kind}{'s' * bool(one)}" + (f" in rows of {self.shape[1:]}" if self.shape[1:] else "")


ANY_LIST = Form("any", (None,))  # an empty list, or one of nulls


def kind_of(dtype: str) -> str:
    return {"str": "text", "bytes": "bytes"}.get(dtype) or ("time" if np.dtype(dtype).kind in "mM" else "number")


def is_message(keys: Container[str]) -> bool:
    return "role" in keys or ("from" in keys and "value" in keys)


def form_of(cell: Any) -> tuple[Form, list[Any], set[type]]:
    """The form of a cell that is not None, its values in one flat list, and their types."""
    if type(cell) is not list:
        return Form(_KINDS.get(type(cell), "nested")), [cell], {type(cell)}
    shape: tuple[int | None, ...] = (None,)
    values = cell
    types = set(map(type, cell))
    while types == {list} and len(widths := set(map(len, values))) == 1 and 0 not in widths:
        shape = (*shape, *widths)
        values = list(chain.from_iterable(values))
        types = set(map(type, values))
    kinds = {_KINDS.get(each, "nested") for each in types - {type(None)}}
    if not kinds and shape == (None,):
        return ANY_LIST, values, types
    if len(kinds) == 1 and "nested" not in kinds:
        return Form(kinds.pop(), shape), values, types
    is_chat = type(cell[0]) is dict and is_message(cell[0])
    return Form("chat" if is_chat else "nested"), [], set()


def held_or_none(cells: Any) -> HeldColumn | None:
    """An Arrow array as a feature, or None if its cells have to be looked at one by one."""
    try:
        return from_arrow(cells)
    except UnfitValueError:
        return None


def python_cells(cells: Any) -> list[Any]:
    """The cells of an Arrow array as JSON would give them."""
    listed: list[Any] = cells.to_pylist()
    return list(map(_without_decimals, listed)) if "decimal" in str(cells.type) else listed


def _without_decimals(cell: Any) -> Any:
    if type(cell) is Decimal:
        return int(cell) if cell == cell.to_integral_value() else float(cell)
    return list(map(_without_decimals, cell)) if type(cell) is list else cell


def as_text(cell: Any) -> str:
    """Text stays as it is, a time is spelled out, and the rest is written as JSON."""
    if isinstance(cell, (str, datetime.date, datetime.time, datetime.timedelta)):
        return str(cell)
    return json.dumps(cell, ensure_ascii=False, default=_spelled_out)


def _spelled_out(value: Any) -> str:
    """What JSON has no type for. Bytes are in base64, as in protobuf's JSON."""
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)
