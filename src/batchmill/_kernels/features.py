"""The value of one map entry: a Feature or a FeatureList, counted or stored."""

from __future__ import annotations

from . import codes
from .codes import BYTES, FLOAT, INT64, NO_KIND, Bytes
from .intrinsics import copy, helper, rare, store64
from .varints import count_varints, decode_varints, store
from .wire import FIRST, FIXED32, SECOND, THIRD, VARINT, field

# Where a feature's values go: (mode, out, byte in out, room in items, itemsize, least, most).
Sink = tuple[int, Bytes, int, int, int, int, int]


@helper
def read_list(data: Bytes, at: int, stop: int, kind: int, count: int, sink: Sink, depth: int) -> tuple[int, int]:
    """Add a list to the `count` items before it. Return the new count and the bytes in its strings.

    The count is -1 if the list is malformed. The size is -1 if a value is out of range.
    """
    mode, out, to, room, itemsize, least, most = sink
    size = 0
    while at < stop:
        tag, start, at = field(data, at, stop, depth)
        length = at - start
        if tag < 0:
            return -1, 0
        if kind == INT64 and (tag == FIRST or tag == 8 | VARINT):
            if mode == codes.TO_INTS:
                stored, start = decode_varints(
                    data, start, at, out, to + count * itemsize, room - count, itemsize, least, most
                )
                size, count = min(size, stored), count + max(stored, 0)
            if start < at:  # What is not stored is counted.
                found = count_varints(data, start, at)
                if found < 0:
                    return -1, 0
                count += found
        elif kind == FLOAT and (tag == FIRST or tag == 8 | FIXED32):
            if length & 3:
                return -1, 0
            if mode == codes.TO_FLOATS and count < room:
                copy(out, to + 4 * count, data, start, min(length, 4 * (room - count)))
            count += length >> 2
        elif kind == BYTES and tag == FIRST:
            if mode == codes.TO_RAW and count < room:
                copy(out, to + count, data, start, min(length, room - count))
            elif mode == codes.TO_SPANS and count < room:
                store64(out, to + 16 * count, start)
                store64(out, to + 16 * count + 8, at)
            count += length if mode == codes.TO_RAW else 1
            size += length
    return count, size


@rare
def _read_feature(
    data: Bytes, at: int, stop: int, base: int, state: tuple[int, int, int], sink: Sink, depth: int
) -> tuple[int, int, int]:
    """Merge a Feature into `state`: its kind, and `read_list`'s count and size. Its items start at `base`."""
    kind, count, size = state
    while at < stop and count >= 0:
        tag, start, at = field(data, at, stop, depth)
        if tag < 0:
            return kind, -1, 0
        if tag == FIRST or tag == SECOND or tag == THIRD:
            if tag >> 3 != kind:
                kind, count, size = tag >> 3, base, 0
            count, added = read_list(data, start, at, kind, count, sink, depth + 1)
            size = -1 if min(size, added) < 0 else size + added
    return kind, count, size


@rare
def _read_steps(data: Bytes, at: int, stop: int, state: tuple[int, int, int], sink: Sink) -> tuple[int, int, int]:
    """Append a FeatureList to `state`, as `_read_feature` does, except that the size counts steps."""
    kind, count, steps = state
    mode, out, to, room, itemsize, _, _ = sink
    while at < stop:
        tag, start, at = field(data, at, stop, 3)
        if tag < 0:
            return kind, -1, 0
        if tag == FIRST:
            step_kind, total, size = _read_feature(data, start, at, count, (NO_KIND, count, 0), sink, 4)
            if total < 0 or size < 0 or steps < 0:
                return kind, total, -1
            width = total - count
            if width * steps != count:
                kind |= codes.UNEVEN
            if count == 0 and step_kind != NO_KIND:
                kind = kind & codes.UNEVEN | step_kind
            elif width and step_kind != kind & codes.KIND_BITS:
                kind = kind & codes.UNEVEN | codes.MIXED
            if mode == codes.TO_WIDTHS and steps < room:
                store(out, to + steps * itemsize, itemsize, width)
            count, steps = total, steps + 1
    return kind, count, steps


@rare
def read_entry(data: Bytes, at: int, stop: int, is_list: int, sink: Sink) -> tuple[int, int, int]:
    """The kind, count and size of an entry's value, however it is encoded. Its own fields must be sound."""
    state = (NO_KIND, 0, 0)
    while at < stop and state[1] >= 0:
        tag, start, at = field(data, at, stop, 2)
        if tag == SECOND and is_list:
            state = _read_steps(data, start, at, state, sink)
        elif tag == SECOND:
            state = _read_feature(data, start, at, 0, state, sink, 3)
    return state
