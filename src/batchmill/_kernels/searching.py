"""Finding the ranges that numbers lie in, the bytes of records, and the pieces of chunked rows."""

from __future__ import annotations

from .codes import Bytes, Ints, Table
from .intrinsics import helper, kernel, load32, load64, prefetch

_SEARCHED_TOGETHER = 256
_AHEAD = 24  # records or points to prefetch
_NEAR = 8


@kernel
def find_ranges(edges: Ints, points: Ints, out: Ints) -> int:
    """For each point, the last of the ascending `edges` that is not above it. The first must not be.

    Many searches take each halving together. With no branch on a result, the processor works on several at once.
    """
    for start in range(0, len(points), _SEARCHED_TOGETHER):
        own, found = points[start : start + _SEARCHED_TOGETHER], out[start : start + _SEARCHED_TOGETHER]
        for i in range(len(own)):
            found[i] = 0
        left = len(edges)
        while left > 1:
            half = left >> 1
            for i in range(len(own)):
                found[i] += half & ~(own[i] - edges[found[i] + half] >> 63)
            left -= half
    return 0


@kernel
def find_onward(edges: Ints, points: Ints, found: Ints) -> int:
    """As `find_ranges`, where each point lies in the range that `found` has already, or a few further on."""
    for i in range(len(points)):
        if i + _AHEAD < len(points):
            prefetch(edges, found[i + _AHEAD] + _NEAR)
        at = found[i]
        while at + _NEAR < len(edges) and edges[at + _NEAR] <= points[i]:
            at += _NEAR
        passed = 0
        for other in range(at + 1, min(at + _NEAR, len(edges))):  # This has no branch to mispredict.
            passed += edges[other] <= points[i]
        found[i] = at + passed
    return 0


@helper
def _entry(table: Bytes, itemsize: int, index: int) -> int:
    return load32(table, 4 * index) if itemsize == 4 else load64(table, 8 * index)


@kernel
def locate_records(
    firsts: Ints, table: Bytes, itemsize: int, records: Ints, which: Ints, offsets: Ints, bounds: Ints
) -> int:
    """Find each record's shard and offset, and its bounds when all are laid end to end.

    Shard s has the records from `firsts[s]` on. Its offsets, and then its size, are in `table` from `firsts[s] + s` on.
    """
    find_ranges(firsts, records, which)
    bounds[0] = 0
    for i in range(len(records)):
        if i + _AHEAD < len(records):
            prefetch(table, (records[i + _AHEAD] + which[i + _AHEAD]) * itemsize)
        offsets[i] = _entry(table, itemsize, records[i] + which[i])
        bounds[i + 1] = bounds[i] + _entry(table, itemsize, records[i] + which[i] + 1) - offsets[i]
    return 0


@kernel
def cut_ranges(sizes: Ints, offsets: Table, counts: Ints, examples: Ints, skips: Ints, lengths: Ints) -> int:
    """Turn the examples that ranges of tokens touch into the pieces that they hold, in place, without empty ones.

    Range r has `sizes[r]` tokens, in the next `counts[r]` of the `examples`. `offsets[r]` says where its first and its
    last token lie in their own. Return the number of pieces or, if range r does not add up, `-1 - r`.
    """
    taken = kept = 0
    for r in range(len(sizes)):
        first, last, left, first_kept = taken, taken + counts[r] - 1, sizes[r], kept
        if offsets[r, 1] >= lengths[last]:
            return -1 - r
        for i in range(first, last + 1):
            skip = offsets[r, 0] if i == first else 0
            length = (offsets[r, 1] + 1 if i == last else lengths[i]) - skip
            if length < 0:
                return -1 - r
            examples[kept], skips[kept], lengths[kept] = examples[i], skip, length
            kept, left = kept + (length > 0), left - length
        if left:
            return -1 - r
        counts[r], taken = kept - first_kept, last + 1
    return kept
