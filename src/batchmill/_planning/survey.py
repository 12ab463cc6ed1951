"""Measuring a plan without reading a record."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .._kernels.codes import Ints
from .census import By
from .draw import Draw
from .order import Order
from .plan import Plan, count_filtered

_BATCHES_AT_ONCE = 512


@dataclass(frozen=True)
class Survey:
    """One epoch over all ranks. `tokens` and `positions` are by example length, as in the census's histogram.

    `budget_used` is each example's longest feature, summed, over the budget of all batches.
    """

    steps: int
    padding: float
    budget_used: float | None
    shapes: list[tuple[int, ...]]  # rows, then each feature's padded length
    counts: dict[str, int]
    tokens: Ints
    positions: Ints


def _draws(order: Order) -> Iterator[Draw]:
    lanes = order.plan.settings.lanes
    for _, stretch in order.stretches(0, lanes):
        batches = stretch.batches(range(lanes))
        for start in range(0, len(batches), _BATCHES_AT_ONCE):
            yield stretch.draw(batches[start : start + _BATCHES_AT_ONCE])


def survey(plan: Plan, by: By, budget: int | None, key: int) -> Survey:
    census, form = plan.census, plan.form
    distinct = census.histogram(by)[0]
    tokens, positions = np.zeros((2, len(distinct)), np.int64)
    shapes: set[tuple[int, ...]] = set()
    all_positions = longest = 0
    order = Order(plan, key)
    for draw in _draws(order):
        batch_of = np.repeat(np.arange(len(draw)), np.diff(draw.bounds))
        group = distinct.searchsorted(census.longest(by, draw.examples))
        shape, used = [draw.outlines.rows], np.zeros_like(draw.examples)
        for name, _ in by:
            takes = draw.takes(name, census.lengths(name)[draw.examples].astype(np.int64))
            widths = draw.place(name, census.schema[name], takes)[1]
            np.add.at(tokens, group, takes)
            np.add.at(positions, group, takes if form.packed else widths[batch_of])
            all_positions += int(widths @ draw.outlines.rows)
            shape, used = [*shape, widths], np.maximum(used, takes)
        shapes.update(zip(*(axis.tolist() for axis in shape), strict=True))
        longest += int(used.sum())
    counts = count_filtered(census, plan.cells.grouping, form.limits) | {"dropped_remainder": len(order.left_over())}
    padding = 1 - int(tokens.sum()) / all_positions if all_positions else 0.0
    budget_used = longest / (budget * len(plan) * plan.settings.lanes) if budget and len(plan) else None
    if form.packed:  # A row's padding belongs to no one example, so it is spread over all.
        positions = (tokens / (1 - padding or 1)).astype(np.int64)
        budget_used = None if budget_used is None else 1 - padding
    return Survey(len(plan), padding, budget_used, sorted(shapes, key=lambda s: s[::-1]), counts, tokens, positions)
