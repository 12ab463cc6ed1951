"""The flat arrays of a microbatch in torchtitan."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._errors import Error, Warnings
from .._kernels.codes import IGNORED_LABEL
from .._loading.learning import Learning
from .._loading.run_transform import Batch, RunTransform
from .._loading.token_rows import TokenRows
from .media import warn_of_media
from .shifted import ShiftedRows, counted_from


@dataclass(frozen=True)
class TorchTitan(RunTransform):
    """A microbatch has so many `tokens`, and at most `most_documents`. Each starts where the positions are 0."""

    feature: str
    labels: str | None
    tokens: int
    context_length: int
    most_documents: int | None
    _warnings: Warnings = field(default_factory=Warnings, compare=False, repr=False)

    added_bytes = 25  # three arrays of int64, and the padding mask

    def learning(self, names: Collection[str]) -> Learning:
        return Learning.of(self.feature, self.labels, names)

    def __call__(self, batch: Batch, rng: Any) -> Batch:
        rows = TokenRows(batch, self.feature, self.labels, self._warnings)
        shifted = ShiftedRows(rows, self.tokens // len(rows.tokens))
        # torchtitan has room for only one run of padding in each context length, so padding goes on counting from the
        # document before it.
        starts = (shifted.starts & shifted.is_real).reshape(1, -1)
        self._check_documents(int(starts.sum()))
        result = {
            "input": shifted.tokens.ravel(),
            "labels": np.where(shifted.ends, IGNORED_LABEL, shifted.labels).ravel(),
            "positions": counted_from(starts).ravel() % self.context_length,
            "padding_mask": ~shifted.is_real.ravel(),
        }
        rows.warn_of_unused(result)
        warn_of_media("The loader for torchtitan", batch, self._warnings)
        return result

    def _check_documents(self, count: int) -> None:
        if self.most_documents is not None and count > self.most_documents:
            raise Error(
                f"A microbatch has {count:,} documents, but max_num_documents is {self.most_documents:,}. Raise that, "
                "or use Pack with max_segments."
            )
