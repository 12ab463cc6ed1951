"""Where examples lie in batches, and the copying and padding that put them there.

Batches are filled several at a time, end to end in one flat array for each feature. Starts count elements: the
entries along a feature's first axis.
"""

from __future__ import annotations

from .codes import Bytes, Ints, Words
from .intrinsics import copy, helper, kernel, load32, load64, prefetch, store32, store64, zero
from .streaming import finish_streaming, stream_steps


@kernel
def place(takes: Ints, row_of: Ints, bounds: Ints, rows: Ints, multiple: int, widths: Ints, starts: Ints) -> int:
    """Set each example's start, and return the elements in all batches.

    Batch b has `rows[b]` rows, and the examples from `bounds[b]` to `bounds[b + 1]`. Neighbours with the same
    `row_of` share a row. A negative width becomes that of the longest example, rounded up to `multiple`.
    The result is -1 if a row would overflow.
    """
    base = 0
    for batch in range(len(rows)):
        first, last, width = bounds[batch], bounds[batch + 1], widths[batch]
        if width < 0:
            width = 0 if last > first else 1
            for i in range(first, last):
                width = max(width, takes[i])
            width = widths[batch] = (width + multiple - 1) // multiple * multiple
        row, at = -1, 0
        for i in range(first, last):
            if row_of[i] != row:
                row = row_of[i]
                at = base + row * width
            starts[i] = at
            at += takes[i]
            if at > base + (row + 1) * width:
                return -1
        base += rows[batch] * width
    return base


@kernel
def pad_gaps(out: Bytes, starts: Ints, takes: Ints, element_bytes: int, pattern: Bytes) -> int:
    """Fill what lies between the examples with copies of `pattern`, or zeros if it is empty."""
    at = 0
    for i in range(len(starts) + 1):
        size = (starts[i] * element_bytes if i < len(starts) else len(out)) - at
        if size and len(pattern):
            copy(out, at, pattern, 0, len(pattern))
            done = len(pattern)
            while done < size:
                copy(out, at + done, out, at, min(done, size - done))
                done *= 2
        elif size:
            zero(out, at, size)
        if i < len(starts):
            at = (starts[i] + takes[i]) * element_bytes
    return 0


@kernel
def copy_spans(out: Bytes, starts: Ints, source: Bytes, origins: Ints, takes: Ints, element_bytes: int) -> int:
    """Copy `takes[i]` elements from `origins[i]` in `source` to `starts[i]` in `out`."""
    for i in range(len(starts)):
        if i + 12 < len(starts):
            ahead = origins[i + 12] * element_bytes
            prefetch(source, ahead)
            if element_bytes * takes[i + 12] > 8:
                prefetch(source, ahead + 64)
                prefetch(source, ahead + 127)
        at, origin, size = starts[i] * element_bytes, origins[i] * element_bytes, takes[i] * element_bytes
        if size == 8:
            store64(out, at, load64(source, origin))
        elif size == 4:
            store32(out, at, load32(source, origin))
        else:
            copy(out, at, source, origin, size)
    return 0


@kernel
def mark_segments(starts: Ints, takes: Ints, row_of: Ints, bounds: Ints, ids: Words, positions: Words) -> int:
    """Write each example's number in its row, counted from 1, and the positions inside it. Padding gets zeros."""
    at = 0
    for batch in range(len(bounds) - 1):
        row, segment = -1, 0
        for i in range(bounds[batch], bounds[batch + 1]):
            segment = segment + 1 if row_of[i] == row else 1
            row, start = row_of[i], starts[i]
            _clear(ids[at:start], positions[at:start])
            at = start + takes[i]
            stream_steps(ids[start:at], segment, 0)
            stream_steps(positions[start:at], 0, 1)
    _clear(ids[at:], positions[at:])
    finish_streaming()
    return 0


@helper
def _clear(ids: Words, positions: Words) -> None:
    for k in range(len(ids)):
        ids[k] = positions[k] = 0
