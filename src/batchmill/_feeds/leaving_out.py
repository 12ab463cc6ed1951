"""The loader's options `skip_steps` and `exclude`. Both only take away from what another feed draws."""

from __future__ import annotations

import hashlib
from bisect import bisect_right
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace

import numpy as np

from .._digest import digest
from .._kernels.codes import Ints
from .._planning.buckets import Buckets
from .._planning.draw import Draw
from .._planning.plan import ShapeList
from .._planning.policy import Form
from .._sources.source import Purpose
from .._threads import Stop, cached_property
from .feed import Course, Feed, FeedOptions, Preview, Span, StepRange
from .marks import Mark
from .scheduled import ScheduledFeed
from .summary import Contents, StageSteps


@dataclass(frozen=True)
class SkippedSteps:
    """The steps from each of the `starts` up to its stop. Those runs ascend, and do not touch."""

    starts: list[int] = field(default_factory=list)
    stops: list[int] = field(default_factory=list)

    def first_kept(self, step: int) -> int:
        """That step, or the next that is not skipped."""
        run = bisect_right(self.starts, step) - 1
        return max(step, self.stops[run]) if run >= 0 else step

    def end_of_kept(self, end: int) -> int:
        """The step after the last one below `end` that is not skipped."""
        run = bisect_right(self.starts, end - 1) - 1
        return self.starts[run] if run >= 0 and self.stops[run] >= end else end

    def kept(self, steps: range) -> Iterator[range]:
        start = self.first_kept(steps.start)
        while start < steps.stop:
            run = bisect_right(self.starts, start)
            stop = min(steps.stop, self.starts[run]) if run < len(self.starts) else steps.stop
            yield range(start, stop)
            start = self.first_kept(stop)

    def count_kept(self, steps: range) -> int:
        return sum(map(len, self.kept(steps)))


@dataclass(frozen=True, eq=False)
class LeftOut:
    """`examples` are distinct, ascending positions in the feed's source.

    With `keeps_shapes`, their rows are filler wherever batches are always full.
    """

    steps: SkippedSteps
    examples: Ints
    keeps_shapes: bool = False

    def without_examples(self, draw: Draw) -> Draw:
        if not len(self.examples):
            return draw
        nearest = self.examples.searchsorted(draw.examples).clip(max=len(self.examples) - 1)
        is_kept = self.examples[nearest] != draw.examples
        if is_kept.all():
            return draw
        return draw.reduced(is_kept, self.keeps_shapes)

    @cached_property
    def fingerprint(self) -> str:
        """It is empty if nothing is left out."""
        if not (self.steps.starts or len(self.examples)):
            return ""
        examples = hashlib.sha256(self.examples.astype("<i8").tobytes()).hexdigest()
        return digest([self.steps.starts, self.steps.stops, examples])

    def omits(self, example: int, step: int) -> bool:
        return self.steps.first_kept(step) != step or example in self.examples

    def drops_rows(self, form: Form) -> bool:
        return len(self.examples) > 0 and form.drops_rows(self.keeps_shapes)

    def makes_filler(self, form: Form) -> bool:
        return len(self.examples) > 0 and not form.packed and not self.drops_rows(form)


class ReducedFeed(Feed):
    """It has the marks and settings of the `full` feed, so what is left out may change at any resume."""

    def __init__(self, full: Feed, options: FeedOptions, left_out: LeftOut) -> None:
        self.full = full
        self.settings = full.settings
        self.is_one_run = full.is_one_run
        self._lanes = options.settings.lanes
        previews = [stage.preview() for stage in stages_of(full)]
        self._forms = [preview.form for preview in previews if preview is not None]
        self.left_out = replace(left_out, keeps_shapes=keeps_shapes(full, options))

    @property
    def makes_filler(self) -> bool:
        return any(map(self.left_out.makes_filler, self._forms))

    @property
    def steps(self) -> int | None:
        return self.full.steps

    def fingerprint(self, purpose: Purpose = "state") -> str:
        return self.full.fingerprint(purpose)

    def preview(self) -> Preview | None:
        return self.full.preview()

    def shapes(self) -> ShapeList | None:
        return None if any(map(self.left_out.drops_rows, self._forms)) else self.full.shapes()

    def course(self, epoch: int, step: int = 0, mark: Mark | None = None) -> Course:
        return ReducedCourse(self.full.course(epoch, step, mark), self.left_out, self._lanes, self.is_one_run)


def keeps_shapes(feed: Feed, options: FeedOptions) -> bool:
    """Whether batches have static shapes, which leaving an example out must not change."""
    policies = [settings.policy for settings in options.all_settings]
    lists_shapes = any(isinstance(policy, Buckets) and policy.shapes is not None for policy in policies)
    if lists_shapes or options.settings.remainder == "pad":
        return True
    for stage in stages_of(feed):
        preview = stage.preview()
        if preview is not None and not preview.form.packed and preview.form.always_full and stage.shapes() is not None:
            return True
    return False


def stages_of(feed: Feed) -> list[Feed]:
    """A feed for each stage of a schedule, with nothing left out. Without a schedule there is one."""
    full = feed.full if isinstance(feed, ReducedFeed) else feed
    return full.stages if isinstance(full, ScheduledFeed) else [full]


class ReducedCourse(Course):
    def __init__(self, full: Course, left_out: LeftOut, lanes: int, is_estimated: bool) -> None:
        self.first_step = full.first_step
        self.is_streamed = full.is_streamed
        self.full = full
        self._left_out = left_out
        self._skipped = left_out.steps
        self._lanes = lanes
        self._is_estimated = is_estimated

    @property
    def end(self) -> int | None:
        return self.full.end

    def spans(self, lanes: int) -> list[Span]:
        return self.full.spans(lanes)

    def mark(self, step: int) -> Mark:
        return self.full.mark(step)

    def losses(self) -> Counter[str]:
        return self.full.losses()

    def steps_to_search(self, example: int) -> Iterable[range]:
        return self.full.steps_to_search(example)

    def contents(self) -> Contents | None:
        """A blend's are averages anyway, so they shrink by the share of each stage that is skipped."""
        contents = self.full.contents() if self._is_estimated else None
        if contents is None:
            return None
        if not contents.stages:
            (span,) = self.spans(self._lanes)
            return contents.times(self._skipped.count_kept(span.steps) / max(1, len(span.steps)))
        stages = [self._kept_of(stage) for stage in contents.stages]
        tokens = sum(stage.tokens for stage in stages)
        return replace(contents.times(tokens / max(1, contents.tokens)), stages=stages)

    def _kept_of(self, stage: StageSteps) -> StageSteps:
        kept = self._skipped.count_kept(range(stage.first_step, stage.first_step + stage.steps))
        return replace(stage, steps=kept, tokens=stage.tokens * kept // max(1, stage.steps))

    def ranges(self, step: int, read_lanes: range, stop: Stop) -> Generator[StepRange, None, None]:
        end = None if self.end is None else self._skipped.end_of_kept(self.end)
        step = self._skipped.first_kept(step)
        while end is None or step < end:
            with closing(self.full.ranges(step, read_lanes, stop)) as ranges:
                for full in ranges:
                    for steps in self._skipped.kept(range(max(step, full.steps.start), full.steps.stop)):
                        is_last = steps.stop == end or (full.ends_epoch and steps.stop == full.steps.stop)
                        yield self._part(full, steps, is_last)
                    step = self._skipped.first_kept(max(step, full.steps.stop))
                    is_far_ahead = step - full.steps.stop > len(full.steps)
                    del full  # It can keep staged files alive.
                    if end is not None and (step >= end or is_far_ahead):  # A generator would have to start again.
                        break
                else:
                    return

    def _part(self, full: StepRange, steps: range, ends_epoch: bool) -> StepRange:
        def draw(own_steps: range, lanes: range) -> Draw:
            return self._left_out.without_examples(full.draw(own_steps, lanes))

        return replace(full, steps=steps, draw=draw, ends_epoch=ends_epoch)


NOTHING = LeftOut(SkippedSteps(), np.zeros(0, np.int64))
