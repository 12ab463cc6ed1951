"""CRC32C, with the processor's instruction on x86 and ARM and with tables elsewhere."""

from __future__ import annotations

from itertools import product
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from .codes import HEADER, Bytes, Ints, Words
from .intrinsics import FEATURES, I8, I32, I64, Code, helper, kernel, load8, load32, load64, operation

_AHEAD = 1024  # bytes; the CRC is the first to touch a record, so it is what waits for memory
_CAN_FOLD = "+pclmul" in FEATURES
_POLYNOMIAL = 0x82F63B78


def _tables() -> Words:
    """Row k holds the CRC of each byte followed by k zero bytes."""
    crc = np.arange(256, dtype=np.uint32)
    rows = []
    for _ in range(8):
        for _ in range(8):
            crc = (crc >> 1) ^ ((crc & 1) * np.uint32(_POLYNOMIAL))
        rows.append(crc)
    return np.stack(rows)


def _advance(code: Code, crc: Any, data: Any, size: int) -> Any:
    """Emit the step that feeds `size` bytes, 1 or 8, to a CRC."""
    build = code.ir
    if "+crc32" in FEATURES:
        if size == 8:
            return code.call("llvm.x86.sse42.crc32.64.64", I64, crc, data)
        result = code.call("llvm.x86.sse42.crc32.32.8", I32, build.trunc(crc, I32), build.trunc(data, I8))
    elif "+crc" in FEATURES:
        name, kind = ("llvm.aarch64.crc32cx", I64) if size == 8 else ("llvm.aarch64.crc32cb", I32)
        result = code.call(name, I32, build.trunc(crc, I32), build.trunc(data, kind))
    else:
        tables, mixed = code.constant("crc32c_tables", _tables, I32), build.xor(crc, data)
        result = ir.Constant(I32, 0) if size == 8 else build.trunc(build.lshr(crc, I64(8)), I32)
        for k in range(size):
            byte = build.and_(build.lshr(mixed, I64(8 * k)), I64(255))
            entry = build.gep(tables, [build.add(byte, I64(256 * (size - 1 - k)))])
            result = build.xor(result, build.load(entry))
    return build.zext(result, I64)


_feed_word = operation()(lambda code, crc, data: _advance(code, crc, data, 8))
_feed_byte = operation()(lambda code, crc, data: _advance(code, crc, data, 1))


def _power(exponent: int) -> int:
    """x to that power, modulo the CRC's polynomial, with its bits reversed."""
    value = 1 << 31
    for _ in range(exponent):
        value = value >> 1 ^ _POLYNOMIAL * (value & 1)
    return value


@operation()
def _fold(code: Code, data: Any, start: Any, blocks: Any, crc: Any) -> Any:
    """Feed two or more blocks of 64 bytes to a CRC, in four independent streams.

    Carry-less multiplication moves each 16 bytes on by one block, where they are added to the data. One block is
    then left, which has the CRC of them all. A single stream would wait three cycles for every eight bytes.
    """
    if not _CAN_FOLD:
        return crc
    build, pair = code.ir, ir.VectorType(I64, 2)
    factors = ir.Constant(pair, [_power(512 + 31), _power(512 - 33)])

    def block(at: Any) -> list[Any]:
        return [build.load(code.pointer(data, build.add(at, I64(16 * k)), I64(16), pair), align=1) for k in range(4)]

    first = block(start)
    first[0] = build.xor(first[0], build.insert_element(ir.Constant(pair, [0, 0]), crc, I32(0)))
    streams = [cgutils.alloca_once_value(build, value) for value in first]
    stop = build.add(start, build.shl(blocks, I64(6)))
    with cgutils.for_range_slice(build, build.add(start, I64(64)), stop, I64(64)) as (at, _):
        ahead = build.add(at, I64(_AHEAD))
        code.prefetch(data, build.select(build.icmp_signed("<", ahead, stop), ahead, at))
        for stream, value in zip(streams, block(at), strict=True):
            low, high = (code.call("llvm.x86.pclmulqdq", pair, build.load(stream), factors, I8(i)) for i in (0, 17))
            build.store(build.xor(build.xor(low, value), high), stream)
    crc = I64(0)
    for stream, half in product(streams, (0, 1)):
        crc = _advance(code, crc, build.extract_element(build.load(stream), I32(half)), 8)
    return crc


@helper
def _masked(crc: int) -> int:
    """Finish a CRC and mask it as TFRecord files do."""
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@helper
def masked_crc(data: Bytes, start: int, stop: int) -> int:
    crc = 0xFFFFFFFF
    if stop - start < 8:
        for at in range(start, stop):
            crc = _feed_byte(crc, load8(data, at))
        return _masked(crc)
    # The odd bytes go first, as one word with zeros before them, which leave a CRC of 0 as it is. A loop over them
    # would cost a mispredicted branch. The initial value goes into the first four bytes instead.
    odd = ((stop - start - 1) & 7) + 1
    crc = _feed_word(0, (load64(data, start) ^ crc) << 64 - 8 * odd) ^ crc >> 8 * min(odd, 4)
    start += odd
    if _CAN_FOLD and stop - start >= 256:
        crc = _fold(data, start, (stop - start) >> 6, crc)
        start += (stop - start) & ~63
    while start < stop:
        crc = _feed_word(crc, load64(data, start))
        start += 8
    return _masked(crc)


@helper
def length_crc(length: int) -> int:
    return _masked(_feed_word(0xFFFFFFFF, length))


@helper
def payload_length(data: Bytes, start: int) -> int:
    """The length in the header at `start`, or -1 if it is not a header. All its bytes must be there."""
    length = load64(data, start)
    return length if length >= 0 and length_crc(length) == load32(data, start + HEADER - 4) else -1


@kernel
def checksum(data: Bytes) -> int:
    """The masked CRC32C of all of `data`."""
    return masked_crc(data, 0, len(data))


@kernel
def checksums(data: Bytes, starts: Ints, stops: Ints, out: Words) -> int:
    """The masked CRC32C of each span, which must lie inside `data`."""
    for span in range(len(starts)):
        out[span] = masked_crc(data, starts[span], stops[span])
    return 0
