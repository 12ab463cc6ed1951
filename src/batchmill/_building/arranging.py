"""Dividing an output's records evenly among its shards, in order, dealt in turn or shuffled, in bounded memory.

To reorder, the output is cut into slices that fit in memory. A first pass sorts each pile of parts by slice. A second
collects a slice from every pile, orders it, and appends it to its shards. Reads and writes are all large.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .. import _kernels as kernels
from .._columns.column import Target, offsets_of
from .._errors import Error
from .._files import storage
from .._files.writing import Draft
from .._kernels.codes import Ints
from .._planning.keys import key_of, permutation
from .._records.stream import Chunk, RecordFile, frames_in, read_chunks
from .._records.writer import ShardWriter
from .job import Output
from .sink import Part

SLICE_BYTES = 64 << 20


def even_edges(total: int, parts: int) -> Ints:
    """Where equal parts start, and the last ends. The first get one more if they do not divide evenly."""
    return offsets_of(total // parts + (np.arange(parts) < total % parts))


@dataclass(frozen=True)
class Arrangement:
    """Where each of an output's `records`, which take `size` bytes, goes."""

    output: Output
    records: int
    size: int
    key: int

    @property
    def shard_edges(self) -> Ints:
        return even_edges(self.records, self.output.shards or 1)

    @property
    def slice_edges(self) -> Ints:
        slices = max(1, min(self.records, -(-self.size // SLICE_BYTES)))
        return np.array([self.records * number // slices for number in range(slices + 1)])

    @property
    def needs_sorting(self) -> bool:
        return self.output.order != "runs" and len(self.slice_edges) > 2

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


def piles(parts: list[Part]) -> Iterator[tuple[int, list[Part]]]:
    """Parts in a row that fit in memory together, each time with the number of their first record."""
    first, size, pile = 0, 0, list[Part]()
    for part in parts:
        if pile and size + part.size > SLICE_BYTES:
            yield first, pile
            first, size, pile = first + sum(each.records for each in pile), 0, []
        pile.append(part)
        size += part.size
    if pile:
        yield first, pile


def _load(spans: list[tuple[str, int, int]], records: int) -> Chunk:
    """The records in these ranges of bytes: (path, start, stop)."""
    edges = offsets_of([stop - start for _, start, stop in spans])
    data = np.empty(edges[-1], np.uint8)
    for (path, start, stop), at in zip(spans, edges, strict=False):
        data[at : at + stop - start] = np.frombuffer(storage.read_range(path, start, stop), np.uint8)
    return frames_in(data, records)


def _reordered(chunk: Chunk, order: Ints) -> Chunk:
    sizes = np.diff(chunk.offsets)[order]
    offsets = offsets_of(sizes)
    target = Target(np.empty_like(chunk.data), offsets[:-1], sizes)
    target.copy_from(chunk.data, chunk.offsets[order])
    return Chunk(target.out, offsets, chunk.crcs[order])


@dataclass(frozen=True)
class SortPile:
    """Writes the pile's records in order of slice, after a table of where each slice starts in the file."""

    arrangement: Arrangement
    first: int
    parts: list[Part]

    def __call__(self, folder: str, name: str) -> dict[str, Any]:
        records = sum(part.records for part in self.parts)
        chunk = _load([(f"{folder}/{part.name}", 0, part.size) for part in self.parts], records)
        slices = self.arrangement.slices_of(np.arange(self.first, self.first + records))
        chunk = _reordered(chunk, np.argsort(slices, kind="stable"))
        table = chunk.offsets[offsets_of(np.bincount(slices, minlength=len(self.arrangement.slice_edges) - 1))]
        with Draft(f"{folder}/{name}") as draft:
            draft.write((table + table.nbytes).data)
            draft.write(chunk.data.data)
            draft.finish()
        return {"files": {name: table.nbytes + len(chunk.data)}}


@dataclass(frozen=True)
class WriteShards:
    """Writes some shards in a row, from the parts or, if the arrangement needs sorting, from the sorted piles."""

    arrangement: Arrangement
    shards: range
    parts: list[Part]
    piles: list[str]
    indexed: bool

    def __call__(self, folder: str, name: str) -> dict[str, Any]:
        edges = self.arrangement.shard_edges.tolist()
        start = edges[self.shards.start]
        read = self._in_runs if self.arrangement.output.order == "runs" else self._in_slices
        chunks, files = iter(read(folder, start)), {}
        chunk: Chunk | None = None
        for shard in self.shards:
            path = f"{folder}/{name}-{shard}"
            index_path = f"{path}.index" if self.indexed else None
            with ShardWriter(path, self.arrangement.output.compression, index_path) as writer:
                while (at := edges[shard] + writer.records) < edges[shard + 1]:
                    while chunk is None or chunk.record + len(chunk.crcs) <= at:
                        chunk = None  # A slice is large, so let go of it before the next is loaded.
                        if (chunk := next(chunks, None)) is None:
                            raise Error(f"{folder} has lost records. Delete it and run the build again.")
                    low, high = at - chunk.record, edges[shard + 1] - chunk.record
                    writer.add(Chunk(chunk.data, chunk.offsets[low : high + 1], chunk.crcs[low:high]))
                writer.finish()
            files[f"{name}-{shard}"] = writer.size
        return {"files": files}

    def _in_runs(self, folder: str, start: int) -> Iterable[Chunk]:
        first = 0
        for part in self.parts:
            if first + part.records > start:
                for chunk in read_chunks(RecordFile(f"{folder}/{part.name}", part.size, "", part.records)):
                    yield replace(chunk, record=first + chunk.record)
            first += part.records

    def _in_slices(self, folder: str, start: int) -> Iterable[Chunk]:
        edges = self.arrangement.slice_edges.tolist()
        for number in range(int(np.searchsorted(edges, start, "right")) - 1, len(edges) - 1):
            spans = [] if self.piles else [(f"{folder}/{part.name}", 0, part.size) for part in self.parts]
            for pile in self.piles:
                low, high = np.frombuffer(storage.read_range(f"{folder}/{pile}", 8 * number, 8 * number + 16), np.int64)
                spans.append((f"{folder}/{pile}", int(low), int(high)))
            order = self.arrangement.order_within(number)
            yield replace(_reordered(_load(spans, len(order)), order), record=edges[number])
