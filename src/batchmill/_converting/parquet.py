"""Parquet files. A worker streams one row group."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from .._columns.foreign import flattened
from .._errors import require
from .._formats.parquet import opened_parquet
from .._storage.storage import File
from .rows import PIECE_BYTES, Piece, Reading, Rows


@dataclass(frozen=True)
class _RowGroup(Piece):
    file: File
    group: int
    first: int
    columns: list[str]

    def read(self) -> Iterator[Rows]:
        with opened_parquet(self.file) as parquet:
            group, first = parquet.metadata.row_group(self.group), self.first
            size = max(1, min(1 << 14, group.num_rows * PIECE_BYTES // max(1, group.total_byte_size)))
            for batch in parquet.iter_batches(size, [self.group], self.columns):
                table = flattened(require("pyarrow", "convert").table(batch))
                numbers = list(range(first, first + len(table)))
                yield Rows(self.file.path, "row", numbers, {name: table[name] for name in self.columns})
                first += len(table)


def parquet_pieces(files: list[File], reading: Reading) -> Iterator[Piece]:
    for file in files:
        with opened_parquet(file) as parquet:
            columns = reading.chosen(flattened(parquet.schema_arrow.empty_table()).column_names, file.path)
            sizes = [parquet.metadata.row_group(group).num_rows for group in range(parquet.num_row_groups)]
        first = 0
        for group, size in enumerate(sizes):
            yield _RowGroup(file, group, first, columns)
            first += size
