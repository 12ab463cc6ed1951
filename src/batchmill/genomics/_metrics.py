"""Metrics for predicted log rates of counts. Each accumulates: `update` for every batch, then `result()`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._columns.column import Array
from .._errors import Error


def _weighted(log_rates: Any, targets: Any, weights: Any) -> tuple[Array, Array, Array]:
    """The elements that count, flat. Weights line up from the left, so [rows, bins] serves for all tracks."""
    z = np.asarray(log_rates, np.float64)
    y = np.asarray(targets, np.float64)
    w = np.asarray(1 if weights is None else weights, np.float64)
    if z.shape != y.shape or w.shape != y.shape[: w.ndim]:
        raise Error(f"Predictions {z.shape}, targets {y.shape} and weights {w.shape} do not match in shape.")
    w = np.broadcast_to(w.reshape(w.shape + (1,) * (y.ndim - w.ndim)), y.shape)
    counted = w != 0
    return z[counted], y[counted], w[counted]


class LogPoisson:
    """The weighted mean of the Poisson loss, with Stirling's term for targets above 1.

    >>> loss = LogPoisson()
    >>> loss.update(log_rates=[0.0, 0.0], targets=[0, 1])
    >>> loss.result()
    1.0
    """

    def __init__(self) -> None:
        self._total = self._weight = 0.0

    def update(self, log_rates: Any, targets: Any, weights: Any = None) -> None:
        """Add a batch.

        Args:
            log_rates: The model's predictions.
            targets: The counts, in the same shape.
            weights: For the leading axes. For gene-expression batches, pass `1 - batch["targets_mask"]`.
        """
        z, y, w = _weighted(log_rates, targets, weights)
        large = np.maximum(y, 1)
        stirling = (y > 1) * (large * np.log(large) - large + np.log(2 * np.pi * large) / 2)
        self._total += float(w @ (np.exp(z) - y * z + stirling))
        self._weight += float(w.sum())

    def result(self) -> float:
        """The mean over all batches so far, or NaN if nothing had a weight."""
        return self._total / self._weight if self._weight else math.nan


class RSquared:
    """The share of the targets' weighted variance that the rates explain, over all batches and tracks.

    >>> score = RSquared()
    >>> score.update(log_rates=np.log([1, 2, 4]), targets=[1, 2, 4])
    >>> round(score.result(), 6)
    1.0
    """

    def __init__(self) -> None:
        self._errors = self._variation = self._mean = self._weight = 0.0

    def update(self, log_rates: Any, targets: Any, weights: Any = None) -> None:
        """Add a batch.

        Args:
            log_rates: The model's predictions.
            targets: The counts, in the same shape.
            weights: For the leading axes. For gene-expression batches, pass `1 - batch["targets_mask"]`.
        """
        z, y, w = _weighted(log_rates, targets, weights)
        if weight := float(w.sum()):
            mean = float(w @ y) / weight
            total = self._weight + weight
            self._errors += float(w @ (y - np.exp(z)) ** 2)
            self._variation += float(w @ (y - mean) ** 2) + (mean - self._mean) ** 2 * self._weight * weight / total
            self._mean += (mean - self._mean) * weight / total
            self._weight = total

    def result(self) -> float:
        """The share over all batches so far, or NaN if the targets do not vary."""
        return 1 - self._errors / self._variation if self._variation else math.nan
