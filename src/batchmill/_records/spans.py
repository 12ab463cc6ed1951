"""Reading spans of the plain bytes of many shards."""

from __future__ import annotations

import os
import resource
import weakref
from collections.abc import Callable

import numpy as np

from .. import _kernels as kernels
from .._columns import buffers
from .._columns.column import offsets_of
from .._files import cache
from .._files.backends import failure
from .._files.threads import for_each_file
from .._kernels.codes import Bytes, Ints, Table
from .shard import Shard

_READS_IN_FLIGHT = 128
_open_descriptors: set[int] = set()  # of all readers, which together leave half the process's limit free


class ShrunkError(Exception):
    """A shard now ends at this byte. Whoever knows which record that is reports it."""

    def __init__(self, shard: int, byte: int) -> None:
        super().__init__(shard, byte)
        self.shard, self.byte = shard, byte


class SpanReader:
    """Shards go by their numbers. Compressed and remote ones are staged first. Any thread may read."""

    def __init__(self, shards: list[Shard], plain_sizes: Ints) -> None:
        self._shards, self._sizes = shards, plain_sizes
        self._ready = np.array([not shard.needs_staging for shard in shards], bool)
        self._borrowers: dict[int, set[object]] = {}
        self._ahead = 0
        paths = [os.fsencode(shard.plain_path) + b"\0" for shard in shards]
        self._paths = np.frombuffer(b"".join(paths), np.uint8)
        self._files: Table = np.stack([np.full(len(paths), -1), offsets_of(list(map(len, paths)))[:-1]], axis=1)
        weakref.finalize(self, _close, self._files)

    def __reduce__(self) -> tuple[type[SpanReader], tuple[list[Shard], Ints]]:
        return SpanReader, (self._shards, self._sizes)  # Descriptors and the cache belong to this process.

    def stage(self, numbers: Ints) -> None:
        """Bring these shards into the cache, if they are compressed or remote."""
        allowance = cache.Allowance()
        waiting = numbers[~self._ready[numbers]]
        files = [self._shards[number].file for number in waiting]
        for_each_file("staging", files, lambda i: self._stage(waiting[i], allowance))
        self._ready[waiting] = True

    def _stage(self, number: int, allowance: cache.Allowance) -> None:
        self._shards[number].stage(int(self._sizes[number]), allowance)

    def borrow(self, numbers: Ints) -> Callable[[], None]:
        """Stage these shards, and return a function that removes those that nobody else wants."""
        ticket = object()
        for number in numbers:
            self._borrowers.setdefault(number, set()).add(ticket)

        def give_back() -> None:
            for number in numbers:
                self._borrowers[number].discard(ticket)
                if not self._borrowers[number] and self._shards[number].needs_staging:
                    self._ready[number] = False
                    self._shards[number].unstage()

        self.stage(numbers)
        return give_back

    def keep_open(self, numbers: Ints) -> None:
        """As many as there is room for. The others are opened for each read."""
        room = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2 - len(_open_descriptors)
        for number in numbers[: max(0, room)]:
            self._files[number, 0] = descriptor = self._descriptor(number)
            _open_descriptors.add(descriptor)

    def read(self, which: Ints, offsets: Ints, bounds: Ints) -> Bytes:
        """Bytes `bounds[i]` to `bounds[i + 1]` of the result are those at `offsets[i]` in shard `which[i]`."""
        if not self._ready[which].all():
            self.stage(np.unique(which))
        out = buffers.empty((bounds[-1],), np.dtype(np.uint8))
        done, blocks_before = 0, _blocks_read()
        while True:
            spans = which[done:], offsets[done:], bounds[done:]
            if (failed := kernels.read_spans(self._files, self._paths, *spans, out, self._ahead)) < 0:
                break
            done += failed
            self._read_slowly(int(which[done]), int(offsets[done]), out[bounds[done] : bounds[done + 1]])
            done += 1
        # Announcing reads doubles the system calls, so it is done only while they really go to the disk.
        self._ahead = _READS_IN_FLIGHT if _blocks_read() - blocks_before > len(which) // 8 else 0
        return out

    def _descriptor(self, number: int) -> int:
        shard = self._shards[number]
        if shard.needs_staging:  # Another process may have pushed it out of the cache.
            self._stage(number, cache.Allowance())
        try:
            return os.open(shard.plain_path, os.O_RDONLY)
        except OSError as error:
            raise failure(shard.file.path, error) from error

    def _read_slowly(self, number: int, offset: int, out: Bytes) -> None:
        """Repeat a read that failed in the kernel, to finish it or to learn the cause."""
        with open(self._descriptor(number), "rb") as file:
            try:
                file.seek(offset)
                got = file.readinto(out.data)
            except OSError as error:
                raise failure(self._shards[number].file.path, error) from error
        if got < len(out):
            raise ShrunkError(number, offset + got)


def _blocks_read() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_inblock


def _close(files: Table) -> None:
    for descriptor in files[files[:, 0] >= 0, 0].tolist():
        _open_descriptors.discard(descriptor)
        os.close(descriptor)
