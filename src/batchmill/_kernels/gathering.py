"""Filling batches straight from mapped files, in one call for a run."""

from __future__ import annotations

from .codes import Bytes, Ints, Table
from .converting import convert_spans
from .files import gather, have_last_pages
from .intrinsics import bytes_at, copy, helper, kernel, prefetch

_AHEAD = 8  # spans to prefetch


@kernel
def join_spans(which: Ints, offsets: Ints, starts: Ints, counts: Ints, batches: Ints, size: int) -> int:
    """In place, make one span of those that follow each other both in a file and in a batch. Return how many are left.

    Span i has `counts[i]` values of `size` bytes, from byte `offsets[i]` of file `which[i]`, for place `starts[i]`.
    Batch b has the spans from `batches[b]` to `batches[b + 1]`.
    """
    kept = 0
    first = 0
    for batch in range(len(batches) - 1):
        stop = batches[batch + 1]
        for i in range(first, stop):
            last = kept - 1
            follows = (
                kept > batches[batch]
                and which[i] == which[last]
                and offsets[i] == offsets[last] + counts[last] * size
                and starts[i] == starts[last] + counts[last]
            )
            if follows:
                counts[last] += counts[i]
            elif counts[i]:
                which[kept] = which[i]
                offsets[kept] = offsets[i]
                starts[kept] = starts[i]
                counts[kept] = counts[i]
                kept += 1
        first = stop
        batches[batch + 1] = kept
    return kept


@helper
def _copy_held(mappings: Table, which: Ints, offsets: Ints, bounds: Ints, out: Bytes) -> None:
    for span in range(len(which)):
        if span + _AHEAD < len(which):
            prefetch(bytes_at(mappings[which[span + _AHEAD], 0], 0), offsets[span + _AHEAD])
        held = bytes_at(mappings[which[span], 0], mappings[which[span], 1])
        copy(out, bounds[span], held, offsets[span], bounds[span + 1] - bounds[span])


@kernel
def gather_values(
    files_in_memory: Table,
    are_all_held: int,
    files: Table,
    paths: Bytes,
    seen: Bytes,
    spans: Table,
    first: int,
    stop: int,
    conversion: Ints,
    scratch: Bytes,
    out: Bytes,
    out_start: int,
) -> int:
    """Copy the spans from `first` to `stop` into `out`, which begins at value `out_start`. Return whether it worked.

    The files are as for `gather_spans`. The rows of `spans` are as for `join_spans`, and then each span's first byte if
    all lay end to end; one more column closes that row. `conversion` has the last four arguments of `convert_spans`.
    A few spans at a time go through `scratch`, so that it stays in the processor's cache. Each must fit in it.
    """
    which, offsets, starts, counts, bounds = spans[0], spans[1], spans[2], spans[3], spans[4]
    size, sign, out_size, least = conversion[0], conversion[1], conversion[2], conversion[3]
    # These views begin before their arrays do, so that the places of all the spans serve as they are.
    all_out = bytes_at(out.ctypes.data - out_start * out_size, out_start * out_size + len(out))
    low = first
    while low < stop:
        high = low + 1
        while high < stop and bounds[high + 1] - bounds[low] <= len(scratch):
            high += 1
        read = bytes_at(scratch.ctypes.data - bounds[low], bounds[low] + len(scratch))
        if are_all_held:
            _copy_held(files_in_memory, which[low:high], offsets[low:], bounds[low:], read)
        elif not gather(files_in_memory, files, paths, which[low:high], offsets[low:], bounds[low:], read):
            return 0
        if convert_spans(all_out, starts[low:high], read, bounds[low:], counts[low:], size, sign, out_size, least) >= 0:
            return 0
        low = high
    return have_last_pages(files_in_memory, seen, which[first:stop])
