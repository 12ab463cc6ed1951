"""What a format that can be written supplies to a build.

A build divides and shuffles framed records, and never looks inside one. So a format says what a record holds, and how
records become its files. For Megatron a record is the bare ids, and the last stage only takes the frames off.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from isal.isal_zlib import crc32

from .._columns.column import Block
from .._schema import Schema
from .._storage.paths import shard_path
from .._storage.writing import Draft
from .frames import RecordChunk
from .manifest import Digest


class OpenShard(Protocol):
    """The files of one shard, while they are written. None is there before `finish`."""

    records: int

    def add(self, chunk: RecordChunk) -> None: ...

    def finish(self) -> None: ...

    def sizes(self) -> dict[str, int]:
        """Of the finished files, by their endings."""

    def digests(self) -> dict[str, Digest]:
        """Likewise. A format whose records keep their own checksums needs none."""


@dataclass(frozen=True)
class Writer(ABC):
    """Writes one dataset. `vocabulary` is the size of the tokenizer's, if that is known."""

    compression: str | None = None
    vocabulary: int | None = None

    # Whether a shard can be written before the rest of the dataset is seen, and from records of any kind.
    stores_records: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def checked_compression(cls, compression: object) -> str | None:
        """The option `compression=`, if the format has it."""

    @abstractmethod
    def encode(self, block: Block) -> tuple[RecordChunk, Schema]:
        """A record for each example, and the features as they will be stored.

        It may raise an `UnfitValueError` for a block of one feature.
        """

    @abstractmethod
    def open(self, path: str, schema: Schema | None) -> AbstractContextManager[OpenShard]:
        """Start a shard, whose files are `path` with the format's endings. `schema` is that of the whole dataset."""

    def shard_path(self, prefix: str, number: int, count: int) -> str:
        """Without an ending."""
        return shard_path(prefix, number, count)

    def split_prefix(self, prefix: str, split: str) -> str:
        """Where one of several splits goes."""
        return f"{prefix}-{split}"


class DigestedDraft(Draft):
    """A durable draft that sums up what is written to it."""

    def __init__(self, path: str) -> None:
        super().__init__(path, durable=True)
        self.digest = Digest(0, 0)

    def write(self, data: Any) -> None:
        super().write(data)
        self.digest = Digest(self.digest.size + memoryview(data).nbytes, crc32(data, self.digest.crc32))
