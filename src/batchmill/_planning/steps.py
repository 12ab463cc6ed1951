"""Dividing cells into steps. A step says how many examples it takes from which cells, but not yet which ones.

With steps of 4 rows, cells of 9, 2 and 4 examples are divided like this:

    series   steps   each picks
    0        2       4 from cell 0
    1        1       1 from cell 0, 2 from cell 1, 1 from cell 2
    2        1       3 from cell 2

A step that a cell cannot fill spills into the next, shorter ones, so only the last is short. Like steps are kept once,
as a series, so a plan takes no memory for each step.

What is shuffled is the unit: a whole step as above or, in packing, a row. A unit's list of picks is its template.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .. import _kernels as kernels
from .._columns.column import concatenated_ranges, offsets_of
from .._kernels.codes import Ints
from .cells import Cells
from .keys import key_of, permutation
from .policy import Form

_PACKED_AT_ONCE = 1 << 18  # examples; a larger dataset packs a share of each cell, and repeats those rows
_ROOM_RESOLUTION = 16  # Each feature's room is scaled to this many times the largest, so that they count alike.
_AFTER_ANY_EXAMPLE = 1 << 62


class _Cycle(NamedTuple):
    """Templates that follow each other `repeats` times over.

    Template t has the next `sizes[t]` picks, and pick p takes `counts[p]` examples from `cell[p]`.
    """

    cell: Ints | list[int]
    counts: Ints | list[int]
    sizes: Ints | list[int]
    repeats: int


class _Series(NamedTuple):
    """That many `steps` that are alike. The other fields are as in `Steps`."""

    steps: int
    units: int
    lead: int
    used: int


@dataclass(frozen=True)
class Templates:
    """Pick p takes `count[p]` examples from `cell[p]`. Template t has the picks from `edges[t]` to `edges[t + 1]`.

    Units repeat templates in cycles. If `first_units` is 0 6 8 and `first_templates` is 0 2 3, then the first six
    units have the templates 0 1 0 1 0 1, and the next two have template 2.
    """

    cell: Ints
    count: Ints
    edges: Ints
    first_units: Ints
    first_templates: Ints

    @staticmethod
    def of(cycles: list[_Cycle]) -> Templates:
        nothing = np.zeros(0, np.int64)
        sizes = np.concatenate([nothing, *(cycle.sizes for cycle in cycles)])
        return Templates(
            cell=np.concatenate([nothing, *(cycle.cell for cycle in cycles)]),
            count=np.concatenate([nothing, *(cycle.counts for cycle in cycles)]),
            edges=offsets_of(sizes),
            first_units=offsets_of([len(cycle.sizes) * cycle.repeats for cycle in cycles]),
            first_templates=offsets_of([len(cycle.sizes) for cycle in cycles]),
        )

    def __len__(self) -> int:
        return len(self.edges) - 1

    def of_units(self, units: Ints) -> Ints:
        """The template of each of these units."""
        templates = units.copy()
        kernels.find_templates(templates, self.first_units, self.first_templates)
        return templates

    def picks(self, templates: Ints) -> tuple[Ints, Ints]:
        """The picks of these templates in a row, and each template's edges among those."""
        starts = self.edges.take(templates)
        sizes = self.edges[1:].take(templates) - starts
        return concatenated_ranges(starts, sizes), offsets_of(sizes)


class Steps:
    """The steps of a plan, before they are shuffled. Each array has an entry for each series.

    Attributes:
        firsts: Its first step. One more entry has the number of all steps.
        first_units: Its first unit. One more entry has the number of all units.
        units: The units in each of its steps.
        lead: The cell that its steps start in, which decides their shape.
        used: The rows that have examples in each of its steps, over all lanes.
    """

    def __init__(self, series: list[_Series] | Ints, cycles: list[_Cycle]) -> None:
        """`series` may be a table, with a column for each field of `_Series`."""
        columns = np.array(series, np.int64).reshape(-1, 4).T.copy()
        counts = columns[0]
        self.units = columns[1]
        self.lead = columns[2]
        self.used = columns[3]
        self.firsts = offsets_of(counts)
        self.first_units = offsets_of(counts * self.units)
        self.most_units = int(self.units.max(initial=1))  # in any one step
        self.templates = Templates.of(cycles)

    def __len__(self) -> int:
        return int(self.firsts[-1])

    def series_of(self, steps: Ints) -> Ints:
        return self.firsts.searchsorted(steps, "right") - 1

    def units_of(self, steps: Ints) -> Ints:
        """The units of these steps in a row."""
        series = self.series_of(steps)
        counts = self.units.take(series)
        starts: Ints = self.first_units.take(series) + (steps - self.firsts.take(series)) * counts
        if self.most_units == 1:
            return starts
        return concatenated_ranges(starts, counts)


def make_steps(form: Form, cells: Cells, cursors: Ints, lanes: int) -> Steps:
    """The steps that take what lies beyond the `cursors`, each with a batch for each of the `lanes`."""
    counts = cells.counts - cursors
    if form.fills_rows:
        return _packed(form, cells, counts, lanes)
    step_rows = form.rows * lanes
    if form.spills:
        return _spilling(cells, counts, step_rows)
    return _streaming(cells, counts, cursors, step_rows)


def _spilling(cells: Cells, counts: Ints, step_rows: Ints) -> Steps:
    """Each cell fills whole steps, and then one that the next cells complete, as in the table above."""
    left = counts.tolist()
    variants = cells.variants.tolist()
    series = []
    cycles = []
    for lead, rows in enumerate(step_rows.tolist()):
        full_steps = left[lead] // rows
        left[lead] -= full_steps * rows
        if full_steps:
            series.append(_Series(full_steps, units=1, lead=lead, used=rows))
            cycles.append(_Cycle([lead], counts=[rows], sizes=[1], repeats=full_steps))
        if left[lead]:
            picks = _take_one_step(left, variants, lead, rows)
            series.append(_Series(1, units=1, lead=lead, used=sum(picks.values())))
            cycles.append(_Cycle(list(picks), counts=list(picks.values()), sizes=[len(picks)], repeats=1))
    return Steps(series, cycles)


def _take_one_step(left: list[int], variants: list[int], lead: int, rows: int) -> dict[int, int]:
    """Take up to `rows` examples out of `left`, from cell `lead` on. Return how many came from each cell."""
    picks = {}
    room = rows
    for cell in range(lead, len(left)):
        if not room or variants[cell] != variants[lead]:
            break
        taken = min(room, left[cell])
        if taken:
            picks[cell] = taken
            left[cell] -= taken
            room -= taken
    return picks


def _streaming(cells: Cells, counts: Ints, cursors: Ints, step_rows: Ints) -> Steps:
    """As in a streaming loader, a batch leaves when its bucket fills, and partial ones leave last, shortest first."""
    steps_by_cell = -(-counts // step_rows)
    cell = np.repeat(np.arange(len(cells)), steps_by_cell)  # This and the arrays below have an entry for each step.
    rows = step_rows[cell]
    taken_before = concatenated_ranges(np.zeros_like(steps_by_cell), steps_by_cell) * rows
    used = np.minimum(rows, counts[cell] - taken_before)
    last_example = cells.examples(cells.edges[cell] + cursors[cell] + taken_before + used - 1)
    leaves_at = np.where(used == rows, last_example, _AFTER_ANY_EXAMPLE - cell)

    order = np.argsort(leaves_at)
    cell = cell[order]
    used = used[order]
    ones = np.ones_like(cell)
    series = np.stack([ones, ones, cell, used], axis=1)
    return Steps(series, [_Cycle(cell, counts=used, sizes=ones, repeats=1)])


def _packed(form: Form, cells: Cells, counts: Ints, lanes: int) -> Steps:
    """Each variant's examples are packed into rows, and those rows are counted off into steps."""
    series = []
    cycles = []
    for variant in sorted(set(cells.variants.tolist())):
        own_cells = np.flatnonzero(cells.variants == variant)
        own_cycles = _packed_rows(form, cells, own_cells, counts)
        cycles += own_cycles
        rows = sum(len(cycle.sizes) * cycle.repeats for cycle in own_cycles)
        lead = int(own_cells[0])
        step_rows = int(form.rows[lead]) * lanes
        full_steps, rows_left = divmod(rows, step_rows)
        if full_steps:
            series.append(_Series(full_steps, units=step_rows, lead=lead, used=step_rows))
        if rows_left:
            series.append(_Series(1, units=rows_left, lead=lead, used=rows_left))
    return Steps(series, cycles)


def _packed_rows(form: Form, cells: Cells, own_cells: Ints, counts: Ints) -> list[_Cycle]:
    """Rows that use up the `counts` of these cells. An example takes as much room as the longest in its cell."""
    names = [name for name in form.limits if name in cells.maxima]  # Any other is cut alike, and so fits alike.
    capacity = np.array([form.limits[name] for name in names], np.int64)
    scale = _ROOM_RESOLUTION * capacity.max(initial=1) // capacity
    maxima = np.stack([cells.maxima[name][own_cells] for name in names], axis=1)
    room = form.room_for(np.minimum(maxima, capacity))  # a row for each cell, and a column for each feature
    room[~room.any(axis=1)] = 1  # or one row would take every empty example

    largest_first = np.argsort(-(room @ scale), kind="stable")
    sorted_cells = own_cells[largest_first]
    scaled_room = room[largest_first] * scale
    left = counts[sorted_cells]
    cycles = []
    while left.any():
        repeats = max(1, min(int(left.sum()) // _PACKED_AT_ONCE, int(left.max())))
        chosen, row_sizes = _pack(scaled_room, left // repeats, capacity * scale, form.most_segments)
        one_each = np.ones(len(chosen), np.int64)
        cycles.append(_Cycle(sorted_cells[chosen], counts=one_each, sizes=row_sizes, repeats=repeats))
        left %= repeats
    return cycles


def _pack(room: Ints, counts: Ints, capacity: Ints, most_in_a_row: int | None) -> tuple[Ints, Ints]:
    """The cell of each example, row after row, and how many examples each row has. See `kernels.pack`."""
    deck = np.repeat(np.arange(len(counts)), counts)
    deck = deck[permutation(len(deck), key_of("deck"))]
    chosen = np.empty(len(deck), np.uint16)
    row_ends = np.empty(len(deck), np.int64)
    scratch = np.empty_like(capacity)
    most = most_in_a_row or len(deck) + 1
    rows = kernels.pack(room, room.sum(axis=1), counts, deck, capacity, most, scratch, chosen, row_ends)
    return chosen.astype(np.int64), np.diff(row_ends[:rows], prepend=0)
