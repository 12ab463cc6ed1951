"""Dividing an output's records evenly among its shards, in order, dealt in turn or shuffled, in bounded memory.

To reorder, the output is cut into slices that fit in memory. `sorting` brings each slice's records together, and each
slice is then put in order and appended to its shards.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .. import _kernels as kernels
from .._columns.column import Target, offsets_of
from .._errors import Error
from .._formats.frames import RecordChunk, frames_in
from .._formats.manifest import Digest
from .._formats.tfrecord.stream import RecordFile, read_chunks
from .._kernels.codes import Bytes, Ints
from .._planning.keys import key_of, permutation
from .._schema import Schema
from .._storage import storage
from .output import Output
from .sink import PartFile

SLICE_BYTES = 64 << 20
_READ_BYTES = 4 << 20  # A read is copied to its place, so a whole part at once would take twice the memory.


def even_edges(total: int, parts: int) -> Ints:
    """Where equal parts start, and the last ends. The first get one more if they do not divide evenly."""
    return offsets_of(total // parts + (np.arange(parts) < total % parts))


@dataclass(frozen=True)
class Sharding:
    """Where each of an output's `records`, which take `size` bytes, goes."""

    output: Output
    records: int
    size: int
    key: int

    @property
    def shard_edges(self) -> Ints:
        return even_edges(self.records, self.output.shards or 1)

    @property
    def slice_count(self) -> int:
        return max(1, min(self.records, -(-self.size // SLICE_BYTES)))

    @property
    def slice_edges(self) -> Ints:
        return np.arange(self.slice_count + 1) * self.records // self.slice_count

    def slices_of(self, numbers: Ints) -> Ints:
        if self.output.order == "shuffled":
            kernels.permute(numbers, self.records, self.key)
        else:
            turn, shard = np.divmod(numbers, self.output.shards or 1)
            numbers = self.shard_edges[shard] + turn
        return self.slice_edges.searchsorted(numbers, "right") - 1

    def order_within(self, number: int) -> Ints:
        """The order to put a slice's records in, given that they come in the order they were written."""
        positions = np.arange(*self.slice_edges[number : number + 2])
        if self.output.order == "shuffled":
            return permutation(len(positions), key_of(self.key, number))
        shard = self.shard_edges.searchsorted(positions, "right") - 1
        written_as = (positions - self.shard_edges[shard]) * (self.output.shards or 1) + shard
        return np.argsort(np.argsort(written_as))

    def shard_groups(self) -> list[range]:
        """Shards in a row that are worth one piece of work."""
        count = len(self.shard_edges) - 1
        size = max(1, SLICE_BYTES * count // max(1, self.size))
        return [range(first, min(count, first + size)) for first in range(0, count, size)]


class Section(NamedTuple):
    """Records that lie together in a file of the build's folder, from byte `start` on. Their frames take `size` bytes.

    In a part, `first` is the number of the first as they were written. In a sorted file it is None.
    """

    file: str
    start: int
    size: int
    records: int
    first: int | None = None


def sections_of(parts: list[PartFile]) -> list[Section]:
    firsts = offsets_of([part.records for part in parts]).tolist()
    return [Section(part.name, 0, part.size, part.records, first) for part, first in zip(parts, firsts, strict=False)]


def read_into(out: Bytes, path: str, start: int) -> None:
    for at in range(0, len(out), _READ_BYTES):
        stop = min(len(out), at + _READ_BYTES)
        out[at:stop] = np.frombuffer(storage.read_range(path, start + at, start + stop), np.uint8)


def load(folder: str, sections: list[Section]) -> RecordChunk:
    edges = offsets_of([section.size for section in sections])
    data = np.empty(edges[-1], np.uint8)
    for section, at in zip(sections, edges, strict=False):
        read_into(data[at : at + section.size], f"{folder}/{section.file}", section.start)
    return frames_in(data, sum(section.records for section in sections))


def reordered(chunk: RecordChunk, order: Ints) -> RecordChunk:
    sizes = np.diff(chunk.offsets)[order]
    offsets = offsets_of(sizes)
    target = Target(np.empty_like(chunk.data), offsets[:-1], sizes)
    target.copy_from(chunk.data, chunk.offsets[order])
    return RecordChunk(target.out, offsets, chunk.crcs[order])


@dataclass(frozen=True)
class WriteShards:
    """Writes some shards in a row. `sources` has, by its number, each slice or part that has records of theirs."""

    sharding: Sharding
    shards: range
    sources: dict[int, list[Section]]
    schema: Schema | None

    def __call__(self, folder: str, name: str) -> dict[str, Any]:
        edges = self.sharding.shard_edges.tolist()
        read = self._in_runs if self.sharding.output.order == "runs" else self._in_slices
        chunks = iter(read(folder))
        files: dict[str, int] = {}
        digests: dict[str, Digest] = {}
        chunk: RecordChunk | None = None
        for shard in self.shards:
            stem = f"{name}-{shard}"
            with self.sharding.output.writer.open(f"{folder}/{stem}", self.schema) as writer:
                while (at := edges[shard] + writer.records) < edges[shard + 1]:
                    while chunk is None or chunk.record + len(chunk.crcs) <= at:
                        chunk = None  # A slice is large, so let go of it before the next is loaded.
                        if (chunk := next(chunks, None)) is None:
                            raise Error(f"{folder} has lost records. Delete it and run the build again.")
                    low = at - chunk.record
                    high = edges[shard + 1] - chunk.record
                    writer.add(RecordChunk(chunk.data, chunk.offsets[low : high + 1], chunk.crcs[low:high]))
                writer.finish()
            files |= {stem + ending: size for ending, size in writer.sizes().items()}
            digests |= {stem + ending: digest for ending, digest in writer.digests().items()}
        return {"files": files, "digests": digests}

    def _in_runs(self, folder: str) -> Iterable[RecordChunk]:
        for (part,) in self.sources.values():
            for chunk in read_chunks(RecordFile(f"{folder}/{part.file}", part.size, "", part.records)):
                yield replace(chunk, record=(part.first or 0) + chunk.record)

    def _in_slices(self, folder: str) -> Iterable[RecordChunk]:
        edges = self.sharding.slice_edges
        for number, sections in self.sources.items():
            order = self.sharding.order_within(number)
            if sum(section.records for section in sections) != len(order):
                return  # The caller reports the loss.
            yield replace(reordered(load(folder, sections), order), record=int(edges[number]))


def shard_writers(sharding: Sharding, sources: list[list[Section]], schema: Schema | None) -> list[WriteShards]:
    """`sources` has the sections of each slice or, for shards in runs, each part alone."""
    edges = offsets_of([sum(section.records for section in sections) for sections in sources])
    shard_edges = sharding.shard_edges
    writers = []
    for group in sharding.shard_groups():
        first = edges.searchsorted(shard_edges[group.start], "right") - 1
        stop = edges.searchsorted(shard_edges[group.stop])
        writers.append(WriteShards(sharding, group, {n: sources[n] for n in range(first, stop)}, schema))
    return writers
