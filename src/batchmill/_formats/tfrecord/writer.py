"""Writing one file of records, and its index with it."""

from __future__ import annotations

from dataclasses import replace

from ..._columns.column import Block
from ..._errors import one_of
from ..._schema import Schema
from ..._storage import writing
from ..._storage.writing import Draft
from ..frames import RecordChunk
from ..manifest import Digest
from ..writer import Writer
from .compression import COMPRESSIONS, deflater
from .encoding import as_stored, encode_block
from .index import dump_index
from .indexing import Indexer
from .shard import END_BYTES, identify


def checked_compression(compression: object) -> str | None:
    name = compression.lower() if isinstance(compression, str) else compression
    one_of("compression", name, (None, *COMPRESSIONS))
    return name if isinstance(name, str) else None


class ShardWriter(Draft):
    """A draft of a TFRecord file. With an `index_path`, the records must be Examples."""

    def __init__(
        self, path: str, compression: str | None = None, index_path: str | None = None, durable: bool = True
    ) -> None:
        super().__init__(path, durable)
        self._deflater = deflater(compression) if compression else None
        self._index_path = index_path
        self._indexer = Indexer(path)
        self._head = self._tail = b""
        self.size = self.plain_size = self.records = 0

    def add(self, chunk: RecordChunk) -> None:
        start = int(chunk.offsets[0])
        stop = int(chunk.offsets[-1])
        if self._index_path:
            self._indexer.add(replace(chunk, record=self.records, byte=self.plain_size - start))
        data = chunk.data[start:stop].data
        self._emit(self._deflater.compress(data) if self._deflater else data)
        self.plain_size += len(data)
        self.records += len(chunk.crcs)

    def _emit(self, data: bytes | memoryview) -> None:
        self.write(data)
        self._head += data[: END_BYTES - len(self._head)]
        self._tail = (self._tail + data[-END_BYTES:])[-END_BYTES:]
        self.size += len(data)

    def finish(self) -> None:
        if self._deflater:
            self._emit(self._deflater.flush())
        if self._index_path:
            file_id = identify(self.size, self._head, self._tail)
            writing.write_bytes(self._index_path, dump_index(self._indexer.finish(), file_id))
        super().finish()

    def sizes(self) -> dict[str, int]:
        return {"": self.size}

    def digests(self) -> dict[str, Digest]:
        return {}


class RecordWriter(Writer):
    """A record is an Example, and goes into its shard as it is."""

    stores_records = True

    @classmethod
    def checked_compression(cls, compression: object) -> str | None:
        return checked_compression(compression)

    def encode(self, block: Block) -> tuple[RecordChunk, Schema]:
        return encode_block(block), {name: as_stored(column.feature) for name, column in block.items()}

    def open(self, path: str, schema: Schema | None) -> ShardWriter:
        return ShardWriter(path, self.compression, None if schema is None else f"{path}.index")
