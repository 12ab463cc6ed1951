"""Scanning a file once: its index is kept in the cache, or beside it."""

from __future__ import annotations

import contextlib
import io
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ..._digest import digest, digest_of_bytes
from ..._errors import Error
from ..._kernels.codes import Words
from ..._storage import cache, storage, store
from ..._storage.fileset import FileSet
from ..._storage.staging import Expected, PlainFile, append_all, key_of_file
from ..._storage.storage import File
from ..container import Data
from ..indexing import Indexing, indexes_from
from ..request import Request
from .index import FileIndex, dump_index, load_index

UNKNOWN_SIZE = -1  # of a compressed file's plain bytes, before it is scanned
_SAMPLE_BYTES = 16 << 10


def sample_digest(file: File) -> str:
    """Sums up a file by its size, its ends and its middle. Those survive a copy, as its time does not."""
    size = min(file.size, _SAMPLE_BYTES)
    starts = dict.fromkeys([0, (file.size - size) // 2, file.size - size])
    return f"{file.size}:{digest_of_bytes(b''.join(file.read(start, start + size) for start in starts))}"


class _SpansIndexing(Indexing[FileIndex]):
    """`is_of_copy` says that the index describes the file's bytes after they are decompressed or decoded."""

    def __init__(self, file: File, topic: str, scan: Callable[[], FileIndex], is_of_copy: bool) -> None:
        super().__init__(file, key_of_file(file, "index", topic), f".{digest(topic)[:8]}.spans")
        self._scan = scan
        self._is_of_copy = is_of_copy

    def scan(self) -> FileIndex:
        index = self._scan()
        storage.check_unchanged(self.file)
        return index

    def dump(self, index: FileIndex, is_beside: bool) -> bytes:
        if not is_beside:
            return dump_index(index, self.key)
        if not self._is_of_copy:
            index = replace(index, sums=_block_sums(self.file))
        return dump_index(index, sample_digest(self.file), self.file.stamp)

    def load(self, data: Data, is_beside: bool) -> FileIndex | None:
        index = load_index(data, sample_digest(self.file), self.file.stamp) if is_beside else load_index(data, self.key)
        if index is None:
            return None
        if self._is_of_copy:
            return None if index.digest is None else index
        return None if is_beside and index.sums is None else index  # Nothing could show that it is stale.

    def is_current(self, beside: FileIndex) -> bool:
        if not beside.is_doubted:
            return True
        return self.agrees(beside, beside if beside.sums is not None else self.scan())  # Sums need no scan.

    def agrees(self, beside: FileIndex, scanned: FileIndex) -> bool:
        if beside.sums is not None:
            return np.array_equal(beside.sums, _block_sums(self.file))
        # An older index has an entry for every example of a rare feature. The digest of the copy covers those.
        rare = {name for name, spans in scanned.columns.items() if spans.examples is not None}
        older = {name: spans for name, spans in beside.columns.items() if name in rare and spans.examples is None}
        return dump_index(beside, "") == dump_index(replace(scanned, columns=scanned.columns | older), "")

    def is_outdated(self, data: Data) -> bool:
        return load_index(data, sample_digest(self.file)) is not None


def _block_sums(file: File) -> Words:
    summing = store.Summing()
    with storage.open_file(file) as stream:
        append_all(stream, summing.add)
    storage.check_unchanged(file)
    return summing.sums()


def indexes_of(
    plains: Sequence[PlainFile], topics: Sequence[str], scan: Callable[[int], FileIndex], request: Request
) -> list[FileIndex]:
    """Each file's index. Its topic says all else that the index depends on. `scan(i)` builds that of file i."""
    jobs = [
        _SpansIndexing(plain.file, topic, partial(scan, number), plain.staging is not None and not plain.is_mere_copy)
        for number, (plain, topic) in enumerate(zip(plains, topics, strict=True))
    ]
    return indexes_from(jobs, request)


def files_as_indexed(plains: Sequence[PlainFile], indexes: Sequence[FileIndex]) -> FileSet:
    """The files, set up to refuse any bytes that are not those from which their indexes were made."""
    files = []
    for plain, index in zip(plains, indexes, strict=True):
        plain = replace(plain, size=index.size)
        sums = index.sums if index.is_doubted else None
        if plain.staging is not None:
            own_digest = index.digest if sums is None else store.digest_of_sums(sums)
            plain = replace(plain, staging=replace(plain.staging, digest=own_digest))
        elif sums is not None:
            plain = replace(plain, expected=Expected(sums, index.tables.reshape(-1, 2)))
        files.append(plain)
    return FileSet(files)


class Scanned(NamedTuple):
    """A file's plain bytes, and their `digest` if they are those of a copy."""

    stream: io.BufferedReader
    digest: int | None


@contextlib.contextmanager
def opened_for_scan(
    plain: PlainFile, request: Request, allowance: cache.Allowance, buffer_bytes: int = 4 << 20
) -> Iterator[Scanned]:
    """If the file had to be staged, the copy stays only if it will be needed soon."""
    if plain.staging is None:
        with storage.open_file(plain.file, buffer_bytes) as stream:
            yield Scanned(stream, None)
        return
    again = plain.size == UNKNOWN_SIZE or request.indexes == "distrust"
    while True:
        descriptor, was_staged = plain.open(allowance if request.keeps_copies else cache.Allowance(), again)
        try:
            seal = store.seal_of(descriptor, plain.staging.key)
            if seal is not None and (was_staged or store.is_sound(descriptor, seal)):
                yield Scanned(store.stream_of_values(descriptor, seal), seal.digest)
                return
            if again:
                raise Error(f"{plain.local_path} is damaged as soon as it is written. Move BATCHMILL_CACHE.")
            again = True
        finally:
            os.close(descriptor)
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
