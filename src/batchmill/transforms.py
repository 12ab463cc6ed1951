"""Ready batch layouts, to pass to `Loader` as `transform=`."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from . import _buffers as buffers
from . import _kernels as kernels
from ._columns.column import Array, UnfitValueError, as_bytes, cast
from ._errors import Error, one_of, warn
from ._kernels.codes import IGNORED_LABEL
from ._loading.delivery import Transform
from ._loading.layout import Layout
from ._loading.run_transform import Batch, Packed, RunTransform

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
    """A transform that turns a batch into the keyword arguments of a Hugging Face causal language model.

    Padded batches need `extras=["valid"]`, and get `input_ids`, `attention_mask` and `labels`. Packed ones get no
    mask, but `position_ids`, `seq_idx`, the `cu_seq_lens_*` and `max_length_*` of FlashAttention, and
    `use_cache=False`, which keep documents apart in the models that heed them. It is fastest as the first transform.

    Args:
        feature: The tokens.
        labels: The feature to learn. By default that is "labels", if it has the tokens' lengths, or else the tokens.
            Where a feature "loss_mask" of those lengths is 0, the label is ignored.

    >>> data = bm.from_arrays({"input_ids": [[5, 6, 7], [8, 9]]})
    >>> (batch,) = bm.Loader(data, bm.Pack(5, 1), shuffle=False, transform=bm.transforms.hugging_face())
    >>> batch["labels"].tolist(), batch["position_ids"].tolist()
    ([[-100, 6, 7, -100, 9]], [[0, 1, 2, 0, 1]])
    """
    return _HuggingFace(feature, labels)


@dataclass(frozen=True)
class _HuggingFace(RunTransform):
    feature: str
    labels: str | None

    added_bytes = 20  # a label, a position and a document's number

    def __call__(self, batch: Batch, rng: Any) -> Batch:
        segments = _segments(batch, self.feature)
        if not (labels := self.labels):
            has_own = _goes_with(batch, "labels", segments) and batch["labels"].dtype.kind in "iu"
            labels = "labels" if has_own else self.feature
        elif not np.array_equal(_segments(batch, labels), segments):
            raise Error(f"Features {labels!r} and {self.feature!r} must have the same length in every example.")
        mask = batch["loss_mask"] if _goes_with(batch, "loss_mask", segments) else None
        if not self.labels and labels != "labels" and _is_sequence(batch, "labels"):
            _warn_if_masking(self.feature, "labels", batch["labels"] == IGNORED_LABEL)
        if mask is None and _is_sequence(batch, "loss_mask"):
            _warn_if_masking(self.feature, "loss_mask", batch["loss_mask"] == 0)
        if f"{self.feature}_segment_ids" in batch:
            return _packed_arguments(_layout_of(segments), batch[self.feature], batch[labels], mask)[0]
        is_learned = segments > 0 if mask is None else (segments > 0) & (mask != 0)
        return {
            "input_ids": batch[self.feature].astype(np.int64, copy=False),
            "attention_mask": segments.astype(np.int64),
            "labels": np.where(is_learned, batch[labels].astype(np.int64, copy=False), IGNORED_LABEL),
        }

    def of_packed(self, features: dict[str, Packed]) -> list[Batch] | None:
        """It takes the usual case: all are flat integers or flags, and have the lengths of the tokens."""
        labels = self.labels or ("labels" if "labels" in features else self.feature)
        if not features.keys() >= {self.feature, labels}:
            return None
        tokens, layout = features[self.feature]
        for name in features.keys() & {self.feature, labels, "loss_mask"}:
            flat, own = features[name]
            is_alike = own is layout or (own.shapes == layout.shapes and np.array_equal(own.takes, layout.takes))
            if not is_alike or flat.ndim != 1 or (name in (self.feature, labels) and flat.dtype.kind not in "iu"):
                return None
        mask = features["loss_mask"].flat if "loss_mask" in features else None
        return _packed_arguments(layout, tokens, features[labels].flat, mask)


def _is_sequence(batch: Batch, name: str) -> bool:
    """In a packed batch a scalar has two axes too, but no segment ids."""
    is_packed = any(key.endswith("_segment_ids") for key in batch)
    return f"{name}_segment_ids" in batch if is_packed else np.ndim(batch.get(name, 0)) == 2


def _warn_if_masking(tokens: str, unused: str, is_masked: Array) -> None:
    if is_masked.any():
        warn(
            f"In some batches {unused!r} does not have the lengths of {tokens!r}, so all their tokens are learned. "
            "Batch by both features, so that they are cut alike; with map(), give both the same bounds."
        )


def _layout_of(segments: Array) -> Layout:
    """Where the documents of one packed batch lie."""
    starts = np.flatnonzero(_starts(segments))
    takes, is_real = np.diff(starts, append=segments.size), segments.ravel()[starts] > 0
    return Layout(starts[is_real], takes[is_real], np.array([0, segments.size]), [segments.shape])


def _packed_arguments(layout: Layout, tokens: Array, targets: Array, mask: Array | None) -> list[Batch]:
    """For each batch of a layout."""
    wide_tokens = tokens.astype(np.int64, copy=False).ravel()
    wide_targets = wide_tokens if targets is tokens else targets.astype(np.int64, copy=False).ravel()
    is_learned = np.zeros(0, np.uint8) if mask is None else as_bytes((mask != 0).ravel())
    labels, positions, numbers = (buffers.empty((tokens.size,), np.dtype(dtype)) for dtype in ("i8", "i8", "u4"))
    table = np.array([(*shape, 0, 0) for shape in layout.shapes], np.int64)
    edges = np.zeros(2 * len(layout.starts) + table[:, 0].sum() + len(table), np.uint32)
    kernels.mark_documents(
        layout.starts, layout.takes, wide_targets, is_learned, labels, positions, numbers, edges, table
    )
    query_edges, key_edges = edges.view(np.int32), edges.astype(np.int32)
    arrays = zip(*map(layout.split, (wide_tokens, labels, positions, numbers.view(np.int32))), strict=True)
    batches, first = [], 0
    for (ids, own_labels, position_ids, seq_idx), (_, _, longest, stop) in zip(arrays, table.tolist(), strict=True):
        batches.append(
            {
                "input_ids": ids,
                "labels": own_labels,
                "position_ids": position_ids,
                "seq_idx": seq_idx,
                "cu_seq_lens_q": query_edges[first:stop],
                "cu_seq_lens_k": key_edges[first:stop],
                "max_length_q": longest,
                "max_length_k": longest,
                "use_cache": False,
            }
        )
        first = stop
    return batches


def maxtext(feature: str = "inputs") -> Transform:
    """A transform that gives MaxText's int32 `inputs` and `targets`, each with `_position` and `_segmentation`.

    The targets are the tokens shifted left. A document's last position has no target, and so segment 0.

    Args:
        feature: The tokens.

    >>> data = bm.from_arrays({"inputs": [[5, 6, 7], [8, 9]]})
    >>> (batch,) = bm.Loader(data, bm.Pack(5, 1), shuffle=False, transform=bm.transforms.maxtext())
    >>> batch["targets"].tolist()
    [[6, 7, 0, 9, 0]]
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
