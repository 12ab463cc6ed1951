"""From columns, or from finished payloads, to framed records."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from ... import _kernels as kernels
from ..._columns.column import Block, Column, as_bytes, block_length, offsets_of
from ..._errors import Error
from ..._kernels import codes
from ..._kernels.codes import Bytes, Ints
from ..._schema import Feature, array_dtype, element_values, is_text
from ..frames import RecordChunk, check_sizes, framed, frames_in
from .indexing import MAX_FEATURES

_FIELD_BYTES = 6  # at most, for a tag and a length
_PENDING_BYTES = 4 << 20
_OBJECT_BYTES = 64


def as_stored(feature: Feature) -> Feature:
    """A float list holds only float32, so wider types are stored as raw bytes."""
    dtype = array_dtype(feature)
    return replace(feature, raw=feature.raw or (dtype.kind in "fc" and dtype.itemsize > 4), default=None)


def _concatenated(strings: Sequence[bytes]) -> tuple[Bytes, Ints]:
    return np.frombuffer(b"".join(strings), np.uint8), offsets_of(list(map(len, strings)))


def _encode_values(name: str, column: Column) -> tuple[int, Bytes, Ints]:
    """The kind of list, the values as they go on the wire, and each example's offset in those."""
    feature = as_stored(column.feature)
    values = np.ascontiguousarray(column.values[column.offsets[0] : column.offsets[-1]]).reshape(-1)
    offsets = (column.offsets - column.offsets[0]) * element_values(feature)
    if not len(values):  # The dtype of empty lists is a guess, and TensorFlow refuses an empty list of another kind.
        return codes.NO_KIND, np.zeros(0, np.uint8), offsets
    if feature.raw:
        return codes.BYTES, as_bytes(values), offsets * values.itemsize
    if values.dtype.kind == "f":
        return codes.FLOAT, as_bytes(values.astype(np.float32, copy=False)), offsets * 4
    if is_text(feature):
        try:
            data, edges = _concatenated(list(map(str.encode, values) if feature.dtype == "str" else values))
        except (TypeError, UnicodeError) as error:
            cause = "a value is missing, and a record cannot hold None" if None in values else error
            raise Error(f"Feature {name!r} cannot be stored: {cause}.") from None
        out = np.empty(len(data) + _FIELD_BYTES * len(values), np.uint8)
        ends = np.empty_like(edges)
        return codes.BYTES, out[: kernels.delimit(data, edges, out, ends)], ends[offsets]
    integers = values.view(np.int64) if values.itemsize == 8 else values.astype(np.int64)
    out = np.empty(10 * len(values), np.uint8)
    ends = np.empty_like(offsets)
    return codes.INT64, out[: kernels.write_varints(integers, offsets, out, ends)], ends


def _least_bytes(column: Column) -> Ints:
    """A lower bound on each example's size, so that one that is far too large is refused before it is encoded."""
    feature = as_stored(column.feature)
    value_bytes = array_dtype(feature).itemsize if feature.raw else 4 if feature.dtype.startswith("float") else 1
    return np.diff(column.offsets) * (element_values(feature) * value_bytes)


def encode_block(block: Block) -> RecordChunk:
    """One Example for each example."""
    if len(block) > MAX_FEATURES:
        raise Error(f"An example has {len(block):,} features; the limit is {MAX_FEATURES:,}.")
    records = block_length(block)
    check_sizes(sum(_least_bytes(column) for column in block.values()))
    names, edges = _concatenated([name.encode() for name in block])
    encoded = [_encode_values(name, column) for name, column in block.items()]
    table = []
    for (kind, data, offsets), column, (start, stop) in zip(encoded, block.values(), pairwise(edges), strict=True):
        values = kernels.address_of(data), len(data), kernels.address_of(offsets)
        table.append((*values, kind, not is_text(column.feature), start, stop - start))
    sizes = sum(np.diff(offsets) for _, _, offsets in encoded) + len(names) + _FIELD_BYTES * (1 + 5 * len(block))
    check_sizes(sizes)
    out = np.empty(np.sum(sizes) + codes.FRAMING * records, np.uint8)
    return frames_in(out[: kernels.assemble(np.array(table, np.int64), names, records, out)], records)


def encode_payloads(payloads: Sequence[bytes]) -> RecordChunk:
    check_sizes(list(map(len, payloads)))
    return framed(*_concatenated(payloads))


class Payloads:
    """Gathers payloads until they are worth a call of the kernel."""

    def __init__(self) -> None:
        self._pending: list[bytes] = []
        self._size = 0

    def __len__(self) -> int:
        return len(self._pending)

    def add(self, payload: bytes) -> bool:
        """Return whether it is time to flush."""
        self._pending.append(payload)
        self._size += len(payload) + _OBJECT_BYTES
        return self._size >= _PENDING_BYTES

    def flush(self) -> RecordChunk:
        pending = self._pending
        self._pending = []
        self._size = 0
        return encode_payloads(pending)


def payload_of(record: Any) -> bytes | None:
    """The bytes of a record that is bytes or a protobuf message, or else None."""
    if isinstance(record, (bytes, bytearray, memoryview)):
        return bytes(record)
    return record.SerializeToString(deterministic=True) if hasattr(record, "SerializeToString") else None
