"""A stream over bytes that can be read from any offset."""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import Any


class OffsetStream(io.RawIOBase):
    """Of `size` bytes. `read_at(offset, room)` fills the start of the room, and returns how many bytes it wrote."""

    def __init__(self, size: int, read_at: Callable[[int, memoryview], int]) -> None:
        self._size = size
        self._read_at = read_at
        self._at = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        room = memoryview(buffer).cast("B")[: max(0, self._size - self._at)]
        count = self._read_at(self._at, room)
        self._at += count
        return count
