"""Finding the input files, and the reader for their format."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from .._errors import Error, one_of, warn
from .._formats.folders.account import account_of
from .._formats.folders.contents import Folder, FolderContents, FolderRules, side_kind
from .._formats.glance import Glance
from .._formats.parquet import PARQUET
from .._formats.registry import FORMATS, format_of, recognised
from .._formats.request import Request, TokenOptions
from .._formats.stored import Stored
from .._storage import storage
from .._storage.decompressing import DECOMPRESSORS
from .._storage.paths import Listing
from .._storage.storage import File
from .._text import some_of
from . import fasta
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
    "fasta": fasta.fasta_table,
}


_EXTENSIONS = {
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "json": "jsonl",
    "csv": "csv",
    "tsv": "tsv",
    "parquet": "parquet",
    "txt": "text",
    **dict.fromkeys(fasta.EXTENSIONS, "fasta"),
}


_ABOUT_THE_DATA = re.compile(
    r"(readme|licen[cs]e|notice|citation|changelog|requirements)(\.(md|txt|rst|cff))?"
    r"|(config|dataset_infos?|dataset_dict|dataset[-_]metadata|metadata|meta|state|stats|args|.*_stats)\.json",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Inputs:
    """Files for the reader of that `kind`."""

    listing: Listing
    files: list[File]
    kind: str


def _format(file: File) -> str:
    stem, extension = posixpath.splitext(file.name.lower())
    if extension in DECOMPRESSORS:
        extension = posixpath.splitext(stem)[1]
    return _EXTENSIONS.get(extension[1:], "tfrecord")


def _is_about_the_data(file: File) -> bool:
    return _ABOUT_THE_DATA.fullmatch(file.name) is not None


def _fasta_indexes(files: list[File]) -> dict[str, str]:
    if all(_format(file) != "fasta" for file in files):
        return {}
    return {file.path: "an index" for file in files if file.name.endswith(fasta.INDEX_ENDINGS)}


def _sort(kind: str | None, folder: Folder) -> FolderContents:
    """Beside stored examples, .txt and .json files are companions. Here they may well be the data."""
    files = [file for file in folder.files if not _is_about_the_data(file)] or folder.files
    indexes = _fasta_indexes(files)
    files = [file for file in files if file.path not in indexes]
    if kind in ("text", "aligned"):
        data = [file for file in files if folder.is_glob or not file.name.endswith(".md")]
    else:
        data = [file for file in files if _format(file) != "tfrecord" or side_kind(file) is None]
    if kind is None and any("/" in folder.relative(file) for file in data) and not folder.is_glob:
        data = [file for file in data if _format(file) != "tfrecord"]
    contents = FolderContents(data or (files if folder.is_glob else []), companions=indexes)
    if not folder.is_glob and all(map(_is_about_the_data, contents.data)) and storage.folders_in(folder.root):
        contents.data = []
    if kind == "text" or (kind is None and data and _format(data[0]) == "text"):
        unread = [folder.relative(file) for file in files if file.name.endswith(".md") and file not in contents.data]
        if unread:
            contents.doubts.append(f"{folder.root} also has {some_of(unread)}, left out. Name the files that you want.")
    return contents


def _is_text(glance: Glance) -> bool:
    """Whether files that no stored format recognises are text or tables. Otherwise they are TFRecords."""
    if glance.first_file is not None:
        files = [file for found in glance.listing.found.values() for file in found.files]
        named = [file for file in files if side_kind(file) is None] or files
        return any(_format(file) != "tfrecord" for file in named)
    for files in (glance.files, glance.below().files):
        if any(_format(file) not in ("tfrecord", "parquet") and not _is_about_the_data(file) for file in files):
            return files is glance.files or recognised(glance.below()) is None
    return False


def find_inputs(listing: Listing, kind: str | None, request: Request) -> Stored | Inputs:
    """Text and tables, which are converted row by row, or else stored examples."""
    if kind is not None:
        one_of("format", kind, dict.fromkeys([*READERS, *(each.name for each in FORMATS)]))
    glance = Glance(listing, request)
    is_plain = request.tokens == TokenOptions()
    if kind is None and is_plain and recognised(glance) is None and _is_text(glance):
        rules = FolderRules(partial(_sort, None), joins_subfolders=True)
    elif kind in READERS and kind != "parquet":
        rules = FolderRules(partial(_sort, kind), joins_subfolders=True)
    elif (found := format_of(listing, request, kind)) is not PARQUET:
        return Stored.find(listing, request, found.name).warned()
    else:
        kind = PARQUET.name
        rules = PARQUET.folders
        if request.split is None and request.config is None and glance.first_file is not None:
            rules = FolderRules(rules.sort)  # The files at the top, whatever their splits.
    account = account_of(listing, rules, request)
    files = account.listing.files()
    kinds = {_format(file): file.path for file in files}
    if kind is None and len(kinds) > 1:
        examples = ", ".join(kinds.values())
        raise Error(f"The inputs are of different formats: {examples}. Convert them apart, or pass --format.")
    for message in account.warnings:
        warn(message)
    return Inputs(account.listing, files, kind or _format(files[0]))
