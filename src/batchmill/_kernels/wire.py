"""The protobuf wire format, accepted and refused exactly as the official runtime does."""

from __future__ import annotations

from .codes import MAX_NESTING, Bytes
from .intrinsics import helper, load8, rare

VARINT, FIXED64, DELIMITED, GROUP, GROUP_END, FIXED32 = range(6)
FIRST, SECOND, THIRD = 8 | DELIMITED, 16 | DELIMITED, 24 | DELIMITED  # the tags of fields 1 to 3


@rare
def varint(data: Bytes, at: int, stop: int) -> tuple[int, int]:
    """The varint at `at` and where it ends, which is -1 if it overruns `stop` or ten bytes."""
    value = shift = 0
    while at < stop and shift < 70:
        byte = load8(data, at)
        value |= (byte & 127) << shift
        at += 1
        shift += 7
        if byte < 128:
            return value, at
    return 0, -1


@rare
def _token(data: Bytes, at: int, stop: int) -> tuple[int, int, int]:
    """Like `field`, but a group's two ends are fields of their own, with no content."""
    tag, start = varint(data, at, min(stop, at + 5))
    wire, end = tag & 7, start
    if start < 0 or tag < 8 or tag >> 32 or wire > FIXED32:
        return -1, 0, 0
    if wire == VARINT:
        end = varint(data, start, stop)[1]
    elif wire == DELIMITED:
        length, start = varint(data, start, min(stop, start + 5))
        end = start + length if start >= 0 else -1
    elif wire == FIXED64:
        end += 8
    elif wire == FIXED32:
        end += 4
    return (tag if 0 <= end <= stop else -1), start, end


@rare
def _any_field(data: Bytes, at: int, stop: int, depth: int) -> tuple[int, int, int]:
    tag, start, end = _token(data, at, stop)
    if tag < 0 or tag & 7 == GROUP_END:
        return -1, 0, 0
    if tag & 7 != GROUP:
        return tag, start, end
    # Groups nest, and each must end with its own number. There is no stack, so check one level at a time.
    level = deepest = 1
    while level <= deepest:
        nesting, opened, end = 0, 0, at
        while nesting > 0 or end == at:
            inner, _, end = _token(data, end, stop)
            if inner < 0 or depth + nesting > MAX_NESTING:
                return -1, 0, 0
            if inner & 7 == GROUP:
                nesting += 1
                deepest = max(deepest, nesting)
                opened = inner if nesting == level else opened
            elif inner & 7 == GROUP_END:
                if nesting == level and inner != opened + 1:
                    return -1, 0, 0
                nesting -= 1
        level += 1
    return tag, start, end


@helper
def usual_field(data: Bytes, at: int, stop: int) -> tuple[int, int, int]:
    """Like `field`, but only for one with a tag of one byte and a length of one or two. Else it is (-1, stop, stop).

    Three bytes past `stop` must be readable; a frame's CRC sees to that.
    """
    tag, length, start = load8(data, at), load8(data, at + 1), at + 2
    if length > 127:
        high = load8(data, start)
        length = (length & 127 | high << 7) if high < 128 else stop
        start += 1
    if tag & 0x87 == DELIMITED and tag > 7 and start + length <= stop:
        return tag, start, start + length
    return -1, stop, stop


@helper
def field(data: Bytes, at: int, stop: int, depth: int) -> tuple[int, int, int]:
    """The tag of the field at `at`, and the start and end of its content. The tag is -1 if it is malformed.

    `depth` counts the messages around it.
    """
    found = usual_field(data, at, stop)
    return found if found[0] >= 0 else _any_field(data, at, stop, depth)
