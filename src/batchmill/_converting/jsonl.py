"""JSON files: an object for each row."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from .._storage.storage import File
from .._storage.text import is_garbled
from .json_values import json_rows
from .pieces import NOT_TEXT, in_pieces
from .rows import BadRowError, Piece, Reading, Rows, Table, has_surrogates
from .survey import MOST_OPTIONAL_COLUMNS, too_many_keys


def _flat(row: dict[str, Any], whole: Collection[str], prefix: str = "") -> dict[str, Any]:
    """The keys of nested objects are joined with dots, except for the objects that are wanted `whole`."""
    if not prefix and dict not in map(type, row.values()):
        return row
    flat: dict[str, Any] = {}
    for key, value in row.items():
        name = prefix + key
        own = _flat(value, whole, f"{name}.") if type(value) is dict and name not in whole else {name: value}
        if not flat.keys().isdisjoint(own):
            raise BadRowError(f"two of its keys are both read as {min(flat.keys() & own)!r}")
        flat |= own
    return flat


def _parsed(text: str, whole: Collection[str]) -> dict[str, Any]:
    if has_surrogates(text):
        raise BadRowError(NOT_TEXT)
    try:
        row = json.loads(text)
        if not isinstance(row, dict):
            raise BadRowError(f"it is a JSON {type(row).__name__}, but a row must be an object")
        return _flat(row, whole)
    except (ValueError, RecursionError) as error:
        if is_garbled(text):  # A null character is never JSON, so only such rows need this slower search.
            raise BadRowError(NOT_TEXT) from None
        detail = f"{error.msg} at column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
        raise BadRowError(f"it is not JSON ({detail}); JSONL has a whole object on each line") from None


@dataclass(frozen=True)
class _JsonRows(Piece):
    """A key that a row lacks counts as null, but a row must have at least one of those that are asked for."""

    path: str
    unit: str
    reading: Reading
    texts: list[tuple[int, str]]

    def read(self) -> Iterator[Rows]:
        reading = self.reading
        rows = Rows(self.path, self.unit, [], {})
        objects = []
        asked = reading.chats or reading.columns
        whole = {*reading.untyped, *reading.columns, *reading.types}
        keys: dict[str, Any] = {}
        widest = 0
        for number, text in self.texts:
            try:
                row = _parsed(text, whole)
                if asked and row.keys().isdisjoint(asked):
                    raise BadRowError(f"it lacks the key {asked[0]!r}; it has {list(row)!r:.100}")
            except BadRowError as error:
                rows.bad.append((number, str(error)))
                continue
            rows.numbers.append(number)
            objects.append(row)
            keys.update(row)
            widest = max(widest, len(row))
            if reading.takes_all and len(keys) > widest + MOST_OPTIONAL_COLUMNS:
                raise too_many_keys(rows.place(number))
        names = keys if reading.takes_all else [name for name in reading.columns if name in keys]
        rows.columns = {name: [row.get(name) for row in objects] for name in names}
        untyped = [name for name in reading.untyped if name in keys or name in reading.chats]
        rows.chats = {name: [row.get(name) for row in objects] for name in untyped}
        yield rows


def _pieces(files: list[File], reading: Reading) -> Iterator[Piece]:
    for file in files:
        unit, texts = json_rows(file, reading.encoding)
        for piece in in_pieces((number, len(text), text) for number, text in texts):
            yield _JsonRows(file.path, unit, reading, piece)


def json_table(files: list[File], reading: Reading) -> Table:
    return Table(partial(_pieces, files, reading))
