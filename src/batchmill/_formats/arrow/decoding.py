"""Columns that only pyarrow can read. Each is decoded once into a plain file in the cache, and read from there."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..._columns.column import UnfitValueError, cast, compact, concatenated_compact, offsets_of
from ..._columns.foreign import HeldColumn, flattened, from_arrow
from ..._errors import Error, require
from ..._schema import Feature, is_text
from ..._storage import cache
from ..._storage.fileset import FileSet
from ..._storage.staging import PlainFile, Staging, key_of_file
from ..._storage.storage import File, check_unchanged
from ..._threads import check_stop
from ..request import Request
from ..spans.column import SpanColumn
from ..spans.index import FileIndex, Spans, encoded
from ..spans.joining import joined_column
from ..spans.scanning import indexes_of

Batches = Callable[[File, str], Iterator[Any]]  # a file's record batches, of moderate size, with at least that column


@contextlib.contextmanager
def reading_with_arrow(path: str, kind: str) -> Iterator[None]:
    arrow = require("pyarrow", "arrow")
    try:
        yield
    except (arrow.ArrowException, OSError, ValueError, TypeError, KeyError, OverflowError, MemoryError) as error:
        raise Error(f"{path} cannot be read as {kind}: {str(error).strip().rstrip('.')}.") from None


def features_of(schema: Any, path: str) -> tuple[dict[str, Feature], dict[str, str], list[str]]:
    """By the names that `from_arrays` gives: the features, why other columns can be none, and all names in order."""
    arrow, features, unfit = require("pyarrow", "arrow"), {}, {}
    table = flattened(arrow.table([arrow.nulls(0, field.type) for field in schema], names=schema.names))
    for name, column in zip(table.column_names, table.columns, strict=True):
        if name in features or name in unfit:
            raise Error(f"{path} has two columns named {name!r}.")
        try:
            features[name] = from_arrow(column).feature
        except UnfitValueError as error:
            unfit[name] = f"{path}: column {name!r}: {error.cause.partition('. ')[0]}"
        except (Error, ValueError, arrow.ArrowException):
            unfit[name] = f"{path}: column {name!r}: a feature cannot hold {column.type}"
    return features, unfit, table.column_names


class _HasGapsError(Exception):
    """Integers turned out to have missing values, so those that came before must be floats too."""


@dataclass(frozen=True)
class _Decoding:
    """One column of one file. `empty` is its feature if it has no values to tell more by."""

    file: File
    name: str
    empty: Feature
    batches: Batches
    kind: str

    @property
    def key(self) -> str:
        return key_of_file(self.file, "column", self.name)

    def _columns(self) -> Iterator[HeldColumn]:
        arrow, row = require("pyarrow", "arrow"), 0
        try:
            with reading_with_arrow(self.file.path, self.kind):
                for batch in self.batches(self.file, self.name):
                    check_stop()
                    batch.validate(full=True)
                    yield from_arrow(flattened(arrow.table(batch))[self.name])
                    row += batch.num_rows
        except UnfitValueError as error:
            raise Error(
                f"{self.file.path}: row {row + error.position:,}: column {self.name!r}: {error.cause}."
            ) from None

    def write(self, as_floats: bool, append: cache.Append) -> FileIndex:
        feature, lengths, sizes = None, [], []
        for column in self._columns():
            if as_floats:
                column = self._as_floats(column)
            if len(column.values):
                feature = feature or column.feature
                if column.feature.dtype != feature.dtype and not as_floats and not feature.shape:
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
        feature, all_sizes = feature or self.empty, concatenated_compact(sizes)
        edges, text = offsets_of(all_sizes), is_text(feature)
        spans = Spans(feature, compact(edges[:-1]), concatenated_compact(lengths), all_sizes if text else None, text)
        return FileIndex(len(all_sizes), int(edges[-1]), {self.name: spans})

    def _as_floats(self, column: HeldColumn) -> HeldColumn:
        values = cast(column.values, np.dtype(np.float64))
        if column.values.dtype.kind in "iu" and (abs(values) > 1 << 53).any():
            raise Error(f"{self.file.path}: column {self.name!r} has missing values, and others too large for float64.")
        return replace(column, feature=replace(column.feature, dtype="float64"), values=values)

    def scan(self, allowance: cache.Allowance | None) -> FileIndex:
        """With an `allowance`, the same pass stages the column."""

        def attempt(as_floats: bool) -> FileIndex:
            with allowance.staging(self.key, self.file.path) if allowance else contextlib.nullcontext(len) as append:
                return self.write(as_floats, append)  # type: ignore[arg-type]

        try:
            return attempt(as_floats=False)
        except _HasGapsError:
            return attempt(as_floats=True)

    def plain(self, index: FileIndex) -> PlainFile:
        as_floats = index.columns[self.name].feature.dtype == "float64"
        return PlainFile(self.file, index.size, Staging(self.key, partial(self.write, as_floats)))


def decoded_columns(
    files: Sequence[File],
    counts: Sequence[int],
    features: dict[str, Feature],
    batches: Batches,
    kind: str,
    request: Request,
) -> dict[str, SpanColumn]:
    """`counts` are the rows that each file says it has."""
    work = [_Decoding(file, name, feature, batches, kind) for name, feature in features.items() for file in files]
    allowance = cache.Allowance() if request.keeps_copies else None
    topics = [f"column {each.name}" for each in work]
    indexes = indexes_of([each.file for each in work], topics, lambda number: work[number].scan(allowance), request)
    columns = {}
    for number, name in enumerate(features):
        own = slice(number * len(files), (number + 1) * len(files))
        for file, count, index in zip(files, counts, indexes[own], strict=True):
            if index.count != count:
                raise Error(f"{file.path} is damaged: column {name!r} has {index.count:,} rows, and not {count:,}.")
        plains = [each.plain(index) for each, index in zip(work[own], indexes[own], strict=True)]
        columns[name] = joined_column(name, FileSet(plains), indexes[own], "decoded")
    return columns


def common_columns(
    files: Sequence[File], schemas: Sequence[Any], request: Request, kind: str, more: Sequence[str] = ()
) -> tuple[list[str], list[dict[str, Feature]]]:
    """The names of the chosen columns, of the files' and `more`, and each file's features."""
    names: dict[str, None] = {}
    unfit: dict[str, str] = {}
    known: list[tuple[Any, dict[str, Feature], list[str]]] = []
    for file, schema in zip(files, schemas, strict=True):
        if known and known[-1][0].equals(schema):
            known.append(known[-1])
            continue
        with reading_with_arrow(file.path, kind):
            features, own_unfit, own_names = features_of(schema, file.path)
        known.append((schema, features, own_names))
        names, unfit = names | dict.fromkeys(own_names), own_unfit | unfit
    for file, (_, _, own_names) in zip(files, known, strict=True):
        unfit = {
            name: f"{file.path} lacks the column {name!r}, which other files have" for name in names.keys() - own_names
        } | unfit
    return request.chosen_columns(names | dict.fromkeys(more), unfit), [features for _, features, _ in known]
