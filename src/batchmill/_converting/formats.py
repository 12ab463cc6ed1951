"""Finding the input files, and the reader for their format."""

from __future__ import annotations

import posixpath
from collections.abc import Callable
from functools import partial

from .._errors import Error, one_of
from .._formats.format import Request
from .._formats.parquet import parquet_files
from .._formats.registry import FORMATS, format_of
from .._storage.decompressing import DECOMPRESSORS
from .._storage.paths import COMPANIONS, Listing, files_below
from .._storage.storage import File
from .delimited import delimited_table
from .jsonl import json_table
from .lines import aligned_table, text_table
from .parquet import parquet_table
from .rows import Reading, Table

READERS: dict[str, Callable[[list[File], Reading], Table]] = {
    "jsonl": json_table,
    "json": json_table,
    "csv": delimited_table,
    "tsv": partial(delimited_table, is_tsv=True),
    "parquet": parquet_table,
    "text": text_table,
    "aligned": aligned_table,
}


_EXTENSIONS = {
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "json": "jsonl",
    "csv": "csv",
    "tsv": "tsv",
    "parquet": "parquet",
    "txt": "text",
}


def _files(listing: Listing, kind: str | None) -> list[File]:
    """A folder's .txt and .json files are passed over beside TFRecords, but anywhere else they are data."""
    if not any(found.files for found in listing.found.values()):  # There are only folders in the folders.
        below = [file for path in listing.paths for file in files_below(path) if _format(file) != "tfrecord"]
        if below:
            return below
    formats = {_format(file) for file in listing.in_folders() if not file.name.endswith(COMPANIONS)}
    are_records = kind == "tfrecord" or (kind is None and formats == {"tfrecord"})
    return listing.files() if are_records else listing.files(passed_over=(".md",))


def _format(file: File) -> str:
    stem, extension = posixpath.splitext(file.name.lower())
    if extension in DECOMPRESSORS:
        extension = posixpath.splitext(stem)[1]
    return _EXTENSIONS.get(extension[1:], "tfrecord")


def find_inputs(listing: Listing, kind: str | None, request: Request) -> tuple[list[File], str]:
    """The format: `kind`, or else the one that the files have. For text, tables and TFRecords, also the files."""
    if kind is not None:
        one_of("format", kind, dict.fromkeys([*READERS, *(each.name for each in FORMATS)]))
    if kind is None or kind not in READERS or kind == "parquet":
        found = format_of(listing, request, kind).name
        if found == "parquet" and (request.split is not None or listing.first_file is None):
            return parquet_files(listing, request), found
        if found not in ("tfrecord", "parquet"):
            return [], found
    files = _files(listing, kind)
    if kind is None and len(kinds := {_format(file): file.path for file in files}) > 1:
        examples = ", ".join(kinds.values())
        raise Error(f"The inputs are of different formats: {examples}. Convert them apart, or pass --format.")
    return files, kind or ("parquet" if found == "parquet" else _format(files[0]))
