"""Reading many spans of many files without the GIL."""

from __future__ import annotations

import os
import sys
from typing import Any

from llvmlite import ir

from .codes import HELD, Bytes, Ints, Table
from .intrinsics import I8, I32, I64, Code, bytes_at, helper, kernel, operation, prefetch, rare, stack_ints

_PARTS_A_CALL = 255  # All of them are prefetched first, so their pages must fit in the processor's table of pages.
_PREFETCHED_BYTES = 768  # of each part. The processor sees for itself that a longer one goes on.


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


@operation()
def _write_own_memory(code: Code, vectors: Any, count: Any) -> Any:
    """Linux's `process_vm_writev`, to this process. `vectors` has `count` sources and then the target."""
    if sys.platform != "linux":
        return I64(-1)
    process, target = code.call("getpid", I32), code.ir.gep(vectors.data, [code.ir.shl(count, I64(1))])
    return code.call("process_vm_writev", I64, process, vectors.data, count, target, I64(1), I64(0))


@helper
def _copy_parts(vectors: Ints, count: int, out: Bytes) -> bool:
    """Fill `out` from `count` pairs of an address and a size. The system copies, so a lost page is only a failure."""
    vectors[2 * count], vectors[2 * count + 1] = out.ctypes.data, len(out)
    return len(out) == 0 or bool(_write_own_memory(vectors, count) == len(out))


@helper
def _copy_mapped(mappings: Table, which: Ints, offsets: Ints, bounds: Ints, out: Bytes) -> bool:
    vectors = stack_ints()
    first, count, end = 0, 0, 0
    for span in range(len(which)):
        file, size = which[span], bounds[span + 1] - bounds[span]
        if offsets[span] < 0 or offsets[span] + size > mappings[file, 1]:
            return False
        address = mappings[file, 0] + offsets[span]
        if count and address == end:
            vectors[2 * count - 1] += size
        else:
            vectors[2 * count], vectors[2 * count + 1] = address, size
            count += 1
            for at in range(-(address & 63), min(size, _PREFETCHED_BYTES), 64):
                prefetch(bytes_at(address, size), at)
        end = address + size
        if count == _PARTS_A_CALL or span + 1 == len(which):
            if not _copy_parts(vectors, count, out[bounds[first] : bounds[span + 1]]):
                return False
            first, count = span + 1, 0
    return True


@rare
def gather(mappings: Table, files: Table, paths: Bytes, which: Ints, offsets: Ints, bounds: Ints, out: Bytes) -> bool:
    """Past the end of a file that has shrunk, the rest of that page reads as zeros.

    So spans in a file's last page are read again with `pread`, and the caller must then ask `have_last_pages`.
    """
    if not _copy_mapped(mappings, which, offsets, bounds, out):
        return False
    for span in range(len(which)):
        last_page = mappings[which[span], 2]
        is_in_last_page = last_page != HELD and offsets[span] + bounds[span + 1] - bounds[span] > last_page
        if (
            is_in_last_page
            and read_spans(files, paths, which[span : span + 1], offsets[span:], bounds[span:], out, 0) >= 0
        ):
            return False
    return True


@rare
def have_last_pages(mappings: Table, seen: Bytes, which: Ints) -> bool:
    """Whether the last page of each of these files is still there. It sets `seen` for each."""
    vectors = stack_ints()
    count = 0
    for span in range(len(which)):
        file = which[span]
        if mappings[file, 2] > 0 and not seen[file]:
            vectors[2 * count], vectors[2 * count + 1] = mappings[file, 0] + mappings[file, 2], 1
            count += 1
        seen[file] = 1
        if count == _PARTS_A_CALL or span + 1 == len(which):
            discarded = bytes_at(stack_ints().ctypes.data, count)  # Only whether each page can be read matters.
            if not _copy_parts(vectors, count, discarded):
                return False
            count = 0
    return True


@kernel
def gather_spans(
    mappings: Table, seen: Bytes, files: Table, paths: Bytes, which: Ints, offsets: Ints, bounds: Ints, out: Bytes
) -> int:
    """Do what `read_spans` does, from mappings of the files and with far fewer system calls. Return whether it worked.

    A row of `mappings` is a file's address, its size, and where its last page starts, or `HELD` if these are bytes of
    our own. `seen` has a zero for each file.
    """
    return gather(mappings, files, paths, which, offsets, bounds, out) and have_last_pages(mappings, seen, which)


@kernel
def read_apart(files: Table, paths: Bytes, which: Ints, offsets: Ints, sizes: Ints, addresses: Ints) -> int:
    """As `read_spans`, but each span goes to an address of its own. Return whether all were read."""
    bounds = stack_ints()
    bounds[0] = 0
    for span in range(len(which)):
        bounds[1] = sizes[span]
        out = bytes_at(addresses[span], sizes[span])
        if read_spans(files, paths, which[span : span + 1], offsets[span:], bounds, out, 0) >= 0:
            return 0
    return 1
