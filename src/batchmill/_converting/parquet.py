"""Parquet files. A worker streams one row group."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from .._columns.foreign import flattened
from .._errors import one_of, require
from .._formats.arrow.schemas import leaf_types, null_struct_of
from .._formats.parquet import group_batches, opened_parquet
from .._storage.storage import File
from .rows import PIECE_BYTES, Piece, Reading, Rows, Table, check_distinct

_MOST_BATCH_ROWS = 1 << 14


def _columns(batch: Any, reading: Reading) -> dict[str, Any]:
    """A struct's fields are joined to its name with dots, unless the options name the struct itself."""
    arrow = require("pyarrow", "convert")
    columns: dict[str, Any] = {}
    whole = {*reading.untyped, *reading.columns, *reading.types}
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        table = arrow.table({name: column})
        table = table if name in whole else flattened(table)
        columns.update(zip(table.column_names, table.columns, strict=True))
    return columns


def _without_nulls(cell: Any) -> Any:
    """Parquet gives every object the keys of all objects in the column."""
    if type(cell) is dict:
        return {key: _without_nulls(value) for key, value in cell.items() if value is not None or key == "content"}
    return list(map(_without_nulls, cell)) if type(cell) is list else cell


def _chat_cells(column: Any) -> list[Any]:
    cells: list[Any] = _without_nulls(column.to_pylist())
    if "arrow.json" in str(column.type):
        return [_decoded(cell, column.type) for cell in cells]
    return cells


def _decoded(cell: Any, arrow_type: Any) -> Any:
    """`datasets` stores whatever differs in form from row to row with Arrow's JSON type, at any depth."""
    if type(cell) is str and getattr(arrow_type, "extension_name", None) == "arrow.json":
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
    if type(cell) is dict:
        return {key: _decoded(value, arrow_type.field(key).type) for key, value in cell.items()}
    if type(cell) is list and hasattr(arrow_type, "value_type"):
        return [_decoded(each, arrow_type.value_type) for each in cell]
    return cell


@dataclass(frozen=True)
class _RowGroup(Piece):
    path: str
    file: File
    group: int
    first: int
    reading: Reading
    wanted: list[str]

    def read(self) -> Iterator[Rows]:
        first = self.first
        with opened_parquet(self.file) as parquet:
            batches = group_batches(
                parquet, self.group, self.wanted, batch_bytes=PIECE_BYTES, most_rows=_MOST_BATCH_ROWS, use_threads=True
            )
            for batch in batches:
                columns = _columns(batch, self.reading)
                numbers = list(range(first, first + len(batch)))
                chats = {n: _chat_cells(columns[n]) for n in self.reading.untyped if n in columns}
                kept = {n: own for n, own in columns.items() if self.reading.takes_all or n in self.reading.columns}
                yield Rows(self.path, "row", numbers, kept, chats=chats)
                first += len(batch)


def _is_among(name: str, columns: list[str]) -> bool:
    """Whether it is one of them, or a field of one."""
    return name in columns or any(name.startswith(f"{column}.") for column in columns)


def _pieces(files: list[File], reading: Reading) -> Iterator[Piece]:
    for file in files:
        with opened_parquet(file) as parquet:
            arrow_schema = parquet.schema_arrow
            sizes = [parquet.metadata.row_group(group).num_rows for group in range(parquet.num_row_groups)]
        empty = require("pyarrow", "convert").Table.from_batches(
            [], arrow_schema
        )  # empty_table() fails on nested JSON.
        present = list(_columns(empty, reading))
        wanted = [name for name in present if reading.takes_all or name in (*reading.columns, *reading.untyped)]
        leaves = list(leaf_types(arrow_schema))
        check_distinct([name for name, _ in leaves if _is_among(name, wanted)], file.path)
        for name in reading.columns:
            struct = null_struct_of(name, dict(leaves))
            if name not in present and struct is not None and struct not in wanted:
                wanted.append(struct)
        for name in reading.chats if wanted else (*reading.chats, *reading.columns):  # A file may lack some columns.
            one_of(f"column of {file.path}:", name, present)
        first = 0
        for group, size in enumerate(sizes):
            yield _RowGroup(file.path, file, group, first, reading, wanted)
            first += size


def parquet_table(files: list[File], reading: Reading) -> Table:
    return Table(partial(_pieces, files, reading))
