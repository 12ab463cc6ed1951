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
_TALLIED_AT_ONCE = 1 << 18  # units
_MOST_LEGS = 128  # An epoch is tallied in legs, whose sums are kept, so that seeking again is quick.


class Order:
    """A `key` of 0 means no shuffling. Any thread may use it."""

    def __init__(self, plan: Plan, key: int) -> None:
        self.plan, self.key = plan, key
        self._leg_tallies: dict[int, Ints] = {}

    def __len__(self) -> int:
        return len(self.plan)

    def _shuffled(self, places: Ints) -> Ints:
        """The steps at these places, omitted ones included. A short last step stays last."""
        if not self.key:
            return places
        movable = len(self.plan.steps) - int(self.plan.short[-1:].sum())
        steps = places.copy()
        kernels.permute(steps[: places.searchsorted(movable)], movable, key_of(self.key, "steps"))
        return steps

    @cached_property
    def _gaps(self) -> Ints:
        """For each omitted step that is not the last, how many delivered ones come before it."""
        total, omitted = len(self.plan.steps), self.plan.omitted_steps
        places = [np.zeros(0, np.int64)]
        for start in range(0, total if (omitted < total - 1).any() else 0, _TALLIED_AT_ONCE):
            steps = self._shuffled(np.arange(start, min(total, start + _TALLIED_AT_ONCE)))
            places.append(start + np.flatnonzero(np.isin(steps, omitted, kind="table")))
        found = np.concatenate(places)
        return found - np.arange(len(found))

    def _steps(self, start: int, stop: int) -> Ints:
        places = np.arange(start, stop)
        return self._shuffled(places + self._gaps.searchsorted(places, "right") if len(self._gaps) else places)

    @cached_property
    def _variant_edges(self) -> list[int]:
        """Where the rows of each variant start. Rows are shuffled only among those of their own."""
        steps = self.plan.steps
        firsts = np.flatnonzero(np.diff(self.plan.cells.variants[steps.lead], prepend=-1, append=-1))
        return list(steps.first_units[firsts].tolist())

    def _templates(self, steps: Ints) -> Ints:
        """The templates of these steps' units."""
        units = self.plan.steps.units_of(steps)
        if self.key and self.plan.form.fills_rows:
            for low, high in pairwise(self._variant_edges):
                own = slice(None) if len(self._variant_edges) == 2 else (units >= low) & (units < high)
                rows = units[own] - low
                kernels.permute(rows, high - low, key_of(self.key, "rows", low))
                units[own] = rows + low
        return self.plan.steps.templates.of_units(units)

    def _stretch(self, steps: Ints, cursors: Ints) -> Stretch:
        return Stretch(self.plan, self.key, self.plan.steps.series_of(steps), self._templates(steps), cursors)

    def stretch(self, start: int, stop: int, cursors: Ints | None = None) -> Stretch:
        """`cursors` are those at its start, if they are at hand."""
        return self._stretch(self._steps(start, stop), self.cursors(start) if cursors is None else cursors)

    def stretches(self, start: int, lanes: int = 1) -> Iterator[tuple[int, Stretch]]:
        """The steps from `start` on, in stretches with the number of their first. A rank takes that many `lanes`."""
        steps, cursors = self.plan.steps, self.cursors(start)
        picks = int(steps.units.max(initial=1)) * len(steps.templates.cell) // max(1, len(steps.templates.edges) - 1)
        size = max(1, _STRETCH_PICKS // max(picks, lanes))
        for first in range(start, len(self), size):
            yield first, (stretch := self._stretch(self._steps(first, min(len(self), first + size)), cursors))
            cursors = stretch.cursors_after

    def cursors(self, step: int) -> Ints:
        """How much of each cell is used up, by all lanes, after that many steps.

        With several cells, that means counting the picks of the steps from the nearer end of the epoch.
        """
        plan = self.plan
        if not step:
            return plan.cursors
        if len(plan.cells) == 1 and not plan.form.fills_rows:
            return np.array([min(plan.cursors[0] + step * plan.steps.used[0], plan.cells.counts[0])])
        if 2 * step <= len(self):
            return plan.cursors + self._tally(0, step)
        return plan.cells.counts - self._by_cell(self._uses(plan.omitted_steps)) - self._tally(step, len(self))

    def _tally(self, start: int, stop: int) -> Ints:
        """The examples that these steps take from each cell."""
        leg = max(self._steps_at_once, -(-len(self) // _MOST_LEGS))
        legs = range(-(-start // leg), stop // leg)
        if not legs:
            return self._count(start, stop)
        new = [number for number in legs if number not in self._leg_tallies]
        with ThreadPool(cores(), "seeking") as pool:
            self._leg_tallies.update(
                zip(new, pool.map(lambda n: self._count(n * leg, (n + 1) * leg), new), strict=True)
            )
        ends = self._count(start, legs.start * leg) + self._count(legs.stop * leg, stop)
        return sum((self._leg_tallies[number] for number in legs), ends)

    @property
    def _steps_at_once(self) -> int:
        return max(1, _TALLIED_AT_ONCE // int(self.plan.steps.units.max(initial=1)))

    def _count(self, start: int, stop: int) -> Ints:
        uses = self._uses(np.zeros(0, np.int64))
        for first in range(start, stop, self._steps_at_once):
            check_stop()
            uses += self._uses(self._steps(first, min(stop, first + self._steps_at_once)))
        return self._by_cell(uses)

    def _uses(self, steps: Ints) -> Ints:
        """How often these steps use each template."""
        return np.bincount(self._templates(steps), minlength=len(self.plan.steps.templates.edges) - 1)

    def _by_cell(self, uses: Ints) -> Ints:
        templates, used = self.plan.steps.templates, np.flatnonzero(uses)
        picks, edges = templates.picks(used)
        counts = np.zeros(len(self.plan.cells), np.int64)
        np.add.at(counts, templates.cell[picks], templates.count[picks] * uses[used].repeat(np.diff(edges)))
        return counts

    def left_over(self) -> Ints:
        """The examples that are in no step, since theirs is omitted."""
        if not len(self.plan.omitted_steps):
            return np.zeros(0, np.int64)
        cells = self.plan.cells
        return Picks.between(self.cursors(len(self)), cells.counts).all_examples(cells, self.key)
