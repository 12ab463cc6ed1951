"""Finding a file's index in the cache or beside the file, or else building and keeping it, for every format."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Generic, TypeVar

from .._storage import cache, writing
from .._storage.backends import is_remote
from .._storage.paths import read_side_file, side_path
from .._storage.storage import File, check_unchanged_now
from .._storage.tables import held_or_mapped
from .._storage.threads import for_each_file
from .container import Data
from .request import Request

T = TypeVar("T")


class Indexing(ABC, Generic[T]):
    """One index of one `file`. `key` names it in the cache, and `ending` beside the file, if it may be there."""

    def __init__(self, file: File, key: str, ending: str | None) -> None:
        self.file = file
        self.key = key
        self.ending = ending

    @abstractmethod
    def scan(self) -> T: ...

    @abstractmethod
    def dump(self, index: T, is_beside: bool) -> bytes: ...

    @abstractmethod
    def load(self, data: Data, is_beside: bool) -> T | None:
        """None unless it is sound, and of this file as far as can be told without reading that."""

    def is_current(self, beside: T) -> bool:
        """Whether the index beside the file is worth keeping. Finding out may take as long as a scan."""
        return True

    @abstractmethod
    def agrees(self, beside: T, scanned: T) -> bool:
        """Whether the index beside the file describes it as it has just been scanned."""

    def is_outdated(self, data: Data) -> bool:
        """Whether an index beside the file is sound, though of a version that is no longer used."""
        return False

    def fault_beside(self, scanned: T) -> str | None:
        """What is wrong with the index beside the file, if there is one."""
        data = self._data_beside()
        if data is None:
            return None
        index = self.load(data, is_beside=True)
        if index is None and not self.is_outdated(data):
            return (
                f"{side_path(self.file.path, self.ending or '')} is damaged, or {self.file.name} has changed since it "
                'was indexed. Run "batchmill index --force".'
            )
        if index is not None and not self.agrees(index, scanned):
            return f'{self.file.path} has changed since it was indexed. Run "batchmill index --force".'
        return None

    def cached(self) -> T | None:
        path = cache.index_path(self.key)
        try:
            data = held_or_mapped(path)
        except OSError:
            return None
        cache.note_use(path)
        return self.load(data.data, is_beside=False)

    def _data_beside(self) -> Data | None:
        data: Data | None = None
        if self.ending is not None and is_remote(self.file.path):
            with self.file.reached():
                data = read_side_file(self.file.path, self.ending, as_listed=True)  # It has a checksum.
        elif self.ending is not None:
            with contextlib.suppress(OSError):
                data = held_or_mapped(Path(side_path(self.file.path, self.ending))).data
        return data

    def beside(self) -> T | None:
        data = self._data_beside()
        return None if data is None else self.load(data, is_beside=True)

    def stored(self, request: Request) -> T | None:
        """The index, if it need not be built."""
        if request.indexes == "trust":
            index = self.cached()
            return self.beside() if index is None else index
        index = self.beside() if request.indexes == "beside" else None
        return index if index is not None and self.is_current(index) else None

    def built(self, request: Request) -> T:
        with cache.taking_turns_at(self.key, "scan"):
            index = self.cached() if request.indexes == "trust" else None  # Another process may just have built it.
            if index is not None:
                return index
            index = self.scan()
            request.built.append(self.file.path)
            fault = self.fault_beside(index) if request.indexes == "distrust" else None
            if fault is not None:
                request.index_faults.append((self.file.path, fault))
            if request.indexes in ("beside", "replace") and self.ending is not None:
                data = self.dump(index, is_beside=True)
                check_unchanged_now(self.file)  # What lies beside the data cannot be taken back.
                writing.write_bytes(side_path(self.file.path, self.ending), data, durable=True)
            cache.keep_index(self.key, self.dump(index, is_beside=False))
            kept = self.cached()  # That one may be mapped, and so be shared with other processes.
            return index if kept is None else kept


def indexes_from(jobs: Sequence[Indexing[T]], request: Request) -> list[T]:
    """Those that are stored are loaded first. That is light work, while building takes all the cores."""
    found = for_each_file("opening", [job.file for job in jobs], lambda i: jobs[i].stored(request), light=True)
    lacking = [job for job, index in zip(jobs, found, strict=True) if index is None]
    built = iter(for_each_file("indexing", [job.file for job in lacking], lambda i: lacking[i].built(request)))
    return [next(built) if index is None else index for index in found]
