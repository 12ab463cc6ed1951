"""Reading one column of an Arrow file or stream with pyarrow, and none of the others' bytes."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from ..._columns.nested import Leaf
from ..._errors import require
from ..._storage import storage
from ..._storage.storage import File
from ..spans.scanning import read_exactly
from .in_place import first_buffers
from .messages import FILE_MAGIC, RecordBatch, record_batches
from .readers import Reader

_BUFFER_BYTES = 1 << 16


class _OneColumnStream(io.RawIOBase):
    """pyarrow asks a stream for each batch's whole body. This one fills in only the `buffers` that will be used.

    The rest of the body is memory that nothing touches. `batches` are by the start of their bodies.
    """

    def __init__(self, stream: io.BufferedReader, batches: dict[int, RecordBatch], buffers: slice) -> None:
        self._stream = stream
        self._batches = batches
        self._buffers = buffers

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> Any:
        batch = self._batches.get(self._stream.tell())
        if batch is None or size != len(batch.body):
            return self._stream.read(size)
        body = np.empty(size, np.uint8)
        for start, length in batch.buffers[self._buffers].tolist():
            self._stream.seek(start)
            if self._stream.readinto(body[start - batch.body.start :][:length].data) != length:
                raise ValueError("it was truncated after it was opened")
        self._stream.seek(batch.body.stop)
        return body.data


def _only(leaf: Leaf) -> Any:
    return require("pyarrow.ipc", "arrow").IpcReadOptions(included_fields=[leaf.top], use_threads=False)


def _of_file(stream: io.BufferedReader, leaf: Leaf) -> Iterator[Any]:
    reader = require("pyarrow.ipc", "arrow").open_file(stream, options=_only(leaf))
    for number in range(reader.num_record_batches):
        yield reader.get_batch(number).column(0)


def _of_stream(
    stream: io.BufferedReader, batches: dict[int, RecordBatch], firsts: list[int] | None, leaf: Leaf
) -> Iterator[Any]:
    stream.seek(0)
    source: Any = stream
    if firsts is not None:
        source = _OneColumnStream(stream, batches, slice(firsts[leaf.top], firsts[leaf.top + 1]))
    for batch in require("pyarrow.ipc", "arrow").open_stream(source, options=_only(leaf)):
        yield batch.column(0)


@contextmanager
def opened_reader(file: File) -> Iterator[Reader]:
    with storage.open_file(file, _BUFFER_BYTES) as stream:
        if stream.peek(8).startswith(FILE_MAGIC):
            yield partial(_of_file, stream)
            return
        firsts = first_buffers(require("pyarrow.ipc", "arrow").open_stream(stream).schema)
        read = partial(read_exactly, stream, file_size=file.size, path=file.path)
        batches = {batch.body.start: batch for batch in record_batches(read, file.size, file.path)}
        yield partial(_of_stream, stream, batches, firsts)
