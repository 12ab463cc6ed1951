"""Indexing those columns of an Arrow file whose values can be copied from where they lie.

That is numbers, times, strings, and lists of numbers, with no nulls and no compression. A batch lists its arrays
depth first, and each has a fixed number of buffers, the first for its nulls.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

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
    if require("pyarrow", "arrow").types.is_dictionary(kind):
        return []
    return [kind.field(number) for number in range(kind.num_fields)]


class Extent(NamedTuple):
    """The numbers of the nodes and the buffers that a column has in each batch."""

    nodes: range
    buffers: range


def _extents(fields: Iterable[Any], node: int = 0, buffer: int = 0) -> list[Extent]:
    """Of fields that follow each other, from that node and buffer on."""
    extents = []
    for field in fields:
        nodes, buffers = _counts(field.type)
        extents.append(Extent(range(node, node + nodes), range(buffer, buffer + buffers)))
        node += nodes
        buffer += buffers
    return extents


def _counts(kind: Any) -> tuple[int, int]:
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
    inner = [_counts(field.type) for field in _children(kind)]
    own = 0 if types.is_null(kind) else kind.num_buffers
    return 1 + sum(nodes for nodes, _ in inner), own + sum(buffers for _, buffers in inner)


def column_extents(schema: Any) -> list[Extent]:
    """One for each column, or none at all if they vary from batch to batch."""
    try:
        return _extents(schema)
    except NotImplementedError:
        return []


def fits_extents(batch: RecordBatch, extents: list[Extent]) -> bool:
    return len(batch.nodes) == extents[-1].nodes.stop and len(batch.buffers) == extents[-1].buffers.stop


def _is_copyable(kind: Any) -> bool:
    types = require("pyarrow", "arrow").types
    if types.is_fixed_size_list(kind):
        return kind.list_size > 0 and _is_copyable(kind.value_type)
    return bool(
        types.is_integer(kind) or types.is_floating(kind) or types.is_timestamp(kind) or types.is_duration(kind)
    )


def _leaves(
    fields: list[Any], extents: list[Extent], features: dict[str, Feature], prefix: str, above: list[int]
) -> Iterator[tuple[str, _Leaf]]:
    """`prefix` is the name of the structs that the fields are in, and `above` has their nodes."""
    types = require("pyarrow", "arrow").types
    for field, (nodes, buffers) in zip(fields, extents, strict=True):
        name = prefix + field.name
        kind = field.type
        is_list = types.is_list(kind) or types.is_large_list(kind)
        is_string = str(kind) in ("string", "binary", "large_string", "large_binary")
        if types.is_struct(kind):
            inner = _children(kind)
            inner_extents = _extents(inner, nodes.start + 1, buffers.start + 1)
            yield from _leaves(inner, inner_extents, features, f"{name}.", [*above, nodes.start])
        elif name in features and (is_string or _is_copyable(kind.value_type if is_list else kind)):
            dtype = "<i8" if str(kind).startswith("large") else "<i4"
            yield name, _Leaf(features[name], [*above, *nodes], nodes.start, buffers.start + 1, dtype, buffers[-1])


def _spans_in(batch: RecordBatch, leaf: _Leaf, read: Read) -> tuple[Ints, Ints]:
    """Each row's start in the file, and its elements or, for text, its bytes."""
    feature = leaf.feature
    start, room = batch.buffers[leaf.values].tolist()
    unit = 1 if is_text(feature) else array_dtype(feature).itemsize * element_values(feature)
    if batch.nodes[leaf.own_node, 0] != batch.rows:
        raise ValueError("its length is not the batch's")
    if is_text(feature) or is_variable(feature):
        at, size = batch.buffers[leaf.offsets].tolist()
        needed = (batch.rows + 1) * np.dtype(leaf.offset_dtype).itemsize
        if size < needed:
            raise ValueError("it has too few offsets")
        offsets = np.frombuffer(read(at, needed), leaf.offset_dtype).astype(np.int64)
    else:
        length = fixed_length(feature) or 0
        if batch.rows * unit * length > room:
            raise ValueError("it has too few values")
        offsets = np.arange(batch.rows + 1) * length
    if offsets.min() < 0 or (np.diff(offsets) < 0).any() or offsets[-1] > room // unit:
        raise ValueError("its offsets are out of order, or pass its values")
    if is_variable(feature) and offsets[-1] > batch.nodes[leaf.own_node + 1, 0]:
        raise ValueError("its offsets pass its values")
    return start + offsets[:-1] * unit, np.diff(offsets)


def index_in_place(read: Read, size: int, path: str, schema: Any, features: dict[str, Feature]) -> FileIndex:
    """It has the count of rows, and those of the `features` that need no decoding. A damaged one is `unfit`."""
    extents = column_extents(schema)
    leaves = dict(_leaves(list(schema), extents, features, "", [])) if extents else {}
    count = 0
    found = {name: list[tuple[Array, Array]]() for name in leaves}
    damaged = {}
    for batch in record_batches(read, size, path):
        if extents and not fits_extents(batch, extents):
            raise Error(f"{path}: the record batch from row {count:,} on does not fit the schema.")
        if not batch.rows:
            continue
        for name, leaf in list(leaves.items()):
            has_nulls = batch.nodes[leaf.nodes, 1].any()
            if batch.is_compressed or batch.is_big_endian or has_nulls:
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
    columns = {name: _joined(leaf.feature, found[name]) for name, leaf in leaves.items()}
    return FileIndex(count, size, columns, damaged)


def _joined(feature: Feature, by_batch: list[tuple[Array, Array]]) -> Spans:
    starts = concatenated_compact([starts for starts, _ in by_batch])
    lengths = concatenated_compact([lengths for _, lengths in by_batch])
    if is_text(feature):
        return Spans.of_strings(feature.dtype, starts, lengths)
    return Spans.of_numbers(feature, starts, lengths)
