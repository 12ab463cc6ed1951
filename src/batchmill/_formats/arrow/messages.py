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

FILE_MAGIC = b"ARROW1"
MARKER = b"\xff\xff\xff\xff"
_DICTIONARY = 2
_RECORD_BATCH = 3
_NODES = 1  # the fields of a record batch
_BUFFERS = 2
_PREFIX_BYTES = 8

Read = Callable[[int, int], bytes]  # so many bytes from an offset on, or an error


@dataclass(frozen=True)
class RecordBatch:
    """`nodes` has each array's length and nulls, and `buffers` each one's start in the file and its size."""

    head: bytes  # its message, up to the body
    body: range  # its bytes in the file
    rows: int
    nodes: Table
    buffers: Table
    is_compressed: bool
    is_big_endian: bool

    def head_with_only(self, nodes: range, buffers: range) -> bytes:
        """The head of a batch that has the same body, but lists only these of its nodes and buffers."""
        flat = bytearray(self.head[_PREFIX_BYTES:])
        header = _FlatTable(self.head[_PREFIX_BYTES:]).table(2)
        for field, kept in ((_NODES, nodes), (_BUFFERS, buffers)):
            # A vector is its count and then its entries. The new count overwrites the end of one that is left out.
            distance = header.number(field, "<I") + 16 * kept.start
            struct.pack_into("<I", flat, header.place(field), distance)
            struct.pack_into("<I", flat, header.place(field) + distance, len(kept))
        return self.head[:_PREFIX_BYTES] + flat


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
            footer = _footer(read, size, path)
            is_big_endian = _is_big_endian(footer.table(1))
            for at in footer.rows(3, 3)[:, 0].tolist():
                batch, _ = _message(read, at, size, is_big_endian)
                if batch is None:
                    raise ValueError("the footer lists what is not a record batch")
                yield batch
            return
        is_big_endian = False
        while at == size or read(at, _PREFIX_BYTES) != MARKER + bytes(4):
            if at == size:
                raise Error(f"{path} is cut short: it ends at byte {size:,}, without the mark of a stream's end.")
            batch, after = _message(read, at, size, is_big_endian)
            if batch is not None:
                yield batch
            elif at == 0:
                is_big_endian = _is_big_endian(_FlatTable(_head(read, at)[_PREFIX_BYTES:]).table(2))
            at = after
        if at + _PREFIX_BYTES != size:
            raise ValueError("the stream ends there, but the file goes on")
    except (struct.error, ValueError) as error:
        raise Error(f"{path} is damaged at byte {at:,}: {error}.") from None


def _footer(read: Read, size: int, path: str) -> _FlatTable:
    tail = read(max(0, size - 10), 10)
    if tail[4:] != FILE_MAGIC:
        raise Error(f"{path} is cut short: it does not end as an Arrow file does.")
    length = int.from_bytes(tail[:4], "little")
    return _FlatTable(read(size - 10 - length, length))


def _is_big_endian(schema: _FlatTable) -> bool:
    return schema.number(0, "<h") != 0


def _head(read: Read, at: int) -> bytes:
    prefix = read(at, _PREFIX_BYTES)
    if prefix[:4] != MARKER:
        raise ValueError("no message starts there")
    return prefix + read(at + _PREFIX_BYTES, int.from_bytes(prefix[4:], "little"))


def _message(read: Read, at: int, size: int, is_big_endian: bool) -> tuple[RecordBatch | None, int]:
    """The message at that byte if it is a record batch, and where the next starts."""
    check_stop()
    head = _head(read, at)
    message = _FlatTable(head[_PREFIX_BYTES:])
    body_start = at + len(head)
    body_size = message.number(3, "<q")
    if not 0 <= body_size <= size - body_start:
        raise ValueError("it is cut short, since a message's body passes the end")
    body = range(body_start, body_start + body_size)
    kind = message.number(1, "<B")
    if kind != _RECORD_BATCH:
        if at and kind != _DICTIONARY:
            raise ValueError("a message is of no known kind")
        return None, body.stop
    header = message.table(2)
    rows = header.number(0, "<q")
    nodes = header.rows(_NODES, 2)
    buffers = header.rows(_BUFFERS, 2)
    if rows < 0 or (nodes < 0).any() or (buffers < 0).any() or (buffers[:, 1] > body_size - buffers[:, 0]).any():
        raise ValueError("a record batch's buffers pass its body")
    if len(nodes) and nodes[0, 0] != rows:
        raise ValueError("a record batch's rows are not those of its first column")
    buffers[:, 0] += body.start
    is_compressed = bool(header.place(3))
    return RecordBatch(head, body, rows, nodes, buffers, is_compressed, is_big_endian), body.stop
