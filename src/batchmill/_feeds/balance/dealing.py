"""What rows cost, and which of them share a step and a batch. Rows are numbered through a draw, batch by batch."""

from __future__ import annotations

import heapq
from dataclasses import replace

import numpy as np

from ..._columns.column import concatenated_ranges, offsets_of
from ..._kernels.codes import Ints, Table
from ..._planning.draw import Draw
from ..._sources.source import Source


class Rows:
    """The rows of a draw of packed batches. Row r has the draw's examples from `edges[r]` to `edges[r + 1]`."""

    def __init__(self, source: Source, draw: Draw) -> None:
        self._source = source
        self._draw = draw
        first_rows = offsets_of(draw.shapes.rows)
        row_of_example = first_rows[:-1].repeat(draw.counts) + draw.row_of
        self.edges = offsets_of(np.bincount(row_of_example, minlength=first_rows[-1]))
        self._batch_of_row = np.arange(len(draw)).repeat(draw.shapes.rows)

    def attention_costs(self) -> Ints:
        """For each row, the sum of its segments' squared lengths, over all packed features.

        The rest of a model costs the same for every row, so it does not matter to their order.
        """
        draw = self._draw
        squares = np.zeros_like(draw.examples)
        for name in draw.shapes.form.limits:
            lengths = draw.takes(name, lambda name: self._source.lengths_of(name, draw.examples))
            squares += lengths * lengths
        return np.diff(offsets_of(squares)[self.edges])

    def in_batches(self, rows: Table) -> Draw:
        """A draw with a batch for each line of `rows`. The batches that those are from must be of one size."""
        draw = self._draw
        sizes = self.edges[rows + 1] - self.edges[rows]
        old_batches = self._batch_of_row[rows]
        shapes = replace(draw.shapes[old_batches[:, 0]], segments=draw.shapes.segments[old_batches].max(axis=1))
        examples = concatenated_ranges(self.edges[rows].ravel(), sizes.ravel())
        taken = draw.taking(examples, shapes, offsets_of(sizes.sum(axis=1)))
        places_in_batch = np.tile(np.arange(rows.shape[1]), len(rows))
        return replace(taken, row_of=places_in_batch.repeat(sizes.ravel()))


def dearest_first(costs: Ints, group_rows: int) -> Ints:
    """The rows in order of falling cost, within each run of so many. Rows of equal cost keep their order."""
    groups = np.arange(len(costs)) // group_rows
    return np.lexsort((-costs, groups))


def dealt(steps: Table, costs: Ints, lanes: int) -> Ints:
    """Given a line of rows for each step, dearest first, the rows by step, lane and place in the batch.

    A step's batches come dearest first too, so that neighbouring lanes cost about the same.
    """
    batch_rows = steps.shape[1] // lanes
    if batch_rows == 1 or lanes == 1:
        return steps.reshape(len(steps), lanes, batch_rows)
    return np.stack([rows[_places_by_batch(costs[rows].tolist(), lanes)] for rows in steps])


def _places_by_batch(costs: list[int], lanes: int) -> list[list[int]]:
    """Each row in turn goes to the cheapest batch that still has room.

    Every batch will get as many rows, so only what a row costs beyond the cheapest one counts.
    """
    batch_rows = len(costs) // lanes
    batches: list[list[int]] = [[] for _ in range(lanes)]
    totals = [0] * lanes
    with_room = [(0, lane) for lane in range(lanes)]
    for place, cost in enumerate(costs):
        _, lane = heapq.heappop(with_room)
        batches[lane].append(place)
        totals[lane] += cost - costs[-1]
        if len(batches[lane]) < batch_rows:
            heapq.heappush(with_room, (totals[lane], lane))
    return [batches[lane] for lane in sorted(range(lanes), key=lambda lane: -totals[lane])]
