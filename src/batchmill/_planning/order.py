"""One epoch of a plan: its steps in order, each drawing on the cells' cursors."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from .. import _kernels as kernels
from .._columns.column import Array, offsets_of, spread
from .._kernels.codes import Ints
from .._schema import Feature
from .cells import Cells
from .keys import key_of, permutation
from .plan import Plan
from .steps import select


@dataclass(frozen=True)
class Draw:
    """One rank's batches for some steps in a row, all of one kind.

    Batch b has `rows[b]` rows, the form of cell `lead[b]`, and the examples from `bounds[b]` to `bounds[b + 1]`.
    `row_of` is each example's row in its batch.
    """

    plan: Plan
    examples: Ints
    row_of: Ints
    bounds: Ints
    rows: Ints
    lead: Ints

    @staticmethod
    def filler(plan: Plan) -> Draw:
        """One batch of nothing but padding."""
        nothing, lead = np.zeros(0, np.int64), np.zeros(1, np.int64)
        return Draw(plan, nothing, nothing, np.zeros(2, np.int64), plan.rows(lead, lead), lead)

    def __len__(self) -> int:
        return len(self.rows)

    def takes(self, name: str, lengths: Ints) -> Ints:
        """How much of each example goes into its batch."""
        limits = self.plan.form.limits
        return np.minimum(lengths, limits[name]) if name in limits else lengths

    def place(self, name: str | None, feature: Feature, takes: Ints) -> tuple[Ints, Ints]:
        """Each example's start when the batches lie end to end, and each batch's steps in a row."""
        starts, widths = np.empty_like(takes), self.plan.widths(name, feature, self.lead)
        kernels.place(takes, self.row_of, self.bounds, self.rows, self.plan.form.multiple, widths, starts)
        return starts, widths

    def batch(self, number: int) -> Draw:
        own, one = slice(*self.bounds[number : number + 2]), slice(number, number + 1)
        bounds = np.array([0, own.stop - own.start])
        return Draw(self.plan, self.examples[own], self.row_of[own], bounds, self.rows[one], self.lead[one])

    def only(self, kept: Array) -> Draw:
        """Without the other examples, and without their rows unless rows are packed."""
        bounds = offsets_of(kept)[self.bounds]
        if self.plan.form.packed:
            return replace(self, examples=self.examples[kept], row_of=self.row_of[kept], bounds=bounds)
        used = np.diff(bounds)
        row_of, rows = spread(np.zeros_like(used), used), self.plan.rows(self.lead, used)
        return Draw(self.plan, self.examples[kept], row_of, bounds, rows, self.lead)


class Order:
    """A `key` of 0 means no shuffling. Nothing here takes memory for each example, unless rows are packed."""

    def __init__(self, plan: Plan, key: int, rank: int = 0) -> None:
        self.plan, self._key = plan, key
        steps, form, ranks = plan.steps, plan.form, plan.settings.ranks
        chosen = np.arange(len(steps))
        if key:
            movable = len(steps) - int(plan.short[-1:].sum())
            chosen[:movable] = permutation(movable, key_of(key, "steps"))
        if plan.omits_short_steps:
            chosen = chosen[~plan.short[chosen]]
        units, step_units = select(steps.step_edges, chosen)
        if key and form.packed:
            units = self._shuffled_rows()[units]
        pieces, unit_pieces = select(steps.unit_edges, units)
        self._step_pieces = unit_pieces[step_units]
        self._pieces = _with_cursors(steps.cell[pieces], steps.count[pieces], plan.cursors)
        self.left_over = int((plan.cells.counts - plan.cursors).sum() - self._pieces[2, -1])

        # Each rank takes a run of the step's rows, and the first ranks one more if they do not divide evenly.
        self.lead, used = steps.lead[chosen], steps.used[chosen]
        self._first_row = offsets_of(used)[:-1] + rank * (used // ranks) + np.minimum(rank, used % ranks)
        self.used = used // ranks + (rank < used % ranks)
        self._row_edges = unit_pieces if form.packed else None
        self.rows = plan.rows(self.lead, self.used)

    def _shuffled_rows(self) -> Ints:
        steps = self.plan.steps
        kinds = self.plan.cells.kinds[steps.lead]
        edges = steps.step_edges[np.append(np.unique(kinds, return_index=True)[1], len(kinds))].tolist()
        parts = [a + permutation(b - a, key_of(self._key, "rows", a)) for a, b in pairwise(edges)]
        return np.concatenate([np.zeros(0, np.int64), *parts])

    def __len__(self) -> int:
        return len(self.lead)

    def cursors(self, step: int) -> Ints:
        """How much of each cell is used up, by all ranks, after that many steps."""
        done = self._step_pieces[step]
        cursors = self.plan.cursors.copy()
        np.add.at(cursors, self._pieces[0, :done], np.diff(self._pieces[2, : done + 1]))
        return cursors

    def step_sizes(self) -> Ints:
        """The examples in each step, over all ranks."""
        ends: Ints = self._pieces[2, self._step_pieces]
        return np.diff(ends)

    def add_steps(self, wanted: int) -> int:
        """Halve the largest batches to get up to that many more, and return how many. It voids `cursors`."""
        before = len(self)
        while (count := min(wanted + before - len(self), int(np.count_nonzero(self.used > 1)))) > 0:
            chosen = np.sort(np.argsort(-self.used, kind="stable")[:count])
            halves = self.used[chosen] // 2
            self.used[chosen] -= halves
            self._first_row = np.insert(self._first_row, chosen + 1, (self._first_row + self.used)[chosen])
            self.lead = np.insert(self.lead, chosen + 1, self.lead[chosen])
            self.used = np.insert(self.used, chosen + 1, halves)
        self.rows = self.plan.rows(self.lead, self.used)
        return len(self) - before

    def draw(self, start: int, stop: int) -> Draw:
        lows, used = self._first_row[start:stop], self.used[start:stop]
        highs, row_of = lows + used, spread(np.zeros(len(used), np.int64), used)
        if self._row_edges is not None:
            rows = spread(lows, used)
            row_of = row_of.repeat(self._row_edges[rows + 1] - self._row_edges[rows])
            lows, highs = self._row_edges[lows], self._row_edges[highs]
        examples = _examples(self.plan.cells, self._pieces, lows, highs, self._key)
        return Draw(self.plan, examples, row_of, offsets_of(highs - lows), self.rows[start:stop], self.lead[start:stop])


def _with_cursors(cell: Array, count: Ints, cursors: Ints) -> Ints:
    """The table of pieces that the `draw` kernel takes."""
    table = np.zeros((3, len(cell) + 1), np.int64)
    table[0, :-1] = cell
    np.cumsum(count, out=table[2, 1:])
    by_cell = np.argsort(cell.astype(np.uint16), kind="stable")
    sorted_cells, before = cell[by_cell], offsets_of(count[by_cell])
    firsts = before[np.searchsorted(sorted_cells, np.arange(len(cursors), dtype=cell.dtype))]
    table[1, by_cell] = before[:-1] + (cursors - firsts)[sorted_cells]
    return table


def _examples(cells: Cells, pieces: Ints, lows: Ints, highs: Ints, key: int) -> Ints:
    positions = np.empty(int((highs - lows).sum()), np.int64)
    kernels.draw(pieces, cells.edges, pieces[2].searchsorted(lows, "right") - 1, lows, highs, key, positions)
    return cells.examples(positions)


def consumed(cells: Cells, cursors: Ints, key: int) -> Ints:
    """The examples before the cursors, in the epoch with this key."""
    pieces = _with_cursors(np.arange(len(cells)), cursors, np.zeros_like(cursors))
    return _examples(cells, pieces, pieces[2, :1], pieces[2, -1:], key)
