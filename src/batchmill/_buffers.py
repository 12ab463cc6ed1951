"""Large arrays whose memory is used again once nothing refers to them.

The allocator returns such blocks to the system, and faulting fresh pages in costs more than decoding into them.
A block comes back only when the last view of it is gone, so no batch is ever overwritten.
"""

from __future__ import annotations

import ctypes
import math
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SMALLEST, _KEPT_BYTES = 1 << 18, 256 << 20
_HUGE_PAGE = 2 << 20
_CACHE_LINE = 64
_free: dict[int, NDArray[np.uint8]] = {}  # Oldest first. It has no lock, since the garbage collector adds to it.
_leased: dict[int, tuple[weakref.ref[Any], NDArray[np.uint8]]] = {}
_new_bytes = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_char_p, ctypes.c_ssize_t)(
    ("PyBytes_FromStringAndSize", ctypes.pythonapi)
)
_BYTES_HEADER = bytes.__basicsize__ - 1  # That size counts the zero that follows the contents.


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Like `numpy.empty`, for dtypes that hold no objects."""
    count = math.prod(shape)
    size = int(count * dtype.itemsize)
    if not _SMALLEST <= size <= _KEPT_BYTES:
        return np.empty(shape, dtype)
    capacity = 1 << (size - 1).bit_length()
    block = _free_block(capacity)
    lease = np.frombuffer(block.data, dtype, count)  # Through a memoryview, so that views keep this as their base.
    watcher = weakref.ref(lease, _give_back)
    _leased[id(watcher)] = (watcher, block)
    return lease.reshape(shape)


def _free_block(capacity: int) -> NDArray[np.uint8]:
    """The latest that fits, or else a new one."""
    for key, block in reversed(_free.copy().items()):
        if len(block) == capacity and _free.pop(key, None) is not None:
            return block
    return _new_block(capacity)


def unwritten_bytes(sizes: NDArray[np.int64]) -> tuple[list[bytes], NDArray[np.int64]]:
    """New `bytes` of these sizes, and the address of each one's contents, which must be written before it is used.

    This is how Python's own reads make their results. Here one call without the GIL can then fill them all.
    """
    strings = [_new_bytes(None, size) for size in sizes.tolist()]
    return strings, np.array(list(map(id, strings)), np.int64) + _BYTES_HEADER


def _new_block(capacity: int) -> NDArray[np.uint8]:
    """NumPy asks Linux for huge pages for large arrays, but only the aligned part of one can get them."""
    alignment = _HUGE_PAGE if capacity >= _HUGE_PAGE else _CACHE_LINE
    room = np.empty(capacity + alignment, np.uint8)
    return room[-room.ctypes.data % alignment :][:capacity]


def _give_back(watcher: weakref.ref[Any]) -> None:
    _, block = _leased.pop(id(watcher))
    _free[id(block)] = block
    blocks = _free.copy()
    excess = sum(map(len, blocks.values())) - _KEPT_BYTES
    for key, oldest in blocks.items():
        if excess <= 0:
            break
        _free.pop(key, None)
        excess -= len(oldest)
