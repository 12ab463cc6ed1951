"""Files that batchmill derives: each is written under another name, synced, and only then renamed into place.

    values    a checksum for each block of them    the seal

The seal says how large the values are, and has a checksum of its own that covers the file's name. So a file is opened
by reading only its end, and a block is checked when it is first used. Whoever finds damage derives the file again.
An index is always read whole, so it has one checksum inside and no seal.
"""

from __future__ import annotations

import io
import os
import shutil
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from isal.isal_zlib import crc32

from .. import _kernels as kernels
from .._errors import Error
from .._kernels.codes import Bytes, Ints, Words
from .._threads import check_stop
from .mappings import mapped
from .streams import OffsetStream
from .writing import Draft

VERSION = 2  # Version 1 had the bare values.
BLOCK_BYTES = 1 << 16
SUM_BYTES = 4
_MAGIC = b"batchmill store\n"
_SEAL = struct.Struct("<16sIIQI16s")  # magic, version, size of a block, size of the values, digest, note


class StoreError(Error):
    """A folder cannot take a derived file."""


def block_count(size: int) -> int:
    return -(-size // BLOCK_BYTES)


def sealed_size(size: int) -> int:
    """Of a file with so many bytes of values."""
    return size + SUM_BYTES * block_count(size) + _SEAL.size + 4


def sums_of_spans(data: Bytes, starts: Ints, stops: Ints) -> Words:
    sums = np.empty(len(starts), np.uint32)
    kernels.checksums(data, starts, stops, sums)
    return sums


def sums_of(data: Bytes) -> Words:
    """Of each block."""
    starts = np.arange(0, len(data), BLOCK_BYTES)
    return sums_of_spans(data, starts, np.minimum(starts + BLOCK_BYTES, len(data)))


class Summing:
    """The checksums of the blocks of bytes that come a part at a time."""

    def __init__(self) -> None:
        self.size = 0
        self._sums: list[Words] = []
        self._rest = np.zeros(0, np.uint8)  # the start of a block

    def add(self, data: Bytes) -> None:
        self.size += len(data)
        if len(self._rest):
            lacking = BLOCK_BYTES - len(self._rest)
            self._rest = np.concatenate([self._rest, data[:lacking]])
            data = data[lacking:]
            if len(self._rest) < BLOCK_BYTES:
                return
            self._sums.append(sums_of(self._rest))
        whole = len(data) // BLOCK_BYTES * BLOCK_BYTES
        self._sums.append(sums_of(data[:whole]))
        self._rest = data[whole:].copy()

    def sums(self) -> Words:
        return np.concatenate([*self._sums, sums_of(self._rest)])

    def digest(self) -> int:
        return digest_of_sums(self.sums())


def digest_of_sums(sums: Words) -> int:
    return int(crc32(sums.astype("<u4").tobytes()))


@dataclass(frozen=True)
class Seal:
    """`digest` stands for the `size` bytes of values. `note` is a few words of the writer's."""

    size: int
    digest: int
    note: str = ""

    def packed(self, name: str) -> bytes:
        fields = _SEAL.pack(_MAGIC, VERSION, BLOCK_BYTES, self.size, self.digest, self.note.encode())
        return fields + struct.pack("<I", crc32(fields + name.encode()))


def seal_of(descriptor: int, name: str) -> Seal | None:
    """None if the file is cut short, damaged at its end, of another version, or was sealed under another `name`."""
    file_size = os.fstat(descriptor).st_size
    end = os.pread(descriptor, _SEAL.size + 4, max(0, file_size - _SEAL.size - 4))
    if len(end) < _SEAL.size + 4:
        return None
    *_, size, own_digest, note = _SEAL.unpack_from(end)
    seal = Seal(size, own_digest, note.rstrip(b"\0").decode(errors="replace"))
    is_whole = file_size == sealed_size(size)
    return seal if is_whole and seal.packed(name) == end else None


def is_sound(descriptor: int, seal: Seal) -> bool:
    """Whether every block is as it was written."""
    summing = Summing()
    while summing.size < seal.size:
        check_stop()
        data = os.pread(descriptor, min(64 * BLOCK_BYTES, seal.size - summing.size), summing.size)
        if not data:
            return False
        summing.add(np.frombuffer(data, np.uint8))
    return summing.digest() == seal.digest


def stream_of_values(descriptor: int, seal: Seal) -> io.BufferedReader:
    """Those of an open file, without its checksums and seal."""
    return io.BufferedReader(OffsetStream(seal.size, lambda offset, room: os.preadv(descriptor, [room], offset)))


class DerivedDraft(Draft):
    """A draft that is summed up and sealed, and gets its name in `folder` only when it is published.

    Its values are either appended, or allocated at once and then filled.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._allocated: Bytes | None = None
        self.summing = Summing()
        super().__init__(f"{folder}/", durable=True)

    def _failure(self, error: OSError) -> Error:
        return StoreError(f"{self._folder} cannot be written to: {error.strerror or error}.")

    def append(self, data: Bytes) -> None:
        self.summing.add(data)
        self.write(data.data)

    def allocate(self, size: int) -> Bytes:
        with self._reporting():
            if size and hasattr(os, "posix_fallocate"):  # Writing to a mapping on a full disk would kill the process.
                os.posix_fallocate(self._file.fileno(), 0, size)
            self._file.truncate(size)
            self._file.seek(size)
            self._allocated = mapped(Path(self.local), writable=True)
        return self._allocated

    def publish(self, name: str, note: str | None = "") -> None:
        """With no `note`, the file gets neither checksums nor a seal."""
        if note is not None:
            if self._allocated is not None:
                self.summing.add(self._allocated)
            sums = self.summing.sums()
            seal = Seal(self.summing.size, digest_of_sums(sums), note)
            self.write(sums.astype("<u4").tobytes() + seal.packed(name))
        self.path = str(self._folder / name)
        self.finish()

    def _put_in_place(self) -> None:
        """The folder is not synced: a file whose name is lost is derived again."""
        try:
            os.replace(self.local, self.path)
        except FileNotFoundError:
            self._restore()
            os.replace(self.local, self.path)

    def _restore(self) -> None:
        """Someone has cleared the cache meanwhile, but the open file still has the bytes."""
        self._folder.mkdir(parents=True, exist_ok=True)
        self._file.seek(0)
        with open(self.local, "xb") as again:
            shutil.copyfileobj(self._file, again)
            again.flush()
            os.fsync(again.fileno())
