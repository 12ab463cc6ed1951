"""Cutting cells into steps. A step says how many examples it takes from which cells, but not yet which ones.

With steps of 4 rows, cells of 9, 2 and 4 examples are cut like this:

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
_LAST_OF_ALL = 1 << 62


class _Block(NamedTuple):
    """Templates that follow each other `repeats` times over. Template t has `sizes[t]` of the picks."""

    cell: Ints | list[int]
    counts: Ints | list[int]
    sizes: Ints | list[int]
    repeats: int


class _Series(NamedTuple):
    """That many `steps`, each of so many `units`, with the form of cell `lead` and `used` rows over all lanes."""

    steps: int
    units: int
    lead: int
    used: int


@dataclass(frozen=True)
class Templates:
    """Pick p takes `count[p]` examples from `cell[p]`. Template t has the picks from `edges[t]` to `edges[t + 1]`.

    The units from `first_units[b]` on go round the templates from `first_templates[b]` on.
    """

    cell: Ints
    count: Ints
    edges: Ints
    first_units: Ints
    first_templates: Ints

    def of_units(self, units: Ints) -> Ints:
        templates = units.copy()
        kernels.find_templates(templates, self.first_units, self.first_templates)
        return templates

    def picks(self, templates: Ints) -> tuple[Ints, Ints]:
        """The picks of these templates in a row, and each template's edges among those."""
        starts = self.edges.take(templates)
        sizes = self.edges[1:].take(templates) - starts
        return concatenated_ranges(starts, sizes), offsets_of(sizes)


class Steps:
    """Series s has the steps from `firsts[s]` on, and the units from `first_units[s]` on. See also `_Series`."""

    def __init__(self, series: list[_Series] | Ints, blocks: list[_Block]) -> None:
        counts, self.units, self.lead, self.used = np.array(series, np.int64).reshape(-1, 4).T.copy()
        self.firsts, self.first_units = offsets_of(counts), offsets_of(counts * self.units)
        cell, count, sizes = (np.concatenate([np.zeros(0, np.int64), *(b[part] for b in blocks)]) for part in range(3))
        first_units = offsets_of([len(block.sizes) * block.repeats for block in blocks])
        first_templates = offsets_of([len(block.sizes) for block in blocks])
        self.templates = Templates(cell, count, offsets_of(sizes), first_units, first_templates)

    def __len__(self) -> int:
        return int(self.firsts[-1])

    def series_of(self, steps: Ints) -> Ints:
        return self.firsts.searchsorted(steps, "right") - 1

    def units_of(self, steps: Ints) -> Ints:
        series = self.series_of(steps)
        counts = self.units.take(series)
        starts = self.first_units.take(series) + (steps - self.firsts.take(series)) * counts
        return starts if self.units.max(initial=1) == 1 else concatenated_ranges(starts, counts)


def cut(form: Form, cells: Cells, cursors: Ints, lanes: int) -> Steps:
    """The steps that take what lies beyond the `cursors`, each with a batch for each of the `lanes`."""
    counts = cells.counts - cursors
    if form.fills_rows:
        return _packed(form, cells, counts, lanes)
    sizes = form.rows * lanes
    return _spilling(cells, counts, sizes) if form.spills else _streaming(cells, counts, cursors, sizes)


def _spilling(cells: Cells, counts: Ints, sizes: Ints) -> Steps:
    left, variants = counts.tolist(), cells.variants.tolist()
    series, blocks = [], []
    for lead, size in enumerate(sizes.tolist()):
        full, left[lead] = divmod(left[lead], size)
        if full:
            series.append(_Series(full, 1, lead, size))
            blocks.append(_Block([lead], [size], [1], full))
        if left[lead]:
            picks, cell, room = {}, lead, size
            while room and cell < len(left) and variants[cell] == variants[lead]:
                if taken := min(room, left[cell]):
                    picks[cell], left[cell], room = taken, left[cell] - taken, room - taken
                cell += 1
            series.append(_Series(1, 1, lead, size - room))
            blocks.append(_Block(list(picks), list(picks.values()), [len(picks)], 1))
    return Steps(series, blocks)


def _streaming(cells: Cells, counts: Ints, cursors: Ints, sizes: Ints) -> Steps:
    """As in a streaming loader, a batch leaves when its bucket fills, and partial ones leave last, shortest first."""
    steps = -(-counts // sizes)
    cell = np.repeat(np.arange(len(cells)), steps)
    starts = concatenated_ranges(np.zeros_like(steps), steps) * sizes[cell]
    used = np.minimum(sizes[cell], counts[cell] - starts)
    last_example = cells.examples(cells.edges[cell] + cursors[cell] + starts + used - 1)
    order = np.argsort(np.where(used == sizes[cell], last_example, _LAST_OF_ALL - cell))
    cell, used, ones = cell[order], used[order], np.ones_like(cell)
    return Steps(np.stack([ones, ones, cell, used], axis=1), [_Block(cell, used, ones, 1)])


def _packed(form: Form, cells: Cells, counts: Ints, lanes: int) -> Steps:
    names = [name for name in form.limits if name in cells.maxima]  # Any other is cut alike, and so fits alike.
    capacity = np.array([form.limits[name] for name in names], np.int64)
    scale = _ROOM_RESOLUTION * capacity.max(initial=1) // capacity
    series, blocks = [], []
    for variant in sorted(set(cells.variants.tolist())):
        own = np.flatnonzero(cells.variants == variant)
        sizes = np.minimum(np.stack([cells.maxima[name][own] for name in names], axis=1), capacity)
        sizes[~sizes.any(axis=1)] = 1  # or one row would take every empty example
        order = np.argsort(-(sizes @ scale), kind="stable")
        left, rows = counts[own[order]], 0
        while left.any():
            repeats = max(1, min(int(left.sum()) // _PACKED_AT_ONCE, int(left.max())))
            cell, row_sizes = _pack(sizes[order] * scale, left // repeats, capacity * scale, form.most_segments)
            blocks.append(_Block(own[order][cell], np.ones(len(cell), np.int64), row_sizes, repeats))
            left, rows = left % repeats, rows + len(row_sizes) * repeats
        lead, size = int(own[0]), int(form.rows[own[0]]) * lanes
        full, rest = divmod(rows, size)
        series += [_Series(count, used, lead, used) for count, used in ((full, size), (1, rest)) if count and used]
    return Steps(series, blocks)


def _pack(sizes: Ints, counts: Ints, capacity: Ints, most: int | None) -> tuple[Ints, Ints]:
    """The cells in each row, row after row, and how many each row has."""
    deck = np.repeat(np.arange(len(counts)), counts)
    deck = deck[permutation(len(deck), key_of("deck"))]
    cell, ends = np.empty(len(deck), np.uint16), np.empty(len(deck), np.int64)
    rows = kernels.pack(
        sizes, sizes.sum(axis=1), counts, deck, capacity, most or len(deck) + 1, np.empty_like(capacity), cell, ends
    )
    return cell.astype(np.int64), np.diff(ends[:rows], prepend=0)
