"""Deciding each column's type once, from all the inputs, for formats whose cells carry types of their own."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from typing import Any

from .._building.workers import Crash, Workers
from .._columns.nested import outer_names
from .._errors import Error, one_of, warn
from .._progress import progress
from .._storage.storage import File
from .evidence import Evidence, Place
from .rows import ColumnType, Piece, Reading, Table

MOST_OPTIONAL_COLUMNS = 1000  # Past this the keys are data, and a column for each would take memory without end.


@dataclass(frozen=True)
class _Look:
    """The work of looking at one piece."""

    number: int
    piece: Piece

    def __call__(self) -> tuple[int, dict[str, Evidence], str]:
        columns: dict[str, Evidence] = {}
        count, path = 0, ""
        for rows in self.piece.read():
            count += len(rows.numbers)
            path = rows.path
            for position, (name, cells) in enumerate(rows.columns.items()):
                columns.setdefault(name, Evidence((self.number, position))).add(cells, rows, self.number)
        return count, columns, path


def _warn_of_absent_chats(table: Table, reading: Reading) -> None:
    """Rows may lack one of several prompts, but if all do, its name is probably misspelt."""
    absent = reading.chats
    for piece in table.pieces():
        for rows in piece.read():
            if not (absent := [name for name in absent if all(cell is None for cell in rows.chats[name])]):
                return
    warn(f"No row has a value in the column {absent[0]!r}.")


def column_types(table: Table, reading: Reading, workers: Workers) -> dict[str, ColumnType]:
    """The chosen columns, in the order in which they first come."""
    if len(reading.chats) > 2:  # With fewer, a missing column makes every row bad.
        _warn_of_absent_chats(table, reading)
    if reading.chats and not reading.columns:
        return {}
    columns: dict[str, Evidence] = {}
    rows, path, fewest = 0, "the inputs", None
    looks = (_Look(number, piece) for number, piece in enumerate(table.pieces()))
    with progress("looking at the columns", None) as advance:
        for _, outcome in workers.run(looks, deque(), heavy=False):
            if isinstance(outcome, Crash):
                raise Error("A worker died while looking at the columns. Try again with fewer --workers.")
            count, found, path = outcome
            rows += count
            for name, evidence in found.items():
                if columns.setdefault(name, evidence) is not evidence:
                    columns[name].merge(evidence)
            fewest = min(len(found), fewest or len(found)) if found else fewest
            if len(columns) > (fewest or 0) + MOST_OPTIONAL_COLUMNS:
                raise too_many_keys(path)
            advance(1)
    names = sorted(columns, key=lambda name: columns[name].order)
    parents = {outer for name in names for outer in outer_names(name)}
    names = [name for name in names if columns[name].forms or name not in parents]  # a null in place of an object
    for name in (*reading.columns, *reading.types) if rows else ():
        one_of(f"column of {path}:", name, names)
    return {
        name: columns[name].decide(name, reading.types.get(name), rows)
        for name in (reading.columns if rows and reading.columns else names)
    }


def type_of(name: str, values: list[Any], declared: str | None, files: list[File]) -> ColumnType:
    """The type of a column that has one value for each file."""
    evidence = Evidence((0, 0))
    evidence.add_cells(values, lambda position: Place(0, position, files[position].path))
    return evidence.decide(name, declared, len(values))


def too_many_keys(where: str) -> Error:
    return Error(
        f"{where}: more than {MOST_OPTIONAL_COLUMNS:,} keys are only in some rows, which is the limit. "
        "Choose some with --column, or keep their object whole with --type NAME=str."
    )
