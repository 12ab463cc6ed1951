"""What `batchmill plan` reports of a plan. It draws every batch of an epoch, but reads no record."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from .._columns.lengths import lengths_at
from .._kernels.codes import Ints
from .census import By, Census
from .draw import Draw
from .measuring import filtered, left_out
from .order import Order
from .plan import Plan

_BATCHES_AT_ONCE = 512


@dataclass(frozen=True)
class Survey:
    """One epoch over all ranks.

    Attributes:
        padding: The share of all positions that hold no token.
        budget_used: Each example's longest feature, summed, over the budget of all batches.
        shapes: Each has a batch's rows, and then each feature's padded length.
        counts: What is left out, by reason.
        tokens: Of the examples of each length in the census's histogram.
        positions: The room that those examples take, with their padding.
    """

    steps: int
    padding: float
    budget_used: float | None
    shapes: list[tuple[int, ...]]
    counts: dict[str, int]
    tokens: Ints
    positions: Ints


class _Sums:
    """Over the draws that have been added. `tokens`, `positions` and `shapes` are as in `Survey`."""

    def __init__(self, census: Census, by: By) -> None:
        self._census = census
        self._by = by
        self._distinct_lengths, _ = census.histogram(by)
        self.tokens = np.zeros(len(self._distinct_lengths), np.int64)
        self.positions = np.zeros(len(self._distinct_lengths), np.int64)
        self.shapes: set[tuple[int, ...]] = set()
        self.all_positions = 0
        self.budget_tokens = 0  # those of each example's longest feature

    def add(self, draw: Draw) -> None:
        census = self._census
        batch_of = np.repeat(np.arange(len(draw)), draw.counts)
        length_group = self._distinct_lengths.searchsorted(census.longest(self._by, draw.examples))
        axes = [draw.shapes.rows]
        longest_takes = np.zeros_like(draw.examples)
        for name, _ in self._by:
            takes = draw.takes(name, partial(_whole_lengths, census, draw.examples))
            _, widths = draw.place(name, census.schema[name], takes)
            room = takes if draw.shapes.form.packed else widths[batch_of]
            np.add.at(self.tokens, length_group, takes)
            np.add.at(self.positions, length_group, room)
            self.all_positions += int(widths @ draw.shapes.rows)
            axes.append(widths)
            longest_takes = np.maximum(longest_takes, takes)
        self.shapes.update(zip(*(axis.tolist() for axis in axes), strict=True))
        self.budget_tokens += int(longest_takes.sum())


def _whole_lengths(census: Census, examples: Ints, name: str) -> Ints:
    return lengths_at(census.lengths(name), examples)


def _draws_of(order: Order) -> Iterator[Draw]:
    """Every batch of an epoch, as the cells' members."""
    lanes = order.plan.settings.lanes
    for _, stretch in order.stretches(0, lanes):
        batches = stretch.batches(range(lanes))
        for start in range(0, len(batches), _BATCHES_AT_ONCE):
            yield stretch.draw(batches[start : start + _BATCHES_AT_ONCE])


def survey(plan: Plan, by: By, budget: int | None, key: int) -> Survey:
    """Of the epoch with that `key`. `budget` is the tokens that a batch may hold, if the policy has such a number."""
    order = Order(plan, key)
    sums = _Sums(plan.whole, by)
    for members in _draws_of(order):
        sums.add(plan.pieces(members, key))
    counts = filtered(plan.whole, plan.settings.policy, plan.cutter)
    counts.update(left_out(plan, order.left_over()))

    padding = 0.0
    if sums.all_positions:
        padding = 1 - int(sums.tokens.sum()) / sums.all_positions
    budget_used = None
    if budget and len(plan):
        batches = len(plan) * plan.settings.lanes
        budget_used = 1 - padding if plan.form.packed else sums.budget_tokens / (budget * batches)
    positions = sums.positions
    if plan.form.packed:  # A row's padding belongs to no one example, so it is spread over all.
        filled = 1 - padding
        positions = (sums.tokens / (filled or 1)).astype(np.int64)
    narrowest_first = sorted(sums.shapes, key=lambda shape: shape[::-1])
    return Survey(len(plan), padding, budget_used, narrowest_first, dict(counts), sums.tokens, positions)
