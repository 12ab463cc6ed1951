"""What every layout reads from a batch: where its documents are, and what is learned of them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .._columns.column import Array, offsets_of
from .._errors import Error, Warnings
from .._kernels.codes import IGNORED_LABEL
from .._text import some_of
from .learning import ATTENTION_MASK, MASKS, Learning, companion
from .run_transform import Batch

POSITIONS = "position_ids"
DOCUMENT_LENGTHS = "seq_lengths"  # TRL's, in examples that it has packed
_NOT_FOR_THE_LOSS = "special_tokens_mask"  # A tokenizer's, for masked language models
_ADDED_BY_THE_LOADER = ("_segment_ids", "_positions", "_valid", "_length")


def starts_of(segments: Array) -> Array:
    """True at the start of each row, and wherever the value changes."""
    starts = np.ones(segments.shape, bool)
    starts[:, 1:] = segments[:, 1:] != segments[:, :-1]
    return starts


def is_unknown_mask(name: str) -> bool:
    """Whether a feature calls itself a mask, but is not one whose meaning we know."""
    return "mask" in name and not name.endswith((*MASKS, _NOT_FOR_THE_LOSS, *_ADDED_BY_THE_LOADER))


def marks_of(batch: Batch, feature: str) -> Array | None:
    """For each position of a feature, the number of its example in its row, from 1, or 0 for padding."""
    for key in (f"{feature}_segment_ids", f"{feature}_valid"):
        if key in batch:
            return np.asarray(batch[key], np.int32)
    return None


class TokenRows:
    """A batch's rows of tokens, with the stored features that say something of them.

    `examples` numbers the examples in each row from 1, with 0 for padding. `documents` does the same for what a model
    should attend within, which differs where an example was padded or packed before it was stored. `targets` has each
    position's label, or -100. `used` names the features that were heeded. Stored positions are in `positions` or, if
    a token has three, in `position_axes`.
    """

    def __init__(self, batch: Batch, feature: str, labels: str | None, warnings: Warnings) -> None:
        self._batch = batch
        self._feature = feature
        self._warnings = warnings
        self.examples = self._checked_marks(feature)
        self.is_packed = f"{feature}_segment_ids" in batch
        self.tokens: Array = batch[feature]
        learning = self._learning(labels)
        self.used = learning.features
        self.targets = np.where(self.examples > 0, learning.targets(batch), IGNORED_LABEL)
        self.attention_mask = self._stored(ATTENTION_MASK)
        self.positions = self._stored(POSITIONS)
        self.position_axes = self._stored_axes()
        self.documents = self._documents()

    def _checked_marks(self, feature: str) -> Array:
        if feature not in self._batch:
            stored = [name for name in self._batch if not name.endswith(_ADDED_BY_THE_LOADER)]
            raise Error(
                f"Unknown feature {feature!r}: the batch has {some_of(map(repr, stored), most=10)}. Name the one that "
                'the layout should take, as in hugging_face("text").'
            )
        if self._batch[feature].ndim != 2 or self._batch[feature].dtype.kind not in "iu":
            raise Error(f"Feature {feature!r} is not a sequence of token ids.")
        marks = marks_of(self._batch, feature)
        if marks is None:
            raise Error(
                'To tell tokens from padding, this transform needs Pack or Chunk, or a Loader with extras=["valid"]. '
                "With segments=False, Chunk needs that extra too."
            )
        return marks

    def is_by_token(self, name: str) -> bool:
        """Whether that feature has an entry for each token."""
        marks = marks_of(self._batch, name)
        return marks is not None and np.array_equal(marks, self.examples)

    def _has_numbers(self, name: str, kinds: str = "biuf") -> bool:
        values = self._batch[name]
        return self.is_by_token(name) and values.ndim == 2 and values.dtype.kind in kinds

    def _learning(self, labels: str | None) -> Learning:
        """Without the labels and masks that do not fit the tokens, each of which is named."""
        if labels and not np.array_equal(self._checked_marks(labels), self.examples):
            raise Error(f"Features {labels!r} and {self._feature!r} must have the same length in every example.")
        learning = Learning.of(self._feature, labels, self._batch)
        if not self._has_numbers(learning.labels, "iu"):
            self._warn_of_misfit(learning.labels, f"To learn the tokens, pass labels={self._feature!r}.")
            learning = replace(learning, labels=self._feature)
        masks = []
        for name in learning.masks:
            if self._has_numbers(name):
                masks.append(name)
                self._check_is_no_weight(name)
            else:
                self._warn_of_misfit(name, "If it is no mask of theirs, leave it out with columns=.")
        return replace(learning, masks=tuple(masks))

    def _warn_of_misfit(self, name: str, remedy: str) -> None:
        self._warnings.give(
            name,
            f"In some batches {name!r} does not have the lengths of {self._feature!r}, with a number for each token, "
            "so it is left aside. If it should, batch by both features, so that they are cut alike; with map(), give "
            f"both the same bounds. {remedy}",
        )

    def _check_is_no_weight(self, name: str) -> None:
        values = self._batch[name]
        if values.dtype.kind == "f" and not np.isin(values[self.examples > 0], (0, 1)).all():
            self._warnings.give(
                name,
                f"{name!r} has weights other than 0 and 1, but labels cannot hold those, so they count as 1. To apply "
                'them in a loss of your own, give the feature a name without "mask", and pass it on with keep=.',
            )

    def _stored(self, kind: str) -> Array | None:
        """The tokens' feature of that kind, with 0 for padding."""
        name = companion(self._feature, kind, self._batch)
        if name is None or not self._has_numbers(name):
            return None
        self.used.add(name)
        return np.where(self.examples > 0, self._batch[name], 0).astype(np.int64)

    def _stored_axes(self) -> Array | None:
        """Positions in time, height and width, with 0 for padding."""
        name = companion(self._feature, POSITIONS, self._batch)
        if name is None or not self.is_by_token(name):
            return None
        values = self._batch[name]
        if values.shape[2:] != (3,) or values.dtype.kind not in "iuf":
            return None
        self.used.add(name)
        dtype = values.dtype if values.dtype.kind == "f" else np.int64  # Some models count a video's time in fractions.
        return np.where(self.examples[..., None] > 0, values, 0).astype(dtype)

    def _documents(self) -> Array:
        """Stored positions that restart, TRL's lengths and a change in the attention mask each start a document."""
        starts = starts_of(self.examples)
        is_real = self.examples > 0
        stored_starts = self._starts_by_lengths()
        if self.positions is not None:
            stored_starts[:, 1:] |= self.positions[:, 1:] <= self.positions[:, :-1]
        if self.position_axes is not None:  # These also go back within an image, but never all to 0.
            stored_starts |= ~self.position_axes.any(axis=2)
        if self.attention_mask is not None:
            stored_starts |= starts_of(self.attention_mask)
            is_real &= self.attention_mask != 0
        if np.array_equal(is_real, self.examples > 0) and not (stored_starts & is_real & ~starts).any():
            return self.examples
        documents = np.cumsum((starts | stored_starts) & is_real, axis=1, dtype=np.int32) * is_real
        if self.is_packed:
            self._check_for_gaps(documents)
        return documents

    def _starts_by_lengths(self) -> Array:
        starts = np.zeros(self.examples.shape, bool)
        marks = marks_of(self._batch, DOCUMENT_LENGTHS)
        if DOCUMENT_LENGTHS not in self._batch:
            return starts
        lengths = self._batch[DOCUMENT_LENGTHS]
        lengths = lengths[lengths > 0] if marks is None else lengths[(marks > 0) & (lengths > 0)]
        real = np.flatnonzero(self.examples > 0)
        if lengths.sum() == len(real):
            starts.flat[real[offsets_of(lengths)[:-1]]] = True
        else:
            self._warnings.give(
                DOCUMENT_LENGTHS,
                f"In some batches {DOCUMENT_LENGTHS!r} does not add up to the length of {self._feature!r}, so the "
                "documents in an example attend to each other. Use a policy that cuts no example.",
            )
        return starts

    def _check_for_gaps(self, documents: Array) -> None:
        example_numbers = np.cumsum(starts_of(self.examples))
        real = np.flatnonzero(documents)
        is_after_a_gap = np.diff(real) > 1
        if (is_after_a_gap & (np.diff(example_numbers[real]) == 0)).any():
            self._warnings.give(
                "documents",
                f"{ATTENTION_MASK!r} hides tokens in the middle of some examples. Packed rows cannot do that, so what "
                "follows such a gap counts as another document. Use Buckets.",
            )

    def warn_of_unused(self, result: Batch) -> None:
        """Name the stored features that the layout's `result` replaces or, if they are masks, leaves out."""
        for name in self._batch:
            if name in self.used:
                continue
            if name in result and name != "labels":  # Those were named as a misfit, or the user chose others.
                self._warnings.give(
                    name,
                    f"The layout writes its own {name!r}, in place of the stored feature. If that holds the labels, "
                    f"unshifted, pass labels={name!r}. Otherwise leave it out with columns=.",
                )
            elif is_unknown_mask(name) and self.is_by_token(name):
                self._warnings.give(
                    name,
                    f"{name!r} has a value for each token, but it is not heeded. If it marks the tokens to learn, "
                    "call it 'loss_mask'. Otherwise leave it out with columns=, or pass it on with keep=.",
                )
