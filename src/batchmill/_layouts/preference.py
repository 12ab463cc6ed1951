"""Pairs of a preferred and a rejected answer, as TRL's DPOTrainer takes them."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._columns.column import Array
from .._errors import Error, Warnings, names_in, one_of
from .._kernels.codes import IGNORED_LABEL
from .._loading.learning import ATTENTION_MASK, Learning
from .._loading.run_transform import Batch, Batching, RunTransform
from .._loading.token_rows import TokenRows, marks_of
from .._loading.transforming import Transform
from .._planning.policies import Chunk, Pack
from .media import warn_of_media

_WRITTEN = ("input_ids", ATTENTION_MASK, "completion_mask")
_PROMPTS = ("prompt_ids", "prompt_input_ids")  # as TRL stores a prompt, apart from the answers
_NO_PACKING = "preference() gives each answer a row of its own, so it cannot take Pack or Chunk. Use Fixed or Buckets."


def preference(chosen: str = "chosen", rejected: str = "rejected", *, keep: Iterable[str] = ()) -> Transform:
    """A transform that lays pairs of answers out for TRL's DPOTrainer, as `batchmill convert` stores them.

    A batch of B pairs gets `input_ids`, `attention_mask` and `completion_mask`, each of 2B rows with the chosen ones
    first. The last is 1 for the tokens that are learned, as features such as "chosen_labels" and "chosen_loss_mask"
    say. It takes `Fixed` or `Buckets`, with `extras=["valid"]`.

    Args:
        chosen: The tokens of the prompt and the preferred answer.
        rejected: The tokens of the prompt and the other answer.
        keep: Further features or extras to pass on, as the batch has them: with one row for each pair.

    >>> pair = {"chosen": [[5, 6, 7]], "chosen_labels": [[-100, 6, 7]]}
    >>> pair |= {"rejected": [[5, 8]], "rejected_labels": [[-100, 8]]}
    >>> (batch,) = bm.Loader(bm.from_arrays(pair), bm.Fixed(1), extras=["valid"], transform=bm.transforms.preference())
    >>> batch["input_ids"].tolist(), batch["completion_mask"].tolist()
    ([[5, 6, 7], [5, 8, 0]], [[0, 1, 1], [0, 1, 0]])
    """
    if chosen == rejected:
        raise Error(f"preference() needs two features, but chosen and rejected are both {chosen!r}.")
    kept = tuple(names_in("keep", keep))
    for name in kept:
        if name in _WRITTEN:
            raise Error(f"keep= names {name!r}, which preference() writes itself.")
    return Preference(chosen, rejected, kept)


@dataclass(frozen=True)
class Preference(RunTransform):
    chosen: str
    rejected: str
    keep: tuple[str, ...]
    _warnings: Warnings = field(default_factory=Warnings, compare=False, repr=False)

    added_bytes = 48  # three arrays of int64, with a row for each side

    def learning(self, names: Collection[str]) -> Learning:
        return Learning.of(self.chosen, None, names)

    def fitted(self, batching: Batching) -> RunTransform:
        if any(isinstance(policy, (Pack, Chunk)) for policy in batching.policies):
            raise Error(_NO_PACKING)
        return self

    def __call__(self, batch: Batch, rng: Any) -> Batch:
        names = (self.chosen, self.rejected)
        if self.chosen in batch and marks_of(batch, self.chosen) is None:
            raise Error('To tell tokens from padding, preference() needs a Loader with extras=["valid"].')
        sides = [TokenRows(batch, name, None, self._warnings) for name in names]
        if any(side.is_packed for side in sides):
            raise Error(_NO_PACKING)
        is_pair = np.logical_or(sides[0].examples.any(axis=1), sides[1].examples.any(axis=1))
        for name, side in zip(names, sides, strict=True):
            self._check_side(name, side, is_pair)
        result = {
            "input_ids": _one_above_the_other([side.tokens for side in sides]),
            ATTENTION_MASK: _one_above_the_other([side.documents > 0 for side in sides]),
            "completion_mask": _one_above_the_other([side.targets != IGNORED_LABEL for side in sides]),
        }
        used = {*sides[0].used, *sides[1].used, *self.keep}
        for side in sides:
            side.used = used
            side.warn_of_unused(result)
        self._warn_of_left_out(batch)
        for name in self.keep:
            one_of("feature to keep", name, batch)
            result[name] = batch[name]
        return result

    def _check_side(self, name: str, side: TokenRows, is_pair: Array) -> None:
        is_learned = side.targets != IGNORED_LABEL
        if (is_learned & (side.targets != side.tokens)).any():
            raise Error(
                f"The labels of {name!r} differ from its tokens, but a preference loss is of the tokens themselves. "
                "A label must be its own token, unshifted, or -100."
            )
        if (is_pair & ~is_learned[:, 1:].any(axis=1)).any():
            self._warnings.give(
                "nothing to learn",
                f"In some pairs {name!r} has nothing to learn, so it counts as a certain answer. If the policy cut it, "
                'raise the length or pass too_long="drop". Otherwise leave those pairs out.',
            )
        if side.documents.max(initial=0) > 1 and side.positions is not None:
            self._warnings.give(
                "documents",
                f"The stored positions of {name!r} restart, but preference() takes each answer as one document. Store "
                "the pairs unpacked.",
            )

    def _warn_of_left_out(self, batch: Batch) -> None:
        left_out = [name for name in batch if name not in self.keep]
        warn_of_media("preference()", left_out, self._warnings)
        prompts = [name for name in _PROMPTS if name in left_out]
        if prompts and self.learning(batch).labels == self.chosen:
            self._warnings.give(
                "prompt",
                f"preference() leaves out {prompts[0]!r}, and takes {self.chosen!r} and {self.rejected!r} to begin "
                "with it. If they do, leave it out with columns=. Otherwise join it to each, with labels of -100.",
            )


def _one_above_the_other(arrays: list[Array]) -> Array:
    """As int64. The narrower one is padded with zeros."""
    first, second = arrays
    joined = np.zeros((len(first) + len(second), max(first.shape[1], second.shape[1])), np.int64)
    joined[: len(first), : first.shape[1]] = first
    joined[len(first) :, : second.shape[1]] = second
    return joined
