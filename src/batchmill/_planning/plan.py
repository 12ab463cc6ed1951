"""A plan: the steps of every epoch, or of the rest of one."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from .._errors import one_of
from .._kernels.codes import Ints
from .._schema import Schema, element_shape, fixed_length
from .._threads import cached_property
from .cells import Cells, make_cells
from .census import Census, chunks
from .draw import BY_EXAMPLES, Outlines
from .grouping import Grouping
from .policy import Form, Policy
from .steps import Steps, cut

Shapes = list[dict[str, tuple[int, ...]]]

_UNEVEN = 32  # If the longest example is this many times the mean, it says little about most batches.


@dataclass(frozen=True)
class Settings:
    """What decides a plan, apart from the data. A step has a batch for each of its `lanes`."""

    policy: Policy
    lanes: int = 1
    remainder: str = "keep"

    def __post_init__(self) -> None:
        one_of("remainder", self.remainder, ("keep", "drop", "pad"))


@dataclass(frozen=True)
class Plan:
    """The steps that take each cell's examples from its cursor on.

    If it is `open_ended`, more examples are to come, so those that do not fill a step are left for later.
    """

    census: Census
    settings: Settings
    cells: Cells
    cursors: Ints
    open_ended: bool = False

    @staticmethod
    def of(census: Census, settings: Settings, open_ended: bool = False) -> Plan:
        cells = make_cells(census, settings.policy._grouping(census).reduced(census))
        return Plan(census, settings, cells, np.zeros(len(cells), np.int64), open_ended)

    def rest(self, cells: Cells, cursors: Ints) -> Plan:
        unchanged = cells is self.cells and np.array_equal(cursors, self.cursors)
        return self if unchanged else replace(self, cells=cells, cursors=cursors)

    @cached_property
    def form(self) -> Form:
        form = self.settings.policy._form(self.census, self.cells)
        always_full = form.always_full or self.settings.remainder != "keep"
        return replace(form, always_full=always_full, by=tuple(self.cells.maxima))

    @cached_property
    def steps(self) -> Steps:
        return cut(self.form, self.cells, self.cursors, self.settings.lanes)

    @cached_property
    def short(self) -> NDArray[np.bool_]:
        """Which series have fewer rows than they could. Each of those is a single step."""
        return self.steps.used < self.form.rows[self.steps.lead] * self.settings.lanes

    @cached_property
    def omitted_steps(self) -> Ints:
        """The short steps, if they are not to be delivered."""
        return self.steps.firsts[:-1][self.short & (self.open_ended or self.settings.remainder == "drop")]

    @cached_property
    def segments(self) -> int:
        """The most examples in one row."""
        return int(np.diff(self.steps.templates.edges).max(initial=1)) if self.form.packed else 1

    def __len__(self) -> int:
        return len(self.steps) - len(self.omitted_steps)

    def outlines(self, leads: Ints, used: Ints) -> Outlines:
        """Of batches whose steps start in these cells, and that have examples in `used` rows."""
        form, segments = self.form, np.full(len(leads), self.segments)
        widths = {name: by_cell[leads] for name, by_cell in form.widths.items()}
        return Outlines(form, form.rows_for(form.rows[leads], used), self.cells.variants[leads], segments, widths)

    def widest(self, leads: Ints) -> dict[str, Ints]:
        """About the most elements that a row of such batches has, by feature.

        A feature with a few far longer examples is left out, since they would make every batch seem huge.
        """
        widest = {}
        for name, feature in self.census.schema.items():
            if (by_cell := self.form.widths.get(name, self.cells.maxima.get(name))) is not None:
                widest[name] = by_cell[leads]
            elif (length := fixed_length(feature)) is not None:
                widest[name] = np.full(len(leads), length * self.segments)
            else:
                lengths, counts = self.census.histogram(((name, 1),))
                if self.census.greatest(name) <= _UNEVEN * (1 + int(lengths @ counts) // max(1, self.census.count)):
                    widest[name] = np.full(len(leads), self.census.greatest(name))
        return widest

    def shapes(self, schemas: list[Schema]) -> Shapes | None:
        """The shapes that features can have in a batch, if they are known in advance."""
        found: Shapes = [{} for _ in range(len(self.cells))]
        for variant, schema in enumerate(schemas):
            cells = np.flatnonzero(self.cells.variants == variant)
            outlines = self.outlines(cells, self.form.rows[cells])
            for name, feature in schema.items():
                widths = outlines.widths_of(name, feature)
                if (widths == BY_EXAMPLES).any() or (self.short.any() and not self.form.always_full):
                    return None
                for cell, shape in zip(cells, outlines.shapes_of(name, feature, widths), strict=True):
                    found[cell][name] = shape + element_shape(feature)
        return list({str(shapes): shapes for shapes in found}.values())


def count_filtered(census: Census, grouping: Grouping, limits: dict[str, int]) -> dict[str, int]:
    """How many examples are too short or too long to be used, and how many of the rest are cut to `limits`."""
    counts = {"dropped_too_short": 0, "dropped_too_long": 0, "truncated": 0}
    if not grouping.filters and not limits:
        return counts
    for part in chunks(census.count):
        short, long = grouping.drops(census, part)
        over = np.zeros_like(short)
        for name, limit in limits.items():
            over |= census.lengths(name)[part] > np.int64(limit)
        for reason, which in zip(counts, (short, long, over & ~short & ~long), strict=True):
            counts[reason] += int(np.count_nonzero(which))
    return counts
