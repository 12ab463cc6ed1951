"""Keeping what the planner derives from a large source's lengths, so that it is derived only once."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from .. import _kernels as kernels
from .._columns.column import Array, as_bytes
from .._digest import digest
from .._planning.census import Census, Compute, in_a_pass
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


def kept_census(source: Source, beside: bool = False) -> Census:
    """Its tables go into the cache, or else `beside` the data."""
    census = census_of(source)
    if len(source) <= _KEPT_FROM or not source.file_sets():
        return census
    return replace(census, kept=_Keeper(source, census, beside))


class _Keeper:
    """Tables go by the files' times. Those beside the data must outlast a copy, so they go by the lengths."""

    def __init__(self, source: Source, census: Census, beside: bool) -> None:
        self._source = source
        self._census = census
        self._writes_beside = beside
        path = source.file_sets()[0].files[0].file.path
        self._beside = None if is_remote(path) else Path(os.path.dirname(path), SIDE_FOLDER, "tables")

    @cached_property
    def _of_files(self) -> str:
        return digest([self._source.fingerprint("cache"), schema_to_json(self._source.schema)])

    @cached_property
    def _of_lengths(self) -> str:
        """That takes a pass over the lengths, so it is noted for these very files: beside them, or in the cache."""
        assert self._beside is not None
        name = f"{self._of_files}.lengths"
        noted = _noted(self._beside / name) or _noted(cache.index_path(name))
        of_lengths = noted or _digest_of_lengths(self._census)
        note = f"{of_lengths} {digest(of_lengths)}".encode()
        if self._writes_beside:
            write_bytes(str(self._beside / name), note, durable=True)
        elif not noted:
            cache.keep_index(name, note)
        return of_lengths

    def __call__(self, topic: Any, compute: Compute) -> Sequence[Array]:
        if self._beside and (self._writes_beside or any(self._beside.glob("*.lengths"))):
            return kept_tables(digest([self._of_lengths, topic]), compute, self._beside, self._writes_beside)
        return kept_tables(digest([self._of_files, topic]), compute)


def _noted(path: Path) -> str | None:
    try:
        value, _, check = path.read_text("ascii").partition(" ")
    except (OSError, ValueError):
        return None
    return value if check == digest(value) else None


def _digest_of_lengths(census: Census) -> str:
    """Of all that the planner can know."""
    columns = [each for name, feature in census.schema.items() if is_variable(feature) for each in census.bounds(name)]
    columns += [] if census.variants is None else [census.variants]
    distinct = {id(column): column for column in columns}.values()

    def sums(part: slice) -> list[int]:
        return [kernels.checksum(as_bytes(column[part].astype(np.int64))) for column in distinct]

    by_part = list(in_a_pass("checking lengths", census.count, sums))
    return digest([schema_to_json(census.schema), census.count, census.inexact, by_part])
