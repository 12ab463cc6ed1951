"""Ready batch layouts, to pass to `Loader` as `transform=`."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ._columns.column import Array, UnfitValueError, cast
from ._errors import Error, one_of
from ._loading.delivery import Transform
from ._loading.filling import Batch
from ._vocabulary import IGNORED_LABEL

__all__ = ["hugging_face", "maxtext"]


def _segments(batch: Batch, feature: str) -> Array:
    """Each position's document in its row, from 1, or 0 for padding."""
    one_of("feature", feature, batch)
    if batch[feature].ndim != 2 or batch[feature].dtype.kind not in "iu":
        raise Error(f"Feature {feature!r} is not a sequence of token ids.")
    for key in (f"{feature}_segment_ids", f"{feature}_valid"):
        if key in batch:
            return np.asarray(batch[key], np.int32)
    raise Error('To tell tokens from padding, this transform needs Pack or Chunk, or a Loader with extras=["valid"].')


def _starts(segments: Array) -> Array:
    starts = np.ones(segments.shape, bool)
    starts[:, 1:] = segments[:, 1:] != segments[:, :-1]
    return starts


def _positions(starts: Array) -> Array:
    steps = np.arange(starts.shape[1])
    return steps - np.maximum.accumulate(np.where(starts, steps, 0), axis=1)


def _goes_with(batch: Batch, feature: str, segments: Array) -> bool:
    """Whether the batch has that feature, with one value for each token."""
    marks = batch.get(f"{feature}_segment_ids", batch.get(f"{feature}_valid"))
    return marks is not None and batch[feature].shape == segments.shape and np.array_equal(marks, segments)


def hugging_face(feature: str = "input_ids", *, labels: str | None = None) -> Transform:
    """The keyword arguments of a Hugging Face causal language model.

    The labels are the feature that `labels` names, or else one called "labels" that has the tokens' lengths, or else
    the tokens. Where a feature "loss_mask" of those lengths is 0, the label is ignored.

    Padded batches get `input_ids`, `attention_mask` and `labels`. Packed ones get no mask, but `position_ids`,
    `seq_idx`, the `cu_seq_lens_*` and `max_length_*` of FlashAttention, and `use_cache=False`, which keep documents
    apart in the models that heed them.
    """
    return partial(_hugging_face, feature, labels)


def _hugging_face(feature: str, labels: str | None, batch: Batch, rng: Any) -> Batch:
    segments = _segments(batch, feature)
    if not labels:
        has_own = _goes_with(batch, "labels", segments) and batch["labels"].dtype.kind in "iu"
        labels = "labels" if has_own else feature
    elif not np.array_equal(_segments(batch, labels), segments):
        raise Error(f"Features {labels!r} and {feature!r} must have the same length in every example.")
    learned = segments > 0
    if _goes_with(batch, "loss_mask", segments):
        learned &= batch["loss_mask"] != 0
    tokens = batch[feature].astype(np.int64, copy=False)
    targets = np.where(learned, batch[labels].astype(np.int64, copy=False), IGNORED_LABEL)
    if f"{feature}_segment_ids" not in batch:
        return {"input_ids": tokens, "attention_mask": segments.astype(np.int64), "labels": targets}
    starts = _starts(segments)  # A row's padding counts as one more document.
    targets[starts] = IGNORED_LABEL
    edges = np.append(np.flatnonzero(starts), starts.size).astype(np.int32)
    longest = int(np.diff(edges).max())
    return {
        "input_ids": tokens,
        "labels": targets,
        "position_ids": _positions(starts),
        "seq_idx": np.cumsum(starts, dtype=np.int32).reshape(starts.shape) - 1,
        "cu_seq_lens_q": edges,
        "cu_seq_lens_k": edges.copy(),
        "max_length_q": longest,
        "max_length_k": longest,
        "use_cache": False,
    }


def maxtext(feature: str = "inputs") -> Transform:
    """MaxText's int32 `inputs` and `targets`, each with `_position` and `_segmentation`.

    The targets are the tokens shifted left. A document's last position has no target, and so segment 0.
    """
    return partial(_maxtext, feature)


def _maxtext(feature: str, batch: Batch, rng: Any) -> Batch:
    segments = _segments(batch, feature)
    try:
        tokens = cast(batch[feature], np.dtype(np.int32))
    except UnfitValueError as error:
        raise Error(f"Feature {feature!r}: {error.cause}.") from None
    starts = _starts(segments)
    followed = np.roll(~starts, -1, axis=1) & (segments > 0)
    positions = (_positions(starts) * (segments > 0)).astype(np.int32)
    return {
        "inputs": tokens,
        "inputs_position": positions,
        "inputs_segmentation": segments,
        "targets": np.roll(tokens, -1, axis=1) * followed,
        "targets_position": positions.copy(),
        "targets_segmentation": segments * followed,
    }
