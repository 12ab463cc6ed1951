"""Parquet files, and folders of them. Nothing in one can be read in place, so the chosen columns are decoded once."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from .._columns.column import constant, offsets_of
from .._columns.foreign import held_column
from .._errors import Error, require
from .._schema import Feature
from .._storage import storage
from .._storage.fileset import FileSet
from .._storage.partitions import partition_columns
from .._storage.paths import Listing
from .._storage.staging import PlainFile
from .._storage.storage import File
from .._storage.threads import for_each_file
from . import written
from .arrow.decoding import decoded_columns, reading_with_arrow
from .arrow.schemas import common_columns
from .folders.parquet_and_arrow import PARQUET_FILES, PARQUET_MAGIC, PARQUET_NAME
from .format import Format
from .glance import Glance
from .parquet_writer import ParquetWriter, as_in_parquet
from .request import Request
from .spans.column import SpanColumn
from .spans.index import FileIndex, Spans
from .spans.joining import joined_column
from .spans.source import SpanSource
from .verifying import Verdict, verify_each

_KIND = "Parquet"
_BATCH_BYTES = 4 << 20  # as encoded, which for tokens is a quarter of their size or more
_MOST_BATCH_ROWS = 1 << 13
_BUFFER_BYTES = 1 << 20


def _recognises(glance: Glance) -> bool:
    if glance.first_file is None:
        return False
    names = (file.name for file in (glance.first_file, *glance.listing.in_folders()))
    return glance.first_bytes.startswith(PARQUET_MAGIC) or any(map(PARQUET_NAME.search, names))


@contextmanager
def opened_parquet(file: File) -> Iterator[Any]:
    parquet = require("pyarrow.parquet", "arrow")
    with reading_with_arrow(file.path, _KIND), storage.open_file(file, _BUFFER_BYTES) as source:
        yield parquet.ParquetFile(source, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True)


def _footer(file: File) -> tuple[Any, int]:
    with opened_parquet(file) as parquet:
        return parquet.schema_arrow, parquet.metadata.num_rows


def group_batches(
    parquet: Any, number: int, columns: list[str], *, batch_bytes: int, most_rows: int, use_threads: bool
) -> Iterator[Any]:
    """One row group of an `opened_parquet`, in batches, since it may decode to gigabytes.

    They are sized by the whole group, since pyarrow aborts the process on looking at a damaged column's metadata.
    """
    group = parquet.metadata.row_group(number)
    rows = group.num_rows * batch_bytes // max(1, group.total_byte_size)
    rows = max(1, min(most_rows, rows))
    yield from parquet.iter_batches(rows, [number], columns, use_threads=use_threads)


def _batches(file: File, name: str) -> Iterator[Any]:
    with opened_parquet(file) as parquet:
        for number in range(parquet.num_row_groups):
            yield from group_batches(
                parquet, number, [name], batch_bytes=_BATCH_BYTES, most_rows=_MOST_BATCH_ROWS, use_threads=False
            )


def _partition_column(name: str, files: list[File], values: list[Any], counts: list[int]) -> SpanColumn:
    each = Spans.inlined(held_column(values))
    indexes = []
    for number, count in enumerate(counts):
        start = int(each.starts[number])
        size = int(each.starts[number + 1]) - start if number + 1 < len(counts) else None
        inline = each.inline[start:][:size] if each.inline is not None else None
        sizes = None if each.sizes is None else constant(each.sizes[number], count)
        spans = replace(each, starts=constant(0, count), lengths=constant(1, count), sizes=sizes, inline=inline)
        indexes.append(FileIndex(count, 0, {name: spans}))
    return joined_column(name, FileSet([PlainFile(file, 0) for file in files]), indexes, f"partition {values}")


def _as_written(name: str, column: SpanColumn, feature: Feature) -> SpanColumn:
    """Parquet has no type for some features. Seconds, for one, come back as milliseconds."""
    if as_in_parquet(feature) != feature:
        return column.viewed(feature)
    return column.declared(name, feature)


def _open(listing: Listing, request: Request) -> SpanSource:
    listed = listing.files()
    written.check_whole(listing, listed, request)
    partitions = partition_columns(listing, listed)
    files = [written.located(file.path, request, file) for file in listed]
    footers = for_each_file("opening", files, lambda number: _footer(files[number]), light=True)
    counts = [count for _, count in footers]
    for file, count in zip(files, counts, strict=True):
        if count < 0:
            raise Error(f"{file.path} is damaged: its footer has {count:,} rows.")
    names, stored = common_columns(files, [schema for schema, _ in footers], request, more=list(partitions))
    in_files = [name for name in names if name in stored[0]]
    columns = decoded_columns(files, counts, in_files, stored, _batches, _KIND, request)
    for name in set(names) - set(in_files):
        columns[name] = _partition_column(name, files, partitions[name], counts)
    columns = {name: columns[name] for name in names}
    for name, feature in written.recorded_schema(listed, request).items():
        if name in columns:
            columns[name] = _as_written(name, columns[name], replace(feature, raw=False))
    written.check_not_replaced(listed, request)
    return SpanSource(files, offsets_of(counts), columns, request, tokenizer=written.tokenizer_name(listed, request))


def _verify(listing: Listing, request: Request) -> Verdict:
    files = listing.files()
    verdict = verify_each(files, _open, request, "that the columns decode, and page checksums if there are any")
    return written.with_digests_checked(verdict, files, request)


PARQUET = Format(
    "parquet",
    _recognises,
    _open,
    _verify,
    PARQUET_FILES,
    recorded_tokenizer=lambda listing: written.recorded_tokenizer(listing.files(), Request()),
    writer=ParquetWriter,
)
