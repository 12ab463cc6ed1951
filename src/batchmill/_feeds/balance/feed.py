"""A feed whose steps are those of another, with the rows of each group dealt anew."""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing

import numpy as np

from ..._columns.column import concatenated_ranges, offsets_of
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
    if isinstance(policy, Chunk) and not policy.segments:
        raise Error("With segments=False a model attends across documents, so rows cost the same. Leave out balance=.")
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
        step, mark = self.start_of_group(step, mark)
        return _BalancedCourse(self, epoch, self.plain.course(epoch, step, mark), step)

    def start_of_group(self, step: int, mark: Mark | None) -> tuple[int, Mark | None]:
        """The step that the plain feed has to go on from, and its mark there."""
        if not isinstance(mark, GroupMark):
            return step, mark
        if mark.settings != self.settings:
            raise mark.refusal()
        if not mark.first_step < step < mark.next_step:
            raise ValueError("the step is outside its group")
        return mark.first_step, mark.at_first_step

    def over(self, epoch: int, plain: Course) -> Course:
        return _BalancedCourse(self, epoch, plain, plain.first_step)

    def groups_with(self, runs: Iterable[range], steps: range) -> Iterator[range]:
        """These ascending runs of steps, widened to whole groups, each once. The groups are those of `steps`."""
        done = steps.start
        for run in runs:
            start = max(done, run.start - (run.start - steps.start) % self.group_steps)
            stop = min(steps.stop, run.stop + (steps.start - run.stop) % self.group_steps)
            if start < stop:
                yield range(start, stop)
                done = stop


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

    def steps_to_search(self, example: int) -> Iterable[range]:
        return self._feed.groups_with(self._plain.steps_to_search(example), range(self.first_step, self._end))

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
        rows = Rows(source, plain)
        dealt_rows, counts = self._dealt_rows(steps, rows)
        firsts = offsets_of(counts)

        def draw(wanted: range, lanes: range) -> Draw:
            first_batches = (np.array(wanted) - steps.start) * self._lanes
            batches = (first_batches[:, None] + np.array(lanes)).ravel()
            own_rows = dealt_rows[concatenated_ranges(firsts[batches], counts[batches])]
            return rows.in_batches(batches, own_rows, counts[batches])

        return StepRange(source, range(wanted_from, steps.stop), self._lanes, draw, steps.stop == self._end)

    def _dealt_rows(self, steps: range, rows: Rows) -> tuple[Ints, Ints]:
        """The rows of these steps, batch by batch, and how many each batch has.

        Trainers expect a short step to come last. So it keeps its place and its shapes, and gets the cheapest rows.
        """
        feed = self._feed
        short_rows, short_counts = rows.used_from((len(steps) - 1) * self._lanes)
        full_steps = len(steps) - 1
        if steps.stop < self._end or len(short_rows) == feed.step_rows:
            full_steps = len(steps)
            short_rows = short_counts = np.zeros(0, np.int64)
        full_rows = full_steps * feed.step_rows
        costs = rows.attention_costs()
        ranked = dearest_first(np.append(np.arange(full_rows), short_rows), costs, feed.group_steps * feed.step_rows)

        by_step = ranked[:full_rows].reshape(full_steps, feed.step_rows)
        if feed.group_steps > 1 and feed.options.shuffle:
            for first in range(0, full_steps, feed.group_steps):
                group = by_step[first : first + feed.group_steps]
                group[:] = group[permutation(len(group), feed.options.key("balance", self._epoch, steps[first]))]
        full_counts = np.full(full_steps * self._lanes, feed.step_rows // self._lanes)
        return np.append(dealt(by_step, costs, self._lanes), ranked[full_rows:]), np.append(full_counts, short_counts)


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
