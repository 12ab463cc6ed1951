"""Finding a map entry's name, and that name's number in a hash table."""

from __future__ import annotations

from .codes import MALFORMED, NAME_FACTOR, OK, Bytes, Ints, Table
from .intrinsics import (
    helper,
    load64,
    rare,
    shift_right,
)
from .wire import FIRST, SECOND, field


@helper
def _word(data: Bytes, start: int, stop: int) -> int:
    """The last eight bytes from `start` to `stop`, or all if there are fewer. A frame's header precedes them."""
    return int(shift_right(load64(data, stop - 8), 8 * max(0, 8 - (stop - start))))


@helper
def find_name(data: Bytes, start: int, stop: int, is_list: int, words: Ints, slots: Table) -> int:
    """A name's feature number, or -1. `words` and `slots` are those of `_records.names.Names`."""
    mixed, end = 0, stop
    while end > start:
        mixed = (mixed ^ _word(data, start, end)) * NAME_FACTOR
        end -= 8
    slot = shift_right(mixed, 32) * len(slots) >> 32
    while True:
        slot &= len(slots) - 1
        feature, word = slots[slot, 0], slots[slot, 3]
        if feature < 0:
            return -1
        if slots[slot, 1] == is_list and slots[slot, 2] == stop - start:
            end = stop
            while end > start and words[word] == _word(data, start, end):
                word, end = word + 1, end - 8
            if end <= start:
                return int(feature)
        slot += 1


@rare
def entry_name(data: Bytes, at: int, stop: int, passed: int) -> tuple[int, int, int, bool]:
    """Where a map entry's name starts and ends, a status, and whether a later name overrides it.

    It is the first name after byte `passed`. The status is OK, MALFORMED, or -1 for an entry with an unknown field,
    which the protobuf runtime keeps out of the map.
    """
    start, end, status, names = at, at, OK, 0
    while at < stop:
        tag, first, at = field(data, at, stop, 2)
        if tag < 0:
            return 0, 0, MALFORMED, False
        if tag == FIRST and first > passed:
            start, end = (first, at) if names == 0 else (start, end)
            names += 1
        elif tag != FIRST and tag != SECOND:
            status = -1
    return start, end, status, names > 1
