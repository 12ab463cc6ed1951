"""Files mapped into memory.

Touching the mapping of a file that has shrunk kills the process. So only our own tables, which never change, become
arrays. A data file's mapping is only ever read by the system, which reports a lost page as an error.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import resource
import sys
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._kernels.codes import Bytes, Ints, Table
from .file_systems import maps_quickly
from .tallies import Tally

# In all the data files of a process. Page tables take 2 MB for each GB, and Linux allows 65,530 mappings by default.
MAPPED_BYTES = 32 << 30
_MAPPED_FILES = 16_384

# Python's own mappings each keep a descriptor open, and there may be thousands.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64
_libc.mmap.restype = ctypes.c_ssize_t
_libc.munmap.argtypes = ctypes.c_ssize_t, ctypes.c_size_t
_libc.madvise.argtypes = ctypes.c_ssize_t, ctypes.c_size_t, ctypes.c_int

_mapped_bytes = Tally()
_mapped_files = Tally()


class _Mapping:
    """It lasts as long as this object."""

    def __init__(self, descriptor: int, size: int, writable: bool = False) -> None:
        protection = mmap.PROT_READ | mmap.PROT_WRITE * writable
        self.address: int = _libc.mmap(None, size, protection, mmap.MAP_SHARED, descriptor, 0)
        if self.address == -1:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        weakref.finalize(self, _libc.munmap, self.address, size).atexit = False
        self.__array_interface__: dict[str, Any] = {
            "data": (self.address, not writable),
            "shape": (size,),
            "typestr": "|u1",
            "version": 3,
        }


def mapped(path: Path, writable: bool = False) -> Bytes:
    """The bytes of a file of ours. They outlive its name."""
    with open(path, "r+b" if writable else "rb") as file:
        size = os.fstat(file.fileno()).st_size
        return np.asarray(_Mapping(file.fileno(), size, writable)) if size else np.zeros(0, np.uint8)


class MappedFiles:
    """Data files, with the `table` of them that the kernel `gather_spans` takes."""

    def __init__(self, mappings: dict[int, _Mapping], sizes: Ints) -> None:
        self._mappings = mappings
        addresses = [mappings[number].address if size else 0 for number, size in enumerate(sizes)]
        last_pages = np.maximum(sizes - 1, 0) // mmap.PAGESIZE * mmap.PAGESIZE
        self.table: Table = np.stack([addresses, sizes, last_pages], axis=1)
        _mapped_bytes.add(self, int(sizes.sum()))
        _mapped_files.add(self, len(sizes))


class InMemory(NamedTuple):
    """Some files as the kernel `gather_spans` takes them. The addresses are good while their `owner` lives."""

    mappings: Table
    descriptors: Table
    paths: Bytes
    owner: object


def map_files(sizes: Ints, opened: Callable[[int], int]) -> MappedFiles | None:
    """None unless all can be mapped, and that is wise. `opened` gives a new descriptor for a file's number."""
    total_bytes = _mapped_bytes.total() + sizes.sum()
    total_files = _mapped_files.total() + len(sizes)
    if sys.platform != "linux" or total_bytes > MAPPED_BYTES or total_files > _MAPPED_FILES:
        return None
    address_limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    if address_limit != resource.RLIM_INFINITY:
        return None  # Mappings count towards `ulimit -v`, and nothing tells how much of it the job will need.
    mappings = {}
    for number in np.flatnonzero(sizes).tolist():
        try:
            with open(opened(number), "rb", buffering=0) as file:
                if not maps_quickly(file.fileno()):
                    return None
                mappings[number] = _Mapping(file.fileno(), int(sizes[number]))
        except OSError:
            return None
        # Otherwise each miss would read megabytes around it.
        _libc.madvise(mappings[number].address, int(sizes[number]), mmap.MADV_RANDOM)
    return MappedFiles(mappings, sizes)
