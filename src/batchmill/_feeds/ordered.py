"""The steps of one order of a plan, as ranges."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from .._planning.draw import Draw
from .._planning.order import Order
from .._planning.stretch import Stretch
from .._sources.source import Source
from .feed import StepRange


@dataclass(frozen=True)
class OrderedSteps:
    """The steps of `order`, numbered from `first_step` in their epoch.

    `finished` turns a draw of the plan's members into one of the source's examples.
    """

    source: Source
    order: Order
    first_step: int
    finished: Callable[[Draw], Draw]

    @property
    def end(self) -> int:
        return self.first_step + len(self.order)

    def ranges(self, step: int, read_lanes: range) -> Iterator[StepRange]:
        """From that step of the epoch on, or from its own first."""
        skipped = max(0, step - self.first_step)
        if skipped >= len(self.order):
            return
        for first, stretch in self.order.stretches(skipped, len(read_lanes)):
            yield self._range(stretch, self.first_step + first)

    def _range(self, stretch: Stretch, first: int) -> StepRange:
        plan = stretch.plan

        def draw(steps: range, lanes: range) -> Draw:
            batches = stretch.batches(lanes, slice(steps.start - first, steps.stop - first))
            return self.finished(stretch.draw(batches))

        steps = range(first, first + len(stretch))
        ends_epoch = steps.stop == self.end and not plan.open_ended
        return StepRange(self.source, steps, plan.settings.lanes, draw, ends_epoch)
