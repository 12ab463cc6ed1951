"""Packing examples into rows, knowing only how many there are of each size."""

from __future__ import annotations

from .codes import Ints, Shorts, Table
from .intrinsics import helper, kernel

_CANDIDATES = 8  # random examples compared for each place in a row
_PAIRS = 24  # ways tried of closing a row with two examples


@helper
def _fit(sizes: Table, cell: int, room: Ints) -> int:
    """How uneven the features' room would be with `cell` added, or -1 if it would not fit."""
    least = most = room[0] - sizes[cell, 0]
    for feature in range(1, len(room)):
        left = room[feature] - sizes[cell, feature]
        least, most = min(least, left), max(most, left)
    return -1 if least < 0 else int(most - least)


@helper
def _move(sizes: Table, cell: int, room: Ints, counts: Ints, change: int) -> None:
    counts[cell] -= change
    for feature in range(len(room)):
        room[feature] -= change * sizes[cell, feature]


@helper
def _largest_fit(sizes: Table, totals: Ints, counts: Ints, room: Ints, space: int) -> int:
    low, high = 0, len(totals)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if totals[middle] > space else (low, middle)
    for cell in range(low, len(totals)):
        if counts[cell] and _fit(sizes, cell, room) >= 0:
            return cell
    return -1


@kernel
def pack(
    sizes: Table, totals: Ints, counts: Ints, deck: Ints, capacity: Ints, most: int, room: Ints, out: Shorts, ends: Ints
) -> int:
    """Use up `counts`, write each row's cells to `out` and its end to `ends`, and return the number of rows.

    `sizes` has a row for each cell and a column for each feature, scaled so that every `capacity` is about the
    same. Cells are in descending order of `totals`, their sums, which are positive. `deck` holds each cell
    `counts` times, shuffled. A row takes at `most` so many. `room` is scratch.

    A row starts with the longest example left. It takes random ones, so that it mixes long and short, until
    one or two more can fill it almost exactly.
    """
    rows = used = longest = top = 0
    typical = 2 * totals[len(totals) // 2]
    if len(deck):
        typical = 0
        for i in range(len(deck)):
            typical += 2 * totals[deck[i]]
        typical //= len(deck)
    while used < len(deck):
        while counts[longest] == 0:
            longest += 1
        space = 0
        for feature in range(len(room)):
            room[feature] = capacity[feature]
            space += capacity[feature]
        cell, first = longest, used
        while cell >= 0:
            _move(sizes, cell, room, counts, 1)
            space -= totals[cell]
            out[used] = cell
            used += 1
            if used - first == most:
                break
            if used - first + 1 == most:
                cell = _largest_fit(sizes, totals, counts, room, space)
                continue
            closing = space < typical
            cell = _largest_fit(sizes, totals, counts, room, space) if closing else -1
            best = space - totals[cell] if cell >= 0 else 1 << 62
            tries = 0
            while tries < (_PAIRS if closing else _CANDIDATES) and best > 0:
                tries += 1
                top = top + 1 if top + 1 < len(deck) else 0
                other = deck[top]
                score = _fit(sizes, other, room) if counts[other] else -1
                if score < 0 or (not closing and 2 * (space - totals[other]) < typical):
                    continue
                if closing:
                    _move(sizes, other, room, counts, 1)
                    last = _largest_fit(sizes, totals, counts, room, space - totals[other])
                    _move(sizes, other, room, counts, -1)
                    score = space - totals[other] - (totals[last] if last >= 0 else 0)
                if score < best:
                    cell, best = other, score
            if cell < 0 and not closing:
                cell = _largest_fit(sizes, totals, counts, room, space)
        ends[rows] = used
        rows += 1
    return rows
