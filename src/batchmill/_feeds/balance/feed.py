"""A feed whose steps are those of another, with the rows of each group dealt anew."""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing

import numpy as np

from ..._digest import digest
from ..._errors import Error
from ..._kernels.codes import Ints
from ..._planning.draw import Draw
from ..._planning.keys import permutation
from ..._planning.plan import ShapeList
from ..._planning.policies import Chunk, Pack
from ..._sources.source import Purpose, Source
from ..._threads import Stop, check_stop
from ..feed import Course, Feed, FeedOptions, Preview, StepRange
from ..marks import GroupMark, Mark
from ..summary import Contents
from .dealing import Rows, dealt, dearest_first

MOST_GROUP_ROWS = 1 << 20  # Every rank holds the plan of all the rows in a group.
_RANGE_ROWS = 1 << 13  # Small groups are dealt together, since each range costs some Python.
_GROWTH = 4  # The first ranges are short, so that the first batch comes soon.


def rows_in_a_step(options: FeedOptions) -> int:
    """It refuses a policy that cannot be balanced."""
    policy = options.settings.policy
    if not isinstance(policy, (Pack, Chunk)):
        raise Error(
            f"balance= moves packed rows between batches, so it needs Pack or Chunk. Under {type(policy).__name__}, "
            "a batch is padded to its longest example, and its rows cost the same."
        )
    return policy.rows * options.settings.lanes


class BalancedFeed(Feed):
    """`plain` is the feed without balance. A group has `group_steps` steps."""

    def __init__(self, plain: Feed, options: FeedOptions, group_steps: int) -> None:
        self.plain = plain
        self.options = options
        self.group_steps = group_steps
        self.step_rows = rows_in_a_step(options)
        self.settings = digest([plain.settings, "balance", group_steps])
        self.is_one_run = plain.is_one_run
        preview = plain.preview()
        if preview is not None and len(preview.source.schemas()) > 1:
            raise Error("balance= moves rows between batches, so the sources of a mixture must have the same features.")
        if group_steps * self.step_rows > MOST_GROUP_ROWS:
            raise Error(
                f"balance={group_steps:,} would deal {group_steps * self.step_rows:,} rows at once, over the limit of "
                f"{MOST_GROUP_ROWS:,}."
            )

    @property
    def steps(self) -> int | None:
        return self.plain.steps

    def fingerprint(self, purpose: Purpose = "state") -> str:
        return self.plain.fingerprint(purpose)

    def preview(self) -> Preview | None:
        return self.plain.preview()

    def shapes(self) -> ShapeList | None:
        return self.plain.shapes()

    def course(self, epoch: int, step: int = 0, mark: Mark | None = None) -> Course:
        if isinstance(mark, GroupMark):
            if mark.settings != self.settings:
                raise mark.refusal()
            if not mark.first_step < step < mark.next_step:
                raise ValueError("the step is outside its group")
            step = mark.first_step
            mark = mark.at_first_step
        plain = self.plain.course(epoch, step, mark)
        # A group starts at `step`. If one would have anyway, the steps before it can still be sought.
        is_in_line = (step - plain.first_step) % self.group_steps == 0
        return _BalancedCourse(self, epoch, plain, plain.first_step if is_in_line else step)


class _BalancedCourse(Course):
    """Groups are counted from its `first_step`. The last may have fewer steps."""

    def __init__(self, feed: BalancedFeed, epoch: int, plain: Course, first_step: int) -> None:
        assert plain.end is not None
        self.first_step = first_step
        self._feed = feed
        self._epoch = epoch
        self._plain = plain
        self._end = plain.end
        self._lanes = feed.options.settings.lanes

    @property
    def end(self) -> int:
        return self._end

    def _group_of(self, step: int) -> range:
        first = step - (step - self.first_step) % self._feed.group_steps
        return range(first, min(self._end, first + self._feed.group_steps))

    def mark(self, step: int) -> Mark:
        """Between groups, the steps so far have held just what they would have without balance."""
        group = self._group_of(step)
        if step in (group.start, self._end):
            return self._plain.mark(step)
        return GroupMark(self._feed.settings, group.start, group.stop, self._plain.mark(group.start))

    def losses(self) -> Counter[str]:
        return self._plain.losses()

    def contents(self) -> Contents | None:
        return self._plain.contents() if self.first_step == self._plain.first_step else None

    def ranges(self, step: int, read_lanes: range, stop: Stop) -> Generator[StepRange, None, None]:
        if step >= self._end:
            return
        group_steps = self._feed.group_steps
        most_groups = max(1, _RANGE_ROWS // (group_steps * self._feed.step_rows))
        first = self._group_of(step).start
        groups = 1
        with closing(self._plain.ranges(first, range(self._lanes), stop)) as plain_ranges:
            reader = _StepReader(plain_ranges, self._lanes)
            while first < self._end:
                steps = range(first, min(self._end, first + groups * group_steps))
                draw = reader.draw(steps)
                yield self._balanced(reader.source, steps, draw, wanted_from=max(first, step))
                first = steps.stop
                groups = min(_GROWTH * groups, most_groups)

    def _balanced(self, source: Source, steps: range, plain: Draw, wanted_from: int) -> StepRange:
        """`plain` has all the batches of these steps, which are whole groups."""
        lanes = self._lanes
        rows = Rows(source, plain)
        movable = steps[:-1] if self._ends_short(steps, rows) else steps
        dealt_rows = self._dealt_rows(movable, rows)

        def draw(wanted: range, own_lanes: range) -> Draw:
            lane_numbers = np.array(own_lanes)
            chosen = dealt_rows[wanted.start - steps.start : wanted.stop - steps.start, lane_numbers]
            draws = []
            if len(chosen):
                draws.append(rows.in_batches(chosen.reshape(-1, chosen.shape[2])))
            if wanted.stop > movable.stop:
                draws.append(plain[len(movable) * lanes + lane_numbers])
            return Draw.concatenated(draws)

        return StepRange(source, range(wanted_from, steps.stop), draw, ends_epoch=steps.stop == self._end)

    def _ends_short(self, steps: range, rows: Rows) -> bool:
        """Whether the last of these steps ends the epoch with too few rows. Trainers expect it last, and as it is."""
        step_rows = self._feed.step_rows
        examples_by_row = np.diff(rows.edges[(len(steps) - 1) * step_rows :])
        return steps.stop == self._end and np.count_nonzero(examples_by_row) < step_rows

    def _dealt_rows(self, steps: range, rows: Rows) -> Ints:
        """The rows of these steps, by step, lane and place in the batch."""
        feed = self._feed
        if not steps:
            return np.zeros((0, self._lanes, 1), np.int64)
        costs = rows.attention_costs()[: len(steps) * feed.step_rows]
        by_step = dearest_first(costs, feed.group_steps * feed.step_rows).reshape(len(steps), feed.step_rows)
        if feed.group_steps > 1 and feed.options.shuffle:
            for first in range(0, len(steps), feed.group_steps):
                group = by_step[first : first + feed.group_steps]
                group[:] = group[permutation(len(group), feed.options.key("balance", self._epoch, steps[first]))]
        return dealt(by_step, costs, self._lanes)


class _StepReader:
    """Draws all the lanes of one run of steps after another, wherever the `ranges` end."""

    def __init__(self, ranges: Iterator[StepRange], lanes: int) -> None:
        self._ranges = ranges
        self._lanes = range(lanes)
        self._current = next(ranges)
        self.source = self._current.source

    def draw(self, steps: range) -> Draw:
        draws = []
        first = steps.start
        while first < steps.stop:
            check_stop()
            if first == self._current.steps.stop:
                self._current = next(self._ranges)
            stop = min(steps.stop, self._current.steps.stop)
            draws.append(self._current.draw(range(first, stop), self._lanes))
            first = stop
        return Draw.concatenated(draws)
