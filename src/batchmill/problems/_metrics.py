"""Metrics of symbol problems. Each accumulates: `update(logits, targets)` for every batch, then `result()`."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .._columns.column import Array
from .._errors import Error

# From logits [rows, length, vocabulary], targets and weights [rows, length], to a sum and its weight.
Score = Callable[[Array, Array, Array], tuple[float, float]]


@dataclass
class SymbolMetric:
    """A weighted mean over all batches. By default padding, which is target 0, has no weight."""

    _score: Score
    _total: float = 0.0
    _weight: float = 0.0

    def update(self, logits: Any, targets: Any, weights: Any = None) -> None:
        logits, targets = np.asarray(logits), np.asarray(targets)
        if targets.ndim < 2 or logits.shape[:2] != targets.shape[:2] or math.prod(logits.shape[:-1]) != targets.size:
            raise Error(f"Logits of shape {logits.shape} do not match targets of shape {targets.shape}.")
        targets = targets.reshape(len(targets), math.prod(targets.shape[1:]))
        weights = targets != 0 if weights is None else np.reshape(weights, targets.shape)
        targets = np.where(weights != 0, targets, 0)
        if ((targets < 0) | (targets >= logits.shape[-1])).any():
            raise Error(f"A target is outside the {logits.shape[-1]:,} classes of the logits.")
        total, weight = self._score(logits.reshape(*targets.shape, logits.shape[-1]), targets, weights)
        self._total += float(total)
        self._weight += float(weight)

    def result(self) -> float:
        return self._total / self._weight if self._weight else math.nan


def _chosen(logits: Array, targets: Array) -> Array:
    return np.take_along_axis(logits, targets[..., None], -1)


def _among_top(count: int, logits: Array, targets: Array, weights: Array) -> tuple[float, float]:
    """Ties go to the lower id, as with argmax, so that equal logits do not score everything."""
    own = _chosen(logits, targets)
    ahead = ~(logits <= own) | ((logits == own) & (np.arange(logits.shape[-1]) < targets[..., None]))
    return ((ahead.sum(-1) < count) * weights).sum(), weights.sum()


def _whole_sequences(logits: Array, targets: Array, weights: Array) -> tuple[float, float]:
    real = weights.any(-1)
    return (((logits.argmax(-1) == targets) | (weights == 0)).all(-1) & real).sum(), real.sum()


def _log_likelihood(logits: Array, targets: Array, weights: Array) -> tuple[float, float]:
    counted = weights != 0
    shifted = logits[counted].astype(np.float64)
    shifted -= shifted.max(-1, keepdims=True)
    each = _chosen(shifted, targets[counted])[:, 0] - np.log(np.exp(shifted).sum(-1))
    return each @ weights[counted], weights.sum()


def symbol_metrics() -> dict[str, SymbolMetric]:
    return {
        "accuracy": SymbolMetric(partial(_among_top, 1)),
        "accuracy_top5": SymbolMetric(partial(_among_top, 5)),
        "accuracy_per_sequence": SymbolMetric(_whole_sequences),
        "neg_log_perplexity": SymbolMetric(_log_likelihood),
    }
