"""A stretch: some steps in a row of an epoch, with their picks spelled out, so that batches can be drawn from it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .. import _kernels as kernels
from .._columns.column import concatenated_ranges, offsets_of
from .._kernels.codes import Ints
from .cells import Cells
from .draw import Draw
from .plan import Plan

_ALL = slice(None)


class Picks(NamedTuple):
    """Picks in the order of delivery.

    Attributes:
        cell: The cell that each takes from.
        cursors: Where that cell's cursor then stands.
        before: The examples that earlier picks deliver. One more entry has those of all.
    """

    cell: Ints
    cursors: Ints
    before: Ints

    @staticmethod
    def between(earlier: Ints, later: Ints) -> Picks:
        """All that lies between two sets of cursors, as one pick from each cell."""
        return Picks(np.arange(len(earlier)), earlier, offsets_of(later - earlier))

    def examples(self, cells: Cells, key: int, lows: Ints, highs: Ints) -> Ints:
        """Of the examples that the picks deliver in the epoch with this key, those from each of `lows` to its high."""
        members = np.empty(int((highs - lows).sum()), np.int64)
        first_picks = self.before.searchsorted(lows, "right") - 1
        if kernels.draw(self.cell, self.cursors, self.before, cells.edges, first_picks, lows, highs, key, members) < 0:
            raise AssertionError("a cursor is outside its cell")
        return cells.examples(members)

    def all_examples(self, cells: Cells, key: int) -> Ints:
        return self.examples(cells, key, self.before[:1], self.before[-1:])


@dataclass(frozen=True)
class Batches:
    """Batch b has `used[b]` of a stretch's rows from `first_row[b]` on. Its step starts in cell `lead[b]`."""

    first_row: Ints
    used: Ints
    lead: Ints

    def __len__(self) -> int:
        return len(self.lead)

    def __getitem__(self, batches: slice | Ints) -> Batches:
        return Batches(self.first_row[batches], self.used[batches], self.lead[batches])

    def halved(self, wanted: int) -> Batches:
        """With the largest batches cut in two, until there are `wanted` more or all have one row."""
        batches = self
        while True:
            missing = len(self) + wanted - len(batches)
            divisible = int(np.count_nonzero(batches.used > 1))
            if missing <= 0 or not divisible:
                return batches
            batches = batches._with_largest_halved(min(missing, divisible))

    def _with_largest_halved(self, count: int) -> Batches:
        chosen = np.sort(np.argsort(-self.used, kind="stable")[:count])
        second_halves = self.used[chosen] // 2
        used = self.used.copy()
        used[chosen] -= second_halves
        second_starts = self.first_row[chosen] + used[chosen]
        return Batches(
            first_row=np.insert(self.first_row, chosen + 1, second_starts),
            used=np.insert(used, chosen + 1, second_halves),
            lead=np.insert(self.lead, chosen + 1, self.lead[chosen]),
        )


class Stretch:
    """Its steps are of these `series`, and their units have these `templates`. Any thread may draw from it.

    Its rows are numbered through all its steps. `cursors` are those before its first step, and `cursors_after` those
    after its last.
    """

    def __init__(self, plan: Plan, key: int, series: Ints, templates: Ints, cursors: Ints) -> None:
        self.plan = plan
        self._key = key
        self._lead = plan.steps.lead[series]
        self._used = plan.steps.used[series]
        self._first_rows = offsets_of(self._used)[:-1]

        all_templates = plan.steps.templates
        picks, unit_edges = all_templates.picks(templates)
        # In packing, a unit is a row and a pick is one example. Otherwise each row has one example.
        self._examples_before_row = unit_edges if plan.form.fills_rows else None
        cell = all_templates.cell.take(picks)
        before = offsets_of(all_templates.count.take(picks))
        cursors_at_picks = np.empty_like(cell)
        self.cursors_after = cursors.copy()
        kernels.advance(cell, before, self.cursors_after, cursors_at_picks)
        self._picks = Picks(cell, cursors_at_picks, before)

    def __len__(self) -> int:
        return len(self._lead)

    def batches(self, lanes: range, steps: slice | Ints = _ALL) -> Batches:
        """The batches of some lanes, step by step.

        Lanes take a step's rows in order, and the first lanes one more if they do not divide evenly: 4 lanes take 10
        rows as 3 3 2 2.
        """
        lane = np.arange(lanes.start, lanes.stop)
        rows_each, spare_rows = np.divmod(self._used[steps, None], self.plan.settings.lanes)
        first_row = self._first_rows[steps, None] + lane * rows_each + np.minimum(lane, spare_rows)
        used = rows_each + (lane < spare_rows)
        lead = self._lead[steps].repeat(len(lanes))
        return Batches(first_row.ravel(), used.ravel(), lead)

    def draw(self, batches: Batches) -> Draw:
        """Look up which members of the cells are in these batches."""
        used = batches.used
        lows = batches.first_row
        highs = lows + used
        row_of = concatenated_ranges(np.zeros(len(used), np.int64), used)
        before_row = self._examples_before_row
        if before_row is not None:  # So far rows were counted, and each holds several examples.
            rows = concatenated_ranges(lows, used)
            row_of = row_of.repeat(before_row[rows + 1] - before_row[rows])
            lows = before_row[lows]
            highs = before_row[highs]
        examples = self._picks.examples(self.plan.cells, self._key, lows, highs)
        shapes = self.plan.batch_shapes(batches.lead, used)
        return Draw(shapes, examples, row_of, bounds=offsets_of(highs - lows))
