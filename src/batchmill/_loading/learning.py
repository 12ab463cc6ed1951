"""Which tokens a model learns. Every layout, and every count of learned tokens, asks here."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from .._columns.column import Array
from .._kernels.codes import IGNORED_LABEL, Ints
from .layout import Layout

ATTENTION_MASK = "attention_mask"
# As Megatron, TRL, Transformers, OLMo and tokenizers name them. A token is not learned where any of them is 0.
MASKS = ("loss_mask", "completion_mask", "assistant_masks", "label_mask", ATTENTION_MASK)


def companion(tokens: str, kind: str, names: Collection[str]) -> str | None:
    """The feature of that `kind` that belongs to the `tokens`, if there is one among the `names`.

    The labels of "chosen" or of "chosen_input_ids" are "chosen_labels" or, failing that, "labels".
    """
    stem = tokens.removesuffix("_input_ids")
    for name in (f"{stem}_{kind}", kind):
        if name in names and name != tokens:
            return name
    return None


@dataclass(frozen=True)
class Learning:
    """The model reads `tokens`, and learns the feature `labels` wherever that is not -100 and none of `masks` is 0."""

    tokens: str
    labels: str
    masks: tuple[str, ...]

    @staticmethod
    def of(tokens: str, labels: str | None, names: Collection[str]) -> Learning:
        """By the usual names among the features. With no labels, the tokens themselves are learned."""
        masks = [companion(tokens, kind, names) for kind in MASKS]
        labels = labels or companion(tokens, "labels", names) or tokens
        return Learning(tokens, labels, tuple(mask for mask in masks if mask))

    @property
    def features(self) -> set[str]:
        return {self.tokens, self.labels, *self.masks}

    def targets(self, values: Mapping[str, Array]) -> Array:
        """Each position's label as int64, or -100. All the features must have one shape. Padding is not told apart."""
        targets = values[self.labels].astype(np.int64, copy=False)
        for mask in self.masks:
            targets = np.where(values[mask] != 0, targets, IGNORED_LABEL)
        return targets

    def can_read(self, flats: Mapping[str, Array], layouts: Mapping[str, Layout]) -> bool:
        """Whether these flat arrays have all its features, with one number for each token."""
        if not self.features <= flats.keys():
            return False
        for name in self.features:
            kinds = "biuf" if name in self.masks else "iu"
            if flats[name].ndim != 1 or flats[name].dtype.kind not in kinds:
                return False
            if not layouts[name].is_like(layouts[self.tokens]):
                return False
        return True

    def counts(self, flats: Mapping[str, Array], layout: Layout) -> Ints:
        """How many tokens of each example are learned. Nothing comes before its first, so that one never is."""
        learned_before = np.zeros(layout.edges[-1] + 1, np.int64)
        np.cumsum(self.targets(flats) != IGNORED_LABEL, out=learned_before[1:])
        stops = layout.starts + layout.takes
        seconds = np.minimum(layout.starts + 1, stops)
        counts: Ints = learned_before[stops] - learned_before[seconds]
        return counts
