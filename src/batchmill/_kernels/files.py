"""Reading many spans of many files without the GIL."""

from __future__ import annotations

import os
from typing import Any

from llvmlite import ir

from .codes import Bytes, Ints, Table
from .intrinsics import I8, I32, I64, Code, helper, kernel, operation


@operation()
def _pread(code: Code, descriptor: Any, out: Any, at: Any, size: Any, offset: Any) -> Any:
    return code.call("pread", I64, code.ir.trunc(descriptor, I32), code.pointer(out, at, size), size, offset)


@operation()
def _open(code: Code, paths: Any, at: Any) -> Any:
    kind = ir.FunctionType(I32, [I8.as_pointer(), I32], var_arg=True)
    function = code.ir.module.globals.get("open") or ir.Function(code.ir.module, kind, "open")
    return code.ir.sext(code.ir.call(function, [code.pointer(paths, at, I64(1)), I32(0)]), I64)


@operation()
def _close(code: Code, descriptor: Any) -> None:
    code.call("close", I32, code.ir.trunc(descriptor, I32))


@operation()
def _announce(code: Code, descriptor: Any, size: Any, offset: Any) -> None:
    """Have the system start a read, without waiting for it."""
    if hasattr(os, "POSIX_FADV_WILLNEED"):
        code.call("posix_fadvise", I32, code.ir.trunc(descriptor, I32), offset, size, I32(os.POSIX_FADV_WILLNEED))


@helper
def _read_fully(descriptor: int, out: Bytes, at: int, size: int, offset: int) -> bool:
    while size > 0:
        got = _pread(descriptor, out, at, min(size, 1 << 30), offset)
        if got <= 0:
            return False
        at, size, offset = at + got, size - got, offset + got
    return True


@kernel
def read_spans(files: Table, paths: Bytes, which: Ints, offsets: Ints, bounds: Ints, out: Bytes, ahead: int) -> int:
    """Fill `out[bounds[i]:bounds[i + 1]]` from `offsets[i]` of file `which[i]`, merging adjacent reads.

    A row of `files` is a descriptor, or -1 if the file is to be opened for the read, and where its
    NUL-terminated name starts in `paths`. Up to `ahead` reads of a file are kept in flight.
    Return the first span of the read that failed, or -1.
    """
    first, announced, descriptor = 0, 0, -1
    while first < len(which):
        file, last = which[first], first + 1
        while (
            last < len(which) and which[last] == file and offsets[last] - offsets[first] == bounds[last] - bounds[first]
        ):
            last += 1
        if first == 0 or which[first - 1] != file:
            descriptor = files[file, 0] if files[file, 0] >= 0 else _open(paths, files[file, 1])
        announced = max(announced, last)
        while announced < min(last + ahead, len(which)) and which[announced] == file:
            _announce(descriptor, bounds[announced + 1] - bounds[announced], offsets[announced])
            announced += 1
        done = _read_fully(descriptor, out, bounds[first], bounds[last] - bounds[first], offsets[first])
        if files[file, 0] < 0 <= descriptor and not (done and last < len(which) and which[last] == file):
            _close(descriptor)
        if not done:
            return first
        first = last
    return -1
