"""Parquet files, and folders of them. Nothing in one can be read in place, so the chosen columns are decoded once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from .._columns.column import constant, offsets_of
from .._columns.foreign import held_column
from .._columns.nested import Leaf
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
from .arrow.readers import Reader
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
_BATCH_BYTES = 4 << 20  # as decoded
_MOST_BATCH_ROWS = 1 << 16
_MOST_ROWS_AT_ONCE = 1 << 10  # These may all be far longer than those before them, and than their group's mean.
_GROWTH = 32
_VALUE_BYTES = 8  # about what a value takes while it is decoded, with its place in its list
_BUFFER_BYTES = 1 << 20


def _recognises(glance: Glance) -> bool:
    if glance.first_file is None:
        return False
    names = (file.name for file in (glance.first_file, *glance.listing.in_folders()))
    return glance.first_bytes.startswith(PARQUET_MAGIC) or any(map(PARQUET_NAME.search, names))


@contextmanager
def opened_parquet(file: File, metadata: Any = None) -> Iterator[Any]:
    """Given the file's `metadata`, its footer is not read again."""
    parquet = require("pyarrow.parquet", "arrow")
    with reading_with_arrow(file.path, _KIND), storage.open_file(file, _BUFFER_BYTES) as source:
        yield parquet.ParquetFile(
            source, metadata=metadata, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
        )


def _footer(file: File) -> tuple[Any, int]:
    with opened_parquet(file) as parquet:
        return parquet.schema_arrow, parquet.metadata.num_rows


def _mean_row_bytes(group: Any, primitives: list[int]) -> float:
    """Padding encodes to almost nothing, so the count of values matters as well as their size in the file."""
    chunks = map(group.column, primitives)
    size: int = sum(max(chunk.total_uncompressed_size, chunk.num_values * _VALUE_BYTES) for chunk in chunks)
    return size / max(1, int(group.num_rows))


def group_tables(parquet: Any, number: int, leaves: Sequence[Leaf], *, use_threads: bool) -> Iterator[Any]:
    """One row group of an `opened_parquet`, in parts, since it may decode to gigabytes.

    The tables have the columns that the `leaves` are in, in the file's order, and in those only the leaves. Nothing in
    a file says how large a dictionary's strings become, so it decodes one row first, and then more by what it has seen.
    """
    arrow = require("pyarrow", "arrow")
    primitives = sorted({primitive for leaf in leaves for primitive in leaf.primitives})
    mean_bytes = None
    batches = []
    rows = 0
    size = 0
    for batch in parquet.reader.iter_batches(1, [number], primitives, use_threads):
        if mean_bytes is None:  # Not before a row has been read: pyarrow aborts the process at damaged metadata.
            mean_bytes = _mean_row_bytes(parquet.metadata.row_group(number), primitives)
        own_size = batch.get_total_buffer_size()
        batches.append(batch)
        rows += batch.num_rows
        size += own_size
        row_bytes = max(1, mean_bytes, own_size / max(1, batch.num_rows))
        fitting = min(int(_BATCH_BYTES / row_bytes), _GROWTH * batch.num_rows, _MOST_ROWS_AT_ONCE, _MOST_BATCH_ROWS)
        parquet.reader.set_batch_size(max(1, fitting))
        if size >= _BATCH_BYTES or rows >= _MOST_BATCH_ROWS:
            yield arrow.Table.from_batches(batches)
            batches = []
            rows = 0
            size = 0
    if batches:
        yield arrow.Table.from_batches(batches)


@contextmanager
def _opened_reader(file: File) -> Iterator[Reader]:
    with opened_parquet(file) as parquet:

        def read(leaf: Leaf) -> Iterator[Any]:
            for number in range(parquet.num_row_groups):
                for table in group_tables(parquet, number, [leaf], use_threads=False):
                    yield table.column(0)

        yield read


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
    columns = decoded_columns(files, counts, in_files, stored, _opened_reader, _KIND, request)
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
