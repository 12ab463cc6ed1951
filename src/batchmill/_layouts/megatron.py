"""The batches that Megatron's `GPTDataset` and `SFTDataset` give."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._columns.column import Array
from .._errors import Error, Warnings
from .._kernels.codes import IGNORED_LABEL
from .._loading.learning import Learning
from .._loading.run_transform import Batch, Batching, RunTransform
from .._loading.token_rows import TokenRows
from .._loading.transforming import Transform
from .._planning.policies import Chunk, Pack
from .media import warn_of_media
from .shifted import ShiftedRows, counted_from, width_under


def megatron(
    feature: str = "input_ids",
    *,
    labels: str | None = None,
    reset_position_ids: bool = True,
    eod_mask_loss: bool = True,
    inter_document_masking: bool = True,
    create_attention_mask: bool = False,
    reset_attention_mask: bool = True,
) -> Transform:
    """A transform that gives Megatron's `tokens`, shifted `labels`, `loss_mask` and `position_ids`.

    For a `seq_length`, use `Chunk(seq_length + 1, rows, overlap=1)`, where a row's last token is only a label, or
    `Pack(seq_length, rows)`.

    The switches have Megatron's names, but by default they keep documents apart. For Megatron's own defaults, pass the
    opposite of each. A document ends where its example does, whatever its last token is.

    Args:
        feature: The tokens.
        labels: The feature to learn, unshifted, as for `hugging_face`.
        reset_position_ids: Count the positions from the start of each document, and not of the row.
        eod_mask_loss: Do not learn a document's first token from the end of the one before.
        inter_document_masking: Add each row's `max_seqlen` and `cu_seqlens`, which is filled up with `seq_length` to
            one entry more than that. Padding counts to the document before it, as context parallelism needs.
        create_attention_mask: Add an `attention_mask` of shape `[rows, 1, seq_length, seq_length]`, which is True
            where a token may not attend.
        reset_attention_mask: Have that mask keep documents apart.

    >>> data = bm.from_arrays({"input_ids": [[5, 6, 7], [8, 9]]})
    >>> (batch,) = bm.Loader(data, bm.Chunk(5, 1, overlap=1), transform=bm.transforms.megatron())
    >>> [batch[name].tolist() for name in ("tokens", "labels", "loss_mask", "cu_seqlens")]
    [[[5, 6, 7, 8]], [[6, 7, 8, 9]], [[1.0, 1.0, 0.0, 1.0]], [[0, 3, 4, 4, 4]]]
    """
    return Megatron(
        feature,
        labels,
        reset_position_ids=reset_position_ids,
        eod_mask_loss=eod_mask_loss,
        inter_document_masking=inter_document_masking,
        create_attention_mask=create_attention_mask,
        reset_attention_mask=reset_attention_mask,
    )


@dataclass(frozen=True)
class Megatron(RunTransform):
    feature: str
    labels: str | None
    reset_position_ids: bool
    eod_mask_loss: bool
    inter_document_masking: bool
    create_attention_mask: bool
    reset_attention_mask: bool
    overlapping: frozenset[int] | None = None  # the lengths of rows that overlap, once the loader has told
    _warnings: Warnings = field(default_factory=Warnings, compare=False, repr=False)

    added_bytes = 32  # three arrays of int64, the loss mask and the boundaries

    def learning(self, names: Collection[str]) -> Learning:
        return Learning.of(self.feature, self.labels, names)

    def fitted(self, batching: Batching) -> Megatron:
        overlapping = set()
        others = set()
        for policy in batching.policies:
            if isinstance(policy, Chunk) and policy.overlap:
                overlapping.add(policy.length)
            elif isinstance(policy, (Pack, Chunk)):
                others.add(width_under(policy, self.feature))
        if both := overlapping & others:
            length = min(both)
            raise Error(
                f"Rows of {length:,} tokens overlap in only some stages, and megatron() cannot tell those apart. "
                f"The sequence length of Chunk({length}, rows, overlap=1) is that of Pack({length - 1}, rows)."
            )
        return replace(self, overlapping=frozenset(overlapping))

    def __call__(self, batch: Batch, rng: Any) -> Batch:
        rows = TokenRows(batch, self.feature, self.labels, self._warnings)
        width = rows.tokens.shape[1]
        if self.overlapping is None or width in self.overlapping:
            width -= 1
        shifted = ShiftedRows(rows, width)
        has_label = shifted.labels != IGNORED_LABEL
        is_learned = has_label & ~shifted.ends if self.eod_mask_loss else has_label
        result = {
            "tokens": shifted.tokens,
            "labels": shifted.labels * has_label,
            "loss_mask": is_learned.astype(np.float32),
            "position_ids": self._positions(rows, shifted),
        }
        if self.inter_document_masking:
            boundaries = _boundaries(shifted)
            result["cu_seqlens"] = boundaries
            result["max_seqlen"] = np.diff(boundaries).max(axis=1)
        if self.create_attention_mask:
            result["attention_mask"] = self._attention_mask(shifted)
        rows.warn_of_unused(result)
        warn_of_media("megatron()", batch, self._warnings)
        return result

    def _positions(self, rows: TokenRows, shifted: ShiftedRows) -> Array:
        count, width = shifted.tokens.shape
        if not self.reset_position_ids:
            return np.tile(np.arange(width), (count, 1))
        positions = counted_from(shifted.starts)
        if rows.positions is None:
            return positions
        return np.where(shifted.is_real, rows.positions[:, :width], positions)

    def _attention_mask(self, shifted: ShiftedRows) -> Array:
        count, width = shifted.tokens.shape
        columns = np.arange(width)
        is_hidden = np.tile(columns > columns[:, None], (count, 1, 1))
        if self.reset_attention_mask:
            first_seen = columns - counted_from(shifted.starts)
            is_hidden |= columns < first_seen[:, :, None]
        return is_hidden[:, None]


def _boundaries(shifted: ShiftedRows) -> Array:
    """For each row: 0, the start of each further document, and then the row's width over and over."""
    count, width = shifted.tokens.shape
    starts = shifted.starts & shifted.is_real
    starts[:, 0] = True
    row_numbers, columns = np.nonzero(starts)
    places = np.arange(len(columns)) - np.searchsorted(row_numbers, row_numbers)
    boundaries = np.full((count, width + 1), width, np.int32)
    boundaries[row_numbers, places] = columns
    return boundaries
