"""Arrow's structs, and lists of them, as the columns that features can hold.

A struct gives a column for each field, and a list of structs gives parallel lists. Only a feature's first axis may
vary, so lists inside such a list are joined, and a further column has their lengths. The row

    messages: [{"role": "user", "content": [{"text": "a"}, {"text": "b"}]}, {"role": "assistant", "content": []}]

gives

    messages.role: ["user", "assistant"]
    messages.content.text: ["a", "b"]
    messages.content._lengths: [2, 0]
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._errors import Error, one_of, require
from .._kernels.codes import Ints
from .column import offsets_of

LENGTHS = "_lengths"
ITEMS = None  # the step from a list to its items; any other step is the name of a field

IsWhole = Callable[[str, Any], bool]  # whether the struct or list of that name and type stays one column


@dataclass(frozen=True)
class Leaf:
    """One of the columns that a table gives, such as messages.content.text above.

    Attributes:
        type: The Arrow type of its values.
        top: The number of the table's own column that it comes from, here that of messages.
        steps: The way there from that column, here (ITEMS, "content", ITEMS, "text").
        primitives: Parquet stores each array that has no children as a column. These are the numbers of those that
            have to be read for it.
        is_lengths: Whether the steps lead to lists, whose lengths are its values.
    """

    name: str
    type: Any
    top: int
    steps: tuple[str | None, ...]
    primitives: range
    is_lengths: bool = False

    @property
    def is_in_list(self) -> bool:
        return ITEMS in self.steps

    def values_in(self, top: Any) -> Any:
        """Its values in an array, or a chunked one, of column `top`. A missing list of structs is an empty one."""
        arrow = require("pyarrow", "arrow")
        if not self.steps:
            return top
        if isinstance(top, arrow.ChunkedArray):
            return arrow.chunked_array(map(self.values_in, top.chunks or [arrow.nulls(0, top.type)]))
        values = top
        rows = None  # where each row's values start, once there are several to a row
        for step in self.steps:
            if step is not ITEMS:
                values = _field(values, step)
                continue
            starts = offsets_of(_lengths(values))
            rows = starts if rows is None else starts[rows]
            values = values[:0] if arrow.types.is_null(values.type) else values.flatten()
        if self.is_lengths:
            values = arrow.array(_lengths(values))
        return values if rows is None else arrow.LargeListArray.from_arrays(rows, values)


def _field(structs: Any, name: str) -> Any:
    if require("pyarrow", "arrow").types.is_null(structs.type):
        return structs
    compute = require("pyarrow.compute", "arrow")
    return compute.struct_field(structs, structs.type.get_all_field_indices(name)[:1])


def _lengths(lists: Any) -> Ints:
    if require("pyarrow", "arrow").types.is_null(lists.type):
        return np.zeros(len(lists), np.int64)
    lengths = require("pyarrow.compute", "arrow").list_value_length(lists)
    return np.asarray(lengths.fill_null(0), np.int64)


def is_list(kind: Any) -> bool:
    types = require("pyarrow", "arrow").types
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def item_type(kind: Any) -> Any:
    """What is inside all the lists."""
    while is_list(kind):
        kind = kind.value_type
    return kind


def primitive_types(kind: Any) -> list[Any]:
    """The types inside it that have no children, depth first."""
    kind = getattr(kind, "storage_type", kind)
    if not require("pyarrow", "arrow").types.is_nested(kind):
        return [kind]
    return [inner for number in range(kind.num_fields) for inner in primitive_types(kind.field(number).type)]


def leaves_of(schema: Iterable[Any], is_whole: IsWhole = lambda name, kind: False) -> Iterator[Leaf]:
    first = 0
    for top, field in enumerate(schema):
        primitives = range(first, first + len(primitive_types(field.type)))
        yield from _leaves_in(Leaf(field.name, field.type, top, (), primitives), is_whole)
        first = primitives.stop


def _leaves_in(part: Leaf, is_whole: IsWhole) -> Iterator[Leaf]:
    arrow = require("pyarrow", "arrow")
    has_structs = arrow.types.is_struct(item_type(part.type))
    if not part.is_in_list and (not has_structs or is_whole(part.name, part.type)):
        yield part
    elif arrow.types.is_struct(part.type):
        first = part.primitives.start
        for field in part.type:
            primitives = range(first, first + len(primitive_types(field.type)))
            inner = Leaf(f"{part.name}.{field.name}", field.type, part.top, (*part.steps, field.name), primitives)
            yield from _leaves_in(inner, is_whole)
            first = primitives.stop
    elif is_list(part.type) and (has_structs or not arrow.types.is_fixed_size_list(part.type)):
        yield from _leaves_in(replace(part, type=part.type.value_type, steps=(*part.steps, ITEMS)), is_whole)
        if part.is_in_list and part.primitives:
            yield _lengths_of(part)
    else:
        yield replace(part, type=arrow.large_list(part.type))


def _lengths_of(lists: Leaf) -> Leaf:
    """Lists of lists have one name. Their lengths are `_lengths`, those of their items `_lengths_2`, and so on."""
    arrow = require("pyarrow", "arrow")
    depth = 1
    outer = lists.steps
    while outer[-1] is ITEMS and ITEMS in outer[:-1]:
        depth += 1
        outer = outer[:-1]
    name = f"{lists.name}.{LENGTHS}" if depth == 1 else f"{lists.name}.{LENGTHS}_{depth}"
    kind = arrow.large_list(arrow.int64())
    return Leaf(name, kind, lists.top, lists.steps, lists.primitives[:1], is_lengths=True)


def outer_names(name: str) -> list[str]:
    """The names of the structs that a column may be a field of. For "a.b.c" they are "a" and "a.b"."""
    return [name[:end] for end, character in enumerate(name) if character == "."]


def columns_named(names: Iterable[str], known: Collection[str]) -> list[str]:
    """A name stands for that column and its lengths or, if there is no such column, for the fields of that struct."""
    by_name: dict[str, list[str]] = {}
    for column in known:
        by_name.setdefault(column, []).append(column)
        for outer in outer_names(column):
            if outer not in known or column.startswith(f"{outer}.{LENGTHS}"):
                by_name.setdefault(outer, []).append(column)
    chosen = []
    for name in names:
        if name not in by_name:
            one_of("column", name, known)
        chosen += by_name[name]
    return chosen


def null_in_place_of(wanted: Leaf, own: Mapping[str, Leaf]) -> Leaf | None:
    """The column of type null, among a file's `own`, that stands for the `wanted` one of other files.

    A file in which no row has an image may have a column "image" of type null, where others have "image.bytes".
    """
    types = require("pyarrow", "arrow").types
    for name in (*outer_names(wanted.name), wanted.name):
        null = own.get(name)
        if null is None or not types.is_null(item_type(null.type)):
            continue
        steps = null.steps
        if not null.is_in_list and is_list(null.type):
            steps = (*steps, ITEMS)
        if wanted.steps[: len(steps)] == steps:
            return null
    return None


def read_through(null: Leaf, wanted: Leaf) -> Leaf:
    """The `wanted` column in a file that has `null` in its place: a null for each row or item."""
    return replace(wanted, top=null.top, primitives=null.primitives)


def split_column(name: str, values: Any) -> list[tuple[str, Any]]:
    """A user's column by itself or, if it holds structs, dicts or lists of those, the columns that it gives."""
    is_arrow = hasattr(values, "__arrow_c_array__") or hasattr(values, "num_chunks")
    if not (is_arrow or isinstance(next(_values_inside(values), None), dict)):
        return [(name, values)]
    arrow = require("pyarrow", "arrow")
    try:
        table = arrow.table({name: values})
    except (arrow.ArrowException, OverflowError) as error:
        raise Error(f"Column {name!r}: its dicts do not agree in their types: {error}.") from None
    return [(leaf.name, leaf.values_in(table.column(0))) for leaf in leaves_of(table.schema)]


def _values_inside(cell: Any) -> Iterator[Any]:
    """Those at any depth of lists, and of arrays of objects, that are not missing."""
    dtype = getattr(cell, "dtype", None)
    may_hold_dicts = getattr(cell, "ndim", 0) == 1 and getattr(dtype, "kind", None) == "O"
    if isinstance(cell, (list, tuple)) or may_hold_dicts:
        for item in cell:
            yield from _values_inside(item)
    elif cell is not None and type(cell).__name__ != "NAType":
        yield cell
