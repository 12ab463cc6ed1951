"""Keyed permutations that are computed one position at a time, so that an epoch's order needs no memory.

Saved loader states and built datasets depend on every bit of this. Golden tests pin it.
"""

from __future__ import annotations

from .codes import Bytes, Ints, Shorts
from .intrinsics import helper, kernel, shift_right, stack_ints, store32, store64

_GOLDEN = 0x9E3779B97F4A7C15 - (1 << 64)
_MIX = 0xD6E8FEB86659FD93 - (1 << 64)


@helper
def mix(value: int) -> int:
    value *= _GOLDEN
    return int((value ^ shift_right(value, 32)) * _MIX)


@helper
def _bits(size: int) -> int:
    """The network's width. Very narrow ones give some orders far more often than others."""
    bits = 6
    while 1 << bits < size:
        bits += 1
    return bits


@helper
def _network(position: int, bits: int, key: int) -> int:
    """A six-round Feistel network over `bits` bits."""
    low_bits = bits >> 1
    high_bits = bits - low_bits
    low_mask, high_mask = (1 << low_bits) - 1, (1 << high_bits) - 1
    low, high = position & low_mask, position >> low_bits
    for turn in range(3):
        low = (low + shift_right(mix(key + (high << 3) + 2 * turn), 64 - low_bits)) & low_mask
        high = (high + shift_right(mix(key + (low << 3) + 2 * turn + 1), 64 - high_bits)) & high_mask
    return high << low_bits | low


@helper
def _permute(positions: Ints, size: int, key: int, waiting: Ints) -> None:
    """Apply the network to each position until it is below `size`.

    That goes in rounds over those that are still `waiting`. With no branch on a result, the processor works on
    several at once.
    """
    bits = _bits(size)
    for start in range(0, len(positions), len(waiting)):
        count = min(len(waiting), len(positions) - start)
        for i in range(count):
            waiting[i] = start + i
        while count:
            left = 0
            for i in range(count):
                at = waiting[i]
                positions[at] = position = _network(positions[at], bits, key)
                waiting[left] = at
                left += position >= size
            count = left


@kernel
def permute(positions: Ints, size: int, key: int) -> int:
    """Replace each position, all below `size`, with its image under the permutation that `key` selects."""
    _permute(positions, size, key, stack_ints())
    return 0


@kernel
def draw(
    cell_of: Ints, cursors: Ints, before: Ints, edges: Ints, first: Ints, lows: Ints, highs: Ints, key: int, out: Ints
) -> int:
    """Find which members of their cells the deliveries from `lows[b]` to `highs[b]` are, for each batch b.

    The first three arrays are those of `Picks`. `first[b]` is the pick that holds `lows[b]`. `out` gets positions
    in the list of members, where cell c starts at `edges[c]`. A `key` of 0 leaves them in order. The result is -1 if
    a cursor is outside its cell.
    """
    count, waiting = 0, stack_ints()
    for batch in range(len(lows)):
        pick, at = first[batch], lows[batch]
        while at < highs[batch]:
            cell, stop = cell_of[pick], min(highs[batch], before[pick + 1])
            base, size = edges[cell], edges[cell + 1] - edges[cell]
            own, cursor = out[count : count + stop - at], cursors[pick] + at - before[pick]
            if cursor < 0 or cursor + len(own) > size:
                return -1
            for i in range(len(own)):
                own[i] = cursor + i
            if key:
                _permute(own, size, mix(key ^ mix(cell + 1)), waiting)
            for i in range(len(own)):
                own[i] += base
            pick, at, count = pick + 1, stop, count + len(own)
    return count


@kernel
def advance(cell_of: Ints, before: Ints, cell_cursors: Ints, cursors: Ints) -> int:
    """Move the cells' cursors through the picks, and note in `cursors` where each pick found its own."""
    for pick in range(len(cell_of)):
        cursors[pick] = cell_cursors[cell_of[pick]]
        cell_cursors[cell_of[pick]] += before[pick + 1] - before[pick]
    return 0


@kernel
def find_templates(units: Ints, first_units: Ints, first_templates: Ints) -> int:
    """Replace each unit with its template. Block b starts at `first_units[b]`, and goes round its own templates."""
    for i in range(len(units)):
        low, high = 0, len(first_units) - 1
        while high - low > 1:
            middle = (low + high) >> 1
            low, high = (middle, high) if first_units[middle] <= units[i] else (low, middle)
        size = first_templates[low + 1] - first_templates[low]
        units[i] = first_templates[low] + (units[i] - first_units[low]) % size
    return 0


@kernel
def group(labels: Shorts, first: int, cursors: Ints, edges: Ints, members: Bytes, itemsize: int) -> int:
    """A counting sort of the examples from `first` on. Label c fills `members` from `cursors[c]` to `edges[c + 1]`.

    Higher labels are left out. The result is -1 if one has more examples than room.
    """
    for i in range(len(labels)):
        label = labels[i]
        if label < len(cursors):
            if cursors[label] == edges[label + 1]:
                return -1
            if itemsize == 4:
                store32(members, 4 * cursors[label], first + i)
            else:
                store64(members, 8 * cursors[label], first + i)
            cursors[label] += 1
    return 0


@kernel
def refine(labels: Shorts, lengths: Ints, bands: Ints, rows: Ints, table: Shorts, count: int, most: int) -> int:
    """Split each label by its lengths' bands. New labels are numbered as they come, from `count`; return how many.

    `table[rows[label] + band]` is 1 more than the new label, or 0 so far. Lengths past the end of `bands` are in the
    last, and labels past the end of `rows` stay. The result is -1 if there would be more than `most`.
    """
    for i in range(len(labels)):
        if labels[i] < len(rows):
            key = rows[labels[i]] + bands[min(lengths[i], len(bands) - 1)]
            if table[key] == 0:
                if count == most:
                    return -1
                count += 1
                table[key] = count
            labels[i] = table[key] - 1
    return count
