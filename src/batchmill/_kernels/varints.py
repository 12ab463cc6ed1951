"""Counting and decoding packed int64 lists, eight bytes at a time."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from .codes import Bytes
from .intrinsics import (
    FEATURES,
    I8,
    I32,
    I64,
    Code,
    count_ones,
    helper,
    load8,
    operation,
    rare,
    store8,
    store16,
    store32,
    store64,
)
from .wire import varint

_LANES, _WINDOW = ir.VectorType(I32, 8), ir.VectorType(I8, 16)
_HAS_AVX2 = "+avx2" in FEATURES


@cache
def _shuffles() -> Bytes:
    """For each pattern of continuation bits in a window's last ten bytes, where the varints that end in its last
    eight have their bytes: four indices for each of eight lanes. Index 0 stands for a zero byte.
    """
    table = np.zeros((1024, 8, 4), np.uint8)
    for pattern in range(1024):
        ends = [byte for byte in range(6, 16) if not pattern >> byte - 6 & 1]
        spans = [range(before + 1, end + 1)[:4] for before, end in zip([5, *ends], ends, strict=False) if end >= 8]
        for lane, span in enumerate(spans):
            table[pattern, lane, : len(span)] = span
    return table


def _vector(kind: Any, values: list[int]) -> Any:
    return ir.Constant(ir.VectorType(kind, len(values)), values)


def _window(code: Code, data: Any, at: Any) -> tuple[Any, Any]:
    """Sixteen bytes, and their continuation bits as a number."""
    window = code.ir.load(code.pointer(data, at, I64(16), _WINDOW), align=1)
    continued = code.ir.icmp_signed("<", window, _vector(I8, [0] * 16))
    return window, code.ir.zext(code.ir.bitcast(continued, ir.IntType(16)), I64)


_top_bits = operation()(lambda code, data, at: _window(code, data, at)[1])


def _gathered(code: Code, window: Any, pattern: Any) -> Any:
    """The values of the varints that end in the window's last eight bytes, in order, and zeros after them."""
    build, wide = code.ir, ir.VectorType(I8, 32)
    row = build.gep(code.constant("varint_shuffles", _shuffles), [build.mul(pattern, I64(32))])
    order = build.load(build.bitcast(row, wide.as_pointer()))
    digits = build.and_(window, _vector(I8, [0] + [127] * 15))
    if _HAS_AVX2:
        twice = build.shuffle_vector(digits, digits, _vector(I32, [*range(16)] * 2))
        spread, halves = code.call("llvm.x86.avx2.pshuf.b", wide, twice, order), ir.VectorType(ir.IntType(16), 16)
        pairs = code.call("llvm.x86.avx2.pmadd.ub.sw", halves, _vector(I8, [1, -128] * 16), spread)
        return code.call("llvm.x86.avx2.pmadd.wd", _LANES, pairs, _vector(halves.element, [1, 1 << 14] * 8))
    spread = _vector(I8, [0] * 32)
    for byte in map(I32, range(32)):
        spread = build.insert_element(spread, build.extract_element(digits, build.extract_element(order, byte)), byte)
    lanes, values = build.bitcast(spread, _LANES), _vector(I32, [0] * 8)
    for k in range(3):
        digit = build.and_(build.lshr(lanes, _vector(I32, [k] * 8)), _vector(I32, [127 << 7 * k] * 8))
        values = build.or_(values, digit)
    return values


def _itemsizes(build: Any, itemsize: Any) -> Iterator[int]:
    """Emit a switch. What is emitted during each turn of the caller's loop is the case for that size."""
    done = build.append_basic_block()
    switch = build.switch(itemsize, done)
    for size in (1, 2, 4, 8):
        switch.add_case(I64(size), block := build.append_basic_block())
        build.position_at_end(block)
        yield size
        build.branch(done)
    build.position_at_end(done)


def _vector_loop(code: Code, data: Any, at: Any, stop: Any, out: Any, to: Any, end: Any, size: int) -> Any:
    """Emit the loop for one item size. `at` and `to` are variables. Return all the values' bits, or-ed."""
    build, items = code.ir, ir.VectorType(ir.IntType(8 * size), 8)
    seen = cgutils.alloca_once_value(build, _vector(I32, [0] * 8))
    last_at, last_to = build.sub(stop, I64(8)), build.sub(end, I64(8 * size))
    test, look, body, done = (build.append_basic_block() for _ in range(4))
    build.branch(test)
    build.position_at_end(test)
    source, target = build.load(at), build.load(to)
    build.cbranch(
        build.and_(build.icmp_signed("<=", source, last_at), build.icmp_signed("<=", target, last_to)), look, done
    )
    build.position_at_end(look)
    window, bits = _window(code, data, build.sub(source, I64(8)))
    pattern = build.lshr(bits, I64(6))
    too_long = build.and_(pattern, build.and_(build.lshr(bits, I64(7)), build.lshr(bits, I64(8))))
    build.cbranch(build.icmp_signed("==", too_long, I64(0)), body, done)
    build.position_at_end(body)
    values = _gathered(code, window, pattern)
    build.store(build.or_(build.load(seen), values), seen)
    stored = build.zext(values, items) if size == 8 else build.trunc(values, items)
    build.store(stored, code.pointer(out, target, I64(8 * size), items), align=1)
    code.prefetch(out, build.add(target, I64(512)))
    found = build.sub(I64(8), build.ctpop(build.lshr(bits, I64(8))))
    build.store(build.add(target, build.mul(found, I64(size))), to)
    build.store(build.add(source, I64(8)), at)
    build.branch(test)
    build.position_at_end(done)
    return build.zext(code.call("llvm.vector.reduce.or.v8i32", I32, build.load(seen)), I64) if size < 4 else I64(0)


@operation(types.UniTuple(types.int64, 3))
def _decode_vectors(code: Code, data: Any, start: Any, stop: Any, out: Any, first: Any, end: Any, itemsize: Any) -> Any:
    """Decode eight bytes at a time, while eight items fit before byte `end` and no varint is over three bytes.

    Each step looks back for the start of its first varint, so none waits for the one before. Return how far `data`
    and `out` got, and for items under four bytes a value with every bit that any had.
    """
    build = code.ir
    at, to, bits = (cgutils.alloca_once_value(build, value) for value in (start, first, I64(0)))
    for size in _itemsizes(build, itemsize):
        build.store(_vector_loop(code, data, at, stop, out, to, end, size), bits)
    return cgutils.pack_array(build, [build.load(variable) for variable in (at, to, bits)])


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


@operation(types.boolean)
def _widen(code: Code, data: Any, start: Any, count: Any, out: Any, to: Any, itemsize: Any) -> Any:
    """Store `count` bytes, eight or more, as items. Return whether each was a whole varint."""
    build, eight = code.ir, ir.VectorType(I8, 8)
    seen, last = cgutils.alloca_once_value(build, I64(0)), build.sub(count, I64(8))
    for size in _itemsizes(build, itemsize):
        items = ir.VectorType(ir.IntType(8 * size), 8)
        with cgutils.for_range_slice(build, I64(0), count, I64(8)) as (i, _):
            i = build.select(build.icmp_signed("<", i, last), i, last)  # The last eight overlap those before.
            digits = build.load(code.pointer(data, build.add(start, i), I64(8), eight), align=1)
            build.store(build.or_(build.load(seen), build.bitcast(digits, I64)), seen)
            target = code.pointer(out, build.add(to, build.mul(i, I64(size))), I64(8 * size), items)
            build.store(build.zext(digits, items) if size > 1 else digits, target, align=1)
    return build.icmp_signed("==", build.and_(build.load(seen), I64(0x8080808080808080)), I64(0))


@helper
def decode_varints(
    data: Bytes, at: int, stop: int, out: Bytes, to: int, room: int, itemsize: int, least: int, most: int
) -> tuple[int, int]:
    """Store up to `room` varints at byte `to`. Return how many, or -1 if one is out of range, and where they end.

    The eight bytes before `at` must be readable, and the last must end a varint, as a field's tag or length does.
    `most` is one less than a power of two, and `least` is at most 0.
    """
    if stop - at == room >= 8 and most >= 127 and _widen(data, at, room, out, to, itemsize):
        return room, stop
    first, end = to, to + room * itemsize
    at, to, bits = _decode_vectors(data, at, stop, out, to, end, itemsize)
    if bits > most:
        return -1, stop
    while load8(data, at - 1) > 127:
        at -= 1
    while at < stop and to < end:
        value, second = load8(data, at), load8(data, at + 1)
        longer = value >> 7  # One or two bytes, without a branch between them.
        if longer & second >> 7:
            value, at = varint(data, at, stop)
        else:
            value, at = value & 127 | (second << 7 & -longer), at + 1 + longer
        if not 0 <= at <= stop or value < least or value > most:
            return -1, stop
        store(out, to, itemsize, value)
        to += itemsize
    return int((to - first) >> count_ones(itemsize - 1)), at


@rare
def _count_slowly(data: Bytes, at: int, stop: int) -> int:
    count = run = 0
    while at < stop and run < 10:
        ended = load8(data, at) < 128
        count += ended
        run = 0 if ended else run + 1
        at += 1
    return -1 if run else count


@helper
def count_varints(data: Bytes, start: int, stop: int) -> int:
    """How many varints there are, or -1 if one is unfinished or too long. Sixteen bytes must precede `stop`."""
    at, count, long_runs = start, stop - start, 0
    while at < stop:
        last = min(at, stop - 16)  # The last sixteen overlap those before, whose bits are shifted out.
        continued = _top_bits(data, last) >> at - last
        pairs = continued & continued >> 1
        long_runs |= pairs & pairs >> 2  # Ten bytes in a row always have four in one window.
        count -= count_ones(continued)
        at += 16
    return _count_slowly(data, start, stop) if long_runs or load8(data, stop - 1) > 127 else count
