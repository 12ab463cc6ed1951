"""Indexing those columns of an Arrow file whose values can be copied from where they lie.

That is numbers, times, strings, and lists of numbers, with no nulls and no compression. A batch lists its arrays
depth first, and each has a fixed number of buffers, the first for its nulls.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from ..._columns.column import Array, compact, concatenated_compact
from ..._errors import Error, require
from ..._kernels.codes import Ints
from ..._schema import Feature, array_dtype, element_values, fixed_length, is_text, is_variable
from ..spans.index import FileIndex, Spans
from .messages import Read, RecordBatch, record_batches


@dataclass(frozen=True)
class _Leaf:
    """A column. It has a null if any of these `nodes` does, and its own is the first after those of its structs."""

    feature: Feature
    nodes: list[int]
    own_node: int
    offsets: int  # the number of its buffer of offsets, if it has one,
    offset_dtype: str
    values: int  # and of that of its values


def _children(kind: Any) -> list[Any]:
    return (
        [] if require("pyarrow", "arrow").types.is_dictionary(kind) else [kind.field(i) for i in range(kind.num_fields)]
    )


def _extent(kind: Any) -> tuple[int, int]:
    """The nodes and buffers that an array of this type takes."""
    kind = getattr(kind, "storage_type", kind)
    types = require("pyarrow", "arrow").types
    if (
        types.is_union(kind)
        or types.is_run_end_encoded(kind)
        or types.is_string_view(kind)
        or types.is_binary_view(kind)
    ):
        raise NotImplementedError  # Their buffers vary.
    inner = [_extent(field.type) for field in _children(kind)]
    own = 0 if types.is_null(kind) else kind.num_buffers
    return 1 + sum(nodes for nodes, _ in inner), own + sum(buffers for _, buffers in inner)


def first_buffers(schema: Any) -> list[int] | None:
    """The number of each column's first buffer in a batch, and then their count, unless those vary."""
    try:
        return list(accumulate((_extent(field.type)[1] for field in schema), initial=0))
    except NotImplementedError:
        return None


def _is_copyable(kind: Any) -> bool:
    types = require("pyarrow", "arrow").types
    if types.is_fixed_size_list(kind):
        return kind.list_size > 0 and _is_copyable(kind.value_type)
    return bool(
        types.is_integer(kind) or types.is_floating(kind) or types.is_timestamp(kind) or types.is_duration(kind)
    )


def _leaves(
    fields: list[Any], features: dict[str, Feature], node: int, buffer: int, prefix: str, above: list[int]
) -> Iterator[tuple[str, _Leaf]]:
    types = require("pyarrow", "arrow").types
    for field in fields:
        name, kind = prefix + field.name, field.type
        nodes, buffers = _extent(kind)
        is_list = types.is_list(kind) or types.is_large_list(kind)
        is_string = str(kind) in ("string", "binary", "large_string", "large_binary")
        if types.is_struct(kind):
            yield from _leaves(_children(kind), features, node + 1, buffer + 1, f"{name}.", [*above, node])
        elif name in features and (is_string or _is_copyable(kind.value_type if is_list else kind)):
            dtype = "<i8" if str(kind).startswith("large") else "<i4"
            yield (
                name,
                _Leaf(
                    features[name], [*above, *range(node, node + nodes)], node, buffer + 1, dtype, buffer + buffers - 1
                ),
            )
        node, buffer = node + nodes, buffer + buffers


def _spans_in(batch: RecordBatch, leaf: _Leaf, read: Read) -> tuple[Ints, Ints]:
    """Each row's start in the file, and its elements or, for text, its bytes."""
    feature, (start, room) = leaf.feature, batch.buffers[leaf.values].tolist()
    unit = 1 if is_text(feature) else array_dtype(feature).itemsize * element_values(feature)
    if batch.nodes[leaf.own_node, 0] != batch.rows:
        raise ValueError("its length is not the batch's")
    if is_text(feature) or is_variable(feature):
        (at, size), needed = (
            batch.buffers[leaf.offsets].tolist(),
            (batch.rows + 1) * np.dtype(leaf.offset_dtype).itemsize,
        )
        if size < needed:
            raise ValueError("it has too few offsets")
        offsets = np.frombuffer(read(at, needed), leaf.offset_dtype).astype(np.int64)
    elif batch.rows * unit * (length := fixed_length(feature) or 0) > room:
        raise ValueError("it has too few values")
    else:
        offsets = np.arange(batch.rows + 1) * length
    if offsets.min() < 0 or (np.diff(offsets) < 0).any() or offsets[-1] > room // unit:
        raise ValueError("its offsets are out of order, or pass its values")
    if is_variable(feature) and offsets[-1] > batch.nodes[leaf.own_node + 1, 0]:
        raise ValueError("its offsets pass its values")
    return start + offsets[:-1] * unit, np.diff(offsets)


def index_in_place(read: Read, size: int, path: str, schema: Any, features: dict[str, Feature]) -> FileIndex:
    """It has the count of rows, and those of the `features` that need no decoding. A damaged one is `unfit`."""
    try:
        leaves = dict(_leaves(list(schema), features, 0, 0, "", []))
        extent = [sum(each) for each in zip((0, 0), *(_extent(field.type) for field in schema), strict=True)]
    except NotImplementedError:
        leaves, extent = {}, []
    count, found = 0, {name: list[tuple[Array, Array]]() for name in leaves}
    damaged = {}
    for batch in record_batches(read, size, path):
        if extent and [len(batch.nodes), len(batch.buffers)] != extent:
            raise Error(f"{path}: the record batch from row {count:,} on does not fit the schema.")
        for name, leaf in list(leaves.items()) if batch.rows else ():
            if batch.is_compressed or batch.nodes[leaf.nodes, 1].any():
                del leaves[name]
                continue
            try:
                starts, lengths = _spans_in(batch, leaf, read)
            except ValueError as error:
                damaged[name] = f"{path}: column {name!r} is damaged from row {count:,} on: {error}"
                del leaves[name]
                continue
            found[name].append((compact(starts), compact(lengths)))
        count += batch.rows
    columns = {}
    for name, leaf in leaves.items():
        starts, lengths = (concatenated_compact([each[part] for each in found[name]]) for part in range(2))
        is_string = is_text(leaf.feature)
        columns[name] = (
            Spans.of_strings(leaf.feature.dtype, starts, lengths)
            if is_string
            else Spans.of_numbers(leaf.feature, starts, lengths)
        )
    return FileIndex(count, size, columns, damaged)
