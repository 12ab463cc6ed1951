"""Finds the kernels' machine code, loads it with llvmlite, and calls it.

The code comes with the package. It is compiled here only for a contributor who has edited a kernel, or who asks for
bounds checks, and is then kept in the cache.
"""

from __future__ import annotations

import array
import base64
import contextlib
import ctypes
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from .._errors import Error, warn
from .._machine import kernel_folder, taking_turns
from .._threads import ProcessLock
from .building import NUMBA, PACKAGED, Build, Compiled, CompilerError, has_compiler, save, saved
from .levels import best_level

_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
_HEADER, _word_at = object.__basicsize__, ctypes.c_int64.from_address

_lock = ProcessLock()
_kernels: dict[str, Callable[..., int]] = {}
_engines: list[object] = []  # They own the code that `_kernels` points at.


def load() -> dict[str, Callable[..., int]]:
    """Every kernel, by name."""
    if not _kernels:
        with _lock:
            if not _kernels:
                _kernels.update(_link(_machine_code()))
    return _kernels


def _wanted_build() -> Build:
    checks_bounds = os.environ.get("NUMBA_BOUNDSCHECK", "0") not in ("", "0")
    if checks_bounds and not has_compiler():  # The variable may well be meant for other code.
        warn(f"batchmill's kernels run without bounds checks, since NUMBA_BOUNDSCHECK needs Numba {NUMBA}.")
        checks_bounds = False
    return Build(best_level(), checks_bounds)


def _machine_code() -> Compiled:
    build = _wanted_build()
    cached = kernel_folder() / build.file_name
    if compiled := saved(PACKAGED / cached.name) or saved(cached):
        return compiled
    if not has_compiler():
        raise Error(
            f"{PACKAGED} has no sound machine code for these kernels, which may have been edited. "
            f"Install batchmill again, or install Numba {NUMBA} to have them compiled as they change."
        )
    with taking_turns(cached.with_suffix(".lock")):  # The workers of a test run start together.
        if compiled := saved(cached):
            return compiled
        print("batchmill: compiling its kernels; later runs skip this.", file=sys.stderr)
        try:
            compiled = build.compile()
        except CompilerError as error:
            raise Error(str(error)) from None
        with contextlib.suppress(OSError):  # Without a cache, every process compiles for itself.
            save(compiled, cached)
    return compiled


def _link(compiled: Compiled) -> dict[str, Callable[..., int]]:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    _engines.append(engine := llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine))
    for kernel in compiled:
        engine.add_object_file(llvm.ObjectFileRef.from_data(base64.b64decode(kernel["code"])))
    engine.finalize_object()
    return {
        kernel["name"]: _caller(
            kernel["name"], _ENTRY(engine.get_function_address(kernel["symbol"])), kernel["parameters"]
        )
        for kernel in compiled
    }


def address_of(values: np.ndarray[Any, Any]) -> int:
    """`values.ctypes.data`, in a tenth of the time: NumPy's ABI puts it first after the object's header."""
    return _word_at(id(values) + _HEADER).value


def _caller(name: str, entry: Any, parameters: list[tuple[str, int]]) -> Callable[..., int]:
    """Wrap an entry point, which takes one word for an int, and an address and a shape for an array."""
    expected = [(np.dtype(dtype), ndim) for dtype, ndim in parameters]

    def call(*arguments: Any) -> int:
        words = [0, 0]  # The result, and Numba's description of an exception.
        for argument, (dtype, ndim) in zip(arguments, expected, strict=True):
            if ndim == 0:
                words.append(argument)
            elif argument.dtype == dtype and argument.ndim == ndim and argument.flags.c_contiguous:
                words.append(_word_at(id(argument) + _HEADER).value)  # as `address_of`, without the call
                words += argument.shape
            else:
                raise TypeError(f"kernel {name} needs a contiguous {ndim}-D array of {dtype}")
        frame = array.array("q", words)
        address = frame.buffer_info()[0]
        if entry(address, address + 8, address + 16):
            raise IndexError(f"kernel {name} went out of bounds")
        return frame[0]

    return call
