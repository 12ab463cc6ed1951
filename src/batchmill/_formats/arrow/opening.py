"""Opening Arrow data: in place where its layout allows, and through a decoded copy where not."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ..._columns.column import offsets_of
from ..._errors import Error, require
from ..._storage import cache, storage
from ..._storage.paths import Listing
from ..._storage.staging import PlainFile
from ..._storage.storage import File
from ..._storage.threads import for_each_file
from ..folders.parquet_and_arrow import ARROW_FILES, SPLITS, STATE, saved_files, saved_states
from ..format import Format
from ..glance import Glance
from ..request import Request
from ..side_files import needed_file
from ..spans.index import FileIndex
from ..spans.joining import joined_column
from ..spans.scanning import files_as_indexed, indexes_of, opened_for_scan, read_exactly
from ..spans.source import SpanSource
from ..verifying import Verdict, gaps_among, parts_of, unreadable, verify_parts
from .decoding import decoded_columns, reading_with_arrow
from .in_place import index_in_place
from .messages import FILE_MAGIC, MARKER
from .one_column import opened_reader
from .schemas import common_columns

_KIND = "Arrow"
_HEADER_BYTES = 1 << 16  # to fetch at once from a remote file, of which only the headers are wanted


def _recognises(glance: Glance) -> bool:
    is_saved = saved_states(glance.files) or any(file.name == SPLITS for file in glance.files)
    return bool(is_saved) or glance.first_bytes.startswith((FILE_MAGIC, MARKER))


def _data_files(listing: Listing) -> list[File]:
    """A saved dataset is listed as its state.json."""
    files: list[File] = []
    for file in listing.files():
        files += map(needed_file, saved_files(needed_file(file.path))) if file.name == STATE else [file]
    return list({file.path: file for file in files}.values())


def _schema(file: File) -> Any:
    ipc = require("pyarrow.ipc", "arrow")
    head = file.read(0, min(file.size, 8))
    if not head.startswith((FILE_MAGIC, MARKER)):
        raise Error(f"{file.path} is not an Arrow file or stream, or is one from before 2019: it starts with {head!r}.")
    if head.startswith(MARKER) and int.from_bytes(head[4:], "little") > file.size:
        raise Error(f"{file.path} is cut short or damaged: its schema passes its end.")
    with reading_with_arrow(file.path, _KIND), storage.open_file(file, _HEADER_BYTES) as stream:
        return (ipc.open_file if head.startswith(FILE_MAGIC) else ipc.open_stream)(stream).schema


def _open(listing: Listing, request: Request) -> SpanSource:
    files = _data_files(listing)
    stage = request.stages(files)
    allowance = cache.Allowance()
    plains = [PlainFile.of(file, stage) for file in files]
    schemas = for_each_file("opening", files, lambda number: _schema(files[number]), light=True)
    names, stored = common_columns(files, schemas, request)

    def scan(number: int) -> FileIndex:
        file = files[number]
        plain = plains[number] if request.keeps_copies else PlainFile(file, file.size)
        places: set[tuple[int, int]] = set()  # of all that the index is made from
        with opened_for_scan(plain, request, allowance, _HEADER_BYTES) as (stream, _):

            def read(start: int, size: int) -> bytes:
                places.add((start, start + size))
                return read_exactly(stream, start, size, file.size, file.path)

            features = {name: column.feature for name, column in stored[number].items()}
            index = index_in_place(read, file.size, file.path, schemas[number], features)
        return replace(index, tables=np.array(sorted(places), np.int64).ravel())

    indexes = indexes_of(plains, ["arrow"] * len(files), scan, request)
    file_set = files_as_indexed(plains, indexes)
    counts = [index.count for index in indexes]
    for index in indexes:
        for name in index.unfit.keys() & names:
            raise Error(f"{index.unfit[name]}.")
    others = [name for name in names if not all(name in index.columns for index in indexes)]
    decoded = decoded_columns(files, counts, others, stored, opened_reader, _KIND, request)
    columns = {name: decoded.get(name) or joined_column(name, file_set, indexes, "arrow") for name in names}
    return SpanSource(files, offsets_of(counts), columns, request)


def _verify(listing: Listing, request: Request) -> Verdict:
    parts = []
    for file in listing.files():
        try:
            paths = saved_files(needed_file(file.path)) if file.name == STATE else [file.path]
        except Error as error:
            parts.append(unreadable(file, error))
            continue
        for path in paths:
            try:
                parts += parts_of([needed_file(path)], _open, request)
            except Error as error:
                parts.append(unreadable(File(path, 0, ""), error))
    verdict = verify_parts(parts, request, "every offset and buffer, and each stream's end")
    verdict.faults.extend(gaps_among(listing.files()))
    return verdict


ARROW = Format("arrow", _recognises, _open, _verify, ARROW_FILES)
