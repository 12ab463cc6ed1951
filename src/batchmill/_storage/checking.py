"""Checking the blocks of a set of files as reads first reach them.

A copy in the cache has its own checksums. A user's file has them in its index, if that was made from another copy.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from .._kernels.codes import Bytes, Ints
from . import store
from .staging import PlainFile

# The bytes of spans, given by their files, offsets and sizes, and where in those bytes each starts.
Fetch = Callable[[Ints, Ints, Ints], tuple[Bytes, Ints]]

_BLOCKS_AT_ONCE = 128
# What places an example in a user's file may lie so far before or after it: a tar's header, or an end token.
_MARGIN_BYTES = 4096


class BlockChecker:
    """The blocks of all the files are numbered through. Any thread may use it; at worst a block is checked twice."""

    def __init__(self, files: Sequence[PlainFile]) -> None:
        self._files = files
        self._sizes = np.array([file.size for file in files], np.int64)
        self._is_copy = np.array([file.is_checked_copy for file in files], bool)
        self._is_doubted = np.array([file.expected is not None for file in files], bool)
        counts = -(-self._sizes // store.BLOCK_BYTES) * (self._is_copy | self._is_doubted)
        self._firsts = np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)
        self._is_checked = np.zeros(self._firsts[-1], bool)
        self.is_done = not len(self._is_checked)
        tables = [
            self._firsts[number] * store.BLOCK_BYTES + file.expected.tables
            for number, file in enumerate(files)
            if file.expected is not None
        ]
        self._tables = np.concatenate([np.zeros((0, 2), np.int64), *tables])

    def forget(self, number: int) -> None:
        """The file has been replaced."""
        blocks = self._is_checked[self._firsts[number] : self._firsts[number + 1]]
        blocks[:] = False
        self.is_done = self.is_done and not len(blocks)

    def damaged_files(self, which: Ints, starts: Ints, stops: Ints, fetch: Fetch, fetch_sums: Fetch) -> list[int]:
        """Check the blocks that these spans of the files rely on."""
        blocks = self._unchecked(which, starts, stops)
        damaged: set[int] = set()
        for first in range(0, len(blocks), _BLOCKS_AT_ONCE):
            own = blocks[first : first + _BLOCKS_AT_ONCE]
            files = self._firsts.searchsorted(own, "right") - 1
            numbers = own - self._firsts[files]
            offsets = numbers * store.BLOCK_BYTES
            sizes = np.minimum(store.BLOCK_BYTES, self._sizes[files] - offsets)
            data, at = fetch(files, offsets, sizes)
            is_sound = store.sums_of_spans(data, at, at + sizes) == self._expected(files, numbers, fetch_sums)
            self._is_checked[own[is_sound]] = True
            damaged.update(files[~is_sound].tolist())
        if len(blocks):
            self.is_done = bool(self._is_checked.all())
        return sorted(damaged)

    def _unchecked(self, which: Ints, starts: Ints, stops: Ints) -> Ints:
        margins = _MARGIN_BYTES * self._is_doubted[which]
        before = self._firsts[which] * store.BLOCK_BYTES
        has_blocks = self._firsts[which + 1] > self._firsts[which]
        lows = before + np.maximum(0, starts - margins)
        highs = before + np.minimum(self._sizes[which], stops + margins) * has_blocks
        if len(self._tables):
            nearest = self._tables[np.maximum(0, self._tables[:, 0].searchsorted(before + starts, "right") - 1)]
            lows = np.concatenate([lows, nearest[:, 0]])
            highs = np.concatenate([highs, nearest[:, 1]])
        is_empty = highs <= lows
        firsts = lows[~is_empty] // store.BLOCK_BYTES
        counts = (highs[~is_empty] - 1) // store.BLOCK_BYTES + 1 - firsts
        blocks = np.arange(counts.sum()) + np.repeat(firsts - (np.cumsum(counts) - counts), counts)
        return np.unique(blocks[~self._is_checked[blocks]])

    def _expected(self, files: Ints, numbers: Ints, fetch_sums: Fetch) -> Ints:
        sums = np.zeros(len(files), np.int64)
        are_copies = self._is_copy[files]
        if are_copies.any():
            offsets = (self._sizes[files] + store.SUM_BYTES * numbers)[are_copies]
            data, _ = fetch_sums(files[are_copies], offsets, np.full(len(offsets), store.SUM_BYTES))
            sums[are_copies] = data.view("<u4")
        for place in np.flatnonzero(~are_copies).tolist():
            expected = self._files[files[place]].expected
            assert expected is not None
            sums[place] = expected.sums[numbers[place]]
        return sums
