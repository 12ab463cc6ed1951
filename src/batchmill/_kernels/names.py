"""Finding a map entry's name, and that name's number in a hash table."""

from __future__ import annotations

from .codes import MALFORMED, NAME_FACTOR, UNMAPPED, Bytes, Ints, Table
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
def next_name(data: Bytes, at: int, stop: int, status: int) -> tuple[int, int, int, int]:
    """Walk a map entry up to its second name. Return the first one's start and end, where it stopped, and a status.

    The status becomes MALFORMED, or UNMAPPED at an unknown field, for which the protobuf runtime leaves the entry out.
    """
    start, end, is_named = at, at, False
    while at < stop:
        tag, content, following = field(data, at, stop, 2)
        if tag < 0:
            return start, end, stop, MALFORMED
        if tag == FIRST:
            if is_named:
                break
            start, end, is_named = content, following, True
        elif tag != SECOND:
            status = UNMAPPED
        at = following
    return start, end, at, status
