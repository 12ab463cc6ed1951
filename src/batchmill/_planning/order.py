"""One epoch of a plan: its steps in order, and where each cell's cursor stands before any of them.

A cursor counts the members of a cell that the epoch has used. Suppose that the steps are shuffled into this order:

    step   picks                 cursors before   members taken
    0      4 from cell 0         0 0              the first 4 of cell 0
    1      1 from 0, 3 from 1    4 0              the fifth of cell 0, the first 3 of cell 1
    2      4 from cell 0         5 3              the next 4 of cell 0

"First" is in an order that the epoch's key decides, and that is worked out one member at a time. So nothing here is as
long as the dataset, and the cursors alone say what has been delivered.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from .. import _kernels as kernels
from .._kernels.codes import Ints
from .._machine import cores
from .._threads import ThreadPool, cached_property, check_stop
from .keys import key_of
from .plan import Plan
from .stretch import Picks, Stretch

_STRETCH_PICKS = 1 << 16  # enough that NumPy's overhead is small, and few enough to start soon
_COUNTED_AT_ONCE = 1 << 18  # units
_MOST_SECTIONS = 128  # Seeking counts an epoch in equal sections and keeps their sums, so that seeking again is quick.


class Order:
    """The steps of a plan, shuffled by a `key`, or as they are if that is 0. Any thread may use it.

    A step has two numbers. Its *planned* number is the one in `plan.steps`. Its number in the epoch, which is what the
    public methods take, says when it is delivered.
    """

    def __init__(self, plan: Plan, key: int) -> None:
        self.plan = plan
        self.key = key
        self._taken_by_section: dict[int, Ints] = {}

    def __len__(self) -> int:
        return len(self.plan)

    def stretch(self, start: int, stop: int, cursors: Ints | None = None) -> Stretch:
        """The steps from `start` to `stop`. Pass the `cursors` at its start if they are at hand, to save counting."""
        if cursors is None:
            cursors = self.cursors(start)
        planned = self._planned_steps(start, stop)
        series = self.plan.steps.series_of(planned)
        return Stretch(self.plan, self.key, series, self._templates(planned), cursors)

    def stretches(self, start: int, lanes: int = 1) -> Iterator[tuple[int, Stretch]]:
        """The steps from `start` on, in stretches with the number of their first. A rank takes that many `lanes`."""
        templates = self.plan.steps.templates
        picks_in_a_step = self.plan.steps.most_units * len(templates.cell) // max(1, len(templates))
        steps_at_once = max(1, _STRETCH_PICKS // max(picks_in_a_step, lanes))
        cursors = self.cursors(start)
        for first in range(start, len(self), steps_at_once):
            stop = min(len(self), first + steps_at_once)
            stretch = self.stretch(first, stop, cursors)
            yield first, stretch
            cursors = stretch.cursors_after

    def cursors(self, step: int) -> Ints:
        """How much of each cell is used up, by all lanes, after that many steps.

        With several cells, that means counting the picks of the steps from the nearer end of the epoch.
        """
        plan = self.plan
        if not step:
            return plan.cursors
        if len(plan.cells) == 1 and not plan.form.fills_rows:  # Every step but the last takes as many.
            cursor = plan.cursors[0] + step * plan.steps.used[0]
            return np.array([min(cursor, plan.cells.counts[0])])
        if 2 * step <= len(self):
            return plan.cursors + self._taken(0, step)
        never_taken = self._examples_by_cell(self._template_uses(plan.omitted_steps))
        return plan.cells.counts - never_taken - self._taken(step, len(self))

    def left_over(self) -> Ints:
        """The examples that are in no step, since theirs is omitted."""
        if not len(self.plan.omitted_steps):
            return np.zeros(0, np.int64)
        cells = self.plan.cells
        after_the_last_step = Picks.between(self.cursors(len(self)), cells.counts)
        return after_the_last_step.all_examples(cells, self.key)

    def _planned_steps(self, start: int, stop: int) -> Ints:
        """The planned numbers of the epoch's steps from `start` to `stop`."""
        places = np.arange(start, stop)
        if len(self._gaps):
            places += self._gaps.searchsorted(places, "right")
        return self._shuffled(places)

    def _shuffled(self, places: Ints) -> Ints:
        """The planned steps at these ascending places of the shuffle, in which omitted steps have places too.

        A short last step stays last.
        """
        if not self.key:
            return places
        ends_short = self.plan.short[-1:].any()
        movable = len(self.plan.steps) - int(ends_short)
        planned = places.copy()
        kernels.permute(planned[: places.searchsorted(movable)], movable, key_of(self.key, "steps"))
        return planned

    @cached_property
    def _gaps(self) -> Ints:
        """For each omitted step, how many delivered ones come before it. If only the last is omitted, there is none."""
        total = len(self.plan.steps)
        omitted = self.plan.omitted_steps
        if not (omitted < total - 1).any():
            return np.zeros(0, np.int64)
        found = []
        for start in range(0, total, _COUNTED_AT_ONCE):
            planned = self._shuffled(np.arange(start, min(total, start + _COUNTED_AT_ONCE)))
            is_omitted = np.isin(planned, omitted, kind="table")
            found.append(start + np.flatnonzero(is_omitted))
        places = np.concatenate(found)
        omitted_before = np.arange(len(places))
        return places - omitted_before

    def _templates(self, planned: Ints) -> Ints:
        """The templates of the units in these planned steps."""
        units = self.plan.steps.units_of(planned)
        if self.key and self.plan.form.fills_rows:
            self._shuffle_rows(units)
        return self.plan.steps.templates.of_units(units)

    def _shuffle_rows(self, units: Ints) -> None:
        """In place, replace each packed row by another of its variant, so that rows meet others in each epoch."""
        has_one_variant = len(self._variant_edges) == 2
        for low, high in pairwise(self._variant_edges):
            own = slice(None) if has_one_variant else (units >= low) & (units < high)
            rows = units[own] - low
            kernels.permute(rows, high - low, key_of(self.key, "rows", low))
            units[own] = rows + low

    @cached_property
    def _variant_edges(self) -> list[int]:
        """The first unit of each variant, and then the number of all units."""
        steps = self.plan.steps
        variant_of_series = self.plan.cells.variants[steps.lead]
        first_series = np.flatnonzero(np.diff(variant_of_series, prepend=-1, append=-1))
        return list(steps.first_units[first_series].tolist())

    def _taken(self, start: int, stop: int) -> Ints:
        """The examples that these steps take from each cell. Whole sections are counted once, and on threads."""
        size = max(self._steps_at_once, -(-len(self) // _MOST_SECTIONS))
        sections = range(-(-start // size), stop // size)
        if not sections:
            return self._count_taken(start, stop)

        def count_section(section: int) -> Ints:
            return self._count_taken(section * size, (section + 1) * size)

        uncounted = [section for section in sections if section not in self._taken_by_section]
        with ThreadPool(cores(), "seeking") as pool:
            counts = pool.map(count_section, uncounted)
            self._taken_by_section.update(zip(uncounted, counts, strict=True))
        taken = self._count_taken(start, sections.start * size)
        for section in sections:
            taken += self._taken_by_section[section]
        return taken + self._count_taken(sections.stop * size, stop)

    @property
    def _steps_at_once(self) -> int:
        return max(1, _COUNTED_AT_ONCE // self.plan.steps.most_units)

    def _count_taken(self, start: int, stop: int) -> Ints:
        """As `_taken`, by going through every one of the steps."""
        uses = np.zeros(len(self.plan.steps.templates), np.int64)
        for first in range(start, stop, self._steps_at_once):
            check_stop()
            planned = self._planned_steps(first, min(stop, first + self._steps_at_once))
            uses += self._template_uses(planned)
        return self._examples_by_cell(uses)

    def _template_uses(self, planned: Ints) -> Ints:
        """How often these planned steps use each template."""
        return np.bincount(self._templates(planned), minlength=len(self.plan.steps.templates))

    def _examples_by_cell(self, uses: Ints) -> Ints:
        """The examples that are taken from each cell if each template is used so often."""
        templates = self.plan.steps.templates
        used = np.flatnonzero(uses)
        picks, edges = templates.picks(used)
        uses_of_pick = uses[used].repeat(np.diff(edges))
        examples = np.zeros(len(self.plan.cells), np.int64)
        np.add.at(examples, templates.cell[picks], templates.count[picks] * uses_of_pick)
        return examples
