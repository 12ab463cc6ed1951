"""The ids that all of batchmill's own encoders reserve."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import Error

RESERVED_NAMES = ("<pad>", "<EOS>")
RESERVED, EOS = len(RESERVED_NAMES), 1


def checked_ids(ids: Any, vocab_size: int) -> NDArray[np.int64]:
    """One sequence of ids as a flat array."""
    array = np.asarray(ids)
    if array.size and (array.dtype.kind not in "iu" or max(array.shape, default=1) != array.size):
        raise Error(f"Expected one sequence of ids, found {array.dtype} of shape {array.shape}.")
    if (outside := array[(array < 0) | (array >= vocab_size)]).size:
        raise Error(f"Id {outside[0]} is outside the vocabulary of {vocab_size:,}.")
    return array.ravel().astype(np.int64)
