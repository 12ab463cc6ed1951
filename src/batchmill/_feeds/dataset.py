"""The feed of a source whose lengths are all known, and whose examples can be read in any order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np

from .._planning.draw import Draw
from .._planning.measuring import (
    Measure,
    draws_of,
    filtered,
    left_out,
    measured,
    omitted_tokens,
    planned_positions,
    planned_tokens,
)
from .._planning.order import Order
from .._planning.plan import Plan, Shapes
from .._planning.policy import Form
from .._sources import mixed
from .._sources.keeping import kept_census
from .._sources.source import Purpose, Source, damage_in
from .._storage.fileset import open_together
from .._threads import Stop, cached_property
from .feed import FeedOptions, Lineup, lineup_of
from .marks import CursorMark, Mark, expected, settings_digest
from .resuming import Remaining, resume
from .summary import Summary


class DatasetFeed:
    """One plan serves every epoch."""

    is_one_run = False

    def __init__(self, source: Source, options: FeedOptions) -> None:
        self.source, self.options, self.settings = source, options, settings_digest(options.settings)
        self.plan = Plan.of(kept_census(source), options.settings)

    def __len__(self) -> int:
        return len(self.plan)

    def fingerprint(self, purpose: Purpose = "state") -> str:
        return self.source.fingerprint(purpose)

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
    def filtered(self) -> Counter[str]:
        return filtered(self.plan.whole, self.options.settings.policy, self.plan.cutter)


class _Course:
    def __init__(self, feed: DatasetFeed, epoch: int, remaining: Remaining) -> None:
        self._feed, self._remaining, self._chance_key = feed, remaining, feed.options.chance_key(epoch)
        self._source, self.first_step = mixed.in_epoch(feed.source, epoch), remaining.first_step
        # A position in a mixture holds another example in each epoch, and only some of those may pass the filters.
        self._has_moved = self._source is not feed.source
        self._census = mixed.census_of(self._source, any_epoch=False) if self._has_moved else feed.plan.whole
        self._measure = Measure.of(self._census, feed.options.settings.policy)
        self._all_lanes = range(feed.options.settings.lanes)

    def __len__(self) -> int:
        return self.first_step + len(self._remaining.order)

    def lineups(self, step: int, lanes: range, stop: Stop) -> Iterator[Lineup]:
        open_together(files.file_set for files in self._source.files())
        return self._lineups(step, lanes)

    def _lineups(self, step: int, lanes: range) -> Iterator[Lineup]:
        order = self._remaining.order
        for first, stretch in order.stretches(step - self.first_step, len(lanes)):
            is_last = first + len(stretch) == len(order)
            yield lineup_of(
                self._source, stretch, self.first_step + first, lanes, self._finished, self._measure, is_last
            )

    def _finished(self, draw: Draw) -> Draw:
        plan = self._remaining.order.plan
        if self._has_moved and plan.cells.grouping.filters:
            draw = draw.only(~np.logical_or(*plan.cells.grouping.drops(self._census, draw.examples)))
        return plan.pieces(draw, self._chance_key, self._census)

    def locate(self, step: int) -> tuple[Measure, Draw]:
        stretch = self._remaining.order.stretch(step - self.first_step, step - self.first_step + 1)
        return self._measure, self._finished(stretch.draw(stretch.batches(self._all_lanes)))

    def mark(self, step: int) -> CursorMark:
        return self._remaining.mark(step)

    def counts(self) -> dict[str, int]:
        return dict(self._counts) | damage_in(self._source)

    @cached_property
    def _counts(self) -> Counter[str]:
        plan = self._remaining.order.plan
        counts = (
            filtered(self._census, plan.settings.policy, plan.cutter) if self._has_moved else self._feed.filtered.copy()
        )
        members = self._remaining.order.left_over()
        if self._has_moved:  # Those that the filters drop in this epoch have been counted.
            counts.update(dropped_remainder=len(members))
            members = members[~np.logical_or(*plan.cells.grouping.drops(self._census, members))]
            counts.update(dropped_remainder=-len(members))
        counts.update(left_out(plan, members, self._census if self._has_moved else None))
        return counts

    def summary(self) -> Summary:
        """Of a course that was not resumed."""
        order, measure = self._remaining.order, self._measure
        if self._has_moved or measure.name not in order.plan.form.widths:
            tokens, positions = measured(measure, map(self._finished, draws_of(order)))
        else:
            tokens, positions = planned_tokens(order.plan) - omitted_tokens(order), planned_positions(order)
        return Summary(len(order), len(self._all_lanes), measure.name, tokens, positions, self.counts())
