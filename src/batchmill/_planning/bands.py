"""Dividing lengths into bands. All arithmetic is in integers, so every machine gets the same bands.

Each function returns cuts: the ascending lengths at which a new band starts. The cuts 5 and 10 make the bands 0-4, 5-9
and 10 upwards. A band grows one length at a time, until its examples would be padded too much: with 900 examples of
length 100 and 5 each of 101 to 120, the first might get a band to itself while the sparse rest share one.

Released orders depend on every constant here.
"""

from __future__ import annotations

from collections.abc import Callable

from .census import Histogram

LEVELS = 128  # Each level has coarser bands than the one before, and the last has a single band.
_ENOUGH_EXAMPLES = 34_000  # Up to about here, a larger dataset has fuller bands. Beyond it, it has more of them.
_PADDING_SCALE = 1000  # With the above, this gives about 3% padding on text.
_NARROWEST = 8  # A band's least width at level 0, in parts of its length,
_PARTS = 400  # out of this many.


def _greedy(histogram: Histogram, too_wide: Callable[[int, int, int], bool]) -> list[int]:
    """Grow each band until `too_wide(width, examples, length)` would hold."""
    cuts, low, examples = [], 0, 0
    for length, count in zip(*(array.tolist() for array in histogram), strict=True):
        if examples and too_wide(length - low + 1, examples + count, length):
            cuts.append(length)
            examples = 0
        low = low if examples else length
        examples += count
    return cuts


def bucket_cuts(histogram: Histogram, level: int) -> list[int]:
    """Bands for padded batches: at least 2% wide, and wider where examples are sparse or short.

    Narrow bands pad little, but make the same examples meet in every epoch. Padding costs in proportion to
    width x examples, and repeated meetings to the square of a batch's rows, so to 1 / length^2. Their sum is least
    when width^2 x examples x length is the same for all bands. Small datasets are allowed up to about twice
    the usual padding, and large ones get less.
    """
    lengths, counts = histogram
    examples, tokens = max(1, int(counts.sum())), int(lengths @ counts)
    # The cost that a band may have is in units of the mean length cubed, and doubles every second level.
    allowed = min(_ENOUGH_EXAMPLES, examples * 3 // 4 + 1) * 2 ** (level // 2)
    most, scale = allowed * tokens**3, _PADDING_SCALE * examples**3

    def too_wide(width: int, count: int, length: int) -> bool:
        return _PARTS * width > (_NARROWEST + level) * length and width**2 * count * length * scale > most

    return _greedy(histogram, too_wide)


def packing_cuts(histogram: Histogram, level: int, features: int) -> list[int]:
    """Bands for packing, which loses each example's gap to the top of its band. Level 0 is exact."""
    most = (4 + level % 4) << level // 4 if level else 0  # 5 6 7 8 10 12 14 16 20 ...: about a fifth more each level
    if features == 1:
        return _greedy(histogram, lambda width, count, length: 4 * width * count > most)
    return _greedy(histogram, lambda width, count, length: 64 * width**2 * count > most * length)


def optimal_tops(histogram: Histogram, bands: int) -> list[int]:
    """The greatest lengths of at most `bands` bands, such that padding each band to its top pads least.

    With cost[i] for the first i lengths in one band fewer, the next is min(cost[i] + length[j] x (seen[j] - seen[i])).
    That is a lower envelope of lines whose slopes and queries are both in order, so each round is linear.
    """
    lengths: list[int] = histogram[0].tolist()
    if len(lengths) <= bands:
        return lengths
    seen = [0, *histogram[1].cumsum().tolist()]
    cost = [0, *(length * count for length, count in zip(lengths, seen[1:], strict=True))]
    starts = [[0] * len(cost)]
    for _ in range(bands - 1):
        hull: list[int] = []
        head, better, start = 0, [0], [0]
        for j, length in enumerate(lengths):
            while len(hull) - head > 1:
                a, b = hull[-2:]
                if (cost[j] - cost[b]) * (seen[b] - seen[a]) > (cost[b] - cost[a]) * (seen[j] - seen[b]):
                    break
                hull.pop()
            hull.append(j)
            while head + 1 < len(hull):
                a, b = hull[head : head + 2]
                if cost[b] - cost[a] > length * (seen[b] - seen[a]):
                    break
                head += 1
            start.append(hull[head])
            better.append(cost[start[-1]] + length * (seen[j + 1] - seen[start[-1]]))
        cost = better
        starts.append(start)
    tops, end = [], len(lengths)
    for start in reversed(starts):
        if end:
            tops.append(lengths[end - 1])
            end = start[end]
    return tops[::-1]
