"""Putting the units of several sources together into batches."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..._columns.column import concatenated_ranges
from ..._kernels.codes import Ints
from ..._planning.draw import Draw
from ..._planning.plan import Plan, Shapes
from ..._planning.policies import Chunk, Fixed, Pack
from ..._planning.policy import Form, Policy
from ..._schema import Schema, element_shape
from .passes import Supply


@dataclass(frozen=True)
class Assembly:
    """A step has so many `lanes`. A unit is one of a batch's `rows`, or else a batch, or a step if it `is_by_steps`."""

    lanes: int
    rows: int | None
    is_by_steps: bool
    form: Form
    segments: int  # the most in a packed row of any source

    @staticmethod
    def unit_of(policy: Policy) -> tuple[Policy, int | None]:
        """The policy whose batches are the units and, if those are rows, how many make a batch."""
        if isinstance(policy, (Pack, Chunk)):
            return replace(policy, rows=1), policy.rows
        return (Fixed(1), policy.size) if isinstance(policy, Fixed) else (policy, None)

    @property
    def units_a_step(self) -> int:
        return 1 if self.is_by_steps else self.lanes * (self.rows or 1)

    def units(self, first_unit: int, steps: int, lanes: range) -> Ints:
        """The units that some lanes take in the steps from that unit on."""
        starts = first_unit + np.arange(steps) * self.units_a_step
        if self.is_by_steps:
            return starts
        return concatenated_ranges(
            starts + lanes.start * (self.rows or 1), np.full(steps, len(lanes) * (self.rows or 1))
        )

    def draw(self, supplies: dict[int, list[Supply]], sources: Ints, numbers: Ints, lanes: range) -> Draw:
        """The batches made of these units, each given by its source and its number there."""
        own_lanes, order = lanes if self.is_by_steps else range(1), np.argsort(sources, kind="stable")
        draws = []
        for group in np.split(order, np.flatnonzero(np.diff(sources[order])) + 1):
            own, wanted = supplies[int(sources[group[0]])], numbers[group]
            draws += _from_supplies(own, wanted, own_lanes)
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        units = Draw.concatenated(draws)[(places[:, None] * len(own_lanes) + np.arange(len(own_lanes))).ravel()]
        return units if self.rows is None else self._in_batches(units, self.rows)

    def _in_batches(self, units: Draw, rows: int) -> Draw:
        outlines = units.outlines[::rows]
        segments = np.maximum(self.segments, units.outlines.segments.reshape(-1, rows).max(axis=1))
        row_of = (np.arange(len(units)) % rows).repeat(np.diff(units.bounds))
        outlines = replace(outlines, rows=np.full(len(outlines), rows), segments=segments)
        return Draw(outlines, units.examples, row_of, units.bounds[::rows].copy(), units.tags)

    def shapes(self, plan: Plan, schema: Schema) -> Shapes | None:
        """Where units are rows, a batch has the shapes of any source's, with its own rows and segments."""
        if plan.shapes([schema]) is None:
            return None
        one = np.zeros(1, np.int64)
        outlines = replace(plan.outlines(one, one), rows=one + (self.rows or 1), segments=one + self.segments)
        return [
            {n: outlines.shapes_of(n, f, outlines.widths_of(n, f))[0] + element_shape(f) for n, f in schema.items()}
        ]


def _from_supplies(supplies: Sequence[Supply], numbers: Ints, lanes: range) -> list[Draw]:
    """`numbers` ascend, as the supplies do."""
    edges = [*numbers.searchsorted([supply.first for supply in supplies]).tolist(), len(numbers)]
    parts = zip(supplies, edges, edges[1:], strict=False)
    return [supply.draw(numbers[low:high], lanes) for supply, low, high in parts if low < high]
