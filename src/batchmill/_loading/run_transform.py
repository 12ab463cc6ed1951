"""Transforms of ours that can make their batches straight from a run's arrays."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, TypeAlias

from .._columns.column import Array
from .layout import Layout

Batch: TypeAlias = dict[str, Any]


class Packed(NamedTuple):
    """One feature of several packed batches, which lie end to end in `flat`."""

    flat: Array
    layout: Layout


class RunTransform(ABC):
    """If it is a loader's first transform, the segment ids and positions that it would replace are never written."""

    added_bytes: int  # for each token

    @abstractmethod
    def __call__(self, batch: Batch, rng: Any) -> Batch: ...

    @abstractmethod
    def of_packed(self, features: dict[str, Packed]) -> list[Batch] | None:
        """What calling it on each of the batches would give, or None to have that done."""
