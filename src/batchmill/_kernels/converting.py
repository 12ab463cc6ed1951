"""Copying integers from files' bytes into batches of another width."""

from __future__ import annotations

from .codes import SAME_TYPE, Bytes, Ints
from .intrinsics import bytes_at, copy, helper, kernel, load8, load16, load32, load64, prefetch, shift_right
from .streaming import finish_streaming, stream_widened, stream_widened_signed
from .varints import store

_AHEAD = 4  # spans to prefetch


@helper
def _convert(
    out: Bytes, at: int, source: Bytes, origin: int, count: int, size: int, sign: int, out_size: int, least: int
) -> int:
    """Return the bits that are set in any value less `least`. `sign` is the sign bit of a value, or 0."""
    bits = 0
    for k in range(count):
        start = origin + k * size
        if size == 8:
            value = load64(source, start)
        else:
            value = load32(source, start) if size == 4 else load16(source, start) if size == 2 else load8(source, start)
            value = (value ^ sign) - sign
        store(out, at + k * out_size, out_size, value)
        bits |= value - least
    return bits


@helper
def widen(out: Ints, source: Bytes, start: int, stop: int, conversion: Ints) -> None:
    """Copy the integers from `start` to `stop` to the same places, as int64. `conversion` is as for `convert_spans`."""
    size = conversion[0]
    sign = conversion[1]
    target = bytes_at(out.ctypes.data, 8 * len(out))
    if sign == SAME_TYPE:
        copy(target, 8 * start, source, 8 * start, 8 * (stop - start))
    elif size == 2 and sign == 0:
        stream_widened(target, 8 * start, source, 2 * start, stop - start)
    elif size == 4 and sign != 0:
        stream_widened_signed(target, 8 * start, source, 4 * start, stop - start)
    elif size == 4:
        _convert(target, 8 * start, source, 4 * start, stop - start, 4, 0, 8, 0)
    else:
        _convert(target, 8 * start, source, size * start, stop - start, size, sign, 8, 0)


@kernel
def convert_spans(
    out: Bytes,
    starts: Ints,
    source: Bytes,
    origins: Ints,
    counts: Ints,
    size: int,
    sign: int,
    out_size: int,
    least: int,
) -> int:
    """Copy `counts[i]` integers of `size` bytes from byte `origins[i]` of `source` to value `starts[i]` of `out`.

    `least` is the least that fits there. Return the first span with a value that does not fit, or -1. If `sign` is
    `SAME_TYPE`, the values may be of any kind, and are copied as they are.
    The usual pairs of widths are spelled out, so that each is compiled to vector instructions.
    """
    for i in range(len(starts)):
        if i + _AHEAD < len(starts):
            prefetch(source, origins[i + _AHEAD])
            prefetch(source, origins[i + _AHEAD] + 64)
        at, origin, count, bits = starts[i] * out_size, origins[i], counts[i], 0
        if sign == SAME_TYPE:
            copy(out, at, source, origin, count * size)
        elif size == 2 and sign == 0 and out_size == 8:
            stream_widened(out, at, source, origin, count)
        elif size == 2 and sign == 0 and out_size == 4:
            _convert(out, at, source, origin, count, 2, 0, 4, 0)
        elif size == 4 and sign != 0 and out_size == 8:
            stream_widened_signed(out, at, source, origin, count)
        elif size == 4 and out_size == 8:
            _convert(out, at, source, origin, count, 4, 0, 8, 0)
        elif size == 8 and out_size == 4:
            bits = _convert(out, at, source, origin, count, 8, 0, 4, least)
        else:
            bits = _convert(out, at, source, origin, count, size, sign, out_size, least)
        if out_size < 8 and shift_right(bits, 8 * out_size):
            return i
    finish_streaming()
    return -1
