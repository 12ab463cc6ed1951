"""From the indexes of files to the columns of a dataset."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..._columns.column import Array, offsets_of
from ..._digest import digest
from ..._errors import Error
from ..._schema import Feature, array_dtype, merge
from ..._storage.fileset import FileSet
from ..._storage.staging import PlainFile, key_of_file
from ..._storage.storage import File
from ..joined_tables import joined_table
from ..request import Request
from .column import SpanColumn
from .index import FileIndex, Spans
from .reach import reach_of
from .scanning import files_as_indexed
from .source import SpanSource


def source_of(plains: Sequence[PlainFile], indexes: Sequence[FileIndex], request: Request, topic: str) -> SpanSource:
    """For a format that has all its columns in one file. `topic` is that of the indexes."""
    files = files_as_indexed(plains, indexes)
    originals = [plain.file for plain in plains]
    unfit = {name: cause for index in indexes for name, cause in index.unfit.items()}
    names = dict.fromkeys([*(name for index in indexes for name in index.columns), *unfit])
    columns = {name: joined_column(name, files, indexes, topic) for name in request.chosen_columns(names, unfit)}
    firsts = offsets_of([index.count for index in indexes])
    return SpanSource(originals, firsts, columns, request, reach=reach_of(files, indexes))


def joined_column(name: str, files: FileSet, indexes: Sequence[FileIndex], topic: str) -> SpanColumn:
    originals = [plain.file for plain in files.files]
    for file, index in zip(originals, indexes, strict=True):
        if index.count and name not in index.columns:
            raise Error(f"{file.path} lacks the column {name!r}, which other files have. Leave it out with columns=.")
    by_file = {number: index.columns[name] for number, index in enumerate(indexes) if index.count}
    if not by_file:  # All are empty, so the first that has the column says what it is.
        first = next(number for number, index in enumerate(indexes) if name in index.columns)
        by_file = {first: indexes[first].columns[name]}
    parts = list(by_file.values())
    feature = _merged_feature(name, {originals[number]: part for number, part in by_file.items()})
    dtypes = list(dict.fromkeys(array_dtype(part.feature) for part in parts))
    dtype_of = np.zeros(len(indexes), np.int64)
    dtype_of[list(by_file)] = [dtypes.index(array_dtype(part.feature)) for part in parts]
    key = digest([*origin_of_tables(originals, indexes, topic), name])

    def table(part: str, arrays: list[Array]) -> Array:
        return joined_table(digest([key, part]), arrays)

    if parts[0].inline is not None:
        inline = [np.zeros(0, np.uint8)] * len(indexes)
        for number, part in by_file.items():
            inline[number] = np.asarray(part.inline)
        files = inline_files(originals, list(map(len, inline)), table("inline", inline))
    sizes = None if parts[0].sizes is None else table("sizes", [np.asarray(part.sizes) for part in parts])
    starts = table("starts", [part.starts for part in parts])
    lengths = table("lengths", [part.lengths for part in parts])
    return SpanColumn(feature, files, dtypes, dtype_of, starts, lengths, sizes, parts[0].is_framed, key)


def origin_of_tables(originals: Sequence[File], indexes: Sequence[FileIndex], topic: str) -> list[object]:
    """All that tables from these indexes depend on."""
    doubted = [index.checksum for index in indexes if index.is_doubted]  # No table may outlast a stale index.
    return [[key_of_file(file) for file in originals], doubted, topic]


def inline_files(originals: Sequence[File], sizes: Sequence[int], held: Array) -> FileSet:
    """Values that indexes hold, as if they were files. `held` has so many bytes for each file, end to end."""
    plains = [PlainFile(File(file.path, 0, ""), size) for file, size in zip(originals, sizes, strict=True)]
    return FileSet(plains, held)


def _merged_feature(name: str, parts: dict[File, Spans]) -> Feature:
    """A file with only empty lists says nothing of their shape. One with missing integers holds them as floats."""
    telling = {file: part.feature for file, part in parts.items() if part.lengths.any()}
    features = telling or {file: part.feature for file, part in parts.items()}
    merged = next(iter(features.values()))
    for file, feature in features.items():
        dtypes = array_dtype(merged), array_dtype(feature)
        if {dtype.kind for dtype in dtypes} in ({"f"}, {"f", "i"}, {"f", "u"}, {"f", "b"}):
            merged, feature = (replace(each, dtype=np.result_type(*dtypes).name) for each in (merged, feature))
        if (both := merge(merged, feature)) is None:
            raise Error(f"{file.path} has feature {name!r} as {feature}, but earlier files have it as {merged}.")
        merged = both
    for file, part in parts.items():
        differs_in_kind = (part.sizes is not None) != array_dtype(merged).hasobject
        cannot_be_empty = file not in features and merged.shape[:1] != (None,)
        if differs_in_kind or cannot_be_empty:
            raise Error(f"{file.path} has feature {name!r} as {part.feature}, but other files have it as {merged}.")
    return merged
