"""Measuring a plan without reading a record."""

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
    census, form = plan.whole, plan.form
    distinct = census.histogram(by)[0]
    tokens, positions = np.zeros((2, len(distinct)), np.int64)
    shapes: set[tuple[int, ...]] = set()
    all_positions = longest = 0
    order = Order(plan, key)
    for members in _draws_of(order):
        draw = plan.pieces(members, key)
        batch_of = np.repeat(np.arange(len(draw)), np.diff(draw.bounds))
        group = distinct.searchsorted(census.longest(by, draw.examples))
        shape, used = [draw.shapes.rows], np.zeros_like(draw.examples)
        for name, _ in by:
            takes = draw.takes(name, partial(_whole_lengths, census, draw.examples))
            widths = draw.place(name, census.schema[name], takes)[1]
            np.add.at(tokens, group, takes)
            np.add.at(positions, group, takes if form.packed else widths[batch_of])
            all_positions += int(widths @ draw.shapes.rows)
            shape, used = [*shape, widths], np.maximum(used, takes)
        shapes.update(zip(*(axis.tolist() for axis in shape), strict=True))
        longest += int(used.sum())
    counts = filtered(census, plan.settings.policy, plan.cutter)
    counts.update(left_out(plan, order.left_over()))
    padding = 1 - int(tokens.sum()) / all_positions if all_positions else 0.0
    budget_used = longest / (budget * len(plan) * plan.settings.lanes) if budget and len(plan) else None
    if form.packed:  # A row's padding belongs to no one example, so it is spread over all.
        positions = (tokens / (1 - padding or 1)).astype(np.int64)
        budget_used = None if budget_used is None else 1 - padding
    return Survey(
        len(plan), padding, budget_used, sorted(shapes, key=lambda s: s[::-1]), dict(counts), tokens, positions
    )
