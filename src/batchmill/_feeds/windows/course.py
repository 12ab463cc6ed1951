"""One epoch of windows: staging the files of the lanes that are read, and drawing from the windows of any lane."""

from __future__ import annotations

import weakref
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..._kernels.codes import Ints
from ..._planning.draw import Draw
from ..._sources.source import Windows
from ..._threads import ProcessLock, Stop, cached_property
from ..ahead import ahead
from ..feed import Course, StepRange
from ..marks import CountMark
from .epochs import Epochs
from .shares import WindowPlanner
from .window import Window


class _Lease:
    """The files of some examples stay staged while this lives."""

    def __init__(self, windows: Windows, examples: Ints) -> None:
        for give_back in windows.borrow(examples):
            weakref.finalize(self, give_back)


@dataclass(frozen=True)
class _Staged:
    window: Window
    lease: _Lease


class _UnreadLane:
    """The windows of another rank's lane, planned when they are asked for. Steps are asked for roughly in order."""

    def __init__(self, start_over: Callable[[], Iterator[Window]]) -> None:
        self._start_over = start_over
        self._coming: Iterator[Window] = iter(())
        self._latest: deque[Window] = deque(maxlen=2)
        self._lock = ProcessLock()

    def windows(self, steps: range) -> list[Window]:
        """Those that have any of these steps."""
        with self._lock:
            if not self._latest or steps.start < self._latest[0].first:
                self._coming = self._start_over()
                self._latest.clear()
            found = [window for window in self._latest if window.stop > steps.start and window.first < steps.stop]
            while not self._latest or self._latest[-1].stop < steps.stop:
                window = next(self._coming)
                self._latest.append(window)
                if window.stop > steps.start:
                    found.append(window)
            return found


class WindowCourse(Course):
    """`filtered` counts what the policy drops or cuts in every epoch."""

    is_streamed = True

    def __init__(
        self, planner: WindowPlanner, epochs: Epochs, epoch: int, mark: CountMark, filtered: Counter[str]
    ) -> None:
        self._planner = planner
        self._options = planner.options
        self._epochs = epochs
        self._epoch = epoch
        self._mark = mark
        self._filtered = filtered
        self._chance_key = planner.options.chance_key(epoch)

    @property
    def end(self) -> int:
        return self._epochs.steps

    def mark(self, step: int) -> CountMark:
        return self._mark

    def losses(self) -> Counter[str]:
        return self._losses

    @cached_property
    def _losses(self) -> Counter[str]:
        losses = self._filtered.copy()
        if self._options.settings.remainder == "drop":
            steps = self.end
            losses.update(self._epochs.schedule(self._epoch).dropped(steps))
        return losses

    def ranges(self, step: int, read_lanes: range, stop: Stop) -> Generator[StepRange, None, None]:
        """A range lasts until one of the lanes that are read moves on to its next window."""
        end = self.end
        self._epochs.schedule(self._epoch)  # once, and not on each lane's thread
        unread = [_UnreadLane(partial(self._windows, lane)) for lane in range(self._options.settings.lanes)]
        with ExitStack() as stack:
            coming = {}
            for lane in read_lanes:
                staging = ahead(self._staged(lane, step, stop), self._options.background)
                coming[lane] = stack.enter_context(closing(staging))
            current: dict[int, _Staged] = {}
            while step < end:
                for lane in read_lanes:
                    if lane in current and current[lane].window.stop > step:
                        continue
                    current.pop(lane, None)  # Its files may go before more are fetched.
                    try:
                        current[lane] = next(coming[lane])
                    except StopIteration:  # The loader was stopped.
                        return
                range_end = min((staged.window.stop for staged in current.values()), default=end)
                yield self._range(range(step, range_end), dict(current), unread)
                step = range_end

    def _windows(self, lane: int) -> Iterator[Window]:
        steps = self.end
        return self._epochs.schedule(self._epoch).windows(lane, steps)

    def _staged(self, lane: int, step: int, stop: Stop) -> Iterator[_Staged]:
        for window in self._windows(lane):
            if stop.is_set():
                return
            if window.stop > step:
                yield _Staged(window, _Lease(self._planner.windows, window.examples))

    def _range(self, own_steps: range, staged: dict[int, _Staged], unread: list[_UnreadLane]) -> StepRange:
        read = {lane: each.window for lane, each in staged.items()}

        def draw(steps: range, lanes: range) -> Draw:
            draws = []
            for lane in lanes:
                for window in [read[lane]] if lane in read else unread[lane].windows(steps):
                    start = max(steps.start, window.first)
                    draws.append(window.draw(start, min(steps.stop, window.stop), self._chance_key))
            by_lane = Draw.concatenated(draws)
            return by_lane if len(lanes) == 1 else by_lane[_step_by_step(len(lanes), len(steps))]

        lanes = self._planner.options.settings.lanes
        ends_epoch = own_steps.stop == self.end
        return StepRange(self._planner.source, own_steps, lanes, draw, ends_epoch, lease=staged)


def _step_by_step(lanes: int, steps: int) -> Ints:
    """The order that turns batches listed lane by lane into batches listed step by step."""
    return np.arange(lanes * steps).reshape(lanes, steps).T.ravel()
