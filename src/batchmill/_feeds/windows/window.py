"""A window: the batches that one lane makes of a few files."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from ..._kernels.codes import Ints
from ..._planning.draw import BatchShapes, Draw
from ..._planning.plan import Plan


@dataclass(frozen=True)
class WindowContents:
    """What is in a window's batches. The `plan` numbers its examples by their positions in `examples`.

    `members(batches)` draws some batches, as members of the plan's cells.
    """

    examples: Ints
    plan: Plan
    members: Callable[[slice], Draw]


@dataclass(frozen=True)
class Window:
    """One lane's batches in the steps from `first` on. With no `contents`, they are all filler."""

    first: int
    shapes: BatchShapes
    contents: WindowContents | None

    @property
    def stop(self) -> int:
        return self.first + len(self.shapes)

    @property
    def examples(self) -> Ints:
        if self.contents is None:
            return np.zeros(0, np.int64)
        return self.contents.examples

    def batches_of(self, start: int, stop: int) -> slice:
        """The positions in the window of these steps of the epoch."""
        return slice(start - self.first, stop - self.first)

    def draw(self, start: int, stop: int, chance_key: int) -> Draw:
        """The batches of these steps of the epoch."""
        batches = self.batches_of(start, stop)
        if self.contents is None:
            return Draw.empty(self.shapes[batches])
        plan = self.contents.plan
        draw = replace(self.contents.members(batches), shapes=self.shapes[batches])
        draw = plan.pieces(draw, chance_key, numbers=self.examples)  # A crop goes by the example, in any window.
        return replace(draw, examples=self.examples[draw.examples])


class Schedule(Protocol):
    """The windows of all lanes in one epoch, for one order of the files."""

    @property
    def steps(self) -> int:
        """The steps that it would take if left to itself. It can take more, or with `remainder="drop"` fewer."""

    def windows(self, lane: int, steps: int) -> Iterator[Window]:
        """Together they have a batch for each of that many steps."""

    def dropped(self, steps: int) -> Counter[str]:
        """What `remainder="drop"` leaves out of an epoch of that many steps, over all lanes."""
