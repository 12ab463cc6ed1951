"""Keyed permutations that are computed one position at a time, so that an epoch's order needs no memory.

Saved loader states and built datasets depend on every bit of this. Golden tests pin it.
"""

from __future__ import annotations

from .codes import Ints, Shorts, Words
from .intrinsics import helper, kernel, shift_right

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
def _permuted(position: int, size: int, bits: int, key: int) -> int:
    """A six-round Feistel network over `bits` bits, applied until the result is below `size`."""
    low_bits = bits >> 1
    high_bits = bits - low_bits
    low_mask, high_mask = (1 << low_bits) - 1, (1 << high_bits) - 1
    while True:
        low, high = position & low_mask, position >> low_bits
        for turn in range(3):
            low = (low + shift_right(mix(key + (high << 3) + 2 * turn), 64 - low_bits)) & low_mask
            high = (high + shift_right(mix(key + (low << 3) + 2 * turn + 1), 64 - high_bits)) & high_mask
        position = high << low_bits | low
        if position < size:
            return position


@kernel
def permute(positions: Ints, size: int, key: int) -> int:
    """Replace each position, all below `size`, with its image under the permutation that `key` selects."""
    bits = _bits(size)
    for i in range(len(positions)):
        positions[i] = _permuted(positions[i], size, bits, key)
    return 0


@kernel
def draw(
    cell_of: Ints, cursors: Ints, before: Ints, edges: Ints, first: Ints, lows: Ints, highs: Ints, key: int, out: Ints
) -> int:
    """Find which members of their cells the deliveries from `lows[b]` to `highs[b]` are, for each batch b.

    The first three arrays are those of `Picks`. `first[b]` is the pick that holds `lows[b]`. `out` gets positions
    in the list of members, where cell c starts at `edges[c]`. A `key` of 0 leaves them in order.
    """
    count = 0
    for batch in range(len(lows)):
        pick, at = first[batch], lows[batch]
        while at < highs[batch]:
            cell, stop = cell_of[pick], min(highs[batch], before[pick + 1])
            base, size = edges[cell], edges[cell + 1] - edges[cell]
            bits, cell_key, shift = _bits(size), mix(key ^ mix(cell + 1)), cursors[pick] - before[pick]
            for cursor in range(at + shift, stop + shift):
                out[count] = base + (_permuted(cursor, size, bits, cell_key) if key else cursor)
                count += 1
            pick, at = pick + 1, stop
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
def group(labels: Shorts, cursors: Ints, members: Words) -> int:
    """A counting sort. `cursors[c]` is where label c starts in `members`; higher labels are left out."""
    for i in range(len(labels)):
        label = labels[i]
        if label < len(cursors):
            members[cursors[label]] = i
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
