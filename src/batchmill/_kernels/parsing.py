"""The Example and SequenceExample messages. One walk serves indexing, which counts, and filling, which stores.

An Example is a SequenceExample with no feature lists, so both are read alike:

    record { 1: map of Feature, 2: map of FeatureList }     map { 1: entry { 1: name, 2: value } }
    FeatureList { 1: Feature }     Feature { one of 1: bytes, 2: floats, 3: int64s }     list { 1: value }

As in protobuf, any field may repeat: messages merge, lists join, and the last name, entry or kind wins.
"""

from __future__ import annotations

from . import codes
from .codes import BYTES, FLOAT, HEADER, INT64, MALFORMED, NO_KIND, OK, Bytes, Ints, Table, Words
from .crc import masked_crc, payload_length
from .intrinsics import bytes_at, copy, helper, ints_at, kernel, load8, load32, prefetch, rare, store64
from .varints import count_varints, decode_varints, store
from .wire import DELIMITED, FIXED32, VARINT, field

_FIRST, _SECOND, _THIRD = 8 | DELIMITED, 16 | DELIMITED, 24 | DELIMITED
_AHEAD = 4  # records to prefetch

# Where a feature's values go: (mode, out, byte in out, room in items, itemsize, least, most).
Sink = tuple[int, Bytes, int, int, int, int, int]


@helper
def _read_list(data: Bytes, at: int, stop: int, kind: int, count: int, sink: Sink, depth: int) -> tuple[int, int]:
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
        if kind == INT64 and (tag == _FIRST or tag == 8 | VARINT):
            if mode == codes.TO_INTS:
                found = decode_varints(data, start, at, out, to + count * itemsize, room - count, itemsize, least, most)
                size = min(size, found)
                found = max(found, 0)
            else:
                found = count_varints(data, start, at)
            if found < 0:
                return -1, 0
            count += found
        elif kind == FLOAT and (tag == _FIRST or tag == 8 | FIXED32):
            if length & 3:
                return -1, 0
            if mode == codes.TO_FLOATS and count < room:
                copy(out, to + 4 * count, data, start, min(length, 4 * (room - count)))
            count += length >> 2
        elif kind == BYTES and tag == _FIRST:
            if mode == codes.TO_RAW and count < room:
                copy(out, to + count, data, start, min(length, room - count))
            elif mode == codes.TO_SPANS and count < room:
                store64(out, to + 16 * count, start)
                store64(out, to + 16 * count + 8, at)
            count += length if mode == codes.TO_RAW else 1
            size += length
    return count, size


@helper
def _read_feature(
    data: Bytes, at: int, stop: int, base: int, state: tuple[int, int, int], sink: Sink, depth: int
) -> tuple[int, int, int]:
    """Merge a Feature into `state`: its kind, and `_read_list`'s count and size. Its items start at `base`."""
    kind, count, size = state
    while at < stop and count >= 0:
        tag, start, at = field(data, at, stop, depth)
        if tag < 0:
            return kind, -1, 0
        if tag == _FIRST or tag == _SECOND or tag == _THIRD:
            if tag >> 3 != kind:
                kind, count, size = tag >> 3, base, 0
            count, added = _read_list(data, start, at, kind, count, sink, depth + 1)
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
        if tag == _FIRST:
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


@helper
def _find_name(data: Bytes, start: int, stop: int, is_list: int, names: Bytes, slots: Table) -> int:
    """A name's feature number, or -1. `slots` is a hash table of (feature, is_list, start, length)."""
    slot = masked_crc(data, start, stop)
    while True:
        slot &= len(slots) - 1
        feature, at, length = slots[slot, 0], slots[slot, 2], slots[slot, 3]
        if feature < 0:
            return -1
        if slots[slot, 1] == is_list and length == stop - start:
            same = 0
            while same < length and load8(names, at + same) == load8(data, start + same):
                same += 1
            if same == length:
                return int(feature)
        slot += 1


@helper
def _entry_name(data: Bytes, at: int, stop: int, passed: int) -> tuple[int, int, int, bool]:
    """Where a map entry's name starts and ends, a status, and whether a later name overrides it.

    It is the first name after byte `passed`. The status is OK, MALFORMED, or -1 for an entry with an unknown field,
    which the protobuf runtime keeps out of the map.
    """
    start, end, status, names = at, at, OK, 0
    while at < stop:
        tag, first, at = field(data, at, stop, 2)
        if tag < 0:
            return 0, 0, MALFORMED, False
        if tag == _FIRST and first > passed:
            start, end = (first, at) if names == 0 else (start, end)
            names += 1
        elif tag != _FIRST and tag != _SECOND:
            status = -1
    return start, end, status, names > 1


@helper
def _read_entry(data: Bytes, at: int, stop: int, is_list: int, sink: Sink) -> tuple[int, int, int]:
    state = (NO_KIND, 0, 0)
    while at < stop and state[1] >= 0:
        tag, start, at = field(data, at, stop, 2)
        if tag == _SECOND and is_list:
            state = _read_steps(data, start, at, state, sink)
        elif tag == _SECOND:
            state = _read_feature(data, start, at, 0, state, sink, 3)
    return state


@helper
def _sink(sinks: Table, feature: int, record: int, records: int) -> Sink:
    mode, address, size, starts, takes, per_step, itemsize, least, most = (
        sinks[feature, 0], sinks[feature, 1], sinks[feature, 2], sinks[feature, 3], sinks[feature, 4],
        sinks[feature, 5], sinks[feature, 6], sinks[feature, 7], sinks[feature, 8],
    )  # fmt: skip
    to = room = 0
    if mode > codes.COUNT:
        to = ints_at(starts, records)[record] * per_step * itemsize
        room = ints_at(takes, records)[record] * per_step
    return mode, bytes_at(address, size), to, room, itemsize, least, most


@helper
def _check_frame(data: Bytes, start: int, room: int, crc: int) -> int:
    length = payload_length(data, start) if room >= codes.FRAMING else -1
    if length < 0:
        return codes.BAD_LENGTH
    if length > room - codes.FRAMING:
        return codes.STALE
    stop = start + HEADER + length
    if load32(data, stop) != masked_crc(data, start + HEADER, stop):
        return codes.BAD_PAYLOAD
    return OK if load32(data, stop) == crc else codes.STALE


@kernel
def parse(
    data: Bytes,
    starts: Ints,
    stops: Ints,
    crcs: Words,
    names: Bytes,
    slots: Table,
    sinks: Table,
    found: Table,
    report: Ints,
) -> int:
    """Parse the frames that lie between `starts` and `stops`, and return a status.

    To index, pass sound frames and no `crcs`. Every entry is checked, and a name that is not in `slots` gives
    NEW_NAME. `found`, zeroed, gets three rows for each feature (kind, count, size) and a column for each record.

    To fill, pass the `crcs` from the index; each frame is checked against its own. `found` has one column.
    A row of `sinks` is a mode, the output's address and size, the addresses of each record's start and length
    there in steps, the items in a step, the item size, and the least and greatest value allowed.

    On failure `report` holds the record, the feature, and for NEW_NAME its `is_list`, start and end.
    """
    records, filling = len(starts), len(crcs) > 0
    for record in range(records):
        report[0] = record
        column, at = (0 if filling else record), starts[record]
        if filling:
            if record + _AHEAD < records:
                line = starts[record + _AHEAD]
                last = min(stops[record + _AHEAD], line + 1024) + 63
                while line < last:
                    prefetch(data, line)
                    line += 64
            status = _check_frame(data, at, stops[record] - at, crcs[record])
            if status != OK:
                return status
        stop = at + HEADER + load32(data, at)
        at += HEADER
        while at < stop:
            tag, entry, at = field(data, at, stop, 0)
            if tag < 0:
                return MALFORMED
            is_list = (tag >> 3) - 1
            while (tag == _FIRST or tag == _SECOND) and entry < at:
                inner, start, entry = field(data, entry, at, 1)
                if inner < 0:
                    return MALFORMED
                if inner != _FIRST:
                    continue
                name, feature, status, overridden = 0, -1, OK, True
                while overridden:  # Even a name that is overridden must be UTF-8, which the caller checks.
                    name, name_end, status, overridden = _entry_name(data, start, entry, name)
                    if status == MALFORMED:
                        return MALFORMED
                    feature = _find_name(data, name, name_end, is_list, names, slots)
                    if feature < 0 and not filling:
                        report[2], report[3], report[4] = is_list, name, name_end
                        return codes.NEW_NAME
                if feature < 0 or (filling and status != OK):
                    continue
                kind, count, size = _read_entry(data, start, entry, is_list, _sink(sinks, feature, record, records))
                if count < 0:
                    return MALFORMED
                if status == OK:
                    found[3 * feature, column] = kind | codes.PRESENT
                    found[3 * feature + 1, column] = count
                    found[3 * feature + 2, column] = size
        for feature in range(len(sinks) if filling else 0):
            report[1] = feature
            mode, room = sinks[feature, 0], ints_at(sinks[feature, 4], records)[record] * sinks[feature, 5]
            count, size = found[3 * feature + 1, 0], found[3 * feature + 2, 0]
            if size < 0:
                return codes.OUT_OF_RANGE
            if (size if mode == codes.TO_WIDTHS else count) < room:
                return codes.STALE
            found[3 * feature + 1, 0] = found[3 * feature + 2, 0] = 0
    return OK
