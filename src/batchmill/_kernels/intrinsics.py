"""What kernels are built from: their decorators, and the raw memory operations that Numba lacks.

Under NUMBA_BOUNDSCHECK=1 every operation here checks its whole range, as indexing does.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, TypeVar, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from .codes import Bytes, Ints

F = TypeVar("F", bound=Callable[..., Any])
I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)

# No reference counts and no Python wrappers: the machine code must not depend on Numba's runtime.
OPTIONS = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
FEATURES = os.environ["NUMBA_CPU_FEATURES"].split(",")  # of the level being compiled for, such as "+avx2"
INLINED: set[str] = set()  # `compiler` does it at the end. Numba would do it again at every level.
KERNELS: list[Callable[..., int]] = []


def helper(function: F) -> F:
    """Make a function callable from kernels. It is inlined."""
    INLINED.add(function.__name__)
    return rare(function)


def rare(function: F) -> F:
    """Like `helper`, for a function that is too large or too seldom used to inline."""
    return cast(F, register_jitable(**OPTIONS)(function))


def kernel(function: F) -> F:
    """Make a function callable from Python. Its annotations are its one signature, and it returns an int."""
    KERNELS.append(function)
    return helper(function)


def operation(returns: Any = types.int64) -> Callable[[Callable[..., Any]], Any]:
    """Turn `emit(code, *arguments)`, which writes LLVM instructions, into a function for kernels."""

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            values = [
                context.make_array(kind)(context, builder, value)
                if isinstance(kind, types.Array)
                else context.cast(builder, value, kind, types.int64)
                for kind, value in zip(signature.args[0], cgutils.unpack_tuple(builder, args[0]), strict=True)
            ]
            result = emit(Code(context, builder), *values)
            return I64(0) if result is None else result

        return intrinsic(lambda typing, *kinds: (returns(types.StarArgTuple.from_types(kinds)), generate))

    return define


class Code:
    """An LLVM builder, with checked access to arrays of bytes."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.context, self.ir = context, builder

    def pointer(self, array: Any, start: Any, size: Any, kind: Any = I8) -> Any:
        if self.context.enable_boundscheck:
            beyond = self.ir.add(array.nitems, I64(1))
            for offset in (start, size, self.ir.add(start, size)):
                cgutils.do_boundscheck(self.context, self.ir, offset, beyond)
        return self.ir.bitcast(self.ir.gep(array.data, [start]), kind.as_pointer())

    def prefetch(self, array: Any, index: Any) -> None:
        """Ask for a cache line. This never faults, so the index is not checked."""
        self.prefetch_address(self.ir.gep(array.data, [index]))

    def prefetch_address(self, pointer: Any) -> None:
        address = self.ir.bitcast(pointer, I8.as_pointer())
        self.call("llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))

    def call(self, name: str, returns: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(returns, [argument.type for argument in arguments])
        return self.ir.call(cgutils.get_or_insert_function(self.ir.module, kind, name), arguments)

    def constant(self, name: str, make: Callable[[], Any], kind: Any = I8) -> Any:
        """A pointer to the first element of a read-only copy of the NumPy array that `make` returns."""
        if (table := self.ir.module.globals.get(name)) is None:
            table = cgutils.global_constant(self.ir, name, cgutils.make_bytearray(make().tobytes()), "linkonce_odr")
            table.align = 64
        return self.ir.bitcast(table, kind.as_pointer())


def array_at(context: Any, builder: Any, kind: Any, address: Any, shape: list[Any]) -> Any:
    array = context.make_array(kind)(context, builder)
    itemsize = I64(kind.dtype.bitwidth // 8)
    strides = [itemsize] if len(shape) == 1 else [builder.mul(shape[1], itemsize), itemsize]
    data = builder.inttoptr(address, array.data.type)
    context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=itemsize, meminfo=None)
    return array._getvalue()


def _loader(size: int) -> Callable[[Bytes, int], int]:
    def emit(code: Code, array: Any, start: Any) -> Any:
        value = code.ir.load(code.pointer(array, start, I64(size), ir.IntType(8 * size)), align=1)
        return code.ir.zext(value, I64)

    return cast(Callable[[Bytes, int], int], operation()(emit))


def _storer(size: int) -> Callable[[Bytes, int, int], int]:
    def emit(code: Code, array: Any, start: Any, value: Any) -> None:
        kind = ir.IntType(8 * size)
        code.ir.store(code.ir.trunc(value, kind), code.pointer(array, start, I64(size), kind), align=1)

    return cast(Callable[[Bytes, int, int], int], operation()(emit))


# Little-endian and unaligned. Values are int64 throughout, since Numba makes `uint64 + 1` a float.
load8, load16, load32, load64 = _loader(1), _loader(2), _loader(4), _loader(8)
store8, store16, store32, store64 = _storer(1), _storer(2), _storer(4), _storer(8)


@operation()
def copy(code: Code, target: Any, at: Any, source: Any, start: Any, size: Any) -> None:
    cgutils.raw_memcpy(code.ir, code.pointer(target, at, size), code.pointer(source, start, size), size, 1)


@operation()
def zero(code: Code, target: Any, at: Any, size: Any) -> None:
    cgutils.memset(code.ir, code.pointer(target, at, size), size, 0)


prefetch = operation()(Code.prefetch)


@operation()
def shift_right(code: Code, value: Any, bits: Any) -> Any:
    """Shift in zeros, where `>>` would copy the sign."""
    return code.ir.lshr(value, bits)


@operation()
def count_ones(code: Code, value: Any) -> Any:
    return code.ir.ctpop(value)


_BYTES, _INTS = types.Array(types.uint8, 1, "C"), types.Array(types.int64, 1, "C")

# A kernel that takes any number of arrays gets their addresses and sizes in a Table.
bytes_at: Callable[[int, int], Bytes] = operation(_BYTES)(
    lambda code, address, size: array_at(code.context, code.ir, _BYTES, address, [size])
)
ints_at: Callable[[int, int], Ints] = operation(_INTS)(
    lambda code, address, size: array_at(code.context, code.ir, _INTS, address, [size])
)


_STACK_INTS = 512


def _emit_stack_ints(code: Code) -> Any:
    memory = cgutils.alloca_once(code.ir, I64, size=_STACK_INTS)
    return array_at(code.context, code.ir, _INTS, code.ir.ptrtoint(memory, I64), [I64(_STACK_INTS)])


stack_ints: Callable[[], Ints] = operation(_INTS)(_emit_stack_ints)  # scratch that lasts until the caller returns
