"""Writing long rows past the processor's caches.

A run of batches is larger than the caches, and an ordinary store first reads the line that it is about to replace. A
streaming store does not, which nearly doubles the speed. It must cover whole lines, so each row's ends are stored in
the ordinary way. A kernel that streams calls `finish_streaming` before it returns.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from .intrinsics import I32, I64, Code, operation

_LINE = 64  # bytes


def _stream(code: Code, first: Any, count: Any, values_at: Callable[[Any, int], Any]) -> None:
    """Emit the stores of `count` integers from the pointer `first` on. `values_at(k, n)` emits n of them, from k on."""
    build, item = code.ir, first.type.pointee
    size = item.width // 8
    lanes = _LINE // size
    head = build.udiv(build.and_(build.neg(build.ptrtoint(first, I64)), I64(_LINE - 1)), I64(size))
    head = build.select(build.icmp_signed("<", head, count), head, count)
    tail = build.add(head, build.and_(build.sub(count, head), I64(-lanes)))
    code.prefetch_address(build.gep(first, [tail]))  # A store that waits for memory would hold up all that follow.
    for start, stop, width in ((I64(0), head, 1), (head, tail, lanes), (tail, count, 1)):
        with cgutils.for_range_slice(build, start, stop, I64(width)) as (k, _):
            target = build.bitcast(build.gep(first, [k]), ir.VectorType(item, width).as_pointer())
            store = build.store(values_at(k, width), target, align=size * width)
            if width > 1:
                store.set_metadata("nontemporal", build.module.add_metadata([I32(1)]))


@operation()
def stream_steps(code: Code, out: Any, first: Any, step: Any) -> None:
    """Fill an array with `first`, `first + step` and so on."""
    build, item = code.ir, out.data.type.pointee

    def repeated(value: Any, width: int) -> Any:
        kind = ir.VectorType(item, width)
        one = build.insert_element(ir.Constant(kind, None), build.trunc(value, item), I32(0))
        return build.shuffle_vector(one, one, ir.Constant(ir.VectorType(I32, width), None))

    def values_at(k: Any, width: int) -> Any:
        offsets = build.mul(ir.Constant(ir.VectorType(item, width), list(range(width))), repeated(step, width))
        return build.add(repeated(build.add(first, build.mul(k, step)), width), offsets)

    _stream(code, out.data, out.nitems, values_at)


@operation()
def stream_widened(code: Code, out: Any, at: Any, source: Any, origin: Any, count: Any) -> None:
    """Store `count` uint16 values, from byte `origin` of `source`, as int64 from byte `at` of `out`."""
    _stream_as_ints(code, out, at, source, origin, count, 16)


@operation()
def stream_widened_signed(code: Code, out: Any, at: Any, source: Any, origin: Any, count: Any) -> None:
    """The same for int32 values."""
    _stream_as_ints(code, out, at, source, origin, count, 32)


def _stream_as_ints(code: Code, out: Any, at: Any, source: Any, origin: Any, count: Any, bits: int) -> None:
    target = code.pointer(out, at, code.ir.mul(count, I64(8)), I64)
    narrow = code.pointer(source, origin, code.ir.mul(count, I64(bits // 8)), ir.IntType(bits))
    widen = code.ir.zext if bits == 16 else code.ir.sext

    def values_at(k: Any, width: int) -> Any:
        kind = ir.VectorType(ir.IntType(bits), width)
        values = code.ir.load(code.ir.bitcast(code.ir.gep(narrow, [k]), kind.as_pointer()), align=1)
        return widen(values, ir.VectorType(I64, width))

    _stream(code, target, count, values_at)


@operation()
def finish_streaming(code: Code) -> None:
    """Other threads may not see streamed values until this."""
    code.ir.fence("seq_cst")
