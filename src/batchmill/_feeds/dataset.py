"""The feed of a source whose lengths are all known, and whose examples can be read in any order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator

from .._columns.column import Array
from .._kernels.codes import Ints
from .._planning.draw import Draw
from .._planning.measuring import filtered, left_out, omitted_tokens, planned_positions, planned_tokens
from .._planning.order import Order
from .._planning.plan import Plan, ShapeList
from .._sources.census import census_of
from .._sources.source import Purpose, Source
from .._sources.table_cache import cached_census
from .._threads import Stop, cached_property
from .feed import Course, Feed, FeedOptions, Preview, StepRange
from .marks import CursorMark, Mark, expected, settings_digest
from .ordered import OrderedSteps
from .resuming import Remaining, resume
from .summary import Contents


class DatasetFeed(Feed):
    """One plan serves every epoch."""

    def __init__(self, source: Source, options: FeedOptions) -> None:
        self.source = source
        self.options = options
        self.settings = settings_digest(options.settings)
        self.plan = Plan.of(cached_census(source), options.settings)

    @property
    def steps(self) -> int:
        return len(self.plan)

    def fingerprint(self, purpose: Purpose = "state") -> str:
        return self.source.fingerprint(purpose)

    def preview(self) -> Preview:
        return Preview(self.source, self.plan.form)

    def shapes(self) -> ShapeList | None:
        return self.plan.shapes(self.source.schemas())

    def course(self, epoch: int, step: int = 0, mark: Mark | None = None) -> Course:
        key = self.options.key(epoch)
        if mark is None:
            return _DatasetCourse(self, epoch, Remaining(Order(self.plan, key)))
        return _DatasetCourse(self, epoch, resume(self.plan, key, step, expected(mark, CursorMark)))

    @cached_property
    def filtered(self) -> Counter[str]:
        return filtered(self.plan.whole, self.options.settings.policy, self.plan.cutter)


class _DatasetCourse(Course):
    """A position in a mixture may hold another example in each epoch.

    The plan then has every position that passes the policy's filters in some epoch, and each course filters again.
    """

    def __init__(self, feed: DatasetFeed, epoch: int, remaining: Remaining) -> None:
        self.first_step = remaining.first_step
        self._feed = feed
        self._remaining = remaining
        self._plan = remaining.order.plan
        self._chance_key = feed.options.chance_key(epoch)
        source = feed.source.in_epoch(epoch)
        self._changes_by_epoch = source is not feed.source
        self._census = feed.plan.whole
        if self._changes_by_epoch:
            self._census = census_of(source, any_epoch=False).without(feed.options.settings.concatenated)
        self._source = source

    @property
    def end(self) -> int:
        return self.first_step + len(self._remaining.order)

    def ranges(self, step: int, read_lanes: range, stop: Stop) -> Generator[StepRange, None, None]:
        ordered = OrderedSteps(self._source, self._remaining.order, self.first_step, self._finished)
        yield from ordered.ranges(step, read_lanes)

    def _finished(self, draw: Draw) -> Draw:
        if self._changes_by_epoch and self._plan.cells.grouping.filters:
            draw = draw.only(self._passes_filters(draw.examples))
        return self._plan.pieces(draw, self._chance_key, self._census)

    def _passes_filters(self, examples: Ints) -> Array:
        is_short, is_long = self._plan.cells.grouping.drops(self._census, examples)
        return ~(is_short | is_long)

    def mark(self, step: int) -> CursorMark:
        return self._remaining.mark(step)

    def losses(self) -> Counter[str]:
        return self._losses

    @cached_property
    def _losses(self) -> Counter[str]:
        plan = self._plan
        left_over = self._remaining.order.left_over()
        if self._changes_by_epoch:
            losses = filtered(self._census, plan.settings.policy, plan.cutter)
            passes = self._passes_filters(left_over)
            # Every position that is left over counts as remainder, but the tokens of a filtered one are lost only once.
            losses["dropped_remainder"] += int((~passes).sum())
            left_over = left_over[passes]
        else:
            losses = self._feed.filtered.copy()
        losses.update(left_out(plan, left_over, self._census))
        return losses

    def contents(self) -> Contents | None:
        if self._changes_by_epoch or self._plan is not self._feed.plan:
            return None
        positions = planned_positions(self._plan)
        if positions is None:
            return None
        tokens = planned_tokens(self._plan, self._feed.filtered)
        return Contents(tokens - omitted_tokens(self._remaining.order), positions)
