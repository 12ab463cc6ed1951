"""Fetching records by number, from memory if the dataset is small and from its files if not."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._columns.column import Array, offsets_of
from .._digest import digest_of_bytes
from .._errors import DamageError, Error, place, whole_number
from .._kernels.codes import Bytes, Ints, Words
from .index import Index
from .shard import Shard
from .spans import ShrunkError, SpanReader
from .stream import Chunk, RecordFile

HELD_BYTES = 512 << 20
_FETCH_BYTES = 32 << 20
_held_sizes: dict[int, int] = {}  # of all stores, which share HELD_BYTES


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
        self._shards, self.window = shards, None if window is None else whole_number("window", window)
        self.firsts = offsets_of([len(index) for index in indexes])
        self._plain_sizes = np.array([index.plain_size for index in indexes], np.int64)
        self._crcs = np.concatenate([np.zeros(0, np.uint32), *(index.crcs for index in indexes)])
        # Each shard has one more offset than records, so record r of shard s is at `r + s`.
        narrow = self._plain_sizes.max(initial=0) < 1 << 32
        self._offsets = np.empty(len(self._crcs) + len(shards), np.uint32 if narrow else np.int64)
        for number, index in enumerate(indexes):
            first = self.firsts[number] + number
            np.cumsum(index.spans, out=self._offsets[first : first + len(index) + 1], dtype=self._offsets.dtype)
        self._largest = max([1, *(int(index.spans.max()) for index in indexes)])
        self._reader = SpanReader(shards, self._plain_sizes)
        self._held: tuple[Bytes, Array] | None = None  # all the bytes, and each record's offset in them
        self._is_open = False

    @staticmethod
    def in_memory(name: str, chunk: Chunk, index: Index) -> Store:
        store = Store([Shard(RecordFile(name, len(chunk.data), ""), "", None, False)], [index])
        store._held, store._is_open = (chunk.data, chunk.offsets), True
        return store

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_held": None, "_is_open": False}

    def __len__(self) -> int:
        return len(self._crcs)

    def fingerprint(self) -> str:
        """Depends on the records and their order, and not on where or how the files are kept."""
        return digest_of_bytes(self._crcs.data)

    def locate(self, record: int) -> tuple[str, int, int]:
        """A record's file, its number there, and its offset."""
        number = int(np.searchsorted(self.firsts, record, "right")) - 1
        return self._shards[number].file.path, int(record - self.firsts[number]), int(self._offsets[record + number])

    def describe(self, record: int) -> str:
        return place(*self.locate(record))

    def open(self) -> None:
        """Get ready for many fetches. Without this, each one opens the files that it needs."""
        if self.window:
            raise Error(
                "A dataset read with window= goes to Loader as it is: it cannot be selected, repeated or mixed."
            )
        if self._is_open:
            return
        numbers = np.flatnonzero(self._plain_sizes)
        self._reader.stage(numbers)
        if self._plain_sizes.sum() + sum(_held_sizes.copy().values()) <= HELD_BYTES:
            self._hold(numbers)
        else:
            self._reader.keep_open(numbers)
        self._is_open = True

    def _hold(self, numbers: Ints) -> None:
        held = self._read(numbers, np.zeros_like(numbers), offsets_of(self._plain_sizes[numbers]))
        _held_sizes[id(held)] = len(held)
        weakref.finalize(self, _held_sizes.pop, id(held), None)
        bases = np.repeat(offsets_of(self._plain_sizes)[:-1].astype(np.uint32), np.diff(self.firsts))
        starts = np.delete(self._offsets, self.firsts[1:] + np.arange(len(self._shards))) + bases
        self._held = held, np.append(starts, np.uint32(len(held)))

    def borrow(self, records: Ints) -> Callable[[], None]:
        """Stage the shards of these records until the function that is returned is called."""
        return self._reader.borrow(np.unique(self.firsts.searchsorted(records, "right") - 1))

    def portions(self, records: Ints) -> list[slice]:
        """Divide records among fetches of moderate size, since the features wanted may be a small part of them."""
        size = len(records) if self._held else max(1, _FETCH_BYTES // self._largest)
        return [slice(start, start + size) for start in range(0, len(records), size)]

    def fetch(self, records: Ints) -> Frames:
        crcs = self._crcs.take(records)
        if self._held is not None:
            data, starts = self._held
            return Frames(data, starts.take(records).astype(int), starts[1:].take(records).astype(int), crcs)
        order = np.argsort(records)  # In file order, neighbours merge and each file is opened once.
        ordered = records.take(order)
        which = np.searchsorted(self.firsts, ordered, "right") - 1
        offsets = self._offsets.take(ordered + which).astype(int)
        bounds = offsets_of(self._offsets.take(ordered + which + 1) - offsets)
        starts, stops = np.empty_like(order), np.empty_like(order)
        starts[order], stops[order] = bounds[:-1], bounds[1:]
        return Frames(self._read(which, offsets, bounds), starts, stops, crcs)

    def _read(self, which: Ints, offsets: Ints, bounds: Ints) -> Bytes:
        try:
            return self._reader.read(which, offsets, bounds)
        except ShrunkError as error:
            first, stop = self.firsts[error.shard : error.shard + 2]
            starts = self._offsets[first + error.shard : stop + error.shard]
            record = int(first + max(0, starts.searchsorted(error.byte, "right") - 1))
            raise DamageError(*self.locate(record), "the file was truncated after it was opened") from None

    def stale(self, record: int) -> Error:
        path, _, _ = self.locate(record)
        return Error(
            f"{self.describe(record)}: the file has changed since it was indexed. Read it again; if that does "
            f'not help, run "batchmill index --force {path}".'
        )
