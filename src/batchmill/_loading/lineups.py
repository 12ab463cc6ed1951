"""Lineups: one rank's batches in a range of steps, in the order in which it gets them."""

from __future__ import annotations

from dataclasses import dataclass

from .._feeds.feed import StepRange
from .._planning.draw import Draw


@dataclass(frozen=True)
class Lineup:
    """Its batches are numbered from 0, step by step, with one in each step for each of the rank's `lanes`."""

    step_range: StepRange
    lanes: range

    def __len__(self) -> int:
        return len(self.step_range.steps) * len(self.lanes)

    def place_of(self, batch: int) -> tuple[int, int]:
        """A batch's step in the epoch, and how many of the rank's come before it in that step."""
        step, batches_before = divmod(batch, len(self.lanes))
        return self.step_range.steps.start + step, batches_before

    def batch_at(self, step: int, batches_before: int) -> int:
        """The first batch at that place or after it. An earlier step may have had more lanes than these."""
        if step < self.step_range.steps.start:
            return 0
        return (step - self.step_range.steps.start) * len(self.lanes) + batches_before

    def draw(self, start: int, stop: int) -> Draw:
        draws = []
        while start < stop:  # the rest of a step, then whole steps, then the start of one
            step, lane = divmod(start, len(self.lanes))
            whole_steps = 0 if lane else (stop - start) // len(self.lanes)
            steps = self.step_range.steps[step : step + max(1, whole_steps)]
            lanes = self.lanes[lane : lane + stop - start]
            draws.append(self.step_range.draw(steps, lanes))
            start += len(steps) * len(lanes)
        return Draw.concatenated(draws)
