"""One file of a dataset: finding or building its index, and making it readable at any offset."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from pathlib import Path

from ..._digest import digest, digest_of_bytes
from ..._errors import Error
from ..._storage import cache, writing
from ..._storage.backends import is_remote
from ..._storage.paths import read_side_file, side_path
from ..._storage.staging import PlainFile, Staging
from ..._storage.storage import File
from ..._storage.tables import held_or_mapped
from .compression import detect
from .index import Index, dump_index, load_index
from .indexing import Indexer
from .stream import Loss, RecordFile, read_chunks

END_BYTES = 256


def identify(size: int, head: bytes, tail: bytes) -> str:
    """Sum up a file by its size and both ends, which survive a copy, as its time does not."""
    return f"{size}:{digest_of_bytes(head + tail)}"


def _ends(file: File) -> tuple[bytes, bytes]:
    return file.read(0, min(file.size, END_BYTES)), file.read(max(0, file.size - END_BYTES), file.size)


def file_id_of(file: File) -> str:
    return identify(file.size, *_ends(file))


def index_beside(path: str) -> str:
    return side_path(path, ".index")


@dataclass(frozen=True)
class Shard:
    """With `salvage`, damaged places are left out of the index instead of being an error.

    Without `stage`, a plain remote file is read by range.
    """

    file: RecordFile
    file_id: str
    compression: str | None
    salvage: bool
    stage: bool = True

    @staticmethod
    def of(file: RecordFile, salvage: bool = False, stage: bool = True) -> Shard:
        head, tail = _ends(file)
        return Shard(file, identify(file.size, head, tail), detect(head), salvage, stage)

    @property
    def key(self) -> str:
        return digest([self.file.path, self.file.stamp, self.file.promised, self.file_id, self.salvage])

    @property
    def needs_staging(self) -> bool:
        return bool(self.compression) or (self.stage and is_remote(self.file.path))

    def plain(self, size: int) -> PlainFile:
        return PlainFile(self.file, size, Staging(self.key, self._copy) if self.needs_staging else None)

    def _copy(self, append: cache.Append) -> None:
        for _ in read_chunks(self.file, [] if self.salvage else None, append):
            pass

    def stored_index(self) -> Index | None:
        """The index beside a file cannot know about damage that came later, so it is no use for salvage."""
        beside = None if self.salvage else self.index_beside()
        return self._cached_index() if beside is None else beside

    def build_index(self, allowance: cache.Allowance | None) -> Index:
        """Build the index and cache it. With an `allowance`, that same pass stages the file."""
        with cache.taking_turns_at(self.key):
            if (index := self._cached_index()) is None:
                index = self.scan(allowance if self.needs_staging else None)
                with contextlib.suppress(Error):  # Without a cache it is rebuilt each time.
                    writing.write_bytes(str(cache.index_path(self.key)), dump_index(index, self.file_id))
                index = self._cached_index() or index  # That one may be mapped.
        return index

    def index_beside(self) -> Index | None:
        data: bytes | memoryview | None = None
        if is_remote(self.file.path):
            with self.file.reached():
                data = read_side_file(self.file.path, ".index")
        else:
            with contextlib.suppress(OSError):
                data = held_or_mapped(Path(index_beside(self.file.path))).data
        index = load_index(data, self.file_id)
        return index if index is not None and self.file.promised in (None, len(index)) else None

    def keep_index_beside(self, force: bool) -> tuple[int, bool]:
        """The file's records, and whether its index had to be built."""
        if not force and (index := self.index_beside()) is not None:
            return len(index), False
        writing.write_bytes(index_beside(self.file.path), dump_index(index := self.scan(), self.file_id))
        return len(index), True

    def _cached_index(self) -> Index | None:
        try:
            return load_index(held_or_mapped(cache.index_path(self.key)).data, self.file_id)
        except OSError:
            return None

    def scan(self, allowance: cache.Allowance | None = None) -> Index:
        losses: list[Loss] | None = [] if self.salvage else None
        indexer = Indexer(self.file.path, losses)
        with allowance.staging(self.key, self.file.path) if allowance else contextlib.nullcontext() as copy:
            for chunk in read_chunks(self.file, losses, copy):
                indexer.add(chunk)
            return indexer.finish()
