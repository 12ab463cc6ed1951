"""Counting and decoding packed int64 lists, eight bytes at a time."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir

from .codes import Bytes
from .intrinsics import (
    I8,
    I32,
    I64,
    Code,
    count_ones,
    helper,
    load8,
    load64,
    operation,
    store8,
    store16,
    store32,
    store64,
)
from .runtime import processor
from .wire import varint

_TOP_BITS = 0x8080808080808080 - (1 << 64)
_LANES = ir.VectorType(I32, 8)
_HAS_AVX2 = "+avx2" in processor()[1].split(",")

# Row m lists the lanes whose bit in m is clear: those where a varint ends.
_ENDS = np.array([sorted(range(8), key=lambda lane: m >> lane & 1) for m in range(256)], np.uint8)


def _all(value: int) -> Any:
    return ir.Constant(_LANES, [value] * 8)


def _compact(code: Code, values: Any, continued: Any) -> Any:
    """Move the lanes where a varint ends to the front."""
    build = code.ir
    row = build.gep(code.constant("varint_ends", _ENDS), [build.mul(continued, I64(8))])
    order = build.zext(build.load(build.bitcast(row, ir.VectorType(I8, 8).as_pointer())), _LANES)
    if _HAS_AVX2:
        return code.call("llvm.x86.avx2.permd", _LANES, values, order)
    result = _all(0)
    for lane in map(I32, range(8)):
        value = build.extract_element(values, build.extract_element(order, lane))
        result = build.insert_element(result, value, lane)
    return result


@operation()
def _decode_eight(code: Code, data: Any, at: Any, out: Any, to: Any, itemsize: Any, most: Any) -> Any:
    """Decode the varints that end in the eight bytes at `at`, store eight items, and return how many count.

    Each lane looks back for the start of its own varint, so no step waits for the one before. The result is
    -1 if a varint is longer than three bytes or above `most`. The three bytes before `at` must be readable.
    """
    build = code.ir

    def lanes(back: int) -> Any:
        pointer = code.pointer(data, build.sub(at, I64(back)), I64(8), ir.VectorType(I8, 8))
        return build.sext(build.load(pointer, align=1), _LANES)

    def bits(flags: Any) -> Any:
        return build.zext(build.bitcast(flags, I8), I64)

    values, inside = lanes(0), _all(-1)
    continued = bits(build.icmp_signed("<", values, _all(0)))
    for back in (1, 2):
        byte = lanes(back)
        inside = build.and_(inside, byte)
        longer = build.or_(build.shl(values, _all(7)), build.and_(byte, _all(127)))
        values = build.select(build.icmp_signed("<", inside, _all(0)), longer, values)
    limit = build.shuffle_vector(build.insert_element(_all(0), build.trunc(most, I32), I32(0)), _all(0), _all(0))
    unfit = build.or_(build.and_(inside, lanes(3)), build.sext(build.icmp_signed(">", values, limit), _LANES))
    refused = build.icmp_signed("!=", bits(build.icmp_signed("<", unfit, _all(0))), I64(0))
    values = _compact(code, values, continued)

    done = build.append_basic_block()
    switch = build.switch(itemsize, done)
    for size in (1, 2, 4, 8):
        switch.add_case(I64(size), block := build.append_basic_block())
        build.position_at_end(block)
        kind = ir.VectorType(ir.IntType(8 * size), 8)
        items = build.zext(values, kind) if size == 8 else build.trunc(values, kind)
        build.store(items, code.pointer(out, to, I64(8 * size), kind), align=1)
        build.branch(done)
    build.position_at_end(done)
    return build.select(refused, I64(-1), build.sub(I64(8), build.ctpop(continued)))


@helper
def store(out: Bytes, to: int, itemsize: int, value: int) -> None:
    if itemsize == 4:
        store32(out, to, value)
    elif itemsize == 8:
        store64(out, to, value)
    elif itemsize == 2:
        store16(out, to, value)
    else:
        store8(out, to, value)


@helper
def decode_varints(
    data: Bytes, at: int, stop: int, out: Bytes, to: int, room: int, itemsize: int, least: int, most: int
) -> int:
    """Store up to `room` varints at byte `to`, and return how many, or -1 if one is out of range.

    The byte before `at` must end a varint, as a field's tag or length does, and 0 must be in range.
    """
    count, most_in_lane = 0, min(most, 1 << 30)
    while at + 8 <= stop and count + 8 <= room:
        found = _decode_eight(data, at, out, to + count * itemsize, itemsize, most_in_lane)
        if found < 0:
            break
        count += found
        at += 8
    while load8(data, at - 1) > 127:
        at -= 1
    while at < stop and count < room:
        value = load8(data, at)
        if value < 128:
            at += 1
        else:
            value, at = varint(data, at, stop)
        if at < 0 or value < least or value > most:
            return -1
        store(out, to + count * itemsize, itemsize, value)
        count += 1
    return count


@helper
def count_varints(data: Bytes, start: int, stop: int) -> int:
    """How many varints there are, or -1 if one is unfinished or too long."""
    at, count = start, 0
    while at + 8 <= stop:
        ends = ~load64(data, at) & _TOP_BITS
        if ends & 0xFFFFFFFF == 0 or ends >> 32 == 0:  # Ten bytes in a row always cover half a word.
            break
        count += count_ones(ends)
        at += 8
    while at > start and load8(data, at - 1) > 127:
        at -= 1
    run = 0
    while at < stop and run < 10:
        ended = load8(data, at) < 128
        count += ended
        run = 0 if ended else run + 1
        at += 1
    return -1 if run else count
