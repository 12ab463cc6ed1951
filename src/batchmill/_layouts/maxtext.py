"""The arrays that MaxText trains on."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._columns.column import Array, UnfitValueError, cast
from .._errors import Error, Warnings
from .._kernels.codes import IGNORED_LABEL
from .._loading.learning import Learning
from .._loading.run_transform import Batch, RunTransform
from .._loading.token_rows import TokenRows, starts_of
from .media import warn_of_media
from .shifted import counted_from


@dataclass(frozen=True)
class MaxText(RunTransform):
    feature: str
    labels: str | None
    _warnings: Warnings = field(default_factory=Warnings, compare=False, repr=False)

    added_bytes = 24  # six arrays of int32

    def learning(self, names: Collection[str]) -> Learning:
        return Learning.of(self.feature, self.labels, names)

    def __call__(self, batch: Batch, rng: Any) -> Batch:
        rows = TokenRows(batch, self.feature, self.labels, self._warnings)
        documents = rows.documents
        starts = starts_of(documents)
        is_target = ~starts & (documents > 0) & (rows.targets != IGNORED_LABEL)
        has_target = np.roll(is_target, -1, axis=1)
        positions = counted_from(starts) if rows.positions is None else rows.positions
        positions = (positions * (documents > 0)).astype(np.int32)
        result = {
            "inputs": self._narrowed(rows.tokens),
            "inputs_position": positions,
            "inputs_segmentation": documents,
            "targets": self._narrowed(np.roll(rows.targets, -1, axis=1) * has_target),
            "targets_position": positions.copy(),
            "targets_segmentation": documents * has_target,
        }
        rows.warn_of_unused(result)
        warn_of_media("maxtext()", batch, self._warnings)
        return result

    def _narrowed(self, ids: Array) -> Array:
        try:
            return cast(ids, np.dtype(np.int32))
        except UnfitValueError as error:
            raise Error(f"Feature {self.feature!r}: {error.cause}.") from None
