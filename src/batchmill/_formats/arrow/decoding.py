"""Columns that only pyarrow can read. Each is decoded once into a plain file in the cache, and read from there."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..._columns.column import UnfitValueError, cast, compact, concatenated_compact, offsets_of
from ..._columns.foreign import HeldColumn, from_arrow
from ..._columns.inferring import LARGEST_EXACT_FLOAT
from ..._errors import Error, require
from ..._schema import is_text
from ..._storage import cache
from ..._storage.staging import PlainFile, Staging, key_of_file, stale_index
from ..._storage.storage import File, check_unchanged
from ..._threads import check_stop
from ..request import Request
from ..spans.column import SpanColumn
from ..spans.index import FileIndex, Spans, encoded
from ..spans.joining import joined_column
from ..spans.scanning import UNKNOWN_SIZE, files_as_indexed, indexes_of
from .readers import Opener, Readers
from .schemas import FileColumn

_PART_BYTES = 8 << 20  # of values that are written at once
_MOST_PART_ROWS = 1 << 16


@contextlib.contextmanager
def reading_with_arrow(path: str, kind: str) -> Iterator[None]:
    arrow = require("pyarrow", "arrow")
    try:
        yield
    except (arrow.ArrowException, OSError, ValueError, TypeError, KeyError, OverflowError, MemoryError) as error:
        raise Error(f"{path} cannot be read as {kind}: {str(error).strip().rstrip('.')}.") from None


def _in_parts(values: Any) -> Iterator[Any]:
    """Writing takes several copies of what it is given, and a batch of an Arrow file may have any size."""
    rows = len(values) * _PART_BYTES // max(1, values.get_total_buffer_size())
    rows = max(1, min(rows, _MOST_PART_ROWS))
    return (values.slice(first, rows) for first in range(0, len(values), rows))


class _HasGapsError(Exception):
    """Integers turned out to have missing values, so those that came before must be floats too."""


@dataclass(frozen=True)
class _Decoding:
    """One column of one file."""

    file: File
    name: str
    stored: FileColumn
    readers: Readers
    kind: str

    @property
    def _identity(self) -> list[str]:
        """All that the decoded values depend on, apart from the file."""
        leaf = self.stored.leaf
        identity = ["column", self.name]
        if self.stored.cast_to is not None:
            identity = ["cast column", self.name, str(self.stored.cast_to)]
        if leaf.is_in_list:
            identity.append(repr(leaf.steps))
        return identity

    @property
    def key(self) -> str:
        return key_of_file(self.file, *self._identity)

    @property
    def topic(self) -> str:
        return " ".join(self._identity)

    def _values_in(self, top: Any) -> Any:
        """Only this column's values are checked, so that another field of its struct cannot refuse it."""
        arrow = require("pyarrow", "arrow")
        top.validate(full=self.stored.leaf.is_in_list)  # The way to the values goes by the lists' offsets.
        values = self.stored.leaf.values_in(top)
        values.validate(full=True)
        if self.stored.cast_to is None:
            return values
        if arrow.types.is_null(values.type):
            return arrow.nulls(len(values), self.stored.cast_to)
        return values.cast(self.stored.cast_to)

    def _columns(self) -> Iterator[HeldColumn]:
        row = 0
        try:
            with reading_with_arrow(self.file.path, self.kind), self.readers.of(self.file) as reader:
                for top in reader(self.stored.leaf):
                    for values in _in_parts(self._values_in(top)):
                        check_stop()
                        yield from_arrow(values)
                        row += len(values)
        except UnfitValueError as error:
            raise Error(
                f"{self.file.path}: row {row + error.position:,}: column {self.name!r}: {error.cause}."
            ) from None

    def write(self, as_floats: bool, append: cache.Append) -> FileIndex:
        feature = None
        lengths = []
        sizes = []
        for column in self._columns():
            if as_floats:
                column = self._as_floats(column)
            if len(column.values):
                feature = feature or column.feature
                if column.feature.dtype != feature.dtype and not as_floats:
                    raise _HasGapsError
                if column.feature != feature:
                    raise Error(
                        f"{self.file.path}: column {self.name!r} is {feature} at first, and later {column.feature}."
                    )
            data, own_lengths, own_sizes = encoded(column)
            append(data)
            lengths.append(compact(own_lengths))
            sizes.append(compact(own_sizes))
        check_unchanged(self.file)
        feature = feature or self.stored.feature
        all_sizes = concatenated_compact(sizes)
        edges = offsets_of(all_sizes)
        text = is_text(feature)
        spans = Spans(feature, compact(edges[:-1]), concatenated_compact(lengths), all_sizes if text else None, text)
        return FileIndex(len(all_sizes), int(edges[-1]), {self.name: spans})

    def _as_floats(self, column: HeldColumn) -> HeldColumn:
        values = column.values
        if (
            values.dtype.kind in "iu"
            and max(int(values.max(initial=0)), -int(values.min(initial=0))) > LARGEST_EXACT_FLOAT
        ):
            raise Error(f"{self.file.path}: column {self.name!r} has missing values, and others too large for float64.")
        return replace(
            column, feature=replace(column.feature, dtype="float64"), values=cast(values, np.dtype(np.float64))
        )

    def scan(self, allowance: cache.Allowance | None) -> FileIndex:
        """With an `allowance`, the same pass stages the column."""

        def attempt(as_floats: bool) -> FileIndex:
            with cache.copying(allowance, self.key, self.file.path) as copy:
                index = self.write(as_floats, copy.append)
                return replace(index, digest=copy.summing.digest())

        try:
            return attempt(as_floats=False)
        except _HasGapsError:
            return attempt(as_floats=True)

    def _write_as_indexed(self, index: FileIndex | None, append: cache.Append) -> None:
        """The store compares the values with those that were indexed, but not how they are divided into rows."""
        assert index is not None
        before = index.columns[self.name]
        try:
            now = self.write(before.feature.dtype == "float64", append).columns[self.name]
        except _HasGapsError:
            raise stale_index(self.file) from None
        if now.feature != before.feature or not np.array_equal(now.lengths, before.lengths):
            raise stale_index(self.file)

    def plain(self, index: FileIndex | None) -> PlainFile:
        size = UNKNOWN_SIZE if index is None else index.size
        return PlainFile(self.file, size, Staging(self.key, partial(self._write_as_indexed, index)))


def decoded_columns(
    files: Sequence[File],
    counts: Sequence[int],
    names: Sequence[str],
    stored: Sequence[dict[str, FileColumn]],
    opener: Opener,
    kind: str,
    request: Request,
) -> dict[str, SpanColumn]:
    """For each file, `counts` has the rows that it says it has, and `stored` its columns."""
    readers = Readers(opener)
    work = [
        _Decoding(file, name, own[name], readers, kind)
        for file, own in zip(files, stored, strict=True)
        for name in names
    ]
    allowance = cache.Allowance() if request.keeps_copies else None
    topics = [each.topic for each in work]
    with readers.kept_open():
        indexes = indexes_of(
            [each.plain(None) for each in work], topics, lambda number: work[number].scan(allowance), request
        )
    columns = {}
    for number, name in enumerate(names):
        own = slice(number, None, len(names))
        for file, count, index in zip(files, counts, indexes[own], strict=True):
            if index.count != count:
                raise Error(f"{file.path} is damaged: column {name!r} has {index.count:,} rows, and not {count:,}.")
        plains = [each.plain(index) for each, index in zip(work[own], indexes[own], strict=True)]
        casts = "".join(f" {each.topic}" for each in work[own] if each.stored.cast_to is not None)
        columns[name] = joined_column(name, files_as_indexed(plains, indexes[own]), indexes[own], f"decoded{casts}")
    return columns
