"""Reading a file's records from start to end, with every CRC checked."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from ... import _kernels as kernels
from ..._errors import DamageError, Error, place
from ..._kernels import codes
from ..._kernels.codes import FRAMING, HEADER, Bytes
from ..._storage import storage
from ..._storage.backends import failure
from ..._storage.paths import SIDE_FOLDER
from ..._storage.storage import File
from ..._threads import check_stop
from ..frames import MAX_RECORD_BYTES, RecordChunk
from .compression import BrokenStreamError, Inflater, detect

_CHUNK_BYTES = 2 << 20
_CHUNK_RECORDS = 1 << 15

CAUSES = {
    codes.INCOMPLETE: "the file is truncated",
    codes.BAD_LENGTH: "checksum mismatch in the record's length",
    codes.BAD_PAYLOAD: "checksum mismatch",
}
_OTHER_FORMATS = {
    b"version https://git-lfs": 'is a Git LFS pointer, not the data. Run "git lfs pull"',
    b"PAR1": "is a Parquet file, not a TFRecord file. Read it apart from the others",
    b"\x89HDF": "is an HDF5 file, not a TFRecord file",
    b"PK\x03\x04": "is a zip archive, not a TFRecord file",
    b"\x28\xb5\x2f\xfd": "is compressed with zstd; TFRecord files are plain, gzip or zlib",
}


@dataclass(frozen=True)
class RecordFile(File):
    """A file cut or added to between two records looks sound. Only the count that its manifest `promised` tells."""

    promised: int | None = None
    prefix: str = ""  # of its dataset


@dataclass(frozen=True)
class Loss:
    """A damaged place that was passed over. It held at least that many `records`."""

    record: int
    byte: int
    size: int
    cause: str
    records: int = 1

    def describe(self, path: str) -> str:
        return f"{place(path, self.record, self.byte)}: {self.cause}."


def read_chunks(
    file: RecordFile, losses: list[Loss] | None = None, copy: Callable[[Bytes], None] | None = None
) -> Iterator[RecordChunk]:
    """All of a file's records. Damage is an error, unless there is a list of `losses` to add it to.

    `copy` is given the file's plain bytes as they are read.
    """
    with storage.open_file(file) as source:
        compression = detect(source.peek(HEADER))
        plain = Inflater(source, compression) if compression else source
        yield from _RecordWalk(file, plain, losses, copy).chunks()


class _RecordWalk:
    def __init__(
        self,
        file: RecordFile,
        source: io.RawIOBase | io.BufferedReader,
        losses: list[Loss] | None,
        copy: Callable[[Bytes], None] | None,
    ) -> None:
        self._path = file.path
        self._source = source
        self._losses = losses
        self._copy = copy
        self._promised = file.promised
        self._buffer = np.empty(min(_CHUNK_BYTES, 4 * file.size + 4096), np.uint8)
        self._data = self._buffer[:0]  # the part that holds bytes of the file
        self._at = self._byte = self._record = 0
        self._ended = False
        self._broken = ""  # why a compressed stream ended early

    def _need(self, size: int) -> bool:
        """Read until `size` bytes lie ahead. Memory grows with what arrives, not with what a header claims."""
        while len(self._data) - self._at < size and not self._ended:
            check_stop()
            kept = self._data[self._at :]
            if len(kept) == len(self._buffer):
                self._buffer = np.empty(min(2 * len(kept), size + _CHUNK_BYTES), np.uint8)
            if self._at or self._data.base is not self._buffer:
                self._buffer[: len(kept)] = kept
            self._byte = self._byte + self._at
            self._at = 0
            try:
                got = self._source.readinto(self._buffer[len(kept) :].data) or 0
            except BrokenStreamError as error:
                got = 0
                self._broken = str(error)
            except OSError as error:
                raise failure(self._path, error) from error
            self._data = self._buffer[: len(kept) + got]
            self._ended = not got
            if self._copy:
                self._copy(self._data[len(kept) :])
        return len(self._data) - self._at >= size

    def _frame_size(self) -> int:
        length = int.from_bytes(self._data[self._at : self._at + 8].tobytes(), "little")
        if length > MAX_RECORD_BYTES:
            where = place(self._path, self._record, self._byte + self._at)
            raise Error(f"{where}: the record has {length:,} bytes; the limit is {MAX_RECORD_BYTES:,}.")
        return length + FRAMING

    def chunks(self) -> Iterator[RecordChunk]:
        status = np.empty(1, np.int64)
        while self._need(1):
            most = min(_CHUNK_RECORDS, (len(self._data) - self._at) // FRAMING + 1)
            offsets = np.empty(most + 1, np.int64)
            crcs = np.empty(most, np.uint32)
            if count := kernels.walk_frames(self._data, self._at, offsets, crcs, status):
                yield RecordChunk(self._data, offsets[: count + 1], crcs[:count], self._record, self._byte)
                self._at = int(offsets[count])
                self._record = self._record + count
            left = len(self._data) - self._at
            if status[0] == codes.OK or not left:
                continue
            if status[0] != codes.INCOMPLETE or not self._need(self._frame_size() if left >= HEADER else HEADER):
                self._pass_damage(int(status[0]))
        if self._broken:
            self._pass_damage(codes.INCOMPLETE)
        if self._promised is not None:
            self._compare_count(self._promised)

    def _compare_count(self, promised: int) -> None:
        end = self._byte + self._at
        missing = max(0, promised - self._record)
        if self._losses:  # Damage hides how many records it covers, so those that are missing may as well lie there.
            self._losses[-1] = replace(self._losses[-1], records=self._losses[-1].records + missing)
        elif self._record != promised:
            change = "is truncated" if missing else "has grown"
            cause = f"the file {change}; its manifest in {SIDE_FOLDER} says it was written with {promised:,} records"
            if self._losses is None:
                raise DamageError(self._path, self._record, end, cause)
            self._losses.append(Loss(self._record, end, 0, cause, missing))

    def _pass_damage(self, status: int) -> None:
        start = self._byte + self._at
        cause = CAUSES[status]
        if status == codes.INCOMPLETE and self._broken:
            cause = self._broken
            self._broken = ""
        stranger = _stranger(self._data[:64].tobytes()) if start == 0 and status == codes.BAD_LENGTH else None
        if self._losses is None:
            if stranger:
                raise Error(f"{self._path} {stranger}.")
            raise DamageError(self._path, self._record, start, cause)
        if not (status == codes.BAD_PAYLOAD and self._step_over()):
            found = self._find_next_frame()
            if stranger and not found and self._promised is None:
                raise Error(f"{self._path} {stranger}.")
        self._losses.append(Loss(self._record, start, self._byte + self._at - start, cause))
        self._record += 1

    def _find_next_frame(self) -> bool:
        self._at = min(self._at + 1, len(self._data))
        while self._need(HEADER):
            self._at = kernels.find_header(self._data, self._at)
            if self._at + HEADER <= len(self._data):
                return True
        self._at = len(self._data)
        return False

    def _step_over(self) -> bool:
        """Skip just this frame if the next starts where it should: a payload may itself hold frames."""
        size = self._frame_size()
        if self._need(size + HEADER):
            following = self._at + size
            if kernels.find_header(self._data[: following + HEADER], following) != following:
                return False
        self._at += size
        return True


def _stranger(head: bytes) -> str:
    """What a file is whose first header is wrong."""
    for magic, description in _OTHER_FORMATS.items():
        if head.startswith(magic):
            return description
    if b"\0" not in head:  # Any length has zero bytes.
        advice = '"batchmill convert" reads text and tables, given --format if their names do not tell'
        return f"is not a TFRecord file: it starts with {head[:24]!r}. {advice}"
    return "is not a TFRecord file, or record 0 (byte 0) has a damaged header. For bare tokens, see read_tokens()"
