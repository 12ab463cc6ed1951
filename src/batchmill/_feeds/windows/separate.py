"""The schedule in which each lane plans its windows on its own.

The epoch has as many steps as the lane with the most, and the other lanes halve some batches. With `remainder="drop"`
it has as many as the lane with the fewest, and the others stop early.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np

from ..._kernels.codes import Ints
from ..._planning.draw import BatchShapes, Draw
from ..._planning.measuring import left_out
from ..._planning.order import Order
from ..._planning.plan import Plan
from ..._planning.stretch import Batches, Picks, Stretch
from .shares import WindowPlanner
from .window import Window, WindowContents


class SeparateSchedule:
    def __init__(self, planner: WindowPlanner, files_key: int, epoch: int) -> None:
        self._planner = planner
        self._epoch = epoch
        self._shares = planner.shares(files_key)
        self._lane_steps = [0] * len(self._shares)
        self._filler: BatchShapes | None = None  # for a lane that has no batch at all
        for lane in range(len(self._shares)):
            for _, order in self._orders(lane):
                self._lane_steps[lane] += len(order)
                if len(order):
                    self._filler = self._filler_of(order.plan)

    @property
    def steps(self) -> int:
        if self._planner.options.settings.remainder == "drop":
            return min(self._lane_steps)
        return max(self._lane_steps)

    def windows(self, lane: int, steps: int) -> Iterator[Window]:
        first = 0
        missing_steps = max(0, steps - self._lane_steps[lane])
        filler = self._filler
        for examples, order in self._orders(lane):
            if first == steps:
                return
            if not len(order):
                continue
            stretch = order.stretch(0, len(order))
            batches = stretch.batches(range(1)).halved(missing_steps)[: steps - first]
            shapes = self._planner.batch_shapes(order.plan, batches.lead, batches.used)
            contents = WindowContents(examples, order.plan, partial(_members, stretch, batches))
            yield Window(first, shapes, contents)
            added_by_halving = len(batches) - len(order)
            missing_steps -= added_by_halving
            first += len(batches)
            filler = self._filler_of(order.plan)
        if first < steps and filler is not None:
            yield Window(first, filler[np.zeros(steps - first, np.int64)], None)

    def dropped(self, steps: int) -> Counter[str]:
        counts: Counter[str] = Counter()
        for lane in range(len(self._shares)):
            steps_left = steps
            for _, order in self._orders(lane):
                taken = min(steps_left, len(order))
                cells = order.plan.cells
                members = Picks.between(order.cursors(taken), cells.counts).all_examples(cells, order.key)
                counts.update(left_out(order.plan, members))
                steps_left -= taken
        return counts

    def _orders(self, lane: int) -> Iterator[tuple[Ints, Order]]:
        """The examples in each of a lane's windows, and their order."""
        share = self._shares[lane]
        size = self._planner.windows.size
        for first_file in range(0, share.files, size):
            stop_file = min(first_file + size, share.files)
            examples = share.examples(share.edges[first_file], share.edges[stop_file])
            key = self._planner.options.key(self._epoch, lane, first_file)
            yield examples, Order(self._planner.plan(examples), key)

    def _filler_of(self, plan: Plan) -> BatchShapes:
        """One batch with no examples, in the form of the plan's first cell."""
        zero = np.zeros(1, np.int64)
        return self._planner.batch_shapes(plan, leads=zero, used=zero)


def _members(stretch: Stretch, batches: Batches, chosen: slice) -> Draw:
    return stretch.draw(batches[chosen])
