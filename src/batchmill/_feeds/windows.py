"""The feed of a source that is read a few files at a time.

In each epoch the files are shuffled, and their examples, end to end, are divided evenly among the lanes. That is a
deal. A lane plans its share on its own, a window at a time. The indexes let every rank count the steps of all lanes, so
those with fewer halve some batches, or with `remainder="drop"` those with more stop early.

Trainers ask for the length only once, so the first epoch sets it for all. A later one takes the first of a few
deals that fits that length, or else groups the files as the first epoch did.
"""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._columns.column import concatenated_ranges, offsets_of
from .._digest import digest
from .._kernels.codes import Ints, Table
from .._planning.cutting import Cropper
from .._planning.draw import Draw, Outlines
from .._planning.keys import permutation
from .._planning.measuring import Measure, filtered, left_out
from .._planning.order import Order
from .._planning.plan import Plan, cutter_for
from .._planning.policy import Form
from .._planning.stretch import Batches, Picks, Stretch
from .._sources.keeping import kept_census
from .._sources.mixed import census_of
from .._sources.source import Source, damage_in
from .._sources.views import View
from .._threads import Stop, cached_property
from .feed import FeedOptions, Lineup, step_totals
from .marks import CountMark, Mark
from .piecemeal import ahead, checked_mark, piecemeal_digest
from .summary import Summary

_SHUFFLES = 4  # of the files, tried in each epoch


@dataclass(frozen=True)
class _Deal:
    """One order of the files, by its key, and each lane's steps. A filler batch has the outline `filler`."""

    key: int
    steps: list[int]
    filler: Outlines | None


@dataclass(frozen=True)
class _Window:
    """One lane's batches in the steps from `first` on. The stretch's examples are positions in `examples`.

    With no stretch, they are all filler.
    """

    first: int
    outlines: Outlines
    examples: Ints
    stretch: Stretch | None
    batches: Batches
    chance_key: int

    @property
    def stop(self) -> int:
        return self.first + len(self.outlines)

    def draw(self, start: int, stop: int) -> Draw:
        """The batches of these steps of the epoch."""
        own = slice(start - self.first, stop - self.first)
        if self.stretch is None:
            return Draw.empty(self.outlines[own])
        draw, plan = self.stretch.draw(self.batches[own]), self.stretch.plan
        if isinstance(plan.cutter, Cropper):  # Its places go by the example, in whichever window that is.
            draw = replace(draw, tags={"index": self.examples[draw.examples]})
        draw = plan.pieces(draw, self.chance_key)
        tags = {name: values for name, values in draw.tags.items() if name != "index"}
        return replace(draw, examples=self.examples[draw.examples], tags=tags)


class WindowFeed:
    is_one_run = False

    def __init__(self, source: Source, options: FeedOptions) -> None:
        self.source, self.options, census = source, options, kept_census(source)
        self._firsts, self._size = source.files()[0].firsts, source.files()[0].window or 1
        self.settings = piecemeal_digest(options.settings, self._size)
        self._alone = replace(options.settings, lanes=1)
        self._cutter, self.measure = cutter_for(census, self._alone), Measure.of(census, self._alone.policy)
        self.filtered = filtered(
            census, self._alone.policy, self._cutter
        )  # This refuses unfit data before any is fetched.
        self._form = self._plan(np.arange(min(1, len(source)))).form
        self._drops = options.settings.remainder == "drop"
        self._latest_deal: tuple[int, _Deal] | None = None

    def __len__(self) -> int:
        return self._steps

    def fingerprint(self) -> str:
        return digest([self.source.fingerprint(), self._firsts.tolist()])

    def preview(self) -> tuple[Source, Form]:
        return self.source, self._form

    def shapes(self) -> None:
        return None

    def course(self, epoch: int, step: int = 0, mark: Mark | None = None) -> _Course:
        return _Course(self, epoch, checked_mark(mark, self.settings))

    def orders(self, key: int, epoch: int, lane: int) -> Iterator[tuple[Ints, Order]]:
        """The examples in each of a lane's windows, and their order."""
        firsts, lanes = self._firsts, self.options.settings.lanes
        files = permutation(len(firsts) - 1, key) if key else np.arange(len(firsts) - 1)
        edges = offsets_of(np.diff(firsts)[files])
        share = edges.clip(edges[-1] * lane // lanes, edges[-1] * (lane + 1) // lanes)
        own = np.flatnonzero(np.diff(share))
        starts, counts = firsts[files[own]] + share[own] - edges[own], np.diff(share)[own]
        for first in range(0, len(own), self._size):
            examples = concatenated_ranges(starts[first : first + self._size], counts[first : first + self._size])
            yield examples, Order(self._plan(examples), self.options.key(epoch, lane, first))

    def _plan(self, examples: Ints) -> Plan:
        """Every window cuts the features that the whole source does, so that their batches are of one form."""
        census = replace(census_of(View(self.source, examples)), alike=self._cutter.names if self._cutter else None)
        return Plan.of(census, self._alone, always_cuts=self._cutter is not None)

    def _dealt(self, key: int, epoch: int) -> _Deal:
        steps, filler = [0] * self.options.settings.lanes, None
        for lane in range(len(steps)):
            for _, order in self.orders(key, epoch, lane):
                steps[lane] += len(order)
                filler = _filler(order.plan) if len(order) else filler
        return _Deal(key, steps, filler)

    def _needed(self, deal: _Deal) -> int:
        return min(deal.steps) if self._drops else max(deal.steps)

    @cached_property
    def _steps(self) -> int:
        return self._needed(self.deal(0))

    def deal(self, epoch: int) -> _Deal:
        if (latest := self._latest_deal) is None or latest[0] != epoch:
            keys = [*(self.options.key(epoch, "files", i) for i in range(_SHUFFLES)), self.options.key(0, "files", 0)]
            deals = (self._dealt(key, epoch) for key in keys)
            latest = self._latest_deal = epoch, next(deal for deal in deals if epoch == 0 or self._fits(deal))
        return latest[1]

    def _fits(self, deal: _Deal) -> bool:
        return self._needed(deal) >= self._steps if self._drops else self._needed(deal) <= self._steps


def _filler(plan: Plan) -> Outlines:
    return plan.outlines(np.zeros(1, np.int64), np.zeros(1, np.int64))


class _Lease:
    """The files of some examples stay staged while this lives."""

    def __init__(self, source: Source, examples: Ints) -> None:
        for files in source.files():
            weakref.finalize(self, files.borrow(examples))


class _Course:
    first_step = 0

    def __init__(self, feed: WindowFeed, epoch: int, mark: CountMark) -> None:
        self._feed, self._epoch, self._mark = feed, epoch, mark
        self._chance_key, self._all_lanes = feed.options.chance_key(epoch), range(feed.options.settings.lanes)

    def __len__(self) -> int:
        return len(self._feed)

    def mark(self, step: int) -> CountMark:
        return self._mark

    def counts(self) -> dict[str, int]:
        return dict(self._counts) | damage_in(self._feed.source)

    @cached_property
    def _counts(self) -> Counter[str]:
        feed, counts = self._feed, self._feed.filtered.copy()
        for lane in self._all_lanes if feed.options.settings.remainder == "drop" else ():
            room = len(feed)
            for _, order in feed.orders(feed.deal(self._epoch).key, self._epoch, lane):
                steps, cells = min(room, len(order)), order.plan.cells
                members = Picks.between(order.cursors(steps), cells.counts).all_examples(cells, order.key)
                counts.update(left_out(order.plan, members))
                room -= steps
        return counts

    @cached_property
    def _totals(self) -> Table:
        """Each step's tokens, examples and positions, over all lanes."""
        totals, measure = np.zeros((len(self), 3), np.int64), self._feed.measure
        for window in (window for lane in self._all_lanes for window in self._windows(lane)):
            draw = window.draw(window.first, window.stop)
            totals[window.first : window.stop] += np.column_stack(
                [step_totals(measure, draw, 1), measure.positions(draw)]
            )
        return totals

    def summary(self) -> Summary:
        tokens, _, positions = self._totals.sum(axis=0).tolist()
        return Summary(len(self), len(self._all_lanes), self._feed.measure.name, tokens, positions, self.counts())

    def locate(self, step: int) -> tuple[Measure, Draw]:
        windows = [next(window for window in self._windows(lane) if window.stop > step) for lane in self._all_lanes]
        return self._feed.measure, _draw(windows, step, 0, len(windows))

    def _windows(self, lane: int) -> Iterator[_Window]:
        """They have a batch for every step of the epoch."""
        steps, deal = len(self._feed), self._feed.deal(self._epoch)
        first, lacking, filler = 0, max(0, steps - deal.steps[lane]), deal.filler
        for examples, order in self._feed.orders(deal.key, self._epoch, lane):
            if first < steps and len(order):
                stretch = order.stretch(0, len(order))
                batches = stretch.batches(range(1)).halved(lacking)[: steps - first]
                yield _Window(
                    first, order.plan.outlines(batches.lead, batches.used), examples, stretch, batches, self._chance_key
                )
                first, lacking, filler = first + len(batches), lacking + len(order) - len(batches), _filler(order.plan)
        if first < steps and filler is not None:
            zeros = np.zeros(steps - first, np.int64)
            yield _Window(first, filler[zeros], zeros[:0], None, Batches(zeros, zeros, zeros), self._chance_key)

    def _staged(self, lane: int, step: int, stop: Stop) -> Iterator[tuple[_Window, _Lease]]:
        for window in self._windows(lane):
            if stop.is_set():
                return
            if window.stop > step:
                yield window, _Lease(self._feed.source, window.examples)

    def lineups(self, step: int, lanes: range, stop: Stop) -> Iterator[Lineup]:
        """A lineup lasts until one of the lanes moves on to its next window."""
        steps, background = len(self._feed), self._feed.options.background
        self._feed.deal(self._epoch)  # once, and not on each lane's thread
        with ExitStack() as stack:
            coming = [stack.enter_context(closing(ahead(self._staged(lane, step, stop), background))) for lane in lanes]
            current: dict[int, tuple[_Window, _Lease]] = {}
            while step < steps:
                for number, windows in enumerate(coming):
                    if number not in current or current[number][0].stop == step:
                        current.pop(number, None)
                        if (staged := next(windows, None)) is None:
                            return
                        current[number] = staged
                end = min(window.stop for window, _ in current.values())
                yield self._lineup([current[number] for number in range(len(lanes))], step, end)
                step = end

    def _lineup(self, staged: list[tuple[_Window, _Lease]], start: int, stop: int) -> Lineup:
        windows, source = [window for window, _ in staged], self._feed.source
        outlines, widest = [], []
        for window in windows:
            own = slice(start - window.first, stop - window.first)
            outlines.append(window.outlines[own])
            widest.append(window.stretch.plan.widest(window.batches.lead[own]) if window.stretch else {})
        order = _step_by_step(len(windows), stop - start)
        names = set.intersection(*map(set, widest))
        return Lineup(
            source,
            start,
            Outlines.concatenated(outlines)[order],
            {name: np.concatenate([each[name] for each in widest])[order] for name in names},
            partial(_draw, windows, start),
            lambda first, last: self._totals[first:last, :2],
            ends_epoch=stop == len(self._feed),
            lease=staged,
        )


def _step_by_step(lanes: int, steps: int) -> Ints:
    """The order that turns batches listed lane by lane into batches listed step by step."""
    return np.arange(lanes * steps).reshape(lanes, steps).T.ravel()


def _draw(windows: list[_Window], first_step: int, start: int, stop: int) -> Draw:
    lanes = len(windows)
    low, high = start // lanes, -(-stop // lanes)
    draws = [window.draw(first_step + low, first_step + high) for window in windows]
    if lanes == 1:
        return draws[0]
    return Draw.concatenated(draws)[_step_by_step(lanes, high - low)[start - low * lanes : stop - low * lanes]]
