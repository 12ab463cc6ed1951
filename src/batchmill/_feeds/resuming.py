"""Marking a place in an epoch, and planning the rest of it from there under any settings.

What has been delivered is a prefix of each cell, so one cursor for each cell says it all. If new settings need
other cells, the old grouping and its cursors are kept as a layer, and the new cells leave out what it delivered.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._columns.column import Array
from .._digest import digest
from .._errors import Error
from .._kernels.codes import Ints
from .._planning.cells import Cells, make_cells
from .._planning.grouping import Grouping
from .._planning.order import Order
from .._planning.plan import Plan
from .._planning.stretch import Picks
from .marks import CursorMark, Layer, settings_digest


@dataclass(frozen=True)
class Remaining:
    """The rest of an epoch. `order` starts after `first_step` steps, which delivered what `layers` records."""

    order: Order
    first_step: int = 0
    layers: tuple[Layer, ...] = ()

    def mark(self, step: int) -> CursorMark:
        plan = self.order.plan
        current = Layer(plan.cells.grouping, _digest(plan.cells), self.order.cursors(step - self.first_step))
        return CursorMark(
            (*self.layers, current), settings_digest(plan.settings), self.first_step, plan.cursors, plan.cutter.places
        )


def resume(plan: Plan, key: int, step: int, mark: CursorMark) -> Remaining:
    """Continue after `step` steps. Under the settings that made `mark`, the batches are those that were next."""
    if mark.places != plan.cutter.places:
        before, now = (places or "whole examples" for places in (mark.places, plan.cutter.places))
        raise Error(
            f"The state was saved in the middle of an epoch of {before}, but this policy makes {now}, so tokens would "
            "be repeated or skipped. Change that between epochs."
        )
    seen = None
    for layer in mark.layers:
        cells = _cells(plan, layer.grouping, seen)
        if layer.cells != _digest(cells):
            raise Error("The state was saved with other feature lengths. Read the data with the same features=.")
        _check_cursors(layer.cursors, cells)
        if layer is mark.layers[-1] and cells.grouping == plan.cells.grouping:
            return _in_the_same_cells(plan, cells, key, step, mark)
        seen = np.zeros(plan.census.count, bool) if seen is None else seen
        seen[Picks.between(np.zeros_like(layer.cursors), layer.cursors).all_examples(cells, key)] = True
    cells = _cells(plan, plan.cells.grouping, seen)
    return Remaining(Order(plan.rest(cells, np.zeros(len(cells), np.int64)), key), step, mark.layers)


def _in_the_same_cells(plan: Plan, cells: Cells, key: int, step: int, mark: CursorMark) -> Remaining:
    *earlier, last = mark.layers
    if mark.settings != settings_digest(plan.settings):
        return Remaining(Order(plan.rest(cells, last.cursors), key), step, tuple(earlier))
    _check_cursors(mark.first_cursors, cells)
    order, done = Order(plan.rest(cells, mark.first_cursors), key), step - mark.first_step
    if not (0 <= done <= len(order) and np.array_equal(order.cursors(done), last.cursors)):
        raise ValueError("the step and the cursors disagree")
    return Remaining(order, mark.first_step, tuple(earlier))


def _cells(plan: Plan, grouping: Grouping, seen: Array | None) -> Cells:
    for by in (grouping.by, *(by for by, _ in grouping.limits)):
        for name, _ in by:
            if name not in plan.census.schema:
                raise Error(f"The state was saved while batching by {name!r}, which the dataset now lacks.")
    return plan.cells if seen is None and grouping == plan.cells.grouping else make_cells(plan.census, grouping, seen)


def _digest(cells: Cells) -> str:
    return digest(cells.counts.tolist())


def _check_cursors(cursors: Ints, cells: Cells) -> None:
    if len(cursors) != len(cells) or ((cursors < 0) | (cursors > cells.counts)).any():
        raise ValueError("a cursor is past the end of its cell")
