"""Transforms of ours that can make their batches straight from a run's arrays."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from .._columns.column import Array
from .._planning.policy import Policy
from .layout import Layout
from .learning import Learning

Batch: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Batching:
    """What a layout knows of its loader's batches beforehand.

    Attributes:
        policies: One for each stage.
        are_full: Whether no batch has fewer rows than its policy says.
        has_fixed_columns: Whether a feature with a column for each segment has as many in every batch.
    """

    policies: tuple[Policy, ...]
    concatenated: tuple[str, ...]
    are_full: bool
    has_fixed_columns: bool


class RunTransform(ABC):
    """If it is a loader's first transform, the segment ids and positions that it would replace are never written."""

    added_bytes: int  # for each token
    widens_tokens = False  # whether it makes them int64 itself, which is quickest from their stored type

    @abstractmethod
    def __call__(self, batch: Batch, rng: Any) -> Batch: ...

    @abstractmethod
    def learning(self, names: Collection[str]) -> Learning:
        """What it has a model learn, of data with these features."""

    def fitted(self, batching: Batching) -> RunTransform:
        """The transform for one loader. It refuses batches that it cannot lay out."""
        return self

    def of_packed(self, flats: Mapping[str, Array], layouts: Mapping[str, Layout]) -> list[Batch] | None:
        """What calling it on each of some packed batches would give, or None to have that done.

        Each feature's batches lie end to end in one of the `flats`.
        """
        return None
