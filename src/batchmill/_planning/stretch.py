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
    """In the order of delivery: each pick's `cell`, that cell's cursor, and the examples delivered `before` it.

    `before` has one more entry, for the end.
    """

    cell: Ints
    cursors: Ints
    before: Ints

    @staticmethod
    def between(earlier: Ints, later: Ints) -> Picks:
        """All that lies between two sets of cursors."""
        return Picks(np.arange(len(earlier)), earlier, offsets_of(later - earlier))

    def examples(self, cells: Cells, key: int, lows: Ints, highs: Ints) -> Ints:
        """The examples delivered from each of the `lows` to its high, in the epoch with this key."""
        members = np.empty(int((highs - lows).sum()), np.int64)
        first_picks = self.before.searchsorted(lows, "right") - 1
        if kernels.draw(self.cell, self.cursors, self.before, cells.edges, first_picks, lows, highs, key, members) < 0:
            raise AssertionError("a cursor is outside its cell")
        return cells.examples(members)

    def all_examples(self, cells: Cells, key: int) -> Ints:
        return self.examples(cells, key, self.before[:1], self.before[-1:])


@dataclass(frozen=True)
class Batches:
    """Batch b has `used[b]` of a stretch's rows from `first_row[b]` on, and the form of cell `lead[b]`."""

    first_row: Ints
    used: Ints
    lead: Ints

    def __len__(self) -> int:
        return len(self.lead)

    def __getitem__(self, batches: slice | Ints) -> Batches:
        return Batches(self.first_row[batches], self.used[batches], self.lead[batches])

    def halved(self, wanted: int) -> Batches:
        """With the largest batches cut in two, until there are that many more or all have one row."""
        first_row, used, lead = self.first_row, self.used.copy(), self.lead
        while (count := min(wanted + len(self) - len(used), int(np.count_nonzero(used > 1)))) > 0:
            chosen = np.sort(np.argsort(-used, kind="stable")[:count])
            halves = used[chosen] // 2
            used[chosen] -= halves
            first_row = np.insert(first_row, chosen + 1, (first_row + used)[chosen])
            lead, used = np.insert(lead, chosen + 1, lead[chosen]), np.insert(used, chosen + 1, halves)
        return Batches(first_row, used, lead)


class Stretch:
    """Its steps are of these `series`, and their units have these `templates`. Any thread may draw from it."""

    def __init__(self, plan: Plan, key: int, series: Ints, templates: Ints, cursors: Ints) -> None:
        self.plan, self._key = plan, key
        self._lead, self._used = plan.steps.lead[series], plan.steps.used[series]
        self._first_rows = offsets_of(self._used)[:-1]
        picks, unit_edges = plan.steps.templates.picks(templates)
        self._row_edges = unit_edges if plan.form.fills_rows else None  # the examples before each row
        cell, before = plan.steps.templates.cell.take(picks), offsets_of(plan.steps.templates.count.take(picks))
        self._picks, self.cursors_after = Picks(cell, np.empty_like(cell), before), cursors.copy()
        kernels.advance(cell, before, self.cursors_after, self._picks.cursors)

    def __len__(self) -> int:
        return len(self._lead)

    def batches(self, lanes: range, steps: slice | Ints = _ALL) -> Batches:
        """Those of some lanes, step by step.

        Each lane takes a run of the step's rows, and the first lanes one more if they do not divide evenly.
        """
        lane = np.arange(lanes.start, lanes.stop)
        share, rest = np.divmod(self._used[steps, None], self.plan.settings.lanes)
        first_row = self._first_rows[steps, None] + lane * share + np.minimum(lane, rest)
        return Batches(first_row.ravel(), (share + (lane < rest)).ravel(), self._lead[steps].repeat(len(lanes)))

    def draw(self, batches: Batches) -> Draw:
        lows, used = batches.first_row, batches.used
        highs, row_of = lows + used, concatenated_ranges(np.zeros(len(used), np.int64), used)
        if self._row_edges is not None:
            rows = concatenated_ranges(lows, used)
            row_of = row_of.repeat(self._row_edges[rows + 1] - self._row_edges[rows])
            lows, highs = self._row_edges[lows], self._row_edges[highs]
        examples = self._picks.examples(self.plan.cells, self._key, lows, highs)
        return Draw(self.plan.batch_shapes(batches.lead, used), examples, row_of, offsets_of(highs - lows))
