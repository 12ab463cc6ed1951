"""From files of text or tables to the tasks that convert them."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

from .._building.job import Task
from .._building.workers import Workers
from .._storage.partitions import partition_columns
from .._storage.paths import Listing
from .._storage.storage import File
from .formats import READERS
from .guessing import Checked, guessed_types
from .parquet import with_fields
from .recipe import Recipe
from .rows import ColumnType, Piece, Reading, Rows, Table
from .survey import column_types, type_of
from .tasks import ConvertPiece


@dataclass(frozen=True)
class _Partitioned(Piece):
    """Adds the columns that the file has in the names of its folders, unless it has them itself."""

    path: str
    piece: Piece
    values: dict[str, Any]

    def read(self) -> Iterator[Rows]:
        for rows in self.piece.read():
            rows.columns = {name: [value] * len(rows.numbers) for name, value in self.values.items()} | rows.columns
            yield rows


def _guess(table: Table, recipe: Recipe, reading: Reading, partitions: Collection[str]) -> dict[str, ColumnType] | None:
    """None where the first rows are not enough to go by. `reading` leaves out the `partitions`."""
    if reading.chats and (not reading.columns or len(reading.chats) > 2):
        return None
    named = {*reading.columns, *reading.types, *recipe.renames, *recipe.tokenized, *recipe.split_by}
    types = guessed_types(table, reading, named.difference(partitions))
    if types and recipe.tokenizer and not recipe.chats and all(each.dtype != "str" for each in types.values()):
        return None  # The text may only come in later rows.
    return types


def table_tasks(
    listing: Listing, files: list[File], kind: str, recipe: Recipe, workers: Workers, may_guess_types: bool
) -> Iterator[Task]:
    reading = recipe.reading
    if kind == "parquet" and reading.columns:
        reading = replace(reading, columns=with_fields(files, reading))
    partitions = {} if kind in ("text", "aligned", "fasta") else partition_columns(listing, files)
    partitions = {name: values for name, values in partitions.items() if reading.takes_all or name in reading.columns}
    in_files = replace(
        reading,
        columns=[name for name in reading.columns if name not in partitions],
        types={name: dtype for name, dtype in reading.types.items() if name not in partitions},
    )
    table = READERS[kind](files, in_files)
    guess = None
    if table.types is None and may_guess_types:
        guess = _guess(table, recipe, in_files, partitions)
    types = guess or table.types
    if types is None:  # Arrow releases the GIL, and the json module does not.
        types = column_types(table, in_files, Workers(workers.count, threads=kind == "parquet"))
    types = {name: type_of(name, values, reading.types.get(name), files) for name, values in partitions.items()} | types
    order = reading.columns or [*(name for name in types if name not in partitions), *partitions]
    types = {name: types[name] for name in order if name in types}
    numbers = {file.path: number for number, file in enumerate(files)}
    for piece in table.pieces():
        if guess:
            piece = Checked(piece.path, piece, in_files, guess)
        if partitions:
            piece = _Partitioned(
                piece.path, piece, {name: own[numbers[piece.path]] for name, own in partitions.items()}
            )
        yield ConvertPiece(recipe, types, piece)
