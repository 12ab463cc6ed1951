"""Scanning a file once: its index is kept in the cache, or beside it."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..._digest import digest, digest_of_bytes
from ..._errors import Error
from ..._storage import cache, storage, writing
from ..._storage.paths import read_side_file, side_path
from ..._storage.staging import PlainFile, key_of_file
from ..._storage.storage import File
from ..._storage.tables import held_or_mapped
from ..._storage.threads import for_each_file
from ..request import Request
from .index import FileIndex, dump_index, load_index

UNKNOWN_SIZE = -1  # of a compressed file's plain bytes, before it is scanned
_SAMPLE_BYTES = 16 << 10


def sample_digest(file: File) -> str:
    """Sums up a file by its size, its ends and its middle. Those survive a copy, as its time does not."""
    size = min(file.size, _SAMPLE_BYTES)
    starts = dict.fromkeys([0, (file.size - size) // 2, file.size - size])
    return f"{file.size}:{digest_of_bytes(b''.join(file.read(start, start + size) for start in starts))}"


def indexes_of(
    files: Sequence[File], topics: Sequence[str], scan: Callable[[int], FileIndex], request: Request
) -> list[FileIndex]:
    """Each file's index. Its topic says all else that the index depends on. `scan(i)` builds that of file i."""

    def index_of(number: int) -> FileIndex:
        file, topic = files[number], topics[number]
        key, ending = key_of_file(file, "index", topic), f".{digest(topic)[:8]}.spans"
        with cache.taking_turns_at(key, "scan"):
            index = _cached(key) if request.indexes == "trust" else None
            if index is None and request.indexes in ("trust", "beside"):
                index = _beside(file, ending)
            if index is not None:
                return index
            index = scan(number)
            storage.check_unchanged(file)
            request.built.append(file.path)
            if request.indexes in ("beside", "replace"):
                writing.write_bytes(side_path(file.path, ending), dump_index(index, sample_digest(file)))
            with contextlib.suppress(Error):  # Without a cache it is rebuilt each time.
                writing.write_bytes(str(cache.index_path(key)), dump_index(index, key))
            return _cached(key) or index

    return for_each_file("indexing", files, index_of)


def _cached(key: str) -> FileIndex | None:
    try:
        return load_index(held_or_mapped(cache.index_path(key)), key)
    except OSError:
        return None


def _beside(file: File, ending: str) -> FileIndex | None:
    data = read_side_file(file.path, ending)
    return None if data is None else load_index(np.frombuffer(data, np.uint8), sample_digest(file))


@contextlib.contextmanager
def opened_for_scan(
    plain: PlainFile, request: Request, allowance: cache.Allowance, buffer_bytes: int = 4 << 20
) -> Iterator[io.BufferedReader]:
    """A file's plain bytes. If they had to be staged, the copy stays only if it will be needed soon."""
    if plain.staging is None:
        with storage.open_file(plain.file, buffer_bytes) as stream:
            yield stream
        return
    is_new = plain.size == UNKNOWN_SIZE or request.indexes == "distrust"
    descriptor, was_staged = replace(plain, size=max(0, plain.size)).open(
        allowance if request.keeps_copies else cache.Allowance(), again=is_new
    )
    try:
        with open(descriptor, "rb") as stream:
            yield stream
    finally:
        if was_staged and not request.keeps_copies:
            plain.unstage()


def read_exactly(stream: io.BufferedReader, start: int, size: int, file_size: int, path: str) -> bytes:
    """The sizes in a damaged file may be anything, so they are checked before memory is asked for."""
    data = b""
    if 0 <= start <= start + size <= file_size:
        stream.seek(start)
        data = stream.read(size)
    if len(data) != size or start < 0:
        raise Error(
            f"{path} is cut short or damaged: it has {file_size:,} bytes, but needs {size:,} at byte {start:,}."
        )
    return data
