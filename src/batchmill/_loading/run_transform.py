"""Transforms of ours that can make their batches straight from a run's arrays."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

from .._columns.column import Array
from .layout import Layout
from .learning import Learning

Batch: TypeAlias = dict[str, Any]


class RunTransform(ABC):
    """If it is a loader's first transform, the segment ids and positions that it would replace are never written."""

    added_bytes: int  # for each token

    @abstractmethod
    def __call__(self, batch: Batch, rng: Any) -> Batch: ...

    @abstractmethod
    def learning(self, names: Collection[str]) -> Learning:
        """What it has a model learn, of data with these features."""

    def of_packed(self, flats: Mapping[str, Array], layouts: Mapping[str, Layout]) -> list[Batch] | None:
        """What calling it on each of some packed batches would give, or None to have that done.

        Each feature's batches lie end to end in one of the `flats`.
        """
        return None
