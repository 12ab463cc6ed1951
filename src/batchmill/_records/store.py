"""Fetching records by number, from memory if the dataset is small and from its files if not."""

from __future__ import annotations

import hashlib
import os
import resource
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _kernels as kernels
from .._columns import buffers
from .._columns.column import Array, offsets_of
from .._errors import DamageError, Error, place, whole_number
from .._kernels.codes import Bytes, Ints, Table, Words
from . import cache, storage
from .index import Index
from .shard import Shard, for_each_file
from .stream import Chunk

HELD_BYTES = 512 << 20
_READS_IN_FLIGHT = 128
_FETCH_BYTES = 32 << 20
_held_sizes: dict[int, int] = {}  # of all stores, which share HELD_BYTES
_open_descriptors: set[int] = set()  # of all stores, which together leave half the process's limit free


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
        self.shards, self.window = shards, None if window is None else whole_number("window", window)
        self.firsts = offsets_of([len(index) for index in indexes])
        self.plain_sizes = np.array([index.plain_size for index in indexes], np.int64)
        self._crcs = np.concatenate([np.zeros(0, np.uint32), *(index.crcs for index in indexes)])
        # Each shard has one more offset than records, so record r of shard s is at `r + s`.
        narrow = self.plain_sizes.max(initial=0) < 1 << 32
        self._offsets = np.empty(len(self._crcs) + len(shards), np.uint32 if narrow else np.int64)
        for number, index in enumerate(indexes):
            first = self.firsts[number] + number
            np.cumsum(index.spans, out=self._offsets[first : first + len(index) + 1], dtype=self._offsets.dtype)
        self._largest = max([1, *(int(index.spans.max()) for index in indexes)])
        self._reset()

    @staticmethod
    def in_memory(name: str, chunk: Chunk, index: Index) -> Store:
        store = Store([Shard(storage.File(name, len(chunk.data), ""), "", None, False)], [index])
        store._held, store._is_open = (chunk.data, chunk.offsets), True
        return store

    def _reset(self) -> None:
        self._held: tuple[Bytes, Array] | None = None
        self._is_open, self._ahead = False, 0
        self._borrowers: list[set[object]] = [set() for _ in self.shards] if self.window else []
        self._ready = np.array([not shard.needs_staging for shard in self.shards], bool)
        paths = [os.fsencode(shard.plain_path) + b"\0" for shard in self.shards]
        self._paths = np.frombuffer(b"".join(paths), np.uint8)
        self._files: Table = np.stack([np.full(len(paths), -1), offsets_of(list(map(len, paths)))[:-1]], axis=1)
        weakref.finalize(self, _close, self._files)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_held", "_files", "_borrowers")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._reset()

    def __len__(self) -> int:
        return len(self._crcs)

    def fingerprint(self) -> str:
        """Depends on the records and their order, and not on where or how the files are kept."""
        return hashlib.sha256(self._crcs.data).hexdigest()[:32]

    def locate(self, record: int) -> tuple[str, int, int]:
        """A record's file, its number there, and its offset."""
        number = int(np.searchsorted(self.firsts, record, "right")) - 1
        return self.shards[number].file.path, int(record - self.firsts[number]), int(self._offsets[record + number])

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
        numbers = np.flatnonzero(self.plain_sizes)
        self.stage(numbers)
        if self.plain_sizes.sum() + sum(_held_sizes.copy().values()) <= HELD_BYTES:
            bounds = offsets_of(self.plain_sizes[numbers])
            held = self._read(numbers, np.zeros_like(numbers), bounds)
            _held_sizes[id(held)] = len(held)
            weakref.finalize(self, _held_sizes.pop, id(held), None)
            bases = np.repeat(offsets_of(self.plain_sizes)[:-1].astype(np.uint32), np.diff(self.firsts))
            starts = np.delete(self._offsets, self.firsts[1:] + np.arange(len(self.shards))) + bases
            self._held = held, np.append(starts, np.uint32(len(held)))
        else:
            room = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2 - len(_open_descriptors)
            for number in numbers[: max(0, room)]:
                self._files[number, 0] = descriptor = self._descriptor(number)
                _open_descriptors.add(descriptor)
        self._is_open = True

    def stage(self, numbers: Ints) -> None:
        """Bring these shards into the cache, if they are compressed or remote."""
        allowance = cache.Allowance()
        waiting = numbers[~self._ready[numbers]]
        for_each_file(
            "staging",
            [self.shards[number].file for number in waiting],
            lambda i: self.shards[waiting[i]].stage(int(self.plain_sizes[waiting[i]]), allowance),
        )
        self._ready[waiting] = True

    def borrow(self, records: Ints) -> Callable[[], None]:
        """Stage the shards of these records, and return a function that removes those that nobody else wants."""
        numbers, ticket = np.unique(self.firsts.searchsorted(records, "right") - 1), object()
        for number in numbers:
            self._borrowers[number].add(ticket)

        def give_back() -> None:
            for number in numbers:
                self._borrowers[number].discard(ticket)
                if not self._borrowers[number] and self.shards[number].needs_staging:
                    self._ready[number] = False
                    self.shards[number].unstage()

        self.stage(numbers)
        return give_back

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
        if not self._ready[which].all():
            self.stage(np.unique(which))
        offsets = self._offsets.take(ordered + which).astype(int)
        bounds = offsets_of(self._offsets.take(ordered + which + 1) - offsets)
        starts, stops = np.empty_like(order), np.empty_like(order)
        starts[order], stops[order] = bounds[:-1], bounds[1:]
        return Frames(self._read(which, offsets, bounds), starts, stops, crcs)

    def _read(self, which: Ints, offsets: Ints, bounds: Ints) -> Bytes:
        out = buffers.empty((bounds[-1],), np.dtype(np.uint8))
        done, waits = 0, resource.getrusage(resource.RUSAGE_SELF).ru_inblock
        while True:
            failed = kernels.read_spans(
                self._files, self._paths, which[done:], offsets[done:], bounds[done:], out, self._ahead
            )
            if failed < 0:
                break
            done += failed
            self._read_slowly(int(which[done]), int(offsets[done]), out[bounds[done] : bounds[done + 1]])
            done += 1
        # Announcing reads doubles the system calls, so it is done only while they really go to the disk.
        self._ahead = _READS_IN_FLIGHT * (resource.getrusage(resource.RUSAGE_SELF).ru_inblock - waits > len(which) // 8)
        return out

    def _descriptor(self, number: int) -> int:
        shard = self.shards[number]
        if shard.needs_staging:  # Another process may have pushed it out of the cache.
            shard.stage(int(self.plain_sizes[number]), cache.Allowance())
        try:
            return os.open(shard.plain_path, os.O_RDONLY)
        except OSError as error:
            raise storage.failure(shard.file.path, error) from error

    def _read_slowly(self, number: int, offset: int, out: Bytes) -> None:
        """Repeat a read that failed in the kernel, to finish it or to learn the cause."""
        with open(self._descriptor(number), "rb") as file:
            try:
                file.seek(offset)
                got = file.readinto(out.data)
            except OSError as error:
                raise storage.failure(self.shards[number].file.path, error) from error
        if got < len(out):
            offsets = self._offsets[self.firsts[number] + number : self.firsts[number + 1] + number]
            record = self.firsts[number] + max(0, np.searchsorted(offsets, offset + got, "right") - 1)
            raise DamageError(*self.locate(int(record)), "the file was truncated after it was opened")

    def stale(self, record: int) -> Error:
        path, _, _ = self.locate(record)
        return Error(
            f"{self.describe(record)}: the file has changed since it was indexed. Read it again; if that does "
            f'not help, run "batchmill index --force {path}".'
        )


def _close(files: Table) -> None:
    for descriptor in files[files[:, 0] >= 0, 0].tolist():
        _open_descriptors.discard(descriptor)
        os.close(descriptor)
