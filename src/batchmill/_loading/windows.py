"""The schedule of a dataset that is read a few files at a time."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import numpy as np

from .._columns.column import offsets_of, spread
from .._digest import digest
from .._kernels.codes import Ints
from .._planning.keys import permutation
from .._planning.order import Draw, Order
from .._planning.plan import Plan, Settings, count_filtered
from .._records.store import Store
from .._sources.dataset import Dataset
from .._sources.views import View
from .._threads import Stop, cached_property
from .piecewise import PiecewiseSchedule, ahead
from .schedule import Options, Run

_SHUFFLES = 4  # of the files, tried in each epoch


@dataclass(frozen=True)
class _Deal:
    """One order of the files, by its key. It has each rank's examples in each step, and those in none."""

    key: int
    step_sizes: list[list[int]]
    left_over: int


class WindowSchedule(PiecewiseSchedule):
    """In each epoch the files are shuffled, and their records, end to end, are divided evenly among the ranks.

    A rank plans its share on its own, a window at a time. The indexes let every rank count the steps of all, so
    those with fewer halve some batches, or with `remainder="drop"` those with more stop early.

    Trainers ask for the length only once, so the first epoch sets it for all. A later one takes the first of a few
    shuffles that fits that length, or else groups the files as the first epoch did.
    """

    def __init__(self, dataset: Dataset, store: Store, options: Options) -> None:
        super().__init__(options, store.window or 0)
        self._dataset, self._store, census = dataset, store, dataset._census()
        self._alone = Settings(options.settings.policy, 1, options.settings.remainder)
        grouping = self._alone.policy._grouping(census)  # This refuses unfit data before any is fetched.
        sample = Plan.of(dataset[:1]._census(), self._alone)
        self._batcher = options.make_batcher(dataset, sample)
        self._filtered = count_filtered(census, grouping, sample.form.limits)
        self._latest: tuple[int, _Deal] | None = None
        self._drops = options.settings.remainder == "drop"
        self._some_plan = sample  # with a step in it, if any has; filler batches take its form

    def fingerprint(self) -> str:
        return digest([self._dataset._fingerprint(), self._store.firsts.tolist()])

    def _windows(self, key: int, epoch: int, rank: int) -> Iterator[tuple[Ints, Order]]:
        """The examples in each of a rank's windows, and their order."""
        firsts, ranks, size = self._store.firsts, self._options.settings.ranks, self._store.window or 1
        files = permutation(len(firsts) - 1, key) if key else np.arange(len(firsts) - 1)
        edges = offsets_of(np.diff(firsts)[files])
        share = edges.clip(edges[-1] * rank // ranks, edges[-1] * (rank + 1) // ranks)
        own = np.flatnonzero(np.diff(share))
        starts, counts = firsts[files[own]] + share[own] - edges[own], np.diff(share)[own]
        for first in range(0, len(own), size):
            examples = spread(starts[first : first + size], counts[first : first + size])
            plan = Plan.of(View(self._dataset, examples)._census(), self._alone)
            self._some_plan = plan if len(plan) else self._some_plan
            yield examples, Order(plan, self._options.key(epoch, rank, first))

    def _dealt(self, key: int, epoch: int) -> _Deal:
        sizes, left_over = [], 0
        for rank in range(self._options.settings.ranks):
            sizes.append(list[int]())
            for _, order in self._windows(key, epoch, rank):
                sizes[-1] += order.step_sizes().tolist()
                left_over += order.left_over
        return _Deal(key, sizes, left_over)

    def _needed(self, deal: _Deal) -> int:
        return (min if self._drops else max)(map(len, deal.step_sizes))

    @cached_property
    def _steps(self) -> int:
        return self._needed(self._deal(0))

    def _deal(self, epoch: int) -> _Deal:
        if self._latest is None or self._latest[0] != epoch:
            keys = [*(self._options.key(epoch, "files", i) for i in range(_SHUFFLES)), self._options.key(0, "files", 0)]
            deals = (self._dealt(key, epoch) for key in keys)
            self._latest = epoch, next(deal for deal in deals if epoch == 0 or self._fits(deal))
        return self._latest[1]

    def _fits(self, deal: _Deal) -> bool:
        return self._needed(deal) >= self._steps if self._drops else self._needed(deal) <= self._steps

    def length(self) -> int:
        return self._steps

    def counts(self) -> dict[str, int]:
        steps, deal = self._steps, self._deal(self._epoch)
        left_over = deal.left_over + sum(sum(sizes[steps:]) for sizes in deal.step_sizes)
        return self._filtered | {"dropped_remainder": left_over} | self._dataset._damage()

    def _staged(self, deal: _Deal, stop: Stop) -> Iterator[tuple[Dataset, Ints, Order, int]]:
        """The windows with steps to come, and the first step of each. Its files stay staged while its view lives."""
        first, lacking = 0, max(0, self._steps - len(deal.step_sizes[self._options.rank]))
        for examples, order in self._windows(deal.key, self._epoch, self._options.rank):
            if stop.is_set() or first >= self._steps:
                return
            lacking -= order.add_steps(lacking)
            if len(order) and first + len(order) > self._step:
                yield self._borrowed(examples), examples, order, first
            first += len(order)

    def _borrowed(self, examples: Ints) -> Dataset:
        view = View(self._dataset, examples)
        weakref.finalize(view, self._store.borrow(examples))
        return view

    def runs(self, stop: Stop) -> Iterator[Run]:
        steps, deal, step = self._steps, self._deal(self._epoch), self._step
        with closing(ahead(self._staged(deal, stop), self._options.background)) as windows:
            for view, examples, order, first in windows:
                for start, end, size in self._options.spans(order, self._batcher, step - first):
                    if step < steps:
                        end = min(end, steps - first)
                        draw = partial(order.draw, start, end)
                        yield Run(view, self._batcher, draw, step, size, first + end == steps, examples)
                        step = first + end
        filler = partial(Draw.filler, self._some_plan)
        for at in range(step, steps):
            yield Run(self._dataset, self._batcher, filler, at, 1, at + 1 == steps)
