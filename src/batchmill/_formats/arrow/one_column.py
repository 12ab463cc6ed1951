"""Reading one column of an Arrow file or stream with pyarrow, and none of the others' bytes.

pyarrow's readers take their columns when they are opened, and parse the whole schema then. For all columns that would
take their number squared. So where it can, this gives pyarrow batches that seem to have only the one column.
"""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from ..._columns.nested import Leaf, primitive_types
from ..._errors import require
from ..._kernels.codes import Bytes
from ..._storage import storage
from ..._storage.storage import File
from ..spans.scanning import read_exactly
from .in_place import column_extents, fits_extents
from .messages import FILE_MAGIC, RecordBatch, record_batches
from .readers import Reader

_BUFFER_BYTES = 1 << 16


def _fill_body(stream: io.BufferedReader, batch: RecordBatch, buffers: range, body: Bytes) -> None:
    """Read only these buffers. The rest of the body is memory that nothing touches."""
    for start, length in batch.buffers[buffers.start : buffers.stop].tolist():
        stream.seek(start)
        if stream.readinto(body[start - batch.body.start :][:length].data) != length:
            raise ValueError("it was truncated after it was opened")


class _OneColumnStream(io.RawIOBase):
    """pyarrow asks a stream for each batch's whole body. This one fills in only the `buffers` that will be used."""

    def __init__(self, stream: io.BufferedReader, batches: list[RecordBatch], buffers: range) -> None:
        self._stream = stream
        self._by_start = {batch.body.start: batch for batch in batches}
        self._buffers = buffers

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> Any:
        batch = self._by_start.get(self._stream.tell())
        if batch is None or size != len(batch.body):
            return self._stream.read(size)
        body = np.empty(size, np.uint8)
        _fill_body(self._stream, batch, self._buffers, body)
        self._stream.seek(batch.body.stop)
        return body.data


class _Columns:
    """Those of one open file."""

    def __init__(self, file: File, stream: io.BufferedReader) -> None:
        self._arrow = require("pyarrow", "arrow")
        self._ipc = require("pyarrow.ipc", "arrow")
        self._stream = stream
        self._has_footer = stream.peek(8).startswith(FILE_MAGIC)
        open_reader = self._ipc.open_file if self._has_footer else self._ipc.open_stream
        self._schema = open_reader(stream).schema
        self._extents = column_extents(self._schema)
        read = partial(read_exactly, stream, file_size=file.size, path=file.path)
        self._batches = list(record_batches(read, file.size, file.path))

    def of(self, leaf: Leaf) -> Iterator[Any]:
        if self._stands_alone(leaf.top):
            batches = (self._narrowed(batch, leaf.top) for batch in self._batches)
        else:
            batches = self._through_reader(leaf.top)
        return (batch.column(0) for batch in batches)

    def _stands_alone(self, column: int) -> bool:
        """A dictionary lies in messages of its own, and only a reader swaps bytes."""
        kinds = primitive_types(self._schema.field(column).type)
        has_dictionary = any(map(self._arrow.types.is_dictionary, kinds))
        is_big_endian = any(batch.is_big_endian for batch in self._batches[:1])
        return bool(self._extents) and not has_dictionary and not is_big_endian

    def _narrowed(self, batch: RecordBatch, column: int) -> Any:
        if not fits_extents(batch, self._extents):
            raise ValueError("a record batch does not fit the schema")
        nodes, buffers = self._extents[column]
        head = batch.head_with_only(nodes, buffers)
        message = np.empty(len(head) + len(batch.body), np.uint8)
        message[: len(head)] = np.frombuffer(head, np.uint8)
        _fill_body(self._stream, batch, buffers, message[len(head) :])
        schema = self._arrow.schema([self._schema.field(column)])
        return self._ipc.read_record_batch(self._arrow.py_buffer(message), schema)

    def _through_reader(self, column: int) -> Any:
        options = self._ipc.IpcReadOptions(included_fields=[column], use_threads=False)
        if self._has_footer:
            reader = self._ipc.open_file(self._stream, options=options)
            return map(reader.get_batch, range(reader.num_record_batches))
        self._stream.seek(0)
        source: Any = self._stream
        if self._extents:
            source = _OneColumnStream(self._stream, self._batches, self._extents[column].buffers)
        return self._ipc.open_stream(source, options=options)


@contextmanager
def opened_reader(file: File) -> Iterator[Reader]:
    with storage.open_file(file, _BUFFER_BYTES) as stream:
        yield _Columns(file, stream).of
