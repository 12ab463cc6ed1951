"""Choosing each epoch's schedule.

Trainers ask for the length only once, so the first epoch sets it for all. A later one takes the first of a few shuffles
of the files that fits that length, or else groups the files as the first epoch did.
"""

from __future__ import annotations

from collections.abc import Callable

from ..._threads import cached_property
from ..feed import FeedOptions
from .window import Schedule

_SHUFFLES = 4  # of the files, tried in each epoch


class Epochs:
    """`make(files_key, epoch)` gives the schedule for one shuffle of the files."""

    def __init__(self, options: FeedOptions, make: Callable[[int, int], Schedule]) -> None:
        self._options = options
        self._make = make
        self._latest: tuple[int, Schedule] | None = None

    @cached_property
    def steps(self) -> int:
        return self.schedule(0).steps

    def schedule(self, epoch: int) -> Schedule:
        latest = self._latest
        if latest is None or latest[0] != epoch:
            latest = (epoch, self._chosen(epoch))
            self._latest = latest
        return latest[1]

    def _chosen(self, epoch: int) -> Schedule:
        if epoch > 0:
            for attempt in range(_SHUFFLES):
                schedule = self._make(self._options.key(epoch, "files", attempt), epoch)
                if self._fits(schedule):
                    return schedule
        return self._make(self._options.key(0, "files", 0), epoch)

    def _fits(self, schedule: Schedule) -> bool:
        if self._options.settings.remainder == "drop":
            return schedule.steps >= self.steps
        return schedule.steps <= self.steps
