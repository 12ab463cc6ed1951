"""JSONL files: an object on each line."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .._storage.storage import File
from .._storage.text import is_garbled, lines_of
from .pieces import NOT_TEXT, in_pieces
from .rows import Piece, Reading, Rows


def _flat(row: dict[str, Any]) -> dict[str, Any]:
    """The keys of nested objects are joined with dots."""
    if dict not in map(type, row.values()):
        return row
    flat = {}
    for key, value in row.items():
        if type(value) is dict:
            flat.update({f"{key}.{inner}": each for inner, each in _flat(value).items()})
        else:
            flat[key] = value
    return flat


def _parsed(line: str) -> dict[str, Any] | str:
    """The row, or what is wrong with it."""
    if is_garbled(line):
        return NOT_TEXT
    try:
        row = json.loads(line)
        if not isinstance(row, dict):
            return f"it is a JSON {type(row).__name__}, but JSONL has an object on each line"
        return _flat(row)
    except (ValueError, RecursionError) as error:
        detail = f"{error.msg} at column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
        return f"it is not JSON ({detail}); JSONL has a whole object on each line"


@dataclass(frozen=True)
class _JsonLines(Piece):
    path: str
    columns: list[str]
    allows_others: bool
    lines: list[tuple[int, str]]

    def read(self) -> Iterator[Rows]:
        rows, wanted = Rows(self.path, "line", [], {name: [] for name in self.columns}), set(self.columns)
        for number, line in self.lines:
            row = _parsed(line)
            if isinstance(row, str):
                rows.bad.append((number, row))
            elif not row.keys() >= wanted:
                rows.bad.append((number, f"it lacks the key {min(wanted - row.keys())!r}; it has {list(row)!r:.100}"))
            elif len(row) > len(wanted) and not self.allows_others:
                other = min(row.keys() - wanted)
                rows.bad.append((number, f"it has the key {other!r}, which the first row lacks. Choose with --column"))
            else:
                rows.numbers.append(number)
                for name, cells in rows.columns.items():
                    cells.append(row[name])
        yield rows


def jsonl_pieces(files: list[File], reading: Reading) -> Iterator[Piece]:
    columns = reading.columns and reading.chosen(reading.columns, "the --column list")
    for file in files:
        lines = enumerate(lines_of(file, reading.encoding), 1)
        for piece in in_pieces((number, len(line), line) for number, line in lines if not line.isspace()):
            if not columns and (first := next((r for _, line in piece if isinstance(r := _parsed(line), dict)), None)):
                columns = reading.chosen(list(first), file.path)
            yield _JsonLines(file.path, columns, bool(reading.columns), piece)
