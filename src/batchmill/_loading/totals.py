"""Counts of all that a loader has handed out."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._kernels.codes import Ints
from .delivery import Delivery


class SourceTokens:
    """The tokens of one `feature` from each source of a blend. They are added up a run at a time, which costs least."""

    def __init__(self, names: list[str], feature: str | None) -> None:
        self._names, self._feature, self._sums = names, feature, np.zeros(len(names), np.int64)
        self._origins = self._tokens = np.zeros(0, np.int64)  # of the examples in the latest run
        self._examples_before = 0

    def begin(self, delivery: Delivery, examples: int) -> None:
        """`examples` is the loader's total so far, which tells how much of the last run was handed out."""
        self._sums, self._examples_before = self._so_far(examples), examples
        self._origins = np.concatenate([self._origins[:0], *delivery.origins])
        parts = [takes[self._feature] for takes in delivery.takes] if self._feature else [np.ones_like(self._origins)]
        self._tokens = np.concatenate([self._tokens[:0], *parts])

    def _so_far(self, examples: int) -> Ints:
        sums, count = self._sums.copy(), examples - self._examples_before
        np.add.at(sums, self._origins[:count], self._tokens[:count])
        return sums

    def by_name(self, examples: int) -> dict[str, int]:
        return dict(zip(self._names, self._so_far(examples).tolist(), strict=True))


@dataclass
class Totals:
    """`fill` sums how full the queue was at each of the `takes`."""

    batches: int = 0
    examples: int = 0
    tokens: int = 0
    positions: int = 0
    step_tokens: int = 0
    step_positions: int = 0
    skipped: int = 0
    wait: float = 0.0
    fill: float = 0.0
    takes: int = 0
    sources: SourceTokens | None = None

    def stats(self) -> dict[str, float]:
        by_source = self.sources.by_name(self.examples) if self.sources else {}
        return {
            "batches": self.batches,
            "examples": self.examples,
            "tokens": self.tokens,
            "step_tokens": self.step_tokens,
            **{f"tokens/{name}": tokens for name, tokens in by_source.items()},
            "skipped": self.skipped,
            "padding": 1 - self.tokens / self.positions if self.positions else 0.0,
            "step_padding": 1 - self.step_tokens / self.step_positions if self.step_positions else 0.0,
            "wait_seconds": self.wait,
            "queue_fill": self.fill / max(1, self.takes),
        }
