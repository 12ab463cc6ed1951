"""Putting the units of several sources together into batches."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ... import _kernels as kernels
from ..._kernels.codes import Ints
from ..._planning.buckets import Buckets
from ..._planning.draw import Draw
from ..._planning.plan import Plan, ShapeList, distinct_shapes
from ..._planning.policies import Chunk, Fixed, Pack
from ..._planning.policy import Settings
from ..._schema import Schema, element_shape
from .passes import PassPart


@dataclass(frozen=True)
class Units:
    """How units make a step of so many `lanes`.

    Attributes:
        settings: Those under which a source's plan has a unit for each step.
        rows: How many units make a batch, if they are rows.
        are_steps: Whether a unit is a whole step. If it is neither that nor a row, it is a batch.
        segments: The most examples in a packed row of any source.
    """

    lanes: int
    settings: Settings
    rows: int | None
    are_steps: bool
    segments: int = 1

    @staticmethod
    def under(settings: Settings) -> Units:
        policy = settings.policy
        remainder = "keep" if settings.remainder == "keep" else "pad"  # Every pass is whole, so nothing is dropped.
        one_lane = replace(settings, lanes=1, remainder=remainder)
        if isinstance(policy, (Pack, Chunk)):
            return Units(settings.lanes, replace(one_lane, policy=replace(policy, rows=1)), policy.rows, False)
        if isinstance(policy, Fixed):
            return Units(settings.lanes, replace(one_lane, policy=Fixed(1)), policy.size, False)
        are_steps = isinstance(policy, Buckets) and policy.shapes is not None  # All ranks need one shape in a step.
        return Units(settings.lanes, replace(one_lane, lanes=settings.lanes if are_steps else 1), None, are_steps)

    @property
    def in_a_step(self) -> int:
        return 1 if self.are_steps else self.lanes * (self.rows or 1)

    def of_lanes(self, first_unit: int, steps: int, lanes: range, turning_key: int | None) -> Ints:
        """The units that some lanes take in the steps from that unit on.

        Sources take turns in a pattern, which could leave a lane with only one. So with a key, each step's units are
        turned around the lanes by a random amount.
        """
        step_starts = first_unit + np.arange(steps) * self.in_a_step
        if self.are_steps:
            return step_starts
        in_a_batch = self.rows or 1
        places = np.arange(lanes.start * in_a_batch, lanes.stop * in_a_batch)
        if turning_key is not None:
            turns = step_starts.copy()
            kernels.permute(turns, 1 << 62, turning_key)
            places = (places + turns[:, None]) % self.in_a_step
        units: Ints = step_starts[:, None] + places
        return units.ravel()

    def draw(self, parts: dict[int, list[PassPart]], sources: Ints, numbers: Ints, lanes: range) -> Draw:
        """The batches made of these units, each given by its source and its number there."""
        unit_lanes = lanes if self.are_steps else range(1)
        by_source = np.lexsort((numbers, sources))
        draws: list[Draw] = []
        for group in np.split(by_source, np.flatnonzero(np.diff(sources[by_source])) + 1):
            draws += _drawn_from(parts[int(sources[group[0]])], numbers[group], unit_lanes)
        places = np.empty_like(by_source)  # of each unit, among those that were drawn source by source
        places[by_source] = np.arange(len(by_source))
        batch_places = places[:, None] * len(unit_lanes) + np.arange(len(unit_lanes))
        units = Draw.concatenated(draws)[batch_places.ravel()]
        return units if self.rows is None else self._in_batches(units, self.rows)

    def _in_batches(self, units: Draw, rows: int) -> Draw:
        """From batches of one row."""
        segments = np.maximum(self.segments, units.shapes.segments.reshape(-1, rows).max(axis=1))
        shapes = replace(units.shapes[::rows], rows=np.full(len(segments), rows), segments=segments)
        row_of = (np.arange(len(units)) % rows).repeat(units.counts)
        return replace(units, shapes=shapes, row_of=row_of, bounds=units.bounds[::rows].copy())

    def shapes(self, plans: list[Plan], schema: Schema) -> ShapeList | None:
        """Those that a batch can have, where the sources have these plans."""
        if self.rows is None:
            found: ShapeList = []
            for plan in plans:
                own = plan.shapes([schema])
                if own is None:
                    return None
                found += own
            return distinct_shapes(found)
        if plans[0].shapes([schema]) is None:
            return None
        first_cell = np.zeros(1, np.int64)
        one_row = plans[0].batch_shapes(first_cell, np.ones(1, np.int64))
        batch = replace(one_row, rows=np.array([self.rows]), segments=np.array([self.segments]))
        shapes = {}
        for name, feature in schema.items():
            (shape,) = batch.shapes_of(name, feature, batch.widths_of(name, feature))
            shapes[name] = shape + element_shape(feature)
        return [shapes]


def _drawn_from(parts: Sequence[PassPart], numbers: Ints, lanes: range) -> Iterator[Draw]:
    """`numbers` ascend, as the parts do."""
    for part in parts:
        low, high = numbers.searchsorted([part.first, part.stop])
        if low < high:
            yield part.draw(numbers[low:high], lanes)
