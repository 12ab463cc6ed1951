"""The memory that a finished batch takes, which `prefetch` bounds."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

_DEEPEST = 4  # containers within each other


def size_of(batch: Any, depth: int = _DEEPEST) -> int:
    """The bytes in its arrays, tensors and strings, in whatever containers a transform left them."""
    if isinstance(batch, (bytes, str)):
        return sys.getsizeof(batch)
    if isinstance(batch, np.ndarray) and batch.dtype.hasobject:
        return batch.nbytes + sum(map(sys.getsizeof, batch.flat))
    size = getattr(batch, "nbytes", None)
    if isinstance(size, int):
        return size
    if isinstance(batch, Mapping):
        batch = list(batch.values())
    elif not isinstance(batch, (tuple, list)):
        batch = list(getattr(batch, "__dict__", {}).values())
    if not depth or not batch:
        return 0
    if isinstance(batch[0], (int, float)) and isinstance(batch[-1], (int, float)):  # Lists of ids are long.
        return len(batch) * (8 + sys.getsizeof(batch[0]))
    return sum(size_of(each, depth - 1) for each in batch)
