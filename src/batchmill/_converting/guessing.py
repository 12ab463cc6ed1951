"""Taking the columns' types from the first rows, so that inputs which keep to them are read only once."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from .._errors import Error
from .evidence import Evidence
from .rows import ColumnType, Piece, Reading, Rows, Table


class TypesInDoubtError(Exception):
    """Some rows are not like the first, so the types must be decided from all the inputs."""


def _plain_types(rows: Rows, reading: Reading) -> dict[str, ColumnType] | None:
    """The types of these rows, if each column has one form and no gaps."""
    types = {}
    for name, cells in rows.columns.items():
        evidence = Evidence((0, 0))
        evidence.add(cells, rows, 0)
        if not evidence.is_plain(len(rows.numbers)):
            return None
        try:
            types[name] = evidence.decide(name, reading.types.get(name), len(rows.numbers))
        except Error:  # What is to be said about it depends on the other rows.
            return None
    return types


def guessed_types(table: Table, reading: Reading, named: set[str]) -> dict[str, ColumnType] | None:
    """The types of the first rows, if they are plain and have all the columns that options have `named`."""
    batches = (rows for piece in table.pieces() for rows in piece.read())
    first = next(batches, None)
    if first is None or not first.numbers:
        return None
    types = _plain_types(first, reading)
    if not types or not named <= types.keys():
        return None
    return types


@dataclass(frozen=True)
class Checked(Piece):
    """Raises `TypesInDoubtError` at rows that would not by themselves get the `types` that were guessed."""

    path: str
    piece: Piece
    reading: Reading
    types: dict[str, ColumnType]

    def read(self) -> Iterator[Rows]:
        for rows in self.piece.read():
            if rows.numbers and _plain_types(rows, self.reading) != self.types:
                raise TypesInDoubtError
            yield rows
