"""Marking a place in an epoch, and planning the rest of it from there under any settings.

What has been delivered is a prefix of each cell, so one cursor for each cell says it all. A run may be resumed in three
ways:

    the same settings              the same order is made again, and goes on at its step
    others, with the same cells    what lies beyond the cursors is divided into new steps
    others, with other cells       the new cells leave out the examples that the old ones delivered

In the last case, later marks hold the old grouping and its cursors as well as the new, so that it can happen again.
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
from .marks import CursorMark, Delivered, settings_digest


@dataclass(frozen=True)
class Remaining:
    """The rest of an epoch. `order` starts after `first_step` steps.

    `earlier` is what those steps delivered from cells other than the order's own.
    """

    order: Order
    first_step: int = 0
    earlier: tuple[Delivered, ...] = ()

    def mark(self, step: int) -> CursorMark:
        """Of the place after that many steps of the whole epoch."""
        plan = self.order.plan
        cursors = self.order.cursors(step - self.first_step)
        latest = Delivered(plan.cells.grouping, _digest(plan.cells), cursors)
        return CursorMark(
            delivered=(*self.earlier, latest),
            settings=settings_digest(plan.settings),
            first_step=self.first_step,
            first_cursors=plan.cursors,
            places=plan.cutter.places,
        )


def resume(plan: Plan, key: int, step: int, mark: CursorMark) -> Remaining:
    """Continue after `step` steps. Under the settings that made `mark`, the batches are those that were next."""
    _check_cut_alike(mark, plan)
    seen = None  # for each example, once any has been delivered from other cells
    for delivered in mark.delivered:
        cells = _cells(plan, delivered.grouping, seen)
        if delivered.cells != _digest(cells):
            raise Error("The state was saved with other feature lengths. Read the data with the same features=.")
        _check_cursors(delivered.cursors, cells)
        is_latest = delivered is mark.delivered[-1]
        if is_latest and cells.grouping == plan.cells.grouping:
            return _in_the_same_cells(plan, cells, key, step, mark)
        if seen is None:
            seen = np.zeros(plan.census.count, bool)
        picks = Picks.between(np.zeros_like(delivered.cursors), delivered.cursors)
        seen[picks.all_examples(cells, key)] = True
    cells = _cells(plan, plan.cells.grouping, seen)
    rest = plan.rest(cells, np.zeros(len(cells), np.int64))
    return Remaining(Order(rest, key), step, mark.delivered)


def _check_cut_alike(mark: CursorMark, plan: Plan) -> None:
    if mark.places != plan.cutter.places:
        before = mark.places or "whole examples"
        now = plan.cutter.places or "whole examples"
        raise Error(
            f"The state was saved in the middle of an epoch of {before}, but this policy makes {now}, so tokens would "
            "be repeated or skipped. Change that between epochs."
        )


def _in_the_same_cells(plan: Plan, cells: Cells, key: int, step: int, mark: CursorMark) -> Remaining:
    earlier = mark.delivered[:-1]
    cursors = mark.delivered[-1].cursors
    if mark.settings != settings_digest(plan.settings):
        return Remaining(Order(plan.rest(cells, cursors), key), step, earlier)
    _check_cursors(mark.first_cursors, cells)
    order = Order(plan.rest(cells, mark.first_cursors), key)
    steps_done = step - mark.first_step
    if not (0 <= steps_done <= len(order) and np.array_equal(order.cursors(steps_done), cursors)):
        raise ValueError("the step and the cursors disagree")
    return Remaining(order, mark.first_step, earlier)


def _cells(plan: Plan, grouping: Grouping, seen: Array | None) -> Cells:
    """The cells that a saved grouping makes of the examples that are not yet `seen`."""
    measures = [grouping.by, *(by for by, _ in grouping.limits)]
    for by in measures:
        for name, _ in by:
            if name in plan.settings.concatenated:
                raise Error(f"The state was saved while batching by {name!r}. Add that to concatenate= between epochs.")
            if name not in plan.census.schema:
                raise Error(f"The state was saved while batching by {name!r}, which the dataset now lacks.")
    if seen is None and grouping == plan.cells.grouping:
        return plan.cells
    return make_cells(plan.census, grouping, seen)


def _digest(cells: Cells) -> str:
    return digest(cells.counts.tolist())


def _check_cursors(cursors: Ints, cells: Cells) -> None:
    if len(cursors) != len(cells) or ((cursors < 0) | (cursors > cells.counts)).any():
        raise ValueError("a cursor is past the end of its cell")
