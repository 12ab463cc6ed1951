"""One epoch of windows: staging their files, and lining up the lanes' batches step by step."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..._kernels.codes import Ints, Table
from ..._planning.draw import Draw, Outlines
from ..._planning.measuring import Measure
from ..._sources.source import Source, damage_in
from ..._threads import Stop, cached_property
from ..feed import Lineup, step_totals
from ..marks import CountMark
from ..piecemeal import ahead
from ..summary import Summary
from .epochs import Epochs
from .shares import WindowPlanner
from .window import Window


class _Lease:
    """The files of some examples stay staged while this lives."""

    def __init__(self, source: Source, examples: Ints) -> None:
        for files in source.files():
            weakref.finalize(self, files.borrow(examples))


@dataclass(frozen=True)
class _Staged:
    window: Window
    lease: _Lease


class WindowCourse:
    """`filtered` counts what the policy drops or cuts in every epoch."""

    first_step = 0

    def __init__(
        self, planner: WindowPlanner, epochs: Epochs, epoch: int, mark: CountMark, filtered: Counter[str]
    ) -> None:
        self._source = planner.source
        self._options = planner.options
        self._epochs = epochs
        self._epoch = epoch
        self._mark = mark
        self._filtered = filtered
        self._measure = Measure.of(planner.census, planner.options.settings.policy)
        self._chance_key = planner.options.chance_key(epoch)
        self._all_lanes = range(planner.options.settings.lanes)

    def __len__(self) -> int:
        return self._epochs.steps

    def mark(self, step: int) -> CountMark:
        return self._mark

    def counts(self) -> dict[str, int]:
        return dict(self._counts) | damage_in(self._source)

    @cached_property
    def _counts(self) -> Counter[str]:
        counts = self._filtered.copy()
        if self._options.settings.remainder == "drop":
            steps = len(self)
            counts.update(self._epochs.schedule(self._epoch).dropped(steps))
        return counts

    @cached_property
    def _totals(self) -> Table:
        """Each step's tokens, examples and positions, over all lanes."""
        totals = np.zeros((len(self), 3), np.int64)
        for lane in self._all_lanes:
            for window in self._windows(lane):
                draw = window.draw(window.first, window.stop, self._chance_key)
                totals[window.first : window.stop, :2] += step_totals(self._measure, draw, 1)
                totals[window.first : window.stop, 2] += self._measure.positions(draw)
        return totals

    def summary(self) -> Summary:
        tokens, _, positions = self._totals.sum(axis=0).tolist()
        return Summary(len(self), len(self._all_lanes), self._measure.name, tokens, positions, self.counts())

    def locate(self, step: int) -> tuple[Measure, Draw]:
        windows = [next(window for window in self._windows(lane) if window.stop > step) for lane in self._all_lanes]
        return self._measure, _draw(windows, self._chance_key, step, 0, len(windows))

    def lineups(self, step: int, lanes: range, stop: Stop) -> Iterator[Lineup]:
        """A lineup lasts until one of the lanes moves on to its next window."""
        steps = len(self)
        self._epochs.schedule(self._epoch)  # once, and not on each lane's thread
        with ExitStack() as stack:
            coming = {}
            for lane in lanes:
                staging = ahead(self._staged(lane, step, stop), self._options.background)
                coming[lane] = stack.enter_context(closing(staging))
            current: dict[int, _Staged] = {}
            while step < steps:
                for lane in lanes:
                    if lane in current and current[lane].window.stop > step:
                        continue
                    current.pop(lane, None)  # Its files may go before more are fetched.
                    try:
                        current[lane] = next(coming[lane])
                    except StopIteration:  # The loader was stopped.
                        return
                end = min(staged.window.stop for staged in current.values())
                yield self._lineup([current[lane] for lane in lanes], step, end)
                step = end

    def _windows(self, lane: int) -> Iterator[Window]:
        steps = len(self)
        return self._epochs.schedule(self._epoch).windows(lane, steps)

    def _staged(self, lane: int, step: int, stop: Stop) -> Iterator[_Staged]:
        for window in self._windows(lane):
            if stop.is_set():
                return
            if window.stop > step:
                yield _Staged(window, _Lease(self._source, window.examples))

    def _lineup(self, staged: list[_Staged], start: int, stop: int) -> Lineup:
        windows = [each.window for each in staged]
        order = _step_by_step(len(windows), stop - start)
        outlines = [window.outlines[window.batches_of(start, stop)] for window in windows]
        widest = [window.widest(start, stop) for window in windows]
        known_in_all = set.intersection(*map(set, widest))
        return Lineup(
            self._source,
            start,
            Outlines.concatenated(outlines)[order],
            {name: np.concatenate([each[name] for each in widest])[order] for name in known_in_all},
            partial(_draw, windows, self._chance_key, start),
            lambda first, last: self._totals[first:last, :2],
            ends_epoch=stop == len(self),
            lease=staged,
        )


def _step_by_step(lanes: int, steps: int) -> Ints:
    """The order that turns batches listed lane by lane into batches listed step by step."""
    return np.arange(lanes * steps).reshape(lanes, steps).T.ravel()


def _draw(windows: list[Window], chance_key: int, first_step: int, start: int, stop: int) -> Draw:
    """The batches from `start` to `stop`, where those of the windows are listed step by step from `first_step` on."""
    lanes = len(windows)
    low = start // lanes
    high = -(-stop // lanes)
    draws = [window.draw(first_step + low, first_step + high, chance_key) for window in windows]
    if lanes == 1:
        return draws[0]
    skipped = low * lanes
    return Draw.concatenated(draws)[_step_by_step(lanes, high - low)[start - skipped : stop - skipped]]
