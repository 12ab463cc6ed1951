"""Large arrays whose memory is used again once nothing refers to them.

The allocator returns such blocks to the system, and faulting fresh pages in costs more than decoding into them.
A block comes back only when the last view of it is gone, so no batch is ever overwritten.
"""

from __future__ import annotations

import math
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SMALLEST, _KEPT_BYTES = 1 << 18, 256 << 20
_HUGE_PAGE = 2 << 20
_free: dict[int, NDArray[np.uint8]] = {}  # Oldest first. It has no lock, since the garbage collector adds to it.


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Like `numpy.empty`, for dtypes that hold no objects."""
    count = math.prod(shape)
    size = int(count * dtype.itemsize)
    if not _SMALLEST <= size <= _KEPT_BYTES:
        return np.empty(shape, dtype)
    capacity = 1 << (size - 1).bit_length()
    fitting = (_free.pop(key, None) for key, block in reversed(_free.copy().items()) if len(block) == capacity)
    block = next((block for block in fitting if block is not None), None)
    if block is None:
        block = _new_block(capacity)
    lease = np.frombuffer(block.data, dtype, count)  # Through a memoryview, so that views keep this as their base.
    weakref.finalize(lease, _give_back, block).atexit = False
    return lease.reshape(shape)


def _new_block(capacity: int) -> NDArray[np.uint8]:
    """NumPy asks Linux for huge pages for large arrays, but only the aligned part of one can get them."""
    if capacity < _HUGE_PAGE:
        return np.empty(capacity, np.uint8)
    room = np.empty(capacity + _HUGE_PAGE, np.uint8)
    return room[-room.ctypes.data % _HUGE_PAGE :][:capacity]


def _give_back(block: NDArray[np.uint8]) -> None:
    _free[id(block)] = block
    blocks = _free.copy()
    excess = sum(map(len, blocks.values())) - _KEPT_BYTES
    for key, oldest in blocks.items():
        if excess <= 0:
            break
        _free.pop(key, None)
        excess -= len(oldest)
