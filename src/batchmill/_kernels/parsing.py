"""The Example and SequenceExample messages. One walk serves indexing, which counts, and filling, which stores.

An Example is a SequenceExample with no feature lists, so both are read alike:

    record { 1: map of Feature, 2: map of FeatureList }     map { 1: entry { 1: name, 2: value } }
    FeatureList { 1: Feature }     Feature { one of 1: bytes, 2: floats, 3: int64s }     list { 1: value }

As in protobuf, any field may repeat: messages merge, lists join, and the last name, entry or kind wins.
"""

from __future__ import annotations

from . import codes
from .codes import HEADER, MALFORMED, NO_KIND, OK, Bytes, Ints, Table, Words
from .crc import masked_crc, payload_length
from .features import Sink, read_entry, read_list
from .intrinsics import bytes_at, helper, ints_at, kernel, load8, load32, prefetch, rare
from .names import find_name, next_name
from .wire import FIRST, SECOND, THIRD, field, usual_field

_AT = codes.SinkRow(*range(len(codes.SinkRow._fields)))  # the columns of `sinks`
_AHEAD = 4  # records to prefetch


@helper
def _sink(sinks: Table, feature: int, record: int, records: int) -> Sink:
    mode, itemsize, to, room = sinks[feature, _AT.mode], sinks[feature, _AT.itemsize], 0, 0
    if mode != codes.COUNT:
        to = ints_at(sinks[feature, _AT.starts], records)[record] * sinks[feature, _AT.element_values] * itemsize
        room = ints_at(sinks[feature, _AT.takes], records)[record] * sinks[feature, _AT.element_values]
    out = bytes_at(sinks[feature, _AT.out], sinks[feature, _AT.out_bytes])
    return mode, out, to, room, itemsize, sinks[feature, _AT.least], sinks[feature, _AT.most]


@rare
def _indexed_items(sinks: Table, feature: int, record: int, numbers: Ints) -> int:
    number = record if sinks[feature, _AT.lengths_are_gathered] else numbers[record]
    size, steps = sinks[feature, _AT.lengths_itemsize], 0
    length = bytes_at(sinks[feature, _AT.lengths] + number * sinks[feature, _AT.lengths_stride], size)
    for byte in range(size):
        steps |= load8(length, byte) << 8 * byte
    return int(steps * sinks[feature, _AT.element_values])


@helper
def _check_filled(sinks: Table, found: Table, feature: int, record: int, numbers: Ints) -> int:
    """Whether the record had what the index promised. Then clear `found` for the next."""
    kind, count, size = found[3 * feature, 0], found[3 * feature + 1, 0], found[3 * feature + 2, 0]
    found[3 * feature + 1, 0] = found[3 * feature + 2, 0] = 0
    if size < 0:
        return codes.OUT_OF_RANGE
    width = sinks[feature, _AT.width]
    if width and (kind & codes.UNEVEN or size * width != count):
        return codes.STALE
    if sinks[feature, _AT.mode] == codes.TO_WIDTHS:
        count = size
    elif count and kind & codes.KIND_BITS != sinks[feature, _AT.kind]:
        return codes.STALE
    room = ints_at(sinks[feature, _AT.takes], len(numbers))[record] * sinks[feature, _AT.element_values]
    if count == room or (count > room and count == _indexed_items(sinks, feature, record, numbers)):
        return OK
    return codes.STALE


@helper
def _usual_entry(data: Bytes, at: int, stop: int) -> tuple[int, int, int, int]:
    """For an entry as serialisers write it, with a name and then one list: the name's start and end, the list's kind,
    and where its fields start. For any other, the kind is NO_KIND.
    """
    name_tag, name, name_end = usual_field(data, at, stop)
    value_tag, value, value_end = usual_field(data, name_end, stop)
    list_tag, values, list_end = usual_field(data, value, stop)
    is_usual = name_tag == FIRST and value_tag == SECOND and value_end == list_end == stop and 0 < list_tag <= THIRD
    return name, name_end, list_tag >> 3 if is_usual else NO_KIND, values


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


@helper
def _prefetch_frame(data: Bytes, start: int, stop: int) -> None:
    last = min(stop, start + 1024) + 63
    while start < last:
        prefetch(data, start)
        start += 64


@rare
def _log(log: Table, rows: int, sinks: Table, record: int, feature: int, entry: tuple[int, int, int]) -> int:
    """Add a row, or replace the one that this record already has for the feature. Return the rows in use."""
    row = sinks[feature, _AT.logged_at] - 1
    if row < 0 or log[row, 0] != record:
        row, rows = rows, rows + 1
    sinks[feature, _AT.logged_at] = row + 1
    log[row, 0], log[row, 1] = record, feature
    log[row, 2], log[row, 3], log[row, 4] = entry
    return rows


@kernel
def parse(
    data: Bytes,
    starts: Ints,
    stops: Ints,
    numbers: Ints,
    crcs: Words,
    words: Ints,
    slots: Table,
    sinks: Table,
    found: Table,
    log: Table,
    new_names: Table,
    report: Ints,
) -> int:
    """Parse the frames that lie between `starts` and `stops`, and return a status.

    To index, pass sound frames, and no `numbers` or `crcs`. Every entry is checked. `found`, zeroed, has three rows
    (kind, count, size) for each of the first features, and a column for each record. The other features may be rare,
    so each time that one occurs it gets a row in `log`: record, feature, kind, count, size. A record with names that
    are not in `slots` gives NEW_NAME, and `new_names` gets their starts, ends and `is_list`.

    To fill, pass the records' `numbers` in the dataset and their `crcs`. Each must agree with the index in its CRC,
    kinds and lengths. `sinks` has a `SinkRow` for each feature, `found` one column, and `log` and `new_names` no rows.

    `report`, zeroed, gets the record and the feature that failed, and the rows used in `new_names` and in `log`.
    """
    records, filling = len(starts), len(crcs) > 0
    for record in range(records):
        report[0] = record
        column, at = (0 if filling else record), starts[record]
        if filling:
            if record + _AHEAD < records:
                _prefetch_frame(data, starts[record + _AHEAD], stops[record + _AHEAD])
            status = _check_frame(data, at, stops[record] - at, crcs[record])
            if status != OK:
                return status
        elif report[3] + len(sinks) > len(log):
            return codes.LOG_FULL
        stop = at + HEADER + load32(data, at)
        at += HEADER
        while at < stop:
            tag, end, at = field(data, at, stop, 0)
            if tag < 0:
                return MALFORMED
            is_list = (tag >> 3) - 1
            while (tag == FIRST or tag == SECOND) and end < at:
                inner, start, end = field(data, end, at, 1)
                if inner < 0:
                    return MALFORMED
                if inner != FIRST:
                    continue
                name, name_end, kind, values = _usual_entry(data, start, end)
                is_usual, status, rest = kind != NO_KIND and not is_list, OK, start
                while True:  # The last name counts, but all must be UTF-8, which the caller checks.
                    if not is_usual:
                        name, name_end, rest, status = next_name(data, rest, end, status)
                    if status == MALFORMED:
                        return MALFORMED
                    feature = find_name(data, name, name_end, is_list, words, slots)
                    if feature < 0 and report[2] < len(new_names):
                        new_names[report[2], 0], new_names[report[2], 1] = name, name_end
                        new_names[report[2], 2] = is_list
                        report[2] += 1
                    if is_usual or rest == end:
                        break
                if feature < 0 or (filling and status != OK):
                    continue
                sink = _sink(sinks, feature, record, records)
                if is_usual:
                    count, size = read_list(data, values, end, kind, 0, sink, 4)
                else:
                    kind, count, size = read_entry(data, start, end, is_list, sink)
                if count < 0:
                    return MALFORMED
                if status == OK and 3 * feature >= len(found):
                    report[3] = _log(log, report[3], sinks, record, feature, (kind | codes.PRESENT, count, size))
                elif status == OK:
                    found[3 * feature, column] = kind | codes.PRESENT
                    found[3 * feature + 1, column] = count
                    found[3 * feature + 2, column] = size
        if report[2]:
            return codes.NEW_NAME
        for feature in range(len(sinks) if filling else 0):
            status = _check_filled(sinks, found, feature, record, numbers)
            if status != OK:
                report[1] = feature
                return status
    return OK
