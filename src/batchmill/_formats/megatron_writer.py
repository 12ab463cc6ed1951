"""Writing Megatron's pairs, byte for byte as its `IndexedDatasetBuilder` would with one sequence to a document."""

from __future__ import annotations

import os
import struct
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np

from .._columns.column import Array, Block, Column, UnfitValueError, as_bytes, offsets_of
from .._errors import Error
from .._schema import Feature, Schema
from .._storage.backends import failure
from .._text import some_of
from .frames import RecordChunk, framed
from .manifest import Digest
from .writer import DigestedDraft, Writer

MAGIC = b"MMIDIDX\0\0"
HEADER = struct.Struct("<9sQBQ")  # magic, version, the dtype's code, sequences

_CODES = {"int32": 4, "uint16": 8}
_LEAST_WIDE_VOCABULARY = 65_500  # Megatron's own rule
_INDEXED_AT_ONCE = 1 << 18
_OTHER_FORMAT = 'write Parquet with --to parquet (format="parquet")'


def _dtype_for(vocabulary: int) -> np.dtype[Any]:
    return np.dtype(np.uint16 if vocabulary < _LEAST_WIDE_VOCABULARY else np.int32)


def _only_column(block: Block) -> tuple[str, Column]:
    if len(block) > 1:
        raise Error(
            f"Megatron's files hold one feature, but there are {len(block):,}: {some_of(list(block))}. "
            f"Choose one with --column (in Python, pass examples with only that), or {_OTHER_FORMAT}."
        )
    ((name, column),) = block.items()
    is_empty = column.offsets[0] == column.offsets[-1]  # The dtype of empty lists is only a guess.
    if len(column.feature.shape) != 1 or not (is_empty or column.values.dtype.kind in "iu"):
        remedy = "Tokenise it with --tokenizer" if column.feature.dtype == "str" else "Choose another feature"
        raise Error(
            f"Megatron's files hold sequences of ids, but {name!r} is {column.feature}. {remedy}, or {_OTHER_FORMAT}."
        )
    return name, column


class MegatronWriter(Writer):
    """Without a vocabulary, the dtype goes by the largest id. That is known only at the end, so records hold int32."""

    @classmethod
    def checked_compression(cls, compression: object) -> None:
        if compression is not None:
            raise Error(f"Megatron's files cannot be compressed. Leave the compression out, or {_OTHER_FORMAT}.")

    @property
    def _record_dtype(self) -> np.dtype[Any]:
        return _dtype_for(self.vocabulary or _LEAST_WIDE_VOCABULARY)

    def encode(self, block: Block) -> tuple[RecordChunk, Schema]:
        name, column = _only_column(block)
        ids = column.values[column.offsets[0] : column.offsets[-1]]
        offsets = column.offsets - column.offsets[0]
        dtype = self._record_dtype
        if not len(ids):
            ids = np.empty(0, dtype)
        largest = int(ids.max(initial=0))
        limit = np.iinfo(dtype).max
        if largest > limit or ids.min(initial=0) < 0:
            first = np.argmax((ids < 0) | (ids.astype(np.uint64) > limit))
            example = int(offsets.searchsorted(first, "right")) - 1
            cause = f"Megatron's ids are from 0 to {limit:,} here, and not {ids[first]}. To keep it, {_OTHER_FORMAT}"
            raise UnfitValueError(example, cause)
        chunk = framed(as_bytes(np.ascontiguousarray(ids, dtype)), offsets * dtype.itemsize)
        return chunk, {name: Feature(_dtype_for(self.vocabulary or largest + 1))}

    def open(self, path: str, schema: Schema | None) -> _Pair:
        stored = [np.dtype(feature.dtype) for feature in (schema or {}).values()]
        return _Pair(path, self._record_dtype, stored[0] if stored else self._record_dtype)

    def shard_path(self, prefix: str, number: int, count: int) -> str:
        return prefix if count == 1 else super().shard_path(prefix, number, count)


class _Pair(ExitStack):
    """The lengths wait in a temporary file, since a billion of them would not fit in memory."""

    def __init__(self, path: str, record_dtype: np.dtype[Any], dtype: np.dtype[Any]) -> None:
        super().__init__()
        self._record_dtype = record_dtype
        self._dtype = dtype
        self._values = self.enter_context(DigestedDraft(f"{path}.bin"))
        self._index = self.enter_context(DigestedDraft(f"{path}.idx"))
        self._lengths = self.enter_context(tempfile.TemporaryFile(dir=os.path.dirname(self._index.local)))  # noqa: SIM115
        self.records = 0

    def add(self, chunk: RecordChunk) -> None:
        data, sizes = chunk.joined_payloads()
        self._values.write(as_bytes(data.view(self._record_dtype).astype(self._dtype, copy=False)).data)
        try:
            self._lengths.write((sizes // self._record_dtype.itemsize).astype(np.int32).data)
            self._lengths.flush()
        except OSError as error:
            raise failure(self._index.path, error) from error
        self.records += len(sizes)

    def _blocks_of_lengths(self) -> Iterator[Array]:
        self._lengths.seek(0)
        while data := self._lengths.read(4 * _INDEXED_AT_ONCE):
            yield np.frombuffer(data, np.int32)

    def finish(self) -> None:
        if not self._values.digest.size:
            raise Error(
                "A shard would have no tokens, and Megatron cannot open such a file. Ask for fewer shards, or give "
                "each split a larger share."
            )
        boundaries = self.records + 1
        self._index.write(HEADER.pack(MAGIC, 1, _CODES[self._dtype.name], self.records))
        self._index.write(struct.pack("<Q", boundaries))
        for lengths in self._blocks_of_lengths():
            self._index.write(lengths.tobytes())
        start = 0
        for lengths in self._blocks_of_lengths():
            edges = start + offsets_of(lengths) * self._dtype.itemsize
            self._index.write(edges[:-1].tobytes())
            start = int(edges[-1])
        for first in range(0, boundaries, _INDEXED_AT_ONCE):
            self._index.write(np.arange(first, min(boundaries, first + _INDEXED_AT_ONCE), dtype=np.int64).tobytes())
        self._values.finish()
        self._index.finish()

    def sizes(self) -> dict[str, int]:
        return {ending: digest.size for ending, digest in self.digests().items()}

    def digests(self) -> dict[str, Digest]:
        return {".bin": self._values.digest, ".idx": self._index.digest}
