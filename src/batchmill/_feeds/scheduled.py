"""A blend whose policy or batches in a step change on a schedule.

Each stage goes on from the one before just as a loader with its settings would from a state. Where the sources then
stand is worked out only when the run gets there, since a stage's length follows from its averages alone.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import pairwise

from .._digest import digest
from .._errors import Error
from .._planning.plan import ShapeList, distinct_shapes
from .._sources.source import Purpose
from .._threads import Stop
from .balance.feed import BalancedFeed
from .blend.course import BlendCourse
from .blend.feed import BlendFeed
from .blend.recipe import Blend
from .feed import Course, Feed, FeedOptions, Preview, Span, StepRange
from .marks import BlendMark, GroupMark, Mark, expected
from .summary import Contents, StageSteps


@dataclass(frozen=True)
class _Stage:
    """It begins with the first step that starts at or after that `token`."""

    token: int
    options: FeedOptions
    blend: BlendFeed
    balanced: BalancedFeed | None


class ScheduledFeed(Feed):
    is_one_run = True

    def __init__(self, blend: Blend, options: FeedOptions) -> None:
        self._stages = []
        for token, settings in [(0, options.settings), *options.later]:
            own = replace(options, settings=settings, later=())
            feed = BlendFeed(blend, own)
            balanced = None if own.balance is None else BalancedFeed(feed, own, own.balance)
            self._stages.append(_Stage(token, own, feed, balanced))
        for before, after in pairwise(self._stages):
            obstacle = before.blend.obstacle_to(after.blend)
            if obstacle:
                raise Error(f"The stage from token {after.token:,} cannot follow the one before: {obstacle}.")
        self.settings = digest([[[stage.token, stage.blend.settings] for stage in self._stages], options.balance])
        self._group_steps = options.balance or 1

    @property
    def steps(self) -> int | None:
        return self.course(0).end

    def fingerprint(self, purpose: Purpose = "state") -> str:
        return self._stages[0].blend.fingerprint(purpose)

    def preview(self) -> Preview:
        return self._stages[0].blend.preview()

    @property
    def stages(self) -> list[Feed]:
        return [stage.blend for stage in self._stages]

    def shapes(self) -> ShapeList | None:
        found: ShapeList = []
        for stage in self._stages:
            own = stage.blend.shapes()
            if own is None:
                return None
            found += own
        return distinct_shapes(found)

    def _stage_at(self, tokens: int) -> int:
        return bisect_right(self._stages, tokens, key=lambda stage: stage.token) - 1

    def course(self, epoch: int, step: int = 0, mark: Mark | None = None) -> Course:
        plain_mark = mark.at_first_step if isinstance(mark, GroupMark) else mark
        number = self._stage_at(expected(plain_mark, BlendMark).now.tokens if plain_mark else 0)
        stage = self._stages[number]
        if stage.balanced:
            step, mark = stage.balanced.start_of_group(step, mark)
        blend = stage.blend.course(epoch, step, mark)
        parts = []
        while True:
            steps = self._steps_of_stage(number, blend)
            parts.append(_Part(stage, steps, blend, stage.balanced.over(epoch, blend) if stage.balanced else blend))
            if steps.stop == blend.end:
                return _ScheduledCourse(parts)
            start = blend.start_at(steps.stop)
            number = self._stage_at(start.now.tokens)
            stage = self._stages[number]
            blend = stage.blend.course_from(epoch, start)

    def _steps_of_stage(self, number: int, blend: BlendCourse) -> range:
        """Under `balance`, the next stage waits for the end of a group."""
        if number + 1 == len(self._stages):
            return range(blend.first_step, blend.end)
        group_starts = range(blend.first_step, blend.end, self._group_steps)
        groups = bisect_left(group_starts, self._stages[number + 1].token, key=blend.tokens_before)
        return range(blend.first_step, min(blend.end, blend.first_step + groups * self._group_steps))


@dataclass(frozen=True)
class _Part:
    """The `steps` of a stage. Its `course` is the `blend`, or that balanced, and would go on to the end of the run."""

    stage: _Stage
    steps: range
    blend: BlendCourse
    course: Course


class _ScheduledCourse(Course):
    def __init__(self, parts: list[_Part]) -> None:
        self.first_step = parts[0].steps.start
        self._parts = parts

    @property
    def end(self) -> int:
        return self._parts[-1].steps.stop

    def spans(self, lanes: int) -> list[Span]:
        return [Span(part.steps, part.stage.options.settings.lanes) for part in self._parts]

    def _parts_from(self, step: int) -> list[_Part]:
        return self._parts[bisect_right(self._parts, step, key=lambda part: part.steps.start) - 1 :]

    def mark(self, step: int) -> Mark:
        return self._parts_from(step)[0].course.mark(step)

    def ranges(self, step: int, read_lanes: range, stop: Stop) -> Generator[StepRange, None, None]:
        for part in self._parts_from(step):
            with closing(part.course.ranges(max(step, part.steps.start), read_lanes, stop)) as ranges:
                for step_range in ranges:
                    steps = range(step_range.steps.start, min(step_range.steps.stop, part.steps.stop))
                    yield replace(step_range, steps=steps, ends_epoch=steps.stop == self.end)
                    if steps.stop == part.steps.stop:
                        break

    def steps_to_search(self, example: int) -> Iterator[range]:
        for part in self._parts:
            steps = part.blend.steps_with(example, part.steps.stop)
            if part.stage.balanced:
                yield from part.stage.balanced.groups_with(steps, part.steps)
            else:
                yield from steps

    def losses(self) -> Counter[str]:
        """The stages' policies may lose different things, so each count is the greatest in any."""
        losses: Counter[str] = Counter()
        for part in self._parts:
            losses |= part.blend.losses()
        return losses

    def contents(self) -> Contents:
        by_part = [part.blend.contents_before(part.steps.stop) for part in self._parts]
        stages = []
        for part, contents in zip(self._parts, by_part, strict=True):
            settings = part.stage.options.settings
            steps = part.steps
            token = part.stage.token
            stages.append(
                StageSteps(token, steps.start, len(steps), str(settings.policy), settings.lanes, contents.tokens)
            )
        return replace(Contents.sum_of(by_part), stages=stages)
