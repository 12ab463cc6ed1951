"""Augmentations for `Loader(transform=[...])`. They draw on the batch's own generator, so they resume exactly."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from .._columns.column import Array
from .._errors import Error, names_in, one_of, warn, whole_number
from .._loading.run_transform import Batch
from .._loading.transforming import Transform
from ._dna import BASES, COMPLEMENT, N

_USUAL_BINNED = ("target", "umap")
_MARKS = ("_valid", "_length", "_segment_ids", "_positions")  # what a loader adds to a feature


def _bases(batch: Batch) -> Array:
    one_of("feature", "sequence", batch)
    bases: Array = batch["sequence"]
    if bases.ndim != 2 or bases.dtype.kind not in "iu" or not 0 <= bases.min(initial=0) <= bases.max(initial=0) <= N:
        raise Error('"sequence" must hold base indices from 0 to 4. If it is one-hot already, put one_hot() last.')
    return bases


def _spans(batch: Batch, name: str) -> Iterator[tuple[int, slice]]:
    """Each example's row, and its place there in one feature. Without marks of padding, an example fills its row."""
    rows, width = batch[name].shape[:2]
    marks = batch.get(f"{name}_segment_ids", batch.get(f"{name}_valid"))
    lengths = batch.get(f"{name}_length")
    for row in range(rows):
        if marks is not None and marks.shape == (rows, width):
            edges = np.flatnonzero(np.diff(marks[row].astype(np.int64), prepend=0, append=0)).tolist()
            yield from ((row, slice(start, stop)) for start, stop in pairwise(edges) if marks[row, start])
        else:
            yield row, slice(lengths[row] if lengths is not None and lengths.shape == (rows,) else width)


def one_hot(*, channels_first: bool = False, dtype: Any = "float32") -> Transform:
    """A transform that makes "sequence" one-hot, in ACGT order. N is all zeros.

    Args:
        channels_first: Make it [rows, 4, bases], and not [rows, bases, 4].
        dtype: Of the result.

    >>> one_hot(dtype="int8")({"sequence": np.array([[2, 4]])}, None)["sequence"].tolist()
    [[[0, 0, 1, 0], [0, 0, 0, 0]]]
    """
    return partial(_one_hot, channels_first, np.dtype(dtype))


def _one_hot(channels_first: bool, dtype: np.dtype[Any], batch: Batch, rng: Any) -> Batch:
    bases = _bases(batch)
    if channels_first:
        return batch | {"sequence": (bases[:, None] == np.arange(4, dtype=np.uint8)[:, None]).astype(dtype)}
    return batch | {"sequence": np.eye(len(BASES), 4, dtype=dtype).take(bases, axis=0)}


def reverse_complement(
    strand_pairs: Sequence[int] | None, *, probability: float = 0.5, binned: Sequence[str] = _USUAL_BINNED
) -> Transform:
    """A transform that gives some rows the other strand, and says so in "reversed".

    Padding stays where it is, if the loader marks it: examples of unequal length need `extras=["valid"]` or `Pack`.

    Args:
        strand_pairs: For each track, the column of its other strand, as the dataset's attribute of that name has
            them. None if no track is stranded.
        probability: That a row is reversed.
        binned: The features that run along the sequence, and so are reversed too. In those with a column for each
            track, the stranded ones change places.

    >>> flip = reverse_complement(None, probability=1)
    >>> flip({"sequence": np.array([[0, 0, 1]])}, np.random.default_rng(0))["sequence"]  # AAC to GTT
    array([[2, 3, 3]])
    """
    pairs = None if strand_pairs is None else np.array(strand_pairs, np.int64)
    if pairs is not None and not np.array_equal(pairs.take(pairs, mode="clip"), np.arange(len(pairs))):
        raise Error("strand_pairs must give each track's partner, or itself, and partners must name each other.")
    if not 0 <= probability <= 1:
        raise Error(f"probability must be from 0 to 1, not {probability!r}.")
    return _ReverseComplement(pairs, probability, ("sequence", *names_in("binned", binned)), binned is _USUAL_BINNED)


@dataclass(frozen=True, eq=False)
class _ReverseComplement:
    pairs: Array | None
    probability: float
    moves: tuple[str, ...]
    is_default: bool

    def __call__(self, batch: Batch, rng: np.random.Generator) -> Batch:
        chosen = rng.random(len(_bases(batch))) < self.probability
        changed = {name: batch[name].copy() for name in self._present(batch)}
        stranded = self._stranded(changed)
        for name, values in changed.items():
            for row, span in _spans(batch, name):
                if not chosen[row]:
                    continue
                backwards = batch[name][row, span][::-1]
                if name == "sequence":
                    backwards = COMPLEMENT.take(backwards)
                values[row, span] = backwards.take(self.pairs, axis=-1) if name in stranded else backwards
        return batch | changed | {"reversed": batch.get("reversed", False) ^ chosen}

    def _present(self, batch: Batch) -> list[str]:
        """The features to reverse. It warns of any that may have been meant, and is not among them."""
        is_packed = "sequence_segment_ids" in batch  # Then a scalar has a column for each segment.
        for name, values in batch.items() if self.is_default else ():
            has_length = np.ndim(values) > (2 if is_packed and f"{name}_segment_ids" not in batch else 1)
            if has_length and name not in self.moves and not name.endswith(_MARKS):
                warn(f"reverse_complement leaves {name!r} as it is. Say with binned= which features to reverse.")
        for name in self.moves:
            if name not in batch and name not in _USUAL_BINNED:
                warn(f"binned= names {name!r}, but the batch has no such feature.")
            elif name in batch and is_packed and f"{name}_segment_ids" not in batch:
                raise Error(f"To reverse {name!r} beside a packed sequence, Pack needs a length for it too.")
        return [name for name in self.moves if name in batch]

    def _stranded(self, features: dict[str, Array]) -> list[str]:
        if self.pairs is None:
            return []
        widths = {name: own.shape[-1] for name, own in features.items() if own.ndim > 2 or name == "target"}
        stranded = [name for name, width in widths.items() if width == len(self.pairs)]
        if widths and (not stranded or ("target" in widths and "target" not in stranded)):
            name = "target" if "target" in widths else min(widths)
            raise Error(f"strand_pairs has {len(self.pairs):,} tracks, but the batch has {widths[name]:,} in {name!r}.")
        return stranded


def shift(most: int = 3) -> Transform:
    """A transform that moves each row's DNA, and only that, filling with N. "shift" is how far to the right.

    Args:
        most: The most bases to move either way.

    >>> shift(1)({"sequence": np.array([[0, 1, 2]])}, np.random.default_rng(4))
    {'sequence': array([[4, 0, 1]]), 'shift': array([1])}
    """
    return _Shift(whole_number("most", most, 0))


@dataclass(frozen=True)
class _Shift:
    most: int
    moves = ("sequence",)

    def __call__(self, batch: Batch, rng: np.random.Generator) -> Batch:
        bases = _bases(batch)
        moved = bases.copy()
        shifts = (rng.random(len(bases)) * (2 * self.most + 1)).astype(np.int64) - self.most
        for row, span in _spans(batch, "sequence"):
            before = bases[row, span]
            after = moved[row, span]
            by = int(shifts[row].clip(-len(before), len(before)))
            after[:] = N
            after[max(0, by) : len(before) + min(0, by)] = before[max(0, -by) : len(before) - max(0, by)]
        return batch | {"sequence": moved, "shift": shifts}
