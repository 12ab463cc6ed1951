"""The columns that Arrow or Parquet files have in common, from their schemas.

pandas and pyarrow give the type null to whatever has no value in one file: a column, the items of its lists, a struct
or one of its fields. The other files then say what the type is.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..._columns.column import UnfitValueError
from ..._columns.foreign import from_arrow
from ..._errors import Error, require
from ..._schema import Feature
from ..._storage.storage import File
from ..request import Request


@dataclass(frozen=True)
class FileColumn:
    """A column as one file has it. `feature` is what it is if it has no values to tell more by.

    `stored_name` is its own name, or that of the null that stands for its struct. `cast_to` is the Arrow type to read
    it as, if the file does not say all of that.
    """

    feature: Feature
    stored_name: str
    cast_to: Any = None


def leaf_types(fields: Iterable[Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each column's name and type. The fields of a struct are columns, their names joined to its own with dots."""
    types = require("pyarrow", "arrow").types
    for field in fields:
        if types.is_struct(field.type):
            yield from leaf_types(field.type, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, field.type


def null_struct_of(name: str, own: dict[str, Any]) -> str | None:
    """The column of type null, among a file's `own`, that stands for the struct which `name` is a field of."""
    types = require("pyarrow", "arrow").types
    structs = (name[:end] for end, character in enumerate(name) if character == ".")
    return next((struct for struct in structs if struct in own and types.is_null(own[struct])), None)


def _is_list(kind: Any) -> bool:
    types = require("pyarrow", "arrow").types
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def _completed(kind: Any, other: Any) -> Any:
    """`kind`, with what `other` has in the place of a null: list<null> and list<string> give list<string>."""
    arrow = require("pyarrow", "arrow")
    if arrow.types.is_null(kind):
        return other
    if not (_is_list(kind) and _is_list(other)):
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


def _file_column(name: str, own: dict[str, Any], known_type: Any, path: str) -> FileColumn:
    """`own` are the types of the file's columns, and `known_type` is what all files say of this one."""
    arrow = require("pyarrow", "arrow")
    stored_name = name if name in own else null_struct_of(name, own)
    if stored_name is None:
        raise Error(f"{path} lacks the column {name!r}, which other files have")
    stored_type = own[stored_name]
    kind = _completed(stored_type, known_type)
    if stored_name == name and arrow.types.is_null(stored_type) and arrow.types.is_floating(kind):
        kind = stored_type  # Released versions give float64 here, also beside float32.
    try:
        feature = _feature_of(kind)
    except Error as error:
        raise Error(f"{path}: column {name!r}: {error}") from None
    if kind == stored_type and stored_name == name:
        return FileColumn(feature, name)
    return FileColumn(feature, stored_name, kind)


def _known_types(files: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The fullest type of each column of these files, without the nulls that only stand for structs."""
    types = require("pyarrow", "arrow").types
    known: dict[str, Any] = {}
    for own in files:
        for name, kind in own.items():
            known[name] = _completed(known.get(name, kind), kind)
    structs = {null_struct_of(name, own) for own in files for name in known.keys() - own.keys()}
    return {name: kind for name, kind in known.items() if not (name in structs and types.is_null(kind))}


def common_columns(
    files: Sequence[File], schemas: Sequence[Any], request: Request, more: Sequence[str] = ()
) -> tuple[list[str], list[dict[str, FileColumn]]]:
    """The names of the chosen columns, of the files' and `more`, and each file's columns that can be features."""
    unfit: dict[str, str] = {}
    types_in: dict[int, dict[str, Any]] = {}  # by the number of each file whose schema is not that of the one before
    for number, schema in enumerate(schemas):
        if number and schema.equals(schemas[number - 1]):
            continue
        types_in[number] = {}
        for name, kind in leaf_types(schema):
            if name in types_in[number]:
                unfit.setdefault(name, f"{files[number].path} has two columns named {name!r}")
            types_in[number][name] = kind
    known = _known_types(list(types_in.values()))
    repeated = set(unfit)
    columns: list[dict[str, FileColumn]] = []
    for number, file in enumerate(files):
        if number not in types_in:
            columns.append(columns[-1])
            continue
        own = {}
        for name, kind in known.items():
            try:
                own[name] = _file_column(name, types_in[number], kind, file.path)
            except Error as error:
                unfit.setdefault(name, str(error))
        columns.append({name: column for name, column in own.items() if name not in repeated})
    return request.chosen_columns(known | dict.fromkeys(more), unfit), columns
