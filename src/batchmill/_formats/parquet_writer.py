"""Writing Parquet. A build's records are Examples, which hold any schema, and the last stage makes columns of them."""

from __future__ import annotations

import io
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from .._columns.column import Array, Block, Column
from .._errors import one_of, require
from .._schema import Feature, Schema, array_dtype, element_shape, is_text
from .._sources.blocks import read_block
from .frames import RecordChunk
from .manifest import Digest
from .tfrecord.encoding import as_stored, encode_block
from .tfrecord.source import Records
from .writer import DigestedDraft, Writer

_COMPRESSIONS = ("zstd", "snappy", "gzip")
_DECODED_AT_ONCE = 2 << 20  # bytes of records
_GROUP_BYTES = 64 << 20  # in memory; the Hub's viewer refuses row groups of several hundred megabytes
_ARROW_TIMES = {
    "datetime64[D]",
    *(f"{kind}64[{unit}]" for kind in ("datetime", "timedelta") for unit in ("s", "ms", "us", "ns")),
}


def as_in_parquet(feature: Feature) -> Feature:
    """Parquet has no complex numbers, and only some units of time. Their bytes go in as pairs of floats, or int64."""
    dtype = array_dtype(feature)
    if dtype.kind == "c":
        return Feature(np.finfo(dtype).dtype, (*feature.shape, 2))
    if dtype.kind in "mM" and feature.dtype not in _ARROW_TIMES:
        return Feature("int64", feature.shape)
    return Feature(feature.dtype, feature.shape)


def _arrow_type(feature: Feature) -> Any:
    arrow = require("pyarrow", "arrow")
    if is_text(feature):
        kind = arrow.string() if feature.dtype == "str" else arrow.binary()
    else:
        kind = arrow.from_numpy_dtype(array_dtype(feature))
    for size in reversed(feature.shape):
        kind = arrow.list_(kind, size) if size else arrow.list_(kind)
    return kind


def _nested(values: Array, feature: Feature) -> Any:
    """One item for each element."""
    arrow = require("pyarrow", "arrow")
    array = arrow.array(values.reshape(-1), _arrow_type(replace(feature, shape=())))
    for size in reversed(element_shape(feature)):
        array = arrow.FixedSizeListArray.from_arrays(array, size)
    return array


def _arrow_array(column: Column) -> Any:
    arrow = require("pyarrow", "arrow")
    feature = as_in_parquet(column.feature)
    values = column.values if is_text(feature) else column.values.view(feature.dtype)
    elements = _nested(values, feature)
    if not feature.shape:
        return elements
    if feature.shape[0]:
        return arrow.FixedSizeListArray.from_arrays(elements, feature.shape[0])
    return arrow.ListArray.from_arrays(arrow.array(column.offsets, arrow.int32()), elements)


class ParquetWriter(Writer):
    @classmethod
    def checked_compression(cls, compression: object) -> str:
        require("pyarrow.parquet", "arrow")  # before any work is done
        name = _COMPRESSIONS[0] if compression is None else str(compression).lower()
        one_of("compression for Parquet", name, _COMPRESSIONS)
        return name

    def encode(self, block: Block) -> tuple[RecordChunk, Schema]:
        return encode_block(block), {name: as_stored(column.feature) for name, column in block.items()}

    def open(self, path: str, schema: Schema | None) -> _ParquetFile:
        return _ParquetFile(f"{path}.parquet", schema or {}, self.compression)

    def split_prefix(self, prefix: str, split: str) -> str:
        """Only in this layout do `datasets` and the Hub find a split whatever its name."""
        return f"{prefix}/data/{split}"


class _DraftStream(io.RawIOBase):
    """A draft, as pyarrow takes a file."""

    def __init__(self, draft: DigestedDraft) -> None:
        self._draft = draft

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._draft.write(data)
        return len(data)


class _ParquetFile(ExitStack):
    def __init__(self, path: str, schema: Schema, compression: str | None) -> None:
        super().__init__()
        self._arrow = require("pyarrow", "arrow")
        self._schema = schema
        types = {name: _arrow_type(as_in_parquet(feature)) for name, feature in schema.items()}
        self._columns = self._arrow.schema(types)
        self._draft = self.enter_context(DigestedDraft(path))
        self._file = require("pyarrow.parquet", "arrow").ParquetWriter(
            _DraftStream(self._draft),
            self._columns,
            compression=compression,
            write_page_checksum=True,
            write_page_index=True,
        )
        self.callback(self._abandon)
        self._group: list[Any] = []
        self._group_bytes = 0
        self.records = 0

    def _abandon(self) -> None:
        """pyarrow would write a footer when the writer is collected, by when the draft is closed."""
        with suppress(Exception):
            self._file.close()
        self._file.is_open = False

    def add(self, chunk: RecordChunk) -> None:
        portions = (chunk.offsets[:-1] - chunk.offsets[0]) // _DECODED_AT_ONCE
        firsts = np.flatnonzero(np.diff(portions, prepend=-1)).tolist()
        for first, stop in pairwise([*firsts, len(portions)]):
            offsets = chunk.offsets[first : stop + 1]
            portion = RecordChunk(chunk.data[offsets[0] : offsets[-1]], offsets - offsets[0], chunk.crcs[first:stop])
            self._add_block(read_block(Records.of_chunk(portion, self._schema), np.arange(stop - first)))
        self.records += len(chunk.crcs)

    def _add_block(self, block: Block) -> None:
        batch = self._arrow.record_batch([_arrow_array(block[name]) for name in self._schema], schema=self._columns)
        self._group.append(batch)
        self._group_bytes += batch.nbytes
        if self._group_bytes >= _GROUP_BYTES:
            self._write_group()

    def _write_group(self) -> None:
        if self._group:
            self._file.write_table(self._arrow.Table.from_batches(self._group))
        self._group = []
        self._group_bytes = 0

    def finish(self) -> None:
        self._write_group()
        self._file.close()
        self._draft.finish()

    def sizes(self) -> dict[str, int]:
        return {".parquet": self._draft.digest.size}

    def digests(self) -> dict[str, Digest]:
        return {".parquet": self._draft.digest}
