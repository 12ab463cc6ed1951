"""The cache of the tables that the planner derives from a large source's lengths, so that each is derived only once.

Tables in the user's cache are named after the files, with their times. Those in a folder beside the data must outlast a
copy of it, so they are named after a digest of the lengths. That takes reading them all, so a small `.lengths` file
notes the digest for the files as they now are.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from .. import _kernels as kernels
from .._columns.column import Array, as_bytes
from .._columns.lengths import Lengths
from .._digest import digest
from .._planning.census import Census, Compute
from .._planning.slices import map_slices
from .._schema import is_variable, schema_to_json
from .._storage import cache
from .._storage.backends import is_remote
from .._storage.paths import SIDE_FOLDER
from .._storage.tables import kept_tables
from .._storage.writing import write_bytes
from .._threads import cached_property
from .census import census_of
from .source import Source

_KEPT_FROM = 1 << 22  # examples. Deriving the tables of fewer takes a fraction of a second, and little memory.


def cached_census(source: Source, beside: bool = False) -> Census:
    """A census whose tables, if they are large, are written to the cache, or else `beside` the data."""
    census = census_of(source)
    if len(source) <= _KEPT_FROM or not source.file_sets():
        return census
    return replace(census, cached=_TableCache(source, census, beside))


class _TableCache:
    """Serves as `Census.cached`."""

    def __init__(self, source: Source, census: Census, writes_beside: bool) -> None:
        self._source = source
        self._census = census
        self._writes_beside = writes_beside
        self._folder_beside: Path | None = None
        first_path = source.file_sets()[0].files[0].file.path
        if not is_remote(first_path):
            self._folder_beside = Path(os.path.dirname(first_path), SIDE_FOLDER, "tables")

    def __call__(self, topic: Any, compute: Compute) -> Sequence[Array]:
        folder = self._folder_beside
        if folder and (self._writes_beside or any(folder.glob("*.lengths"))):
            return kept_tables(digest([self._lengths_key, topic]), compute, folder, self._writes_beside)
        return kept_tables(digest([self._files_key, topic]), compute)

    @cached_property
    def _files_key(self) -> str:
        return digest([self._source.fingerprint("cache"), schema_to_json(self._source.schema)])

    @cached_property
    def _lengths_key(self) -> str:
        """From a note beside the data or in the cache. If there is none, it is worked out and noted."""
        assert self._folder_beside is not None
        name = f"{self._files_key}.lengths"
        noted = _read_note(self._folder_beside / name) or _read_note(cache.index_path(name))
        key = noted or _digest_of_lengths(self._census)
        note = f"{key} {digest(key)}".encode()
        if self._writes_beside:
            write_bytes(str(self._folder_beside / name), note, durable=True)
        elif not noted:
            cache.keep_index(name, note)
        return key


def _read_note(path: Path) -> str | None:
    """None if it is missing or damaged."""
    try:
        key, _, check = path.read_text("ascii").partition(" ")
    except (OSError, ValueError):
        return None
    return key if check == digest(key) else None


def _digest_of_lengths(census: Census) -> str:
    """Of all that the planner can know."""
    columns: list[Lengths] = []
    for name, feature in census.schema.items():
        if is_variable(feature):
            columns += census.bounds(name)
    if census.variants is not None:
        columns.append(census.variants)
    distinct = {id(column): column for column in columns}.values()  # Both bounds are mostly one and the same.

    def checksums(part: slice) -> list[int]:
        return [kernels.checksum(as_bytes(column[part].astype(np.int64))) for column in distinct]

    by_slice = list(map_slices("checking lengths", census.count, checksums))
    return digest([schema_to_json(census.schema), census.count, census.inexact, by_slice])
