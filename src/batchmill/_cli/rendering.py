"""Showing results. Text from data and file names is escaped, so it cannot steer a terminal."""

from __future__ import annotations

import json
import math
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .._text import for_people, table

_SHOWN_VALUES = 16
_SHOWN_CHARACTERS = 80
_TOO_LONG = re.compile(r'\btoo_long="(\w+)"')  # as the policies' advice spells it for Python


def say(text: str = "") -> None:
    print(for_people(text))


def complain(kind: str, message: str) -> None:
    message = _TOO_LONG.sub(r'--too-long "\1"', message)
    print(f"{kind}:", "\n".join(map(for_people, message.split("\n"))), file=sys.stderr)


def show_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    print(table(header, rows))


def show_json(value: Any) -> None:
    print(json.dumps(jsonable(value)))


def jsonable(value: Any) -> Any:
    """Bytes become text, with \\xNN for what is not UTF-8. Floats that JSON lacks become their names."""
    if isinstance(value, (np.ndarray, np.generic)):
        return jsonable((value.astype(str) if value.dtype.kind in "mMc" else value).tolist())
    if isinstance(value, Mapping):
        return {name: jsonable(item) for name, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [jsonable(item) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def brief(value: Any) -> str:
    """A value on one short line."""
    if isinstance(value, (bytes, str)):
        rest = f"... ({len(value):,} in all)" if len(value) > _SHOWN_CHARACTERS else ""
        return repr(value[:_SHOWN_CHARACTERS]) + rest
    if not isinstance(value, np.ndarray):
        return str(value)
    most = 3 if value.dtype.hasobject else _SHOWN_VALUES
    shown = " ".join(map(brief, value.flat[:most])) + (" ..." if value.size > most else "")
    return f"[{shown}]" + (f" shape {value.shape}" if value.size > most or value.ndim > 1 else "")


def shortened(value: Any) -> Any:
    """For JSON: a long string or list ends in a note of its full length."""
    if isinstance(value, Mapping):
        return {name: shortened(item) for name, item in value.items()}
    if isinstance(value, (bytes, str)) and len(value) > _SHOWN_CHARACTERS:
        return f"{jsonable(value[:_SHOWN_CHARACTERS])}... ({len(value):,} in all)"
    if isinstance(value, np.ndarray):
        note = [f"... ({len(value):,} in all)"] if len(value) > _SHOWN_VALUES else []
        return [*map(shortened, value[:_SHOWN_VALUES]), *note]
    return value


def show_example(example: Mapping[str, Any], full: bool = False) -> None:
    width = max(map(len, example), default=0)
    for name, value in example.items():
        say(f"  {name:<{width}}  {repr(np.asarray(value, object).tolist()) if full else brief(value)}")
