"""Reading spans of the plain bytes of many files: from memory if they are small, and from disk if not."""

from __future__ import annotations

import os
import resource
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from .. import _buffers as buffers
from .. import _kernels as kernels
from .._errors import Error
from .._kernels.codes import HELD, Bytes, Ints
from . import cache, descriptors
from .backends import failure
from .checking import BlockChecker
from .descriptors import Descriptors
from .mappings import InMemory, MappedFiles, map_files
from .remote_ranges import read_ranges
from .staging import PlainFile, stale_index
from .storage import check_unchanged
from .tallies import Tally
from .threads import for_each_file
from .watching import ChangeWatcher

HELD_BYTES = 512 << 20  # in all the file sets of a process
_READS_IN_FLIGHT = 128  # enough to keep an SSD busy
_GATHERED_BYTES = 16 << 10  # For longer spans, a system call each costs little beside the copying.

_held_bytes = Tally()


class ShrunkError(Exception):
    """A file now ends at this byte. Whoever knows which example that is reports it."""

    def __init__(self, file: int, byte: int) -> None:
        super().__init__(file, byte)
        self.file = file
        self.byte = byte


class FileSet:
    """Files go by their numbers. Compressed and remote ones are staged when first needed. Any thread may read."""

    def __init__(self, files: Sequence[PlainFile], held: Bytes | None = None) -> None:
        self.files = files
        self.held = held
        self._given = held
        self._is_by_range = np.array([file.is_read_by_range for file in files], bool)
        self.watcher = ChangeWatcher([file.file if held is None and file.is_read_locally else None for file in files])
        self.sizes = np.array([file.size for file in files], np.int64)
        self.held_starts = np.cumsum(self.sizes) - self.sizes  # where each file lies in `held`
        self._is_ready = np.array([file.staging is None for file in files], bool)
        self._is_open = held is not None
        self._mapped: MappedFiles | None = None
        self._checker = BlockChecker(files if held is None else [])
        self._borrowers = Counter[int]()
        self._ahead = 0  # how many reads are announced to the disk before they are made
        self._bytes_read = 0
        self._bytes_restaged = 0
        self._kept = Descriptors([file.local_path for file in files])

    def __reduce__(self) -> tuple[type[FileSet], tuple[Sequence[PlainFile], Bytes | None]]:
        return FileSet, (self.files, self._given)  # Descriptors, and bytes that it chose to hold, are this process's.

    def _stage(self, numbers: Ints, allowance: cache.Allowance, keep_open: bool) -> None:
        """As many as there is room for are kept open. The others are opened for each read."""

        def stage(number: int) -> None:
            if keep_open and descriptors.has_room():
                self._kept.keep(number, self.files[number].open(allowance)[0])
            else:
                self.files[number].stage(allowance)
            if self.files[number].staging is not None:
                self._checker.forget(number)

        numbers = numbers[~self._is_by_range[numbers]]
        files = [self.files[number] for number in numbers]
        are_in_place = not any(file.staging for file in files)
        try:
            for_each_file("staging", [file.file for file in files], lambda i: stage(numbers[i]), light=are_in_place)
        except BaseException:
            with descriptors.lock:
                self._kept.close(numbers[~self._is_ready[numbers]].tolist())
            raise
        self._is_ready[numbers] = True  # Only now, since the check for changed files may come at the very end.

    def _copies(self, numbers: Ints | None = None) -> dict[str, int]:
        """The size of each staged copy of these files, or of all, by its key."""
        files = self.files if numbers is None else [self.files[number] for number in numbers]
        return {file.staging.key: file.size for file in files if file.staging}

    def _hold(self) -> None:
        numbers = np.flatnonzero(self.sizes)
        self._make_ready(numbers)
        held = self._read(numbers, np.zeros_like(numbers), np.append(self.held_starts[numbers], self.sizes.sum()))
        self._check(numbers, np.zeros_like(numbers), self.sizes[numbers], held)
        _held_bytes.add(held, len(held))
        self.held = held

    def _map(self) -> None:
        """A copy that is not kept open may be pushed out of the cache, and a mapping would keep its space in use."""

        def opened(number: int) -> int:
            kept = self._kept.duplicate(number)
            return os.open(self.files[number].local_path, os.O_RDONLY) if kept is None else kept

        copies = [number for number, file in enumerate(self.files) if file.staging and file.size]
        if not self._is_by_range.any() and self._kept.are_kept(copies):
            self._mapped = map_files(self.sizes, opened)

    @property
    def prefers_file_order(self) -> bool:
        """Whether to sort the spans of a read, so that each file is opened once and the disk is asked ahead."""
        return self.held is None and (self._mapped is None or self._ahead > 0)

    def borrow(self, numbers: Ints) -> Callable[[], None]:
        """Stage these files, and return a function that removes the copies that nobody else has borrowed.

        They are kept open, so that the other ranks of the machine cannot push them out of the cache meanwhile.
        """

        def give_back() -> None:
            with descriptors.lock:
                self._borrowers.subtract(numbers.tolist())
                unwanted = [number for number in numbers.tolist() if not self._borrowers[number]]
                self._kept.close(unwanted)
                for number in unwanted:
                    self._is_ready[number] = self.files[number].staging is None
                    if os.getpid() == borrower:  # A forked child leaves its parent's copies alone.
                        self.files[number].unstage()

        advice = "Choose a smaller window=." if len(numbers) > 1 else ""
        allowance = cache.allowance_for(self._copies(numbers), "A window of files", advice)
        borrower = os.getpid()
        with descriptors.lock:
            self._borrowers.update(numbers.tolist())
        try:
            self._stage(numbers, allowance, keep_open=True)
        except BaseException:
            give_back()
            raise
        return give_back

    def read(self, which: Ints, offsets: Ints, bounds: Ints) -> Bytes:
        """Bytes `bounds[i]` to `bounds[i + 1]` of the result are those at `offsets[i]` in file `which[i]`."""
        self._make_ready(which)
        if not self._checker.is_done:
            self._check(which, offsets, offsets + np.diff(bounds))
        return self._read(which, offsets, bounds)

    def check(self, which: Ints, starts: Ints, stops: Ints) -> None:
        """See that these spans are as they were when they were copied or indexed."""
        if self.held is None:
            self._make_ready(which)
            self._check(which, starts, stops)

    def _check(self, which: Ints, starts: Ints, stops: Ints, held: Bytes | None = None) -> None:
        """A damaged copy is staged again, and read again into the bytes that are to be `held`."""

        def from_files(files: Ints, offsets: Ints, sizes: Ints) -> tuple[Bytes, Ints]:
            bounds = np.concatenate([[0], np.cumsum(sizes)])
            return self._read(files, offsets, bounds, may_gather=False), bounds[:-1]

        def from_held(files: Ints, offsets: Ints, sizes: Ints) -> tuple[Bytes, Ints]:
            assert held is not None
            return held, self.held_starts[files] + offsets

        restaged = set()
        while not self._checker.is_done:
            damaged = self._checker.damaged_files(
                which, starts, stops, from_files if held is None else from_held, from_files
            )
            if not damaged:
                return
            for number in damaged:
                file = self.files[number]
                if file.staging is None:
                    check_unchanged(file.file)
                    raise stale_index(file.file)
                if number in restaged:
                    raise Error(f"{file.local_path} is damaged as soon as it is written. Move BATCHMILL_CACHE.")
                restaged.add(number)
                self._stage_again(number, held)

    def _make_ready(self, which: Ints) -> None:
        is_ready = self._is_ready[which]
        if not is_ready.all():
            wanted = np.flatnonzero(np.bincount(which[~is_ready]))
            self._stage(wanted, cache.Allowance(self._copies(wanted)), keep_open=False)

    def _read(self, which: Ints, offsets: Ints, bounds: Ints, may_gather: bool = True) -> Bytes:
        out = buffers.empty((bounds[-1],), np.dtype(np.uint8))
        if self._is_by_range.any() and (are_remote := self._is_by_range[which]).any():
            starts = bounds[:-1][are_remote]
            sizes = np.diff(bounds)[are_remote]
            read_ranges(self.files, which[are_remote], offsets[are_remote], starts, sizes, out)
            for span in np.flatnonzero(~are_remote):
                self._read_locally(which[span : span + 1], offsets[span : span + 1], bounds[span : span + 2], out)
        elif may_gather:
            self._read_locally(which, offsets, bounds, out)
        else:
            self._read_each(which, offsets, bounds, out)
        return out

    def _read_locally(self, which: Ints, offsets: Ints, bounds: Ints, out: Bytes) -> None:
        size = int(bounds[-1] - bounds[0])
        blocks_before = blocks_read()
        if self._ahead or size > _GATHERED_BYTES * len(which) or not self._gather(which, offsets, bounds, out):
            self._read_each(which, offsets, bounds, out)
        self._note_read(size, len(which), blocks_before)

    def _note_read(self, size: int, spans: int, blocks_before: int) -> None:
        """Announcing reads doubles the system calls, so it is done only while they really go to the disk."""
        self._bytes_read += size
        self._ahead = _READS_IN_FLIGHT if went_to_disk(spans, blocks_before) else 0

    def _gather(self, which: Ints, offsets: Ints, bounds: Ints, out: Bytes) -> bool:
        """The quick way for short spans in the page cache. It is given up when it fails, whatever the cause."""
        if (mapped := self._mapped) is None:
            return False
        seen = np.zeros(len(self.files), np.uint8)
        kept = self._kept
        if not kernels.gather_spans(mapped.table, seen, kept.table, kept.paths, which, offsets, bounds, out):
            self._mapped = None
            return False
        return True

    def _read_each(self, which: Ints, offsets: Ints, bounds: Ints, out: Bytes) -> None:
        done = 0
        while True:
            spans = which[done:], offsets[done:], bounds[done:]
            if (failed := kernels.read_spans(self._kept.table, self._kept.paths, *spans, out, self._ahead)) < 0:
                return
            done += failed
            self._read_slowly(int(which[done]), int(offsets[done]), out[bounds[done] : bounds[done + 1]])
            done += 1

    def check_unchanged(self, which: Ints) -> None:
        self.watcher.check(np.flatnonzero(np.bincount(which)))

    def in_memory(self) -> InMemory | None:
        """How a kernel can reach the files by itself, if they are held, or are mapped and lie in the page cache."""
        if self.held is not None:
            addresses = kernels.address_of(self.held) + self.held_starts
            table = np.stack([addresses, self.sizes, np.full_like(addresses, HELD)], axis=1)
            return InMemory(table, self._kept.table, self._kept.paths, self.held)
        mapped = self._mapped
        if mapped is None or self._ahead:
            return None
        return InMemory(mapped.table, self._kept.table, self._kept.paths, mapped)

    @property
    def is_in_memory(self) -> bool:
        return not self.prefers_file_order

    def read_apart(self, which: Ints, offsets: Ints, sizes: Ints) -> list[bytes] | None:
        """Each span as `bytes`, with no copy in between. None if `read` has to do it, or to say what is wrong."""
        if self._ahead or self._is_by_range.any():
            return None
        self.check(which, offsets, offsets + sizes)
        strings, addresses = buffers.unwritten_bytes(sizes)
        blocks_before = blocks_read()
        is_read = kernels.read_apart(self._kept.table, self._kept.paths, which, offsets, sizes, addresses)
        self._note_read(int(sizes.sum()), len(which), blocks_before)
        return strings if is_read else None

    def _read_slowly(self, number: int, offset: int, out: Bytes, again: bool = False) -> None:
        """Repeat a read that failed in the kernel, to finish it or to learn the cause. A lost copy is staged anew."""
        self._mapped = None  # It may be of a file that is now replaced.
        descriptor, was_staged = self.files[number].open(cache.Allowance(), again)
        with open(descriptor, "rb") as file:
            if self._kept.are_kept([number]):
                self._kept.keep(number, os.dup(descriptor))
            try:
                file.seek(offset)
                got = file.readinto(out.data)
            except OSError as error:
                raise failure(self.files[number].local_path, error) from error
        if got < len(out):
            raise ShrunkError(number, offset + got)
        if was_staged and not again:
            self._refuse_thrashing(number)

    def _refuse_thrashing(self, number: int) -> None:
        """Give up once copies are lost so often that most of the work is staging them again."""
        self._bytes_restaged += self.files[number].size
        needed = sum(self._copies().values()) if self._is_open else None
        if needed is not None and self._bytes_restaged > max(needed, 2 * self._bytes_read):
            raise Error(
                f"{self.files[number].file.path}: other data keeps pushing this dataset's {needed:,} bytes out of the "
                f"cache, which holds {cache.limit():,}. Raise BATCHMILL_CACHE_LIMIT to the size of all that is in use."
            )

    def stage_again(self, number: int) -> bool:
        """Replace a file's copy, which may have been damaged in the cache. Return whether it has one."""
        if self.files[number].staging is None:
            return False
        self._stage_again(number, self.held)
        return True

    def _stage_again(self, number: int, held: Bytes | None) -> None:
        start = self.held_starts[number]
        out = np.zeros(0, np.uint8) if held is None else held[start : start + self.sizes[number]]
        self._read_slowly(number, 0, out, again=True)


def open_together(sets: Iterable[FileSet]) -> None:
    """Get file sets ready for many reads in any order. Without this, each read opens the files that it needs."""
    on_disk = []
    for files in dict.fromkeys(sets):
        files._bytes_read = files._bytes_restaged = 0
        if not files.files:
            continue
        fits = files.sizes.sum() + _held_bytes.total() <= HELD_BYTES
        if not files._is_open and fits and not files._is_by_range.any():
            what = f"{files.files[0].file.path}: the dataset"
            cache.allowance_for(files._copies(), what, _how_to_stage_less([files]))
            try:
                files._hold()
            except ShrunkError:  # The read that meets the end can say which example it is in.
                on_disk.append(files)
                continue
            files._is_open = True
        elif files.held is None:
            on_disk.append(files)
    if waiting := [files for files in on_disk if not files._is_open]:
        copies = {key: size for files in on_disk for key, size in files._copies().items()}
        what = f"{waiting[0].files[0].file.path}: the dataset" if len(on_disk) == 1 else "The data of all the sources"
        allowance = cache.allowance_for(copies, what, _how_to_stage_less(on_disk))
        for files in waiting:
            files._stage(np.flatnonzero(files.sizes), allowance, keep_open=True)
            files._map()
            files._is_open = True


def _how_to_stage_less(sets: list[FileSet]) -> str:
    copies = [file for files in sets for file in files.files if file.staging]
    if all(file.is_mere_copy for file in copies):
        return "Read it by range with stage=False."
    return cache.USE_A_WINDOW


def blocks_read() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_inblock


def went_to_disk(spans: int, blocks_before: int) -> bool:
    """Whether a read of so many spans, which has just ended, did."""
    return blocks_read() - blocks_before > spans // 8
