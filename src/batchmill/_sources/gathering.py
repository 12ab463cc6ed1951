"""The quick way to fill batches with numbers that lie in files as they are.

Where each value lies is worked out once, for hundreds of batches and all their sources. Any few of those batches are
then filled by one call of a kernel. It explains no failure: whatever goes wrong is done again by `Fetched.fill`, which
either succeeds or names the example.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _kernels as kernels
from .._columns.column import Array, as_bytes, conversion_of, offsets_of
from .._kernels.codes import HELD, Bytes, Ints, Table
from .._storage.fileset import FileSet, blocks_read, went_to_disk
from .._storage.watching import ChangeWatcher

_SCRATCH_BYTES = 256 << 10  # It should stay in a core's own cache.
_LONGEST_SPAN = 2 << 20  # bytes. For longer ones, the other way's Python costs little.

_own = threading.local()


class FileSpans(NamedTuple):
    """The examples at some `places` of a request have values of `dtype`, from byte `offsets[i]` of file `which[i]`."""

    files: FileSet
    dtype: np.dtype[Any]
    places: Ints | slice
    which: Ints
    offsets: Ints


class FilesInMemory:
    """Those of some file sets that are held or mapped, numbered through. `firsts` has each set's first number."""

    def __init__(self, sets: Sequence[FileSet]) -> None:
        found = {files: parts for files in dict.fromkeys(sets) if (parts := files.in_memory()) is not None}
        self._parts = list(found.values())  # They keep the addresses good.
        self.firsts = dict(zip(found, offsets_of([len(files.files) for files in found]).tolist(), strict=False))
        self.watcher = ChangeWatcher([file for files in found for file in files.watcher.files])
        self.mappings = np.concatenate([np.zeros((0, 3), np.int64), *(each.mappings for each in self._parts)])
        self.paths = np.concatenate([np.zeros(0, np.uint8), *(each.paths for each in self._parts)])
        path_starts = offsets_of([len(each.paths) for each in self._parts])
        moved = [each.descriptors + np.array([0, start]) for each, start in zip(self._parts, path_starts, strict=False)]
        self.descriptors = np.concatenate([np.zeros((0, 2), np.int64), *moved])
        self.are_all_held = bool((self.mappings[:, 2] == HELD).all())


class Gathering:
    """One feature of some batches. Batch b has the columns of `spans` from `batches[b]` to `batches[b + 1]`."""

    def __init__(self, files: FilesInMemory, spans: Table, batches: list[int], conversion: Ints, longest: int) -> None:
        self._files = files
        self._spans = spans
        self._batches = batches
        self._conversion = conversion
        self._scratch_bytes = max(_SCRATCH_BYTES, longest)
        self._is_quick = True

    @staticmethod
    def of(
        files: FilesInMemory, parts: list[FileSpans], dtype: np.dtype[Any], starts: Ints, counts: Ints, bounds: Ints
    ) -> Gathering | None:
        """None if this way does not serve. Example i has `counts[i]` values, which go to `starts[i]` as `dtype`.

        Batch b has the examples from `bounds[b]` to `bounds[b + 1]`.
        """
        stored = {part.dtype for part in parts}
        conversion = conversion_of(stored.pop(), dtype) if len(stored) == 1 else None
        if conversion is None or any(part.files not in files.firsts for part in parts):
            return None
        columns = np.zeros((4, len(starts)), np.int64)
        which, offsets, own_starts, own_counts = columns
        for part in parts:
            which[part.places] = part.which + files.firsts[part.files]
            offsets[part.places] = part.offsets
        own_starts[:] = starts
        own_counts[:] = counts
        batches = bounds.copy()
        size = conversion[0]
        kept = kernels.join_spans(which, offsets, own_starts, own_counts, batches, size)
        longest = int(own_counts[:kept].max(initial=0)) * size
        if longest > _LONGEST_SPAN:
            return None
        spans = np.zeros((5, kept + 1), np.int64)
        spans[:4, :kept] = columns[:, :kept]
        spans[4] = offsets_of(own_counts[:kept] * size)
        return Gathering(files, spans, batches.tolist(), np.array(conversion), longest)

    def fill(self, start: int, stop: int, out: Array, out_start: int) -> bool:
        """Write the batches from `start` to `stop`, whose first value is number `out_start`. Return whether it did."""
        if not self._is_quick:
            return False
        files = self._files
        first = self._batches[start]
        last = self._batches[stop]
        seen = np.zeros(len(files.mappings), np.uint8)
        blocks_before = blocks_read()
        is_filled = kernels.gather_values(
            files.mappings,
            files.are_all_held,
            files.descriptors,
            files.paths,
            seen,
            self._spans,
            first,
            last,
            self._conversion,
            _scratch(self._scratch_bytes),
            as_bytes(out),
            out_start,
        )
        # The other way keeps many reads in flight, which a disk needs.
        if not is_filled or (not files.are_all_held and went_to_disk(last - first, blocks_before)):
            self._is_quick = False
        if is_filled:
            files.watcher.check(seen.nonzero()[0])
        return bool(is_filled)


def _scratch(size: int) -> Bytes:
    """This thread's."""
    scratch: Bytes | None = getattr(_own, "scratch", None)
    if scratch is None or len(scratch) != size:
        scratch = _own.scratch = np.empty(size, np.uint8)
    return scratch
