"""Finding the record batches of an Arrow stream or file, and their buffers, without reading the data.

A message is ff ff ff ff, an int32 n, n bytes of FlatBuffer and a body. An n of 0 ends a stream. A file is a stream
between two magic words, with a footer that lists its batches.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ..._errors import Error
from ..._kernels.codes import Table
from ..._threads import check_stop

FILE_MAGIC, MARKER = b"ARROW1", b"\xff\xff\xff\xff"
_DICTIONARY, _RECORD_BATCH = 2, 3

Read = Callable[[int, int], bytes]  # so many bytes from an offset on, or an error


@dataclass(frozen=True)
class RecordBatch:
    """`nodes` has each array's length and nulls, and `buffers` each one's start in the file and its size."""

    body: range  # its bytes in the file
    rows: int
    nodes: Table
    buffers: Table
    is_compressed: bool


class _FlatTable:
    """A FlatBuffer's table. Anything out of place raises `struct.error` or `ValueError`."""

    def __init__(self, data: bytes, at: int | None = None) -> None:
        self._data = data
        self._at = self._number("<I", 0) if at is None else at
        self._fields = self._at - self._number("<i", self._at)

    def _number(self, form: str, at: int) -> int:
        if at < 0:
            raise ValueError("an offset is negative")
        return int(struct.unpack_from(form, self._data, at)[0])

    def place(self, field: int) -> int:
        """Where a field's value is, or 0 if it has none."""
        entry = 4 + 2 * field
        offset = self._number("<H", self._fields + entry) if entry < self._number("<H", self._fields) else 0
        return offset and self._at + offset

    def number(self, field: int, form: str) -> int:
        return self._number(form, at) if (at := self.place(field)) else 0

    def table(self, field: int) -> _FlatTable:
        return _FlatTable(self._data, self.place(field) + self.number(field, "<I"))

    def rows(self, field: int, width: int) -> Table:
        """A vector of structs that are `width` int64s each."""
        at = self.place(field) + self.number(field, "<I")
        count = self._number("<I", at) if self.place(field) else 0
        return np.frombuffer(self._data, "<i8", count * width, at + 4).reshape(count, width).astype(np.int64)


def record_batches(read: Read, size: int, path: str) -> Iterator[RecordBatch]:
    at = 0
    try:
        if read(0, min(size, len(FILE_MAGIC))) == FILE_MAGIC:
            for at in _listed_in_footer(read, size, path):
                if (batch := _message(read, at, size)[0]) is None:
                    raise ValueError("the footer lists what is not a record batch")
                yield batch
            return
        while at == size or read(at, 8) != MARKER + bytes(4):
            if at == size:
                raise Error(f"{path} is cut short: it ends at byte {size:,}, without the mark of a stream's end.")
            batch, after = _message(read, at, size)
            yield from [batch] if batch else []
            at = after
        if at + 8 != size:
            raise ValueError("the stream ends there, but the file goes on")
    except (struct.error, ValueError) as error:
        raise Error(f"{path} is damaged at byte {at:,}: {error}.") from None


def _listed_in_footer(read: Read, size: int, path: str) -> list[int]:
    tail = read(max(0, size - 10), 10)
    if tail[4:] != FILE_MAGIC:
        raise Error(f"{path} is cut short: it does not end as an Arrow file does.")
    length = int.from_bytes(tail[:4], "little")
    return list(_FlatTable(read(size - 10 - length, length)).rows(3, 3)[:, 0].tolist())


def _message(read: Read, at: int, size: int) -> tuple[RecordBatch | None, int]:
    """The message at that byte if it is a record batch, and where the next starts."""
    check_stop()
    prefix = read(at, 8)
    if prefix[:4] != MARKER:
        raise ValueError("no message starts there")
    length = int.from_bytes(prefix[4:], "little")
    message, body = _FlatTable(read(at + 8, length)), at + 8 + length
    if not 0 <= (body_size := message.number(3, "<q")) <= size - body:
        raise ValueError("it is cut short, since a message's body passes the end")
    if message.number(1, "<B") != _RECORD_BATCH:
        if at and message.number(1, "<B") != _DICTIONARY:
            raise ValueError("a message is of no known kind")
        return None, body + body_size
    header = message.table(2)
    rows, nodes, buffers = header.number(0, "<q"), header.rows(1, 2), header.rows(2, 2)
    if rows < 0 or (nodes < 0).any() or (buffers < 0).any() or (buffers[:, 1] > body_size - buffers[:, 0]).any():
        raise ValueError("a record batch's buffers pass its body")
    if len(nodes) and nodes[0, 0] != rows:
        raise ValueError("a record batch's rows are not those of its first column")
    end = body + body_size
    return RecordBatch(range(body, end), rows, nodes, buffers + np.array([body, 0]), bool(header.place(3))), end
