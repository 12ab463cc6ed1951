"""A plan: the steps of every epoch, or of the rest of one."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from .._columns.lengths import Lengths
from .._kernels.codes import Ints
from .._schema import Schema, element_shape
from .._threads import cached_property
from .cells import Cells, make_cells
from .census import Census
from .cutting.choosing import cutter_for
from .cutting.cutter import Cutter
from .draw import BY_EXAMPLES, BatchShapes, Draw
from .policy import Form, Settings
from .steps import Steps, make_steps

ShapeList = list[dict[str, tuple[int, ...]]]  # each of the shapes that a batch can have, by feature

T = TypeVar("T")


@dataclass(frozen=True)
class Plan:
    """The steps that take each cell's members from its cursor on.

    Attributes:
        whole: The census of the examples, before any is cut.
        cutter: It makes items of the examples, such as pieces or rows. Those items are the cells' members.
        cursors: All 0, unless this is the rest of an epoch.
        open_ended: Whether more examples are to come, so that those that do not fill a step are left for later.
    """

    whole: Census
    cutter: Cutter
    settings: Settings
    cells: Cells
    cursors: Ints
    open_ended: bool = False

    @staticmethod
    def of(
        whole: Census, settings: Settings, open_ended: bool = False, has_begun: bool = False, always_cuts: bool = False
    ) -> Plan:
        """The plan of a whole epoch. The options are for `cutter_for`."""
        whole = whole.without(settings.concatenated)
        cutter = cutter_for(whole, settings, open_ended, has_begun, always_cuts)
        grouping = settings.policy._grouping(cutter.census).reduced(cutter.census)
        cells = make_cells(cutter.census, grouping)
        return Plan(whole, cutter, settings, cells, np.zeros(len(cells), np.int64), open_ended)

    @property
    def census(self) -> Census:
        """Of the cells' members."""
        return self.cutter.census

    def pieces(self, draw: Draw, key: int, whole: Census | None = None, numbers: Lengths | None = None) -> Draw:
        """A draw of the cells' members as one of examples, or of pieces of them. See `Cutter.pieces`."""
        draw = self.cutter.pieces(draw, whole or self.whole, key, numbers)
        if self.whole.is_computed:
            return replace(draw, keys=np.full(len(draw.examples), key))
        return draw

    def rest(self, cells: Cells, cursors: Ints) -> Plan:
        """The plan of what lies beyond the cursors in these cells."""
        if cells is self.cells and np.array_equal(cursors, self.cursors):
            return self
        return replace(self, cells=cells, cursors=cursors)

    @cached_property
    def form(self) -> Form:
        """The policy's, with what follows from the cutter and the settings."""
        policy = self.settings.policy
        form = policy._form(self.census, self.cells)
        cut = self.cutter.names
        return replace(
            form,
            always_full=form.always_full or self.settings.remainder != "keep",
            by=tuple(self.cells.maxima) or cut,
            cut=cut,
            concatenated=self.settings.concatenated,
            counted=policy._counted(self.whole),
            # What is cut alike is limited and padded alike, also if the policy does not batch by it.
            limits=_as_the_first(form.limits, cut),
            widths=_as_the_first(form.widths, cut),
        )

    @cached_property
    def steps(self) -> Steps:
        return make_steps(self.form, self.cells, self.cursors, self.settings.lanes)

    @cached_property
    def short(self) -> NDArray[np.bool_]:
        """Which series have fewer rows than they could. Each of those is a single step."""
        full_rows = self.form.rows[self.steps.lead] * self.settings.lanes
        is_short: NDArray[np.bool_] = self.steps.used < full_rows
        return is_short

    @cached_property
    def omitted_steps(self) -> Ints:
        """The short steps, if they are not to be delivered."""
        omits = self.open_ended or self.settings.remainder == "drop"
        return self.steps.firsts[:-1][self.short & omits]

    @cached_property
    def segments(self) -> int:
        """The most examples in one row."""
        if not self.form.fills_rows:
            return 1
        if self.form.most_segments:
            return self.form.most_segments
        return int(np.diff(self.steps.templates.edges).max(initial=1))

    def __len__(self) -> int:
        return len(self.steps) - len(self.omitted_steps)

    def batch_shapes(self, leads: Ints, used: Ints) -> BatchShapes:
        """Of batches whose steps start in these cells, and that have examples in `used` rows."""
        form = self.form
        return BatchShapes(
            form,
            rows=form.rows_for(form.rows[leads], used),
            variants=self.cells.variants[leads],
            segments=np.full(len(leads), self.segments),
            widths={name: by_cell[leads] for name, by_cell in form.widths.items()},
        )

    def shapes(self, schemas: list[Schema]) -> ShapeList | None:
        """The shapes that features can have in a batch, if they are known in advance."""
        if self.form.concatenated:
            return None
        has_short_batch = self.short.any() and not self.form.always_full
        found: ShapeList = [{} for _ in range(len(self.cells))]
        for variant, schema in enumerate(schemas):
            cells = np.flatnonzero(self.cells.variants == variant)
            full_batches = self.batch_shapes(cells, self.form.rows[cells])
            for name, feature in schema.items():
                widths = full_batches.widths_of(name, feature)
                has_unplanned_columns = self.cutter.joins_examples and name not in self.form.cut
                if has_short_batch or has_unplanned_columns or (widths == BY_EXAMPLES).any():
                    return None
                for cell, shape in zip(cells, full_batches.shapes_of(name, feature, widths), strict=True):
                    found[cell][name] = shape + element_shape(feature)
        return distinct_shapes(found)


def distinct_shapes(shapes: ShapeList) -> ShapeList:
    return list({str(each): each for each in shapes}.values())


def _as_the_first(by_name: dict[str, T], names: tuple[str, ...]) -> dict[str, T]:
    """With all the named entries set to that of the first, if it has one."""
    if not names or names[0] not in by_name:
        return by_name
    return by_name | dict.fromkeys(names, by_name[names[0]])
