"""The columns that Arrow or Parquet files have in common, from their schemas.

pandas and pyarrow give the type null to whatever has no value in one file: a column, the items of its lists, a struct
or one of its fields. The other files then say what the type is.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..._columns.column import UnfitValueError
from ..._columns.foreign import from_arrow
from ..._columns.nested import Leaf, is_list, item_type, leaves_of, null_in_place_of, read_through
from ..._errors import Error, require
from ..._schema import Feature
from ..._storage.storage import File
from ..request import Request


@dataclass(frozen=True)
class FileColumn:
    """A column as one file has it. `feature` is what it is if it has no values to tell more by.

    `leaf` says where in the file it is. `cast_to` is the Arrow type to read it as, if the file does not say all of it.
    """

    feature: Feature
    leaf: Leaf
    cast_to: Any = None


def _completed(kind: Any, other: Any) -> Any:
    """`kind`, with what `other` has in the place of a null: list<null> and list<string> give list<string>."""
    arrow = require("pyarrow", "arrow")
    if arrow.types.is_null(kind):
        return other
    if not (is_list(kind) and is_list(other)):
        return kind
    items = _completed(kind.value_type, other.value_type)
    if items == kind.value_type:
        return kind
    if arrow.types.is_fixed_size_list(kind):
        return arrow.list_(items, kind.list_size)
    return arrow.large_list(items)


def _feature_of(kind: Any) -> Feature:
    arrow = require("pyarrow", "arrow")
    try:
        return from_arrow(arrow.nulls(0, kind)).feature
    except UnfitValueError as error:
        raise Error(error.cause.partition(". ")[0]) from None
    except (Error, ValueError, TypeError, KeyError, OverflowError, arrow.ArrowException):
        raise Error(f"a feature cannot hold {kind}") from None


def _file_column(known: Leaf, own: dict[str, Leaf], path: str) -> FileColumn:
    """`own` are the file's columns, and `known` is what all files say of this one."""
    arrow = require("pyarrow", "arrow")
    name = known.name
    stored = own.get(name) or null_in_place_of(known, own)
    if stored is None:
        raise Error(f"{path} lacks the column {name!r}, which other files have")
    leaf = stored
    kind = _completed(stored.type, known.type)
    if stored.name != name or (known.is_in_list and null_in_place_of(known, own)):
        leaf = read_through(stored, known)
        kind = known.type
    elif arrow.types.is_null(stored.type) and arrow.types.is_floating(kind):
        kind = stored.type  # Released versions give float64 here, also beside float32.
    try:
        feature = _feature_of(kind)
    except Error as error:
        raise Error(f"{path}: column {name!r}: {error}") from None
    if kind == stored.type and stored.name == name:
        return FileColumn(feature, leaf)
    return FileColumn(feature, leaf, kind)


def known_leaves(files: Sequence[dict[str, Leaf]]) -> dict[str, Leaf]:
    """Each column of these files with its fullest type, without the nulls that only stand for structs."""
    types = require("pyarrow", "arrow").types
    known: dict[str, Leaf] = {}
    for own in files:
        for name, leaf in own.items():
            earlier = known.setdefault(name, leaf)
            if leaf.is_in_list and types.is_null(item_type(earlier.type)) and len(leaf.steps) > len(earlier.steps):
                known[name] = leaf
            elif leaf.type != earlier.type:
                known[name] = replace(earlier, type=_completed(earlier.type, leaf.type))
    nulls = (null_in_place_of(known[name], own) for own in files for name in known.keys() - own.keys())
    structs = {null.name for null in nulls if null is not None}
    return {name: leaf for name, leaf in known.items() if not (name in structs and types.is_null(item_type(leaf.type)))}


def _leaves_of_file(file: File, schema: Any) -> list[Leaf]:
    try:
        return list(leaves_of(schema))
    except UnicodeDecodeError:
        raise Error(f"{file.path} is damaged: the name of a column is not UTF-8.") from None


def common_columns(
    files: Sequence[File], schemas: Sequence[Any], request: Request, more: Sequence[str] = ()
) -> tuple[list[str], list[dict[str, FileColumn]]]:
    """The names of the chosen columns, of the files' and `more`, and each file's columns that can be features."""
    unfit: dict[str, str] = {}
    leaves_in: dict[int, dict[str, Leaf]] = {}  # by the number of each file whose schema is not that of the one before
    for number, schema in enumerate(schemas):
        if number and schema.equals(schemas[number - 1]):
            continue
        leaves_in[number] = {}
        for leaf in _leaves_of_file(files[number], schema):
            if leaf.name in leaves_in[number]:
                unfit.setdefault(leaf.name, f"{files[number].path} has two columns named {leaf.name!r}")
            leaves_in[number][leaf.name] = leaf
    known = known_leaves(list(leaves_in.values()))
    repeated = set(unfit)
    columns: list[dict[str, FileColumn]] = []
    for number, file in enumerate(files):
        if number not in leaves_in:
            columns.append(columns[-1])
            continue
        own = {}
        for name, leaf in known.items():
            try:
                own[name] = _file_column(leaf, leaves_in[number], file.path)
            except Error as error:
                unfit.setdefault(name, str(error))
        columns.append({name: column for name, column in own.items() if name not in repeated})
    return request.chosen_columns(known | dict.fromkeys(more), unfit), columns
