"""Parquet files. A worker streams one row group."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from .._columns.foreign import flattened
from .._errors import Error, require
from .._storage import storage
from .._storage.storage import File
from .rows import PIECE_BYTES, Piece, Reading, Rows


@contextmanager
def _opened(file: File) -> Iterator[Any]:
    parquet, arrow = require("pyarrow.parquet", "convert"), require("pyarrow", "convert")
    try:
        with storage.open_file(file) as source:
            yield parquet.ParquetFile(source, buffer_size=1 << 20, pre_buffer=False)
    except (arrow.ArrowException, OSError) as error:
        raise Error(f"{file.path} cannot be read as Parquet: {error}") from error


@dataclass(frozen=True)
class _RowGroup(Piece):
    file: File
    group: int
    first: int
    columns: list[str]

    def read(self) -> Iterator[Rows]:
        with _opened(self.file) as parquet:
            group, first = parquet.metadata.row_group(self.group), self.first
            size = max(1, min(1 << 14, group.num_rows * PIECE_BYTES // max(1, group.total_byte_size)))
            for batch in parquet.iter_batches(size, [self.group], self.columns):
                table = flattened(require("pyarrow", "convert").table(batch))
                numbers = list(range(first, first + len(table)))
                yield Rows(self.file.path, "row", numbers, {name: table[name] for name in self.columns})
                first += len(table)


def parquet_pieces(files: list[File], reading: Reading) -> Iterator[Piece]:
    for file in files:
        with _opened(file) as parquet:
            columns = reading.chosen(flattened(parquet.schema_arrow.empty_table()).column_names, file.path)
            sizes = [parquet.metadata.row_group(group).num_rows for group in range(parquet.num_row_groups)]
        first = 0
        for group, size in enumerate(sizes):
            yield _RowGroup(file, group, first, columns)
            first += size
