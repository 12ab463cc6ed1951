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

    def in_batches(self, batches: Ints, rows: Ints, counts: Ints) -> Draw:
        """The draw's `batches`, each holding its count of the `rows` in place of its own."""
        draw = self._draw
        sizes = self.edges[rows + 1] - self.edges[rows]
        batch_of = np.arange(len(batches)).repeat(counts)
        segments = np.ones_like(batches)
        np.maximum.at(segments, batch_of, draw.shapes.segments[self._batch_of_row[rows]])
        shapes = draw.shapes[batches]
        shapes = replace(shapes, segments=np.where(counts > 0, segments, shapes.segments))
        examples = concatenated_ranges(self.edges[rows], sizes)
        taken = draw.taking(examples, shapes, offsets_of(sizes)[offsets_of(counts)])
        places_in_batch = concatenated_ranges(np.zeros_like(counts), counts)
        return replace(taken, row_of=places_in_batch.repeat(sizes))

    def used_from(self, first_batch: int) -> tuple[Ints, Ints]:
        """The rows that have examples in the batches from that one on, and how many of them each batch has."""
        used = np.flatnonzero((np.diff(self.edges) > 0) & (self._batch_of_row >= first_batch))
        return used, np.bincount(self._batch_of_row[used] - first_batch, minlength=len(self._draw) - first_batch)


def dearest_first(rows: Ints, costs: Ints, group_rows: int) -> Ints:
    """These rows in order of falling cost, within each run of so many. Rows of equal cost keep their order."""
    groups = np.arange(len(rows)) // group_rows
    return rows[np.lexsort((-costs[rows], groups))]


def dealt(steps: Table, costs: Ints, lanes: int) -> Ints:
    """Given a line of rows for each step, dearest first, the rows by step, lane and place in the batch.

    A step's batches come dearest first too, so that neighbouring lanes cost about the same.
    """
    batch_rows = steps.shape[1] // lanes
    if batch_rows == 1 or lanes == 1 or not len(steps):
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
