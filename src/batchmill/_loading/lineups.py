"""Lineups: one rank's batches in a range of steps, in the order in which it gets them."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing
from functools import partial

from .._feeds.ahead import ahead
from .._feeds.feed import Course, Forecast, StepRange
from .._planning.draw import BY_EXAMPLES, Draw
from .._storage.fileset import open_together
from .._threads import Stop
from .ranks import RankShare


class Lineup:
    """Its batches are numbered from 0, step by step, with one in each step for each of the rank's `lanes`."""

    def __init__(self, step_range: StepRange, share: RankShare) -> None:
        lanes = share.lanes_of(step_range.lanes)
        self.step_range = step_range
        self.lanes = lanes
        self._drawn: Draw | None = None
        if step_range.forecast is None:
            self._drawn = step_range.draw(step_range.steps, lanes)
            self.forecast = self._forecast_of(self._drawn)
        else:
            self.forecast = step_range.forecast(lanes)

    def __len__(self) -> int:
        return len(self.step_range.steps) * len(self.lanes)

    def place_of(self, batch: int) -> tuple[int, int]:
        """A batch's step in the epoch, and how many of the rank's come before it in that step."""
        step, batches_before = divmod(batch, len(self.lanes))
        return self.step_range.steps.start + step, batches_before

    def batch_at(self, step: int, batches_before: int) -> int:
        return (step - self.step_range.steps.start) * len(self.lanes) + batches_before

    def _forecast_of(self, draw: Draw) -> Forecast:
        widths = {name: draw.shapes.widths_of(name, feature) for name, feature in self.step_range.source.schema.items()}
        return Forecast(draw.shapes, {name: own for name, own in widths.items() if (own != BY_EXAMPLES).all()})

    def draw(self, start: int, stop: int) -> Draw:
        if self._drawn is not None:
            return self._drawn[start:stop]
        draws = []
        while start < stop:  # the rest of a step, then whole steps, then the start of one
            step, lane = divmod(start, len(self.lanes))
            whole_steps = 0 if lane else (stop - start) // len(self.lanes)
            steps = self.step_range.steps[step : step + max(1, whole_steps)]
            lanes = self.lanes[lane : lane + stop - start]
            draws.append(self.step_range.draw(steps, lanes))
            start += len(steps) * len(lanes)
        return Draw.concatenated(draws)


def lineups_of(
    course: Course, step: int, share: RankShare, all_lanes: int, background: bool, stop: Stop
) -> Generator[Lineup, None, None]:
    """From that step on. Those that are drawn all at once are made one ahead, if that may be in the `background`."""
    with closing(course.ranges(step, share.lanes_of(all_lanes), stop)) as ranges:
        first = next(ranges, None)
        if first is None:
            return
        if first.lease is None:
            open_together(first.source.file_sets())
        is_drawn_at_once = first.forecast is None
        yield Lineup(first, share)
        del first  # It can keep staged files alive.
        later = map(partial(Lineup, share=share), ranges)
        with closing(ahead(later, background and is_drawn_at_once)) as lineups:
            yield from lineups
