"""Joining the files' own tables into those of a dataset."""

from __future__ import annotations

from functools import reduce

import numpy as np

from .._columns.column import Array, concatenated_compact
from .._columns.lengths import common_length
from .._storage.tables import shared_table


def joined_table(key: str | None, arrays: list[Array]) -> Array:
    """Non-negative integers, end to end. With a `key` that sums them up, a large result is mapped from the cache."""
    arrays = [array for array in arrays if len(array)]
    common = {common_length(array) for array in arrays}
    if key is None or not arrays or (len(common) == 1 and None not in common):
        return concatenated_compact(arrays)
    dtype = reduce(np.promote_types, (array.dtype for array in arrays))
    count = sum(map(len, arrays))
    return shared_table(key, dtype, count, lambda out: np.concatenate(arrays, out=out))
