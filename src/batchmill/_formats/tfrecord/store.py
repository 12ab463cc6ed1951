"""Fetching records by number, from memory if the dataset is small and from its files if not."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ... import _kernels as kernels
from ..._columns.column import Array, as_bytes, offsets_of
from ..._digest import digest, digest_of_bytes
from ..._errors import DamageError, place
from ..._kernels.codes import Bytes, Ints, Words
from ..._sources.source import Provenance, Windows
from ..._storage.fileset import FileSet, ShrunkError
from ..._storage.tables import shared_table
from ..._text import for_people
from ..._threads import cached_property
from ..frames import RecordChunk
from .index import Index
from .shard import Shard
from .stream import RecordFile

_FETCH_BYTES = 32 << 20


@dataclass(frozen=True)
class Frames:
    """Record i's frame starts at `starts[i]` in `data` and ends by `stops[i]`. It should carry `crcs[i]`."""

    data: Bytes
    starts: Ints
    stops: Ints
    crcs: Words


class Store:
    """The records of several shards, numbered through. Any thread may fetch."""

    def __init__(self, shards: list[Shard], indexes: list[Index], window: int | None = None) -> None:
        self._shards = shards
        self._window = window
        self.firsts = offsets_of([len(index) for index in indexes])
        self.files = FileSet([shard.plain(index.plain_size) for shard, index in zip(shards, indexes, strict=True)])
        self.key = None
        if any(shard.file_id for shard in shards):  # It covers the indexes, so that no table outlasts a stale one.
            self.key = digest([[shard.key for shard in shards], [index.checksum for index in indexes]])
        count = int(self.firsts[-1])
        offset_dtype = np.uint32 if self.files.sizes.max(initial=0) < 1 << 32 else np.int64

        def fill_crcs(out: Array) -> None:
            np.concatenate([out[:0], *(index.crcs for index in indexes)], out=out)

        def fill_offsets(out: Array) -> None:
            """Each shard has one more offset than records, so record r of shard s is at `r + s`."""
            for number, index in enumerate(indexes):
                first = self.firsts[number] + number
                np.cumsum(index.spans, out=out[first : first + len(index) + 1], dtype=out.dtype)

        self._crcs = shared_table(self.key and f"{self.key}-crcs", np.uint32, count, fill_crcs)
        self._offsets = shared_table(
            self.key and f"{self.key}-offsets", offset_dtype, count + len(shards), fill_offsets
        )
        self._losses = [loss for index in indexes for loss in index.losses]
        self._largest = max([1, *(int(index.spans.max()) for index in indexes)])

    @staticmethod
    def in_memory(name: str, chunk: RecordChunk, index: Index) -> Store:
        store = Store([Shard(RecordFile(name, len(chunk.data), ""), "", None, False)], [index])
        store.files = FileSet(store.files.files, held=chunk.data)
        return store

    def __len__(self) -> int:
        return len(self._crcs)

    @cached_property
    def fingerprint(self) -> str:
        """Depends on the records and their order, and not on where or how the files are kept."""
        return digest_of_bytes(self._crcs.data)

    def locate(self, record: int) -> tuple[str, int, int]:
        """A record's file, its number there, and its offset."""
        number = int(np.searchsorted(self.firsts, record, "right")) - 1
        return self._shards[number].file.path, int(record - self.firsts[number]), int(self._offsets[record + number])

    def describe(self, record: int) -> str:
        return place(*self.locate(record))

    @cached_property
    def _held_starts(self) -> Array:
        """Each record's offset in the held bytes, and then their end."""
        bases = np.repeat(self.files.held_starts.astype(np.uint32), np.diff(self.firsts))
        starts = np.delete(self._offsets, self.firsts[1:] + np.arange(len(self._shards))) + bases
        return np.append(starts, np.uint32(self.files.sizes.sum()))

    def windows(self) -> Windows | None:
        return Windows.of(self._window, self.firsts, [self.files])

    def provenance(self, tokenizer: str | None = None) -> Provenance:
        damaged_records = sum(loss.records for loss in self._losses)
        damaged_bytes = sum(loss.size for loss in self._losses)
        prefixes = tuple(dict.fromkeys(shard.file.prefix or shard.file.path for shard in self._shards))
        return Provenance(tokenizer, damaged_records, damaged_bytes, read_whole=prefixes)

    def read_in_portions(self, records: Ints, read: Callable[[slice], None]) -> None:
        """Have `read` fetch the records in portions of moderate size: the features wanted may be a small part of them.

        Damage in a staged copy is not the file's fault, so that copy is made anew and the portion is read again.
        """
        for portion in self._portions(records):
            restaged = set()
            while True:
                try:
                    read(portion)
                    break
                except DamageError as error:
                    number = [shard.file.path for shard in self._shards].index(error.args[0])
                    if number in restaged or not self.files.stage_again(number):
                        raise
                    restaged.add(number)

    def _portions(self, records: Ints) -> list[slice]:
        if self.files.held is not None or len(records) * self._largest <= _FETCH_BYTES:
            return [slice(0, len(records))]
        ends = self._spans(records)[2][1:]
        cuts = np.flatnonzero(np.diff(ends // _FETCH_BYTES)) + 1
        return [slice(start, stop) for start, stop in pairwise([0, *cuts.tolist(), len(records)])]

    def fetch(self, records: Ints) -> Frames:
        crcs = self._crcs.take(records)
        if (held := self.files.held) is not None:
            starts = self._held_starts
            return Frames(held, starts.take(records).astype(int), starts[1:].take(records).astype(int), crcs)
        if not self.files.prefers_file_order:
            which, offsets, bounds = self._spans(records)
            return Frames(self._read(which, offsets, bounds), bounds[:-1], bounds[1:], crcs)
        order = np.argsort(records)
        which, offsets, bounds = self._spans(records.take(order))
        starts = np.empty_like(order)
        stops = np.empty_like(order)
        starts[order] = bounds[:-1]
        stops[order] = bounds[1:]
        return Frames(self._read(which, offsets, bounds), starts, stops, crcs)

    def sizes(self, records: Ints) -> Ints:
        _, _, bounds = self._spans(records)
        return np.diff(bounds)

    def _spans(self, records: Ints) -> tuple[Ints, Ints, Ints]:
        """As `FileSet.read` takes them."""
        which, offsets, bounds = (np.empty(len(records) + extra, np.int64) for extra in (0, 0, 1))
        table = as_bytes(self._offsets), self._offsets.itemsize
        kernels.locate_records(self.firsts, *table, np.ascontiguousarray(records), which, offsets, bounds)
        return which, offsets, bounds

    def _read(self, which: Ints, offsets: Ints, bounds: Ints) -> Bytes:
        try:
            return self.files.read(which, offsets, bounds)
        except ShrunkError as error:
            first, stop = self.firsts[error.file : error.file + 2]
            starts = self._offsets[first + error.file : stop + error.file]
            record = int(first + max(0, starts.searchsorted(error.byte, "right") - 1))
            raise DamageError(*self.locate(record), "the file was truncated after it was opened") from None


class StaleError(DamageError):
    """A record is sound, but is not the one that was indexed."""

    def __str__(self) -> str:
        return for_people(
            f"{place(*self.args[:3])}: {self.args[3]}. Read it again; if that does not help, run "
            f'"batchmill index --force {self.args[0]}".'
        )
