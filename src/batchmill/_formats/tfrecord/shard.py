"""One file of a dataset: finding or building its index, and making it readable at any offset."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass

import numpy as np

from ..._digest import digest, digest_of_bytes
from ..._storage import cache
from ..._storage.backends import is_remote
from ..._storage.paths import side_path
from ..._storage.staging import PlainFile, Staging
from ..._storage.storage import File
from ..container import Data
from ..indexing import Indexing
from .compression import detect
from .index import Index, dump_index, load_index
from .indexing import Indexer
from .stream import Loss, RecordFile, read_chunks

END_BYTES = 256
_ENDING = ".index"


def identify(size: int, head: bytes, tail: bytes) -> str:
    """Sum up a file by its size and both ends, which survive a copy, as its time does not."""
    return f"{size}:{digest_of_bytes(head + tail)}"


def _ends(file: File) -> tuple[bytes, bytes]:
    return file.read(0, min(file.size, END_BYTES)), file.read(max(0, file.size - END_BYTES), file.size)


def file_id_of(file: File) -> str:
    return identify(file.size, *_ends(file))


def index_beside(path: str) -> str:
    return side_path(path, _ENDING)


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
        if not self.needs_staging:
            return PlainFile(self.file, size)
        staging = Staging(self.key, self._copy, is_mere_copy=not self.compression, is_self_checking=True)
        return PlainFile(self.file, size, staging)

    def _copy(self, append: cache.Append) -> None:
        for _ in read_chunks(self.file, [] if self.salvage else None, append):
            pass

    def scan(self, allowance: cache.Allowance | None = None) -> Index:
        """With an `allowance`, the same pass stages the file."""
        losses: list[Loss] | None = [] if self.salvage else None
        indexer = Indexer(self.file.path, losses)
        with allowance.staging(self.key, self.file.path) if allowance else contextlib.nullcontext() as copy:
            for chunk in read_chunks(self.file, losses, copy.append if copy else None):
                indexer.add(chunk)
            return indexer.finish()


class ShardIndexing(Indexing[Index]):
    """The index beside a file cannot know about damage that came later, so it is no use for salvage."""

    def __init__(self, shard: Shard, allowance: cache.Allowance | None = None) -> None:
        super().__init__(shard.file, shard.key, None if shard.salvage else _ENDING)
        self._shard = shard
        self._allowance = allowance if shard.needs_staging else None

    def scan(self) -> Index:
        return self._shard.scan(self._allowance)

    def dump(self, index: Index, is_beside: bool) -> bytes:
        return dump_index(index, self._shard.file_id)

    def agrees(self, beside: Index, scanned: Index) -> bool:
        return np.array_equal(beside.crcs, scanned.crcs)

    def load(self, data: Data, is_beside: bool) -> Index | None:
        index = load_index(data, self._shard.file_id)
        is_of_others = is_beside and index is not None and self._shard.file.promised not in (None, len(index))
        return None if is_of_others else index
