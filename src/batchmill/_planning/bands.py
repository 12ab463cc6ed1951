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


def _grown_bands(histogram: Histogram, too_wide: Callable[[int, int, int], bool]) -> list[int]:
    """The cuts of bands that each grow until `too_wide(width, examples, greatest length)` would hold."""
    lengths, counts = histogram
    cuts = []
    shortest = 0  # in the band that is growing
    examples = 0
    for length, count in zip(lengths.tolist(), counts.tolist(), strict=True):
        if examples and too_wide(length - shortest + 1, examples + count, length):
            cuts.append(length)
            examples = 0
        if not examples:
            shortest = length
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
    all_examples = max(1, int(counts.sum()))
    all_tokens = int(lengths @ counts)
    # The cost that a band may have is in units of the mean length cubed, and doubles every second level.
    allowed = min(_ENOUGH_EXAMPLES, all_examples * 3 // 4 + 1) * 2 ** (level // 2)
    # The mean is tokens / examples. To stay in integers, each of those goes to one side of the comparison.
    most_cost: int = allowed * all_tokens**3
    cost_scale = _PADDING_SCALE * all_examples**3

    def too_wide(width: int, examples: int, length: int) -> bool:
        if _PARTS * width <= (_NARROWEST + level) * length:
            return False
        cost = width**2 * examples * length * cost_scale
        return cost > most_cost

    return _grown_bands(histogram, too_wide)


def packing_cuts(histogram: Histogram, level: int, features: int) -> list[int]:
    """Bands for packing, which loses each example's gap to the top of its band. Level 0 is exact."""
    most_cost = 0
    if level:
        doublings, quarters = divmod(level, 4)
        most_cost = (4 + quarters) << doublings  # 5 6 7 8 10 12 14 16 20 ...: about a fifth more each level
    if features == 1:
        return _grown_bands(histogram, lambda width, examples, length: 4 * width * examples > most_cost)
    return _grown_bands(histogram, lambda width, examples, length: 64 * width**2 * examples > most_cost * length)


def optimal_tops(histogram: Histogram, bands: int) -> list[int]:
    """The greatest lengths of at most `bands` bands, such that padding each band to its top pads least.

    It finds the best single band for the first n distinct lengths, for every n, and then adds one band at a time.
    """
    lengths: list[int] = histogram[0].tolist()
    if len(lengths) <= bands:
        return lengths
    before = [0, *histogram[1].cumsum().tolist()]  # the examples that have one of the first n lengths
    cost = [0]  # their tokens, with padding
    for length, examples in zip(lengths, before[1:], strict=True):
        cost.append(length * examples)
    starts_by_band = [[0] * len(cost)]
    for _ in range(bands - 1):
        cost, starts = _with_one_more_band(lengths, before, cost)
        starts_by_band.append(starts)

    tops = []
    end = len(lengths)
    for starts in reversed(starts_by_band):
        if end:
            tops.append(lengths[end - 1])
            end = starts[end]
    return tops[::-1]


def _with_one_more_band(lengths: list[int], before: list[int], cost: list[int]) -> tuple[list[int], list[int]]:
    """For the first n lengths, for every n: the least cost with one more band, and where that last band starts.

    A last band from length i to length j costs cost[i] + lengths[j] x (before[j + 1] - before[i]) in all. For each i,
    that is a line in lengths[j]. Slopes and lengths both come in order, so it is enough to keep the lines that can
    still be the lowest, and the time is linear.
    """
    new_cost = [0]
    starts = [0]
    lines: list[int] = []  # each by its i
    lowest = 0  # The lines before this one are beaten for good.
    for newest, length in enumerate(lengths):
        while len(lines) - lowest > 1:  # Drop the last line if it is nowhere below both its neighbours.
            previous, last = lines[-2:]
            newest_overtakes = (cost[newest] - cost[last]) * (before[last] - before[previous])
            last_overtakes = (cost[last] - cost[previous]) * (before[newest] - before[last])
            if newest_overtakes > last_overtakes:
                break
            lines.pop()
        lines.append(newest)
        while lowest + 1 < len(lines):  # Move on while the next line is no higher at this length.
            current, following = lines[lowest : lowest + 2]
            if cost[following] - cost[current] > length * (before[following] - before[current]):
                break
            lowest += 1
        start = lines[lowest]
        starts.append(start)
        new_cost.append(cost[start] + length * (before[newest + 1] - before[start]))
    return new_cost, starts
