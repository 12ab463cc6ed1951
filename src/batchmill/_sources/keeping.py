"""Keeping what the planner derives from a large source's lengths, so that it is derived only once."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from .._columns.column import Array
from .._digest import digest
from .._planning.census import Census, Compute
from .._schema import schema_to_json
from .._storage.backends import is_remote
from .._storage.paths import SIDE_FOLDER
from .._storage.tables import found_tables, kept_tables, tables_folder
from .._threads import cached_property
from .mixed import census_of
from .source import Source

_KEPT_FROM = 1 << 22  # examples. Deriving the tables of fewer takes a fraction of a second, and little memory.


def kept_census(source: Source, beside: bool = False) -> Census:
    """Its tables go into the cache, or else `beside` the data."""
    census = census_of(source)
    return replace(census, kept=_Keeper(source, beside)) if len(source) > _KEPT_FROM and source.files() else census


class _Keeper:
    """Tables in the cache go by the files' times too. Those beside the data must outlast a copy, so they cannot."""

    def __init__(self, source: Source, beside: bool) -> None:
        self._source, self._writes_beside = source, beside
        path = source.files()[0].file_set.files[0].file.path
        self._beside = None if is_remote(path) else Path(os.path.dirname(path), SIDE_FOLDER, "tables")

    @cached_property
    def _thorough(self) -> str:
        return self._source.fingerprint(thorough=True)

    def __call__(self, topic: Any, compute: Compute) -> Sequence[Array]:
        schema = schema_to_json(self._source.schema)
        if self._beside and (self._writes_beside or self._beside.exists()):
            key = digest([self._source.fingerprint(), schema, topic])
            if (
                tables := kept_tables(self._beside, key, compute)
                if self._writes_beside
                else found_tables(self._beside, key)
            ):
                return tables
        return kept_tables(tables_folder(), digest([self._thorough, schema, topic]), compute)
