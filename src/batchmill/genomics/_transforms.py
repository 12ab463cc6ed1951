"""Augmentations for `Loader(transform=[...])`. They draw on the batch's own generator, so they resume exactly."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from .._columns.column import Array
from .._errors import Error, one_of, whole_number
from .._loading.delivery import Transform
from .._loading.filling import Batch
from ._dna import BASES, N

_COMPLEMENT = np.array([BASES.index(base) for base in "TGCAN"], np.uint8)


def _bases(batch: Batch) -> Array:
    one_of("feature", "sequence", batch)
    bases: Array = batch["sequence"]
    if bases.ndim != 2 or bases.dtype.kind not in "iu" or not 0 <= bases.min(initial=0) <= bases.max(initial=0) <= N:
        raise Error('"sequence" must hold base indices from 0 to 4. If it is one-hot already, put one_hot() last.')
    return bases


def one_hot(*, channels_first: bool = False, dtype: Any = "float32") -> Transform:
    """Make "sequence" [rows, bases, 4], or [rows, 4, bases] with `channels_first`, in ACGT order. N is all zeros."""
    return partial(_one_hot, channels_first, np.dtype(dtype))


def _one_hot(channels_first: bool, dtype: np.dtype[Any], batch: Batch, rng: Any) -> Batch:
    bases = _bases(batch)
    if channels_first:
        return batch | {"sequence": (bases[:, None] == np.arange(4, dtype=np.uint8)[:, None]).astype(dtype)}
    return batch | {"sequence": np.eye(len(BASES), 4, dtype=dtype).take(bases, axis=0)}


def reverse_complement(
    strand_pairs: Sequence[int] | None, *, probability: float = 0.5, binned: Sequence[str] = ("target", "umap")
) -> Transform:
    """With that probability, give a row the other strand, and say so in "reversed".

    The `binned` features are reversed too, and the tracks of "target" change places by `strand_pairs`: a Basenji
    dataset's attribute of that name, or None if no track is stranded.
    """
    pairs = None if strand_pairs is None else np.array(strand_pairs, np.int64)
    if pairs is not None and not np.array_equal(pairs.take(pairs, mode="clip"), np.arange(len(pairs))):
        raise Error("strand_pairs must give each track's partner, or itself, and partners must name each other.")
    if not 0 <= probability <= 1:
        raise Error(f"probability must be from 0 to 1, not {probability!r}.")
    return partial(_reverse_complement, pairs, probability, tuple(binned))


def _reverse_complement(
    pairs: Array | None, probability: float, binned: tuple[str, ...], batch: Batch, rng: np.random.Generator
) -> Batch:
    chosen = rng.random(len(_bases(batch))) < probability
    changed = {name: batch[name].copy() for name in ("sequence", *binned) if name in batch}
    if pairs is not None and "target" in changed and changed["target"].shape[-1] != len(pairs):
        raise Error(f"strand_pairs has {len(pairs):,} tracks, but the batch has {changed['target'].shape[-1]:,}.")
    for name, values in changed.items():
        for row in np.flatnonzero(chosen):
            backwards = batch[name][row, ::-1]
            if name == "sequence":
                backwards = _COMPLEMENT.take(backwards)
            values[row] = backwards.take(pairs, axis=-1) if name == "target" and pairs is not None else backwards
    return batch | changed | {"reversed": batch.get("reversed", False) ^ chosen}


def shift(most: int = 3) -> Transform:
    """Move each row's DNA, and only that, up to `most` bases either way, filling with N. "shift" is how far right."""
    return partial(_shift, whole_number("most", most, 0))


def _shift(most: int, batch: Batch, rng: np.random.Generator) -> Batch:
    bases = _bases(batch)
    moved, length = np.full_like(bases, N), bases.shape[1]
    shifts = (rng.random(len(bases)) * (2 * most + 1)).astype(np.int64) - most
    for row, by in enumerate(shifts.clip(-length, length)):
        moved[row, max(0, by) : length + min(0, by)] = bases[row, max(0, -by) : length - max(0, by)]
    return batch | {"sequence": moved, "shift": shifts}
