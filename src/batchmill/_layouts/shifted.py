"""Rows as a trainer takes them that does not shift the labels itself."""

from __future__ import annotations

import numpy as np

from .._columns.column import Array
from .._errors import Error, one_of
from .._kernels.codes import IGNORED_LABEL
from .._loading.token_rows import TokenRows, starts_of
from .._planning.policies import Chunk, Pack


def width_under(policy: Pack | Chunk, feature: str) -> int:
    """The tokens of a row that the model reads. Where rows overlap, the last is only a label."""
    if isinstance(policy, Chunk):
        return policy.length - min(policy.overlap, 1)
    if isinstance(policy.length, int):
        return policy.length
    one_of("feature", feature, policy.length)
    return policy.length[feature]


def counted_from(starts: Array) -> Array:
    """Each position's distance from the last start at or before it in its row."""
    columns = np.arange(starts.shape[1])
    return columns - np.maximum.accumulate(np.where(starts, columns, 0), axis=1)


class ShiftedRows:
    """The first `width` tokens of each row, with what follows each.

    A row may have one token more, which is then only a label. Otherwise nothing follows its last.

    Attributes:
        tokens: As int64, with 0 for padding.
        is_real: False for padding.
        starts: True at the first token of each document, and of each run of padding.
        labels: The next token's label, or -100 if that is not learned or either token is padding.
        ends: True where the next token is of another document.
    """

    def __init__(self, rows: TokenRows, width: int) -> None:
        row_length = rows.tokens.shape[1]
        if row_length not in (width, width + 1):
            raise Error(f"The model takes rows of {width:,} tokens, but an earlier transform left {row_length:,}.")
        starts = starts_of(rows.documents)
        is_real = rows.documents > 0
        self.is_real = is_real[:, :width]
        self.tokens = np.where(self.is_real, rows.tokens[:, :width], 0).astype(np.int64, copy=False)
        self.starts = starts[:, :width]
        self.labels = np.full(self.tokens.shape, IGNORED_LABEL, np.int64)
        np.copyto(self.labels[:, : row_length - 1], rows.targets[:, 1:], where=is_real[:, :-1] & is_real[:, 1:])
        self.ends = np.ones(self.tokens.shape, bool)
        self.ends[:, : row_length - 1] = starts[:, 1:]
