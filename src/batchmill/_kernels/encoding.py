"""Writing Example messages: first each feature's values, then the records around them."""

from __future__ import annotations

from .codes import HEADER, NO_KIND, Bytes, Ints, Table
from .framing import seal
from .intrinsics import bytes_at, copy, helper, ints_at, kernel, shift_right, store8


@helper
def _put_varint(out: Bytes, at: int, value: int) -> int:
    while value < 0 or value > 127:
        store8(out, at, value | 128)
        value = shift_right(value, 7)
        at += 1
    store8(out, at, value)
    return at + 1


@helper
def _open_field(out: Bytes, at: int, number: int, length: int) -> int:
    store8(out, at, number << 3 | 2)
    return _put_varint(out, at + 1, length)


@helper
def _field_size(length: int) -> int:
    return length + 2 + (length >= 1 << 7) + (length >= 1 << 14) + (length >= 1 << 21) + (length >= 1 << 28)


@kernel
def write_varints(values: Ints, offsets: Ints, out: Bytes, ends: Ints) -> int:
    """Pack each record's values. `ends`, as long as `offsets`, gets their offsets in `out`."""
    at = ends[0] = 0
    for record in range(1, len(offsets)):
        for i in range(offsets[record - 1], offsets[record]):
            at = _put_varint(out, at, values[i])
        ends[record] = at
    return at


@kernel
def delimit(data: Bytes, offsets: Ints, out: Bytes, ends: Ints) -> int:
    """Make each string a field of a bytes list. `out` needs six more bytes for each."""
    at = ends[0] = 0
    for i in range(1, len(offsets)):
        length = offsets[i] - offsets[i - 1]
        at = _open_field(out, at, 1, length)
        copy(out, at, data, offsets[i - 1], length)
        at += length
        ends[i] = at
    return at


@helper
def _sizes(features: Table, feature: int, record: int) -> tuple[int, int, int, int, int]:
    """Where a record's values start, and the sizes of the values, the list, the Feature and the map entry."""
    offsets = ints_at(features[feature, 2], record + 2)
    start = offsets[record]
    length = offsets[record + 1] - start
    listed = _field_size(length) if features[feature, 4] and length else length
    message = 0 if features[feature, 3] == NO_KIND else _field_size(listed)
    return start, length, listed, message, _field_size(features[feature, 6]) + _field_size(message)


@kernel
def assemble(features: Table, names: Bytes, records: int, out: Bytes) -> int:
    """Write framed Examples, and return their size. `out` must have room.

    A row of `features` is the address and size of the encoded values, the address of their offsets, the kind,
    whether the values are the content of one field rather than whole fields, and the name's start and length.
    """
    at = 0
    for record in range(records):
        total = 0
        for feature in range(len(features)):
            total += _field_size(_sizes(features, feature, record)[4])
        to = _open_field(out, at + HEADER, 1, total)
        for feature in range(len(features)):
            start, length, listed, message, entry = _sizes(features, feature, record)
            name_length = features[feature, 6]
            to = _open_field(out, _open_field(out, to, 1, entry), 1, name_length)
            copy(out, to, names, features[feature, 5], name_length)
            to = _open_field(out, to + name_length, 2, message)
            if message:
                to = _open_field(out, to, features[feature, 3], listed)
            if listed > length:
                to = _open_field(out, to, 1, length)
            copy(out, to, bytes_at(features[feature, 0], features[feature, 1]), start, length)
            to += length
        at = seal(out, at, to - at - HEADER)
    return at
