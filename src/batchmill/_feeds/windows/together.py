"""The schedule in which all lanes have the same shape in a step, for `Buckets` with a list of shapes.

The lanes move to their next windows together. A *round* is one window of each lane, all with as many examples. Each
lane lines up its examples, the longest first, and cuts them into batches of the same shapes. With the shapes 2 rows of
64 and 4 rows of 32:

    step     2 of 64    2 of 64    4 of 32
    lane 0   60 55      41 30      22 20 18
    lane 1   58 31      29 27      25 19 17

A shape has as many steps as the lane with the most such examples needs, and the others top those steps up with shorter
examples. So agreeing costs some padding, but filler comes only at the end of a round. Its steps are then shuffled.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..._columns.column import concatenated_ranges, offsets_of
from ..._kernels.codes import Ints
from ..._planning.draw import BatchShapes, Draw
from ..._planning.keys import permutation
from ..._planning.measuring import left_out
from ..._planning.plan import Plan
from ..._planning.stretch import Picks
from .shares import Share, WindowPlanner
from .window import Window, WindowContents


@dataclass(frozen=True)
class _Round:
    """The positions from `start` to `stop` of every share.

    It has `counts[i]` steps of the shape `shapes[i]`, which is for the listed shape number `listed[i]`. The longest
    comes first.
    """

    start: int
    stop: int
    listed: Ints
    counts: Ints
    shapes: BatchShapes


@dataclass(frozen=True)
class _Part:
    """A lane's part of a round. Batch b has `used[b]` of the `members`, from `starts[b]` on."""

    examples: Ints
    plan: Plan
    members: Ints
    starts: Ints
    used: Ints
    shapes: BatchShapes

    def positions(self, batches: slice) -> Ints:
        return concatenated_ranges(self.starts[batches], self.used[batches])


class TogetherSchedule:
    """`lengths` are the listed shapes, ascending."""

    def __init__(self, planner: WindowPlanner, files_key: int, epoch: int, *, lengths: Sequence[int]) -> None:
        self._planner = planner
        self._epoch = epoch
        self._lengths = np.array(lengths)
        self._drops = planner.options.settings.remainder == "drop"
        self._shares = planner.shares(files_key)
        rounds = (self._round(start, stop) for start, stop in _round_spans(self._shares, planner.windows.size))
        self._rounds = [each for each in rounds if each is not None]
        self.steps = sum(int(each.counts.sum()) for each in self._rounds)

    def windows(self, lane: int, steps: int) -> Iterator[Window]:
        first = 0
        for part in self._parts(lane, steps):
            if not len(part.shapes):
                continue
            contents = None
            if len(part.members):
                contents = WindowContents(part.examples, part.plan, partial(_members, part))
            yield Window(first, part.shapes, contents)
            first += len(part.shapes)

    def dropped(self, steps: int) -> Counter[str]:
        counts: Counter[str] = Counter()
        for lane in range(len(self._shares)):
            for part in self._parts(lane, steps):
                counts.update(left_out(part.plan, np.delete(part.members, part.positions(slice(None)))))
        return counts

    def _shapes_of_cells(self, plan: Plan) -> Ints:
        """The number of the listed shape that each cell needs. What is longer than the last is cut to fit it."""
        longest = plan.cells.covering(plan.cells.longest())
        listed: Ints = self._lengths.searchsorted(np.minimum(longest, self._lengths[-1]))
        return listed

    def _at_least(self, plan: Plan) -> Ints:
        """For each listed shape, how many members need that one or a longer one."""
        counts = np.zeros(len(self._lengths), np.int64)
        np.add.at(counts, self._shapes_of_cells(plan), plan.cells.counts)
        return np.cumsum(counts[::-1])[::-1]

    def _round(self, start: int, stop: int) -> _Round | None:
        """None if the policy leaves no example in it."""
        batch_of: dict[int, BatchShapes] = {}
        at_least = np.zeros((len(self._shares), len(self._lengths)), np.int64)
        for lane, share in enumerate(self._shares):
            plan = self._planner.plan(share.examples(start, stop))
            at_least[lane] = self._at_least(plan)
            batch_shapes = self._planner.batch_shapes(plan, np.arange(len(plan.cells)), plan.form.rows)
            for cell, shape in enumerate(self._shapes_of_cells(plan).tolist()):
                batch_of[shape] = batch_shapes[cell : cell + 1]
        if not at_least.any():
            return None
        shapes = sorted(batch_of, reverse=True)
        fewest_members = int(at_least[:, 0].min())
        rows_so_far = 0
        counts = []
        for shape in shapes:
            rows = int(batch_of[shape].rows[0])
            waiting = max(0, int(at_least[:, shape].max()) - rows_so_far)
            count = -(-waiting // rows)
            if self._drops:  # Only steps that every lane can fill are taken.
                count = min(count, max(0, fewest_members - rows_so_far) // rows)
            counts.append(count)
            rows_so_far += count * rows
            if count * rows < waiting:  # What is left would not fit the shorter shapes.
                break
        del shapes[len(counts) :]
        batch_shapes = BatchShapes.concatenated([batch_of[shape] for shape in shapes])
        return _Round(start, stop, np.array(shapes), np.array(counts), batch_shapes)

    def _parts(self, lane: int, steps: int) -> Iterator[_Part]:
        """Steps beyond those needed are spread over the rounds. If there are too few, the last rounds are cut short."""
        spare_steps = max(0, steps - self.steps)
        steps_left = steps
        for number, this_round in enumerate(self._rounds):
            added = spare_steps // (len(self._rounds) - number)
            spare_steps -= added
            part = self._part(lane, this_round, added, steps_left)
            steps_left -= len(part.shapes)
            yield part

    def _part(self, lane: int, this_round: _Round, added_steps: int, most_steps: int) -> _Part:
        options = self._planner.options
        examples = self._shares[lane].examples(this_round.start, this_round.stop)
        plan = self._planner.plan(examples)
        picks = Picks.between(plan.cursors, plan.cells.counts)
        members = picks.all_examples(plan.cells, options.key(self._epoch, "round", this_round.start, lane))

        counts = this_round.counts.copy()
        if added_steps:
            counts[np.flatnonzero(counts)[-1]] += added_steps
        kinds = np.arange(len(counts)).repeat(counts)  # each step's entry in the round
        rows = this_round.shapes.rows[kinds]
        used = rows
        if not self._drops:
            used = _rows_used(rows, this_round.listed[kinds], self._at_least(plan))

        key = options.key(self._epoch, "round", this_round.start)
        order = permutation(len(kinds), key) if key and len(kinds) else np.arange(len(kinds))
        order = order[:most_steps]
        return _Part(examples, plan, members, offsets_of(used)[order], used[order], this_round.shapes[kinds[order]])


def _round_spans(shares: list[Share], files: int) -> Iterator[tuple[int, int]]:
    """The positions in each round. It ends when some lane is through that many files, beside one that it had begun."""
    shortest = min(map(len, shares))
    longest = max(map(len, shares))
    start = 0
    while start < longest:
        stop = longest
        for share in shares:
            last_edge = int(share.edges.searchsorted(start)) + files
            if last_edge < share.files:
                stop = min(stop, int(share.edges[last_edge]))
        if stop >= shortest:  # Shares may differ by one example, which is not worth a round.
            stop = longest
        yield start, stop
        start = stop


def _rows_used(rows: Ints, listed: Ints, at_least: Ints) -> Ints:
    """How many of a lane's members go into each step. The steps have these `rows` and `listed` shapes, longest first.

    Steps are filled in order, but a member is held back for each later step, so that no batch is all filler. That is
    unless the member is too long for the later steps. `at_least` is as `_at_least` gives it.
    """
    members = at_least[0]
    room = np.cumsum(rows)  # This and the next few are counts up to the end of each step.
    steps = np.arange(1, len(rows) + 1)
    wanted = np.maximum(members - (len(rows) - steps), np.minimum(steps, members))

    too_long_for_next = np.append(at_least, 0)[listed[1:] + 1]
    most_filler = room - np.append(too_long_for_next, members)
    most_filler = np.minimum.accumulate(most_filler[::-1])[::-1]  # Filler in a step also counts for all later ones.

    filler = np.minimum(np.maximum(0, room - wanted), most_filler)
    used: Ints = np.diff(room - filler, prepend=0)
    return used


def _members(part: _Part, batches: slice) -> Draw:
    used = part.used[batches]
    row_of = concatenated_ranges(np.zeros_like(used), used)
    return Draw(part.shapes[batches], part.members[part.positions(batches)], row_of, offsets_of(used))
