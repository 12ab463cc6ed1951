"""The stored form that every kind of index has.

magic (16 bytes); version, CRC-32 of all that follows, and size of the header, as little-endian uint32
the header, which is JSON; arrays, end to end, in the order in which the header describes them
"""

from __future__ import annotations

import json
import struct
from collections.abc import Callable, Container
from typing import Any, TypeVar

import numpy as np
from isal.isal_zlib import crc32

from .._columns.column import Array, as_bytes
from .._errors import Error

T = TypeVar("T")
Data = bytes | memoryview

_PREAMBLE = struct.Struct("<16sIII")
_DTYPES = ("uint8", "uint16", "uint32", "int64")


def is_rare(present: int, examples: int) -> bool:
    """Whether listing the examples that have a feature takes less room than an entry for every example."""
    return 16 * present < examples


class Packer:
    def __init__(self) -> None:
        self._arrays: list[Array] = []

    def add(self, array: Array) -> int | str:
        """Return how the header describes it: by its dtype or, if it only repeats one value, by that."""
        if array.strides == (0,) and len(array):
            return int(array[0])
        self._arrays.append(as_bytes(np.ascontiguousarray(array)))
        return array.dtype.name

    def packed(self, magic: bytes, version: int, header: dict[str, Any]) -> bytes:
        text = json.dumps(header).encode()
        body = b"".join([text, *(array.data for array in self._arrays)])
        return _PREAMBLE.pack(magic, version, crc32(body), len(text)) + body


class Unpacker:
    def __init__(self, data: Data, header_size: int, checksum: int) -> None:
        self.checksum = checksum
        self._data = data
        self._at = _PREAMBLE.size + header_size
        self.size = len(data)
        self.header: Any = json.loads(bytes(data[_PREAMBLE.size : self._at]))

    def take(self, dtype: str, count: int) -> Array:
        """The next array. It is not copied."""
        if dtype not in _DTYPES or count < 0:
            raise ValueError(dtype)
        array = np.frombuffer(self._data, dtype, count, self._at)
        self._at += array.nbytes
        return array

    @property
    def is_at_end(self) -> bool:
        return self._at == self.size


def unpacked(data: Data, magic: bytes, versions: Container[int], parse: Callable[[Unpacker], T | None]) -> T | None:
    """The index in `data`, unless it is damaged, of another version, or makes no sense. It can then be rebuilt."""
    try:
        own_magic, version, crc, header_size = _PREAMBLE.unpack_from(data)
        if own_magic != magic or version not in versions or crc != crc32(memoryview(data)[_PREAMBLE.size :]):
            return None
        return parse(Unpacker(data, header_size, crc))
    except (Error, struct.error, ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
        return None
