"""Arrays with an entry for each example: held in memory while they are small, and else mapped from the cache.

A table in the cache is written once, renamed into place and never changed. So unlike a data file it is safe to map, and
the ranks of a machine share one copy.
"""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import Error
from .._machine import cache_folder, taking_turns
from .backends import failure
from .writing import sync_folder

HELD_TABLE_BYTES = 128 << 20  # in all the tables of a process
_ALWAYS_HELD_BYTES = 1 << 18  # A file and a mapping would cost about as much.

_held_sizes: dict[int, int] = {}

# Python's own mappings each keep a descriptor open, and there may be thousands.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64
_libc.mmap.restype = ctypes.c_ssize_t
_libc.munmap.argtypes = ctypes.c_ssize_t, ctypes.c_size_t


def may_hold(size: int) -> bool:
    return (
        size <= min(_ALWAYS_HELD_BYTES, HELD_TABLE_BYTES) or size + sum(_held_sizes.copy().values()) <= HELD_TABLE_BYTES
    )


def hold(table: NDArray[Any]) -> NDArray[Any]:
    """Count a table against what may be held, for as long as it lives."""
    _held_sizes[id(table)] = table.nbytes
    weakref.finalize(table, _held_sizes.pop, id(table), None).atexit = False
    return table


def mapped(path: Path, writable: bool = False) -> NDArray[np.uint8]:
    """The bytes of a file of ours. They outlive its name."""
    with open(path, "r+b" if writable else "rb") as file:
        if not (size := os.fstat(file.fileno()).st_size):
            return np.zeros(0, np.uint8)
        protection = mmap.PROT_READ | mmap.PROT_WRITE * writable
        if (address := _libc.mmap(None, size, protection, mmap.MAP_SHARED, file.fileno(), 0)) == -1:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    owner = _Mapping({"data": (address, not writable), "shape": (size,), "typestr": "|u1", "version": 3})
    weakref.finalize(owner, _libc.munmap, address, size).atexit = False
    return np.asarray(owner)


class _Mapping:
    def __init__(self, interface: dict[str, Any]) -> None:
        self.__array_interface__ = interface


def shared_table(key: str, dtype: Any, count: int, fill: Callable[[NDArray[Any]], None]) -> NDArray[Any]:
    """The array that `fill` makes, which `key` must sum up."""
    size = count * np.dtype(dtype).itemsize
    if not size or may_hold(size):
        fill(table := np.empty(count, dtype))
        return hold(table)
    path = cache_folder() / "tables" / key
    with taking_turns(cache_folder() / "locks" / f"table{key[:8]}"):
        with contextlib.suppress(OSError):
            if len(data := mapped(path)) == size:
                return np.frombuffer(data, dtype)
        try:
            return np.frombuffer(_written(path, size, lambda data: fill(data.view(dtype))), dtype)
        except OSError as error:
            advice = f"It needs {size:,} bytes there; BATCHMILL_CACHE can name another folder"
            raise Error(
                f"The dataset's tables cannot be kept in {failure(str(path.parent), error)} {advice}."
            ) from error


def _written(path: Path, size: int, fill: Callable[[NDArray[np.uint8]], None]) -> NDArray[np.uint8]:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with open(draft, "wb") as file:
            if hasattr(os, "posix_fallocate"):  # Writing to a mapping on a full disk would kill the process.
                os.posix_fallocate(file.fileno(), 0, size)
            file.truncate(size)
            fill(mapped(draft, writable=True))
            os.fsync(file.fileno())
        data = mapped(draft)
        draft.replace(path)
        sync_folder(str(path.parent))
        return data
    finally:
        draft.unlink(missing_ok=True)
