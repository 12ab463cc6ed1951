"""The memory that a finished batch takes, which `prefetch` bounds."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

_DEEPEST = 4  # containers within each other
_FEW = 32  # A longer list that starts and ends with a number is taken to be all numbers, as one of ids is.
_POINTER_BYTES = 8
_PIXEL_BYTES = 4  # at most


def size_of(batch: Any, depth: int = _DEEPEST) -> int:
    """The bytes in its arrays, tensors, images and strings, in whatever containers a transform left them."""
    if isinstance(batch, (bytes, bytearray, str)):
        return sys.getsizeof(batch)
    if isinstance(batch, np.ndarray) and batch.dtype.hasobject:
        if batch.size and not isinstance(batch.flat[0], (bytes, str)):
            return batch.nbytes + size_of(list(batch.flat), depth)
        return batch.nbytes + sum(map(sys.getsizeof, batch.flat))
    if isinstance(batch, (int, float)):
        return _POINTER_BYTES + sys.getsizeof(batch)
    size = getattr(batch, "nbytes", None)
    if isinstance(size, int):
        return size
    if hasattr(batch, "getbands"):  # Pillow keeps an image's pixels where Python cannot see them.
        return int(batch.width * batch.height * _PIXEL_BYTES)
    if isinstance(batch, Mapping):
        batch = list(batch.values())
    elif not isinstance(batch, (tuple, list)):
        batch = list(getattr(batch, "__dict__", {}).values())
    if not depth or not batch:
        return 0
    if len(batch) > _FEW and isinstance(batch[0], (int, float)) and isinstance(batch[-1], (int, float)):
        return len(batch) * size_of(batch[0])
    return sum(size_of(each, depth - 1) for each in batch)
