"""Finds the kernels' machine code, has it compiled if there is none, and calls it.

Loading object code with llvmlite takes a small part of the time that importing Numba does, which every
command and every worker process would otherwise pay. Compiling in other processes keeps it safe from forks.
"""

from __future__ import annotations

import array
import base64
import contextlib
import ctypes
import hashlib
import json
import os
import platform
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .._errors import Error
from .._machine import cores, kernel_folder, taking_turns
from .._threads import ProcessLock

# Each group compiles in about the same time.
_GROUPS = (("parsing", "converting"), ("crc", "files", "framing", "encoding", "layout", "ordering", "packing"))
# Collecting garbage, and loading SciPy for the linear algebra that no kernel uses, would only add to the wait.
_PRELUDE = "import gc, sys; gc.disable(); sys.modules['scipy'] = None"
_SETTINGS = ("NUMBA_BOUNDSCHECK", "NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES")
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


def target_machine() -> Any:
    """The LLVM target: this processor, unless Numba's variables name another."""
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name, features = processor()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    relocation = "static" if target.name.startswith("x86") else "default"
    return target.create_target_machine(name, features, 3, relocation, "jitdefault", jit=True)


def processor() -> tuple[str, str]:
    """The target's name, and its features as "+avx2,-avx512f,..."."""
    import llvmlite.binding as llvm

    name, features = os.environ.get("NUMBA_CPU_NAME"), os.environ.get("NUMBA_CPU_FEATURES")
    if features is None and name != "generic":
        # LLVM reports no features on Apple silicon, all of which has the CRC instructions.
        is_apple = (sys.platform, platform.machine()) == ("darwin", "arm64")
        features = "+crc" if is_apple else llvm.get_host_cpu_features().flatten()
    return name or llvm.get_host_cpu_name(), features or ""


def _cache_path() -> Path:
    import llvmlite

    settings = [os.environ.get(name) for name in _SETTINGS]
    key = hashlib.sha256(repr((llvmlite.__version__, sys.platform, processor(), settings)).encode())
    for source in sorted(Path(__file__).parent.glob("*.py")):
        key.update(source.read_bytes())
    return kernel_folder() / f"{key.hexdigest()[:32]}.kernels"


def _cached(path: Path) -> list[dict[str, Any]] | None:
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if stored[:32] == hashlib.sha256(stored[32:]).digest():
            return list(json.loads(stored[32:]))
    return None


def _machine_code() -> list[dict[str, Any]]:
    if compiled := _cached(path := _cache_path()):
        return compiled
    with taking_turns(path.with_suffix(".lock")):  # The ranks of a job start together.
        if compiled := _cached(path):
            return compiled
        body = json.dumps(compiled := _compile()).encode()
        with contextlib.suppress(OSError):  # Without a cache, every process compiles for itself.
            draft = path.with_suffix(f".{os.urandom(8).hex()}")
            draft.write_bytes(hashlib.sha256(body).digest() + body)
            draft.replace(path)
    return compiled


def _compile() -> list[dict[str, Any]]:
    print("batchmill: compiling its kernels for this processor; later runs skip this.", file=sys.stderr)
    groups = _GROUPS if cores() > 1 else (sum(_GROUPS, ()),)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment |= {name: os.environ[name] for name in _SETTINGS if name in os.environ}
    environment["NUMBA_OPT"] = "0"  # Numba would optimise a helper again in each caller; `compiler` does it once.
    environment["PYTHONPATH"] = os.pathsep.join(os.path.abspath(entry) for entry in sys.path if entry)
    command = [sys.executable, "-P", "-c", f"{_PRELUDE}; from {__package__}.compiler import main; main()"]
    start = partial(subprocess.Popen, stdout=subprocess.PIPE, env=environment, cwd="/")  # Numba reads settings there.
    compilers = [start([*command, *group]) for group in groups]
    try:
        outputs = [compiler.communicate()[0] for compiler in compilers]
    finally:
        for compiler in compilers:
            compiler.kill()
    if any(compiler.returncode for compiler in compilers):
        raise Error("The kernels did not compile; the compiler's message is above.")
    return [kernel for output in outputs for kernel in json.loads(output)]


def _link(compiled: list[dict[str, Any]]) -> dict[str, Callable[..., int]]:
    import llvmlite.binding as llvm

    linked = {}
    for kernel in compiled:
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
        engine.add_object_file(llvm.ObjectFileRef.from_data(base64.b64decode(kernel["code"])))
        engine.finalize_object()
        _engines.append(engine)
        entry = _ENTRY(engine.get_function_address(kernel["symbol"]))
        linked[kernel["name"]] = _caller(kernel["name"], entry, kernel["parameters"])
    return linked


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
                words.append(address_of(argument))
                words += argument.shape
            else:
                raise TypeError(f"kernel {name} needs a contiguous {ndim}-D array of {dtype}")
        frame = array.array("q", words)
        address = frame.buffer_info()[0]
        if entry(address, address + 8, address + 16):
            raise IndexError(f"kernel {name} went out of bounds")
        return frame[0]

    return call
