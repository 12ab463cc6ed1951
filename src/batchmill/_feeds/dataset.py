"""The feed of a source whose lengths are all known, and whose examples can be read in any order."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from .._planning.census import Census
from .._planning.draw import Draw
from .._planning.order import Order
from .._planning.plan import Plan, Shapes, count_filtered
from .._planning.policy import Form
from .._planning.stretch import Batches, Stretch
from .._sources import mixed
from .._sources.source import Source, damage_in
from .._storage.fileset import open_together
from .._threads import Stop, cached_property
from .feed import FeedOptions, Lineup
from .marks import CursorMark, Mark, expected
from .resuming import Remaining, resume


class DatasetFeed:
    """One plan serves every epoch."""

    def __init__(self, source: Source, options: FeedOptions) -> None:
        self.source, self.options = source, options
        self.plan = Plan.of(mixed.census_of(source), options.settings)

    def __len__(self) -> int:
        return len(self.plan)

    def fingerprint(self) -> str:
        return self.source.fingerprint()

    def preview(self) -> tuple[Source, Form]:
        return self.source, self.plan.form

    def shapes(self) -> Shapes | None:
        return self.plan.shapes(mixed.schemas(self.source))

    def course(self, epoch: int, step: int = 0, mark: Mark | None = None) -> _Course:
        key = self.options.key(epoch)
        if mark is None:
            return _Course(self, epoch, Remaining(Order(self.plan, key)))
        return _Course(self, epoch, resume(self.plan, key, step, expected(mark, CursorMark)))

    @cached_property
    def filtered(self) -> dict[str, int]:
        return count_filtered(self.plan.census, self.plan.cells.grouping, self.plan.form.limits)


class _Course:
    def __init__(self, feed: DatasetFeed, epoch: int, remaining: Remaining) -> None:
        self._feed, self._remaining = feed, remaining
        self._source = mixed.in_epoch(feed.source, epoch)
        # A position in a mixture holds another example in each epoch, and only some of those may pass the filters.
        self._census: Census | None = None
        if self._source is not feed.source:
            self._census = mixed.census_of(self._source, any_epoch=False)

    def lineups(self, step: int, lanes: range, stop: Stop) -> Iterator[Lineup]:
        open_together(files.file_set for files in self._source.files())
        return self._lineups(step, lanes)

    def _lineups(self, step: int, lanes: range) -> Iterator[Lineup]:
        order, before = self._remaining.order, self._remaining.first_step
        for first, stretch in order.stretches(step - before, len(lanes)):
            batches = stretch.batches(lanes)
            yield Lineup(
                self._source,
                before + first,
                order.plan.outlines(batches.lead, batches.used),
                order.plan.widest(batches.lead),
                partial(self._draw, stretch, batches),
                ends_epoch=first + len(stretch) == len(order),
            )

    def _draw(self, stretch: Stretch, batches: Batches, start: int, stop: int) -> Draw:
        draw, grouping = stretch.draw(batches[start:stop]), self._feed.plan.cells.grouping
        if self._census and grouping.filters:
            return draw.only(~np.logical_or(*grouping.drops(self._census, draw.examples)))
        return draw

    def mark(self, step: int) -> CursorMark:
        return self._remaining.mark(step)

    def counts(self) -> dict[str, int]:
        return dict(self._counts)

    @cached_property
    def _counts(self) -> dict[str, int]:
        plan = self._feed.plan
        filtered = (
            count_filtered(self._census, plan.cells.grouping, plan.form.limits) if self._census else self._feed.filtered
        )
        return {**filtered, "dropped_remainder": len(self._remaining.order.left_over()), **damage_in(self._source)}
