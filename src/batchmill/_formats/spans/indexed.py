"""Token files that come with an index of their own, which is used where it lies.

A small index is read once, checked and held. A large one is read as it is needed, and each part is checked as it is
used, so that opening a trillion tokens builds nothing.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._columns.column import Array, compact, offsets_of, ranges_of
from ..._columns.lengths import SummedLengths, positions_in
from ..._errors import Error
from ..._kernels.codes import Ints
from ..._schema import Feature, merge
from ..._storage.fileset import FileSet, ShrunkError
from ..._storage.staging import PlainFile
from ..._storage.storage import File
from ..._storage.tables import hold, may_hold
from ..request import Request
from .column import SpanColumn

_CHECKED_AT_ONCE = 1 << 15  # examples. The allocator keeps much of the memory that more would take.
_HELD_BYTES_AN_EXAMPLE = 12


@dataclass(frozen=True)
class TokenFile:
    """`count` documents lie end to end in `data`, and fill it.

    The `index` has an int64 for each, from byte `edges_at` on: its start in bytes or else, with `has_ends`, its end in
    tokens. It may also have an int32 length for each, from byte `lengths_at` on.
    """

    data: File
    dtype: np.dtype[Any]
    count: int
    index: File
    edges_at: int
    has_ends: bool
    lengths_at: int | None = None

    @property
    def tokens(self) -> int:
        return self.data.size // self.dtype.itemsize


class IndexedLengths(SummedLengths):
    """The lengths of the documents in some token files, all of one format."""

    def __init__(self, files: Sequence[TokenFile], stage: bool) -> None:
        self._files = files
        self._has_ends = files[0].has_ends
        self._indexes = FileSet([PlainFile.of(file.index, stage) for file in files])
        self.firsts = offsets_of([f.count for f in files])
        self._tokens = offsets_of([f.tokens for f in files])
        self._edges_at = np.array([file.edges_at for file in files])
        self._lengths_at = np.array([file.lengths_at or 0 for file in files])
        self._itemsizes = np.array([file.dtype.itemsize for file in files])
        self.total = int(self._tokens[-1])

    def __len__(self) -> int:
        return int(self.firsts[-1])

    def locate(self, examples: Ints) -> tuple[Ints, Ints]:
        """Each example's file, and its number there."""
        file_of = ranges_of(self.firsts, examples)
        return file_of, examples - self.firsts[file_of]

    def _read(self, file_of: Ints, offsets: Ints, counts: Ints, dtype: str) -> Array:
        try:
            data = self._indexes.read(file_of, offsets, offsets_of(counts) * np.dtype(dtype).itemsize)
        except ShrunkError as error:
            raise Error(f"{self._files[error.file].index.path} was truncated after it was opened.") from None
        self._indexes.check_unchanged(file_of)
        return data.view(dtype)

    def _gather(self, file_of: Ints, offsets: Ints, dtype: str) -> Ints:
        order = np.argsort(file_of, kind="stable")  # so that each file is opened once
        values = np.empty(len(order), np.int64)
        values[order] = self._read(file_of[order], offsets[order], np.ones_like(order), dtype)
        return values

    def _starts(self, file_of: Ints, numbers: Ints) -> Ints:
        """The tokens before these documents in their files. A number may be one past the last."""
        tokens = np.diff(self._tokens)[file_of]
        starts = np.where(numbers == 0, 0, tokens)
        inner = np.flatnonzero((numbers > 0) & (numbers < np.diff(self.firsts)[file_of]))
        own = file_of[inner]
        stored = self._gather(own, self._edges_at[own] + 8 * (numbers[inner] - self._has_ends), "<i8")
        units_in_a_token = 1 if self._has_ends else self._itemsizes[own]
        found, rests = np.divmod(stored, units_in_a_token)
        self._refuse(own, numbers[inner], (found < 0) | (found > tokens[inner]) | (rests != 0))
        starts[inner] = found
        return starts

    def _refuse(self, file_of: Ints, numbers: Ints, is_wrong: Array) -> None:
        if is_wrong.any():
            file = self._files[file_of[is_wrong.argmax()]]
            number = numbers[is_wrong.argmax()]
            raise Error(
                f"{file.index.path}: example {number:,}: the index is damaged, or is not that of {file.data.name}: the "
                "documents do not lie end to end."
            )

    def __getitem__(self, examples: slice | Ints) -> Array:
        if isinstance(examples, slice) and not self._has_ends:
            start, stop, stride = examples.indices(len(self))
            if stride == 1 and (lengths := self._stored_lengths(start, stop)) is not None:
                return lengths
        return self.checked_spans(positions_in(examples, len(self)))[1]

    def _stored_lengths(self, start: int, stop: int) -> Array | None:
        """The quick way through all lengths, unless one cannot be right. Reading checks the rest."""
        edges = self.firsts.clip(start, stop)
        file_of = np.flatnonzero(np.diff(edges))
        offsets = self._lengths_at[file_of] + 4 * (edges[file_of] - self.firsts[file_of])
        lengths = self._read(file_of, offsets, np.diff(edges)[file_of], "<i4")
        longest = lengths.view(np.uint32).max(initial=0)  # A negative one is then too long.
        possible = min(np.diff(self._tokens)[file_of].max(initial=0), 2**31 - 1)
        return lengths if longest <= possible else None

    def checked_spans(self, examples: Ints) -> tuple[Ints, Ints]:
        """The starts of these documents in their files, and their lengths, in tokens."""
        file_of, numbers = self.locate(examples)
        starts = self._starts(file_of, numbers)
        lengths = self._starts(file_of, numbers + 1) - starts
        self._refuse(file_of, numbers, lengths < 0)
        if not self._has_ends:
            stored = self._gather(file_of, self._lengths_at[file_of] + 4 * numbers, "<i4")
            self._refuse(file_of, numbers, lengths != stored)
        return starts, lengths

    def before(self, examples: Ints) -> Ints:
        """The tokens in all earlier documents."""
        file_of, numbers = self.locate(examples)
        return self._tokens[file_of] + self._starts(file_of, numbers)

    def known_totals(self) -> tuple[Ints, Ints]:
        return self.firsts, self._tokens


@dataclass(frozen=True)
class _ByteStarts:
    """The starts of documents in files with these `itemsizes`. `held` has them in tokens, if the index is small."""

    lengths: IndexedLengths
    held: Array | None
    itemsizes: Ints

    def __getitem__(self, examples: Ints) -> Array:
        if self.held is None:
            starts, _ = self.lengths.checked_spans(examples)
        else:
            starts = self.held.take(examples)
        if len(self.itemsizes) == 1:
            return starts * np.int64(self.itemsizes[0])
        file_of, _ = self.lengths.locate(examples)
        return starts * self.itemsizes[file_of]


class TokenIndex:
    """The documents of some token files. Several columns may share them."""

    def __init__(self, files: Sequence[TokenFile], request: Request) -> None:
        count = sum(file.count for file in files)
        is_small = may_hold(count * _HELD_BYTES_AN_EXAMPLE)
        self._request = request
        self._indexed = IndexedLengths(files, stage=not is_small and request.stages(file.index for file in files))
        self.firsts = self._indexed.firsts
        self._starts: Array | None = None
        self._lengths: Array | IndexedLengths = self._indexed
        if is_small:
            self._hold_spans()
        elif request.indexes == "distrust":
            for examples in self._portions():
                self._indexed.checked_spans(examples)

    def _portions(self) -> Iterator[Ints]:
        count = len(self._indexed)
        return (np.arange(first, min(count, first + _CHECKED_AT_ONCE)) for first in range(0, count, _CHECKED_AT_ONCE))

    def _hold_spans(self) -> None:
        all_starts: list[Array] = [np.zeros(0, np.uint8)]
        all_lengths: list[Array] = [np.zeros(0, np.uint8)]
        for examples in self._portions():
            starts, lengths = self._indexed.checked_spans(examples)
            all_starts.append(compact(starts))
            all_lengths.append(compact(lengths))
        self._starts = hold(np.concatenate(all_starts))
        self._lengths = hold(np.concatenate(all_lengths))

    def column(self, files: Sequence[File], dtypes: Sequence[np.dtype[Any]]) -> SpanColumn:
        feature = Feature(dtypes[0])
        for file, dtype in zip(files, dtypes, strict=True):
            if (both := merge(feature, Feature(dtype))) is None:
                raise Error(f"{file.path} holds {dtype}, but earlier files hold {feature.dtype}.")
            feature = both
        distinct = list(dict.fromkeys(dtypes))
        stage = self._request.stages(files)
        return SpanColumn(
            feature,
            FileSet([PlainFile.of(file, stage) for file in files]),
            distinct,
            np.array([distinct.index(dtype) for dtype in dtypes]),
            _ByteStarts(self._indexed, self._starts, np.array([dtype.itemsize for dtype in dtypes])),
            self._lengths,
        )
