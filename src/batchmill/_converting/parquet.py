"""Parquet files. A worker streams one row group."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from .._columns.nested import (
    Leaf,
    is_list,
    item_type,
    leaves_of,
    null_in_place_of,
    outer_names,
    primitive_types,
    read_through,
)
from .._errors import one_of, require
from .._formats.arrow.schemas import known_leaves
from .._formats.parquet import group_tables, opened_parquet
from .._storage.storage import File
from .forms import is_message
from .rows import Piece, Reading, Rows, Table, check_distinct


@lru_cache(maxsize=2)
def _footer(file: File) -> tuple[Any, Any]:
    """Its metadata and schema. They grow with the row groups, so no worker may parse them for each."""
    with opened_parquet(file) as parquet:
        return parquet.metadata, parquet.schema_arrow


def _has_bytes(kind: Any) -> bool:
    inner = (getattr(each, "value_type", each) for each in primitive_types(kind))  # as of a dictionary
    return any("binary" in str(each) for each in inner)


def _is_chat(kind: Any) -> bool:
    item = item_type(kind)
    return is_list(kind) and is_message({field.name for field in item})


def _named_leaves(leaves: list[Leaf]) -> dict[str, Leaf]:
    return {leaf.name: leaf for leaf in leaves}


class _Columns:
    """Which columns the files give. A struct gives its fields, unless an option names it: then it is JSON text.

    So is a list of structs. But JSON has no bytes, and a chat is not meant to be text. These give their fields as
    `read` does, as does any other of which an option names a field.
    """

    def __init__(self, files: list[File], reading: Reading) -> None:
        self._reading = reading
        self._split = {outer for name in (*reading.columns, *reading.types) for outer in outer_names(name)}
        schemas: list[Any] = []
        for file in files:
            schema = _footer(file)[1]
            if not (schemas and schema.equals(schemas[-1])):
                schemas.append(schema)
        for schema in schemas:
            list(leaves_of(schema, self._note_if_split))
        self.known = known_leaves([_named_leaves(list(leaves_of(schema, self._is_whole))) for schema in schemas])

    def _note_if_split(self, name: str, kind: Any) -> bool:
        if _has_bytes(kind) or (_is_chat(kind) and not self._reading.has_tokenizer):
            self._split.add(name)
        return self._is_whole(name, kind)

    def _is_whole(self, name: str, kind: Any) -> bool:
        if name in self._reading.types:
            return True
        return name not in self._split and (is_list(kind) or name in self._reading.columns)

    def features_in(self, schema: Any, path: str) -> list[Leaf]:
        """Those that are chosen. A file may lack some."""
        chosen = set(self._reading.columns)
        leaves = list(leaves_of(schema, self._is_whole))
        own = _named_leaves(leaves)
        wanted = [leaf for leaf in leaves if self._reading.takes_all or leaf.name in chosen]
        check_distinct([leaf.name for leaf in wanted], path)
        features = _named_leaves(wanted)
        for name, known in self.known.items():
            if not (name in chosen or (self._reading.takes_all and known.is_in_list)):
                continue
            if null := null_in_place_of(known, own):
                if null.name not in self.known and null.name not in chosen:
                    features.pop(null.name, None)
                features[name] = read_through(null, known)
        if not features and not self._reading.chats:
            for name in self._reading.columns:
                one_of(f"column of {path}:", name, own)
        return list(features.values())


def _chats_in(schema: Any, reading: Reading, path: str) -> list[Leaf]:
    untyped = reading.untyped
    leaves = list(leaves_of(schema, lambda name, kind: name in untyped or is_list(kind)))
    for name in reading.chats:
        one_of(f"column of {path}:", name, [leaf.name for leaf in leaves])
    wanted = [leaf for leaf in leaves if leaf.name in untyped]
    check_distinct([leaf.name for leaf in wanted], path)
    return wanted


def _without_nulls(cell: Any) -> Any:
    """Parquet gives every object the keys of all objects in the column."""
    if type(cell) is dict:
        return {key: _without_nulls(value) for key, value in cell.items() if value is not None or key == "content"}
    return list(map(_without_nulls, cell)) if type(cell) is list else cell


def _chat_cells(column: Any) -> list[Any]:
    cells: list[Any] = _without_nulls(column.to_pylist())
    if "arrow.json" in str(column.type):
        return [_decoded(cell, column.type) for cell in cells]
    return cells


def _decoded(cell: Any, arrow_type: Any) -> Any:
    """`datasets` stores whatever differs in form from row to row with Arrow's JSON type, at any depth."""
    if type(cell) is str and getattr(arrow_type, "extension_name", None) == "arrow.json":
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
    if type(cell) is dict:
        return {key: _decoded(value, arrow_type.field(key).type) for key, value in cell.items()}
    if type(cell) is list and hasattr(arrow_type, "value_type"):
        return [_decoded(each, arrow_type.value_type) for each in cell]
    return cell


@dataclass(frozen=True)
class _RowGroup(Piece):
    path: str
    file: File
    group: int
    first: int
    features: list[Leaf]
    chats: list[Leaf]

    def read(self) -> Iterator[Rows]:
        first = self.first
        leaves = self.features + self.chats
        tops = sorted({leaf.top for leaf in leaves})
        with opened_parquet(self.file, _footer(self.file)[0]) as parquet:
            for table in group_tables(parquet, self.group, leaves, use_threads=True):
                top = dict(zip(tops, table.columns, strict=True))
                columns = {leaf.name: leaf.values_in(top[leaf.top]) for leaf in self.features}
                chats = {leaf.name: _chat_cells(leaf.values_in(top[leaf.top])) for leaf in self.chats}
                yield Rows(self.path, "row", list(range(first, first + len(table))), columns, chats=chats)
                first += len(table)


def _pieces(files: list[File], columns: _Columns, reading: Reading) -> Iterator[Piece]:
    for file in files:
        metadata, schema = _footer(file)
        chats = _chats_in(schema, reading, file.path)
        features = columns.features_in(schema, file.path)
        first = 0
        for group in range(metadata.num_row_groups):
            yield _RowGroup(file.path, file, group, first, features, chats)
            first += metadata.row_group(group).num_rows


def with_fields(files: list[File], reading: Reading) -> list[str]:
    """The columns that were asked for, with its fields in the place of each that is split."""
    known = _Columns(files, reading).known
    fields: dict[str, list[str]] = {}
    for name in known:
        for outer in outer_names(name):
            fields.setdefault(outer, []).append(name)
    columns = []
    for name in reading.columns:
        is_split = name in fields and (name not in known or known[name].is_in_list)
        if name in known or not is_split:
            columns.append(name)
        if is_split:
            columns += fields[name]
    return list(dict.fromkeys(columns))


def parquet_table(files: list[File], reading: Reading) -> Table:
    require("pyarrow", "convert")
    return Table(partial(_pieces, files, _Columns(files, reading), reading))
