"""Runs: batches in a row that one thread fills together, so that small batches cost little Python each."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from .._columns.column import offsets_of
from .._planning.draw import Draw
from .filling import Batcher
from .lineups import Lineup

_ROW_BYTES = 64  # for the arrays that plan a row
_GROWTH = 4  # The first runs are short, so that the first batch comes soon.


@dataclass(frozen=True)
class RunLimits:
    size: int
    batches: int


@dataclass(frozen=True)
class Run:
    """The batches from `start` to `stop` of a lineup. They take about `size` bytes at most."""

    lineup: Lineup
    batcher: Batcher
    start: int
    stop: int
    size: int

    @property
    def ends_epoch(self) -> bool:
        return self.lineup.step_range.ends_epoch and self.stop == len(self.lineup)

    def draw(self) -> Draw:
        return self.lineup.draw(self.start, self.stop)


def runs_of(
    lineups: Generator[Lineup, None, None],
    batcher_for: Callable[[Lineup], Batcher],
    first: tuple[int, int],
    limits: RunLimits,
) -> Generator[Run, None, None]:
    """The runs from the place `first` on, which is a step and the rank's batches that have come of it."""
    cutter = _RunCutter(limits)
    with closing(lineups):
        for lineup in lineups:
            yield from cutter.runs(lineup, batcher_for(lineup), start=max(0, lineup.batch_at(*first)))
            del lineup  # It can keep staged files alive, and the wait for the next may be long.


class _RunCutter:
    def __init__(self, limits: RunLimits) -> None:
        self._limits = limits
        self._most_batches = 1  # in the next run

    def runs(self, lineup: Lineup, batcher: Batcher, start: int) -> Iterator[Run]:
        """A run ends where the schema changes."""
        changes = np.flatnonzero(np.diff(lineup.forecast.shapes.variants)) + 1
        for end in [*changes.tolist(), len(lineup)]:
            if start >= end:
                continue
            sizes = _Sizes(lineup, batcher, start, end)
            while start < end:
                count, size = sizes.fitting(start, min(start + self._most_batches, end), self._limits.size)
                yield Run(lineup, batcher, start, start + count, size)
                start += count
                # A mapped function is slow, so each thread takes one batch, and none is ever made twice.
                if not batcher.source.is_computed:
                    self._most_batches = min(_GROWTH * count, self._limits.batches)


class _Sizes:
    """The bytes in the batches from `start` to `stop` of a lineup, which have one schema."""

    def __init__(self, lineup: Lineup, batcher: Batcher, start: int, stop: int) -> None:
        self._lineup = lineup
        self._batcher = batcher
        self._start = start
        shapes, widest = lineup.forecast
        element_bytes = batcher.element_bytes(int(shapes.variants[start]))
        row_bytes = np.full(stop - start, _ROW_BYTES)
        for name in element_bytes.keys() & widest.keys():
            row_bytes += widest[name][start:stop] * element_bytes[name]
        self._bytes_before: list[int] = offsets_of(shapes.rows[start:stop] * row_bytes).tolist()
        self._unforeseen = {name: size for name, size in element_bytes.items() if name not in widest}

    def fitting(self, start: int, stop: int, room: int) -> tuple[int, int]:
        """How many of these batches fit in `room`, but at least one, and their bytes."""
        bytes_before = self._bytes_before[start - self._start : stop - self._start + 1]
        count = _count_within(bytes_before, room)
        if self._unforeseen:  # The sizes of those features show only in a draw.
            draw = self._lineup.draw(start, start + count)
            with_all = np.array(bytes_before[: count + 1])
            for name, size in self._unforeseen.items():
                with_all += self._batcher.planned_layout(draw, name).edges * size
            bytes_before = with_all.tolist()
            count = _count_within(bytes_before, room)
        return count, bytes_before[count] - bytes_before[0]


def _count_within(bytes_before: list[int], room: int) -> int:
    return max(1, bisect_right(bytes_before, bytes_before[0] + room) - 1)
