"""Runs: batches in a row that one thread fills together, so that small batches cost little Python each."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from .._columns.column import offsets_of
from .._feeds.feed import Lineup
from .._planning.draw import Draw
from .._sources.computed import is_computed
from .filling import Batcher

_ROW_BYTES = 64  # for the arrays that plan a row
_GROWTH = 4  # The first runs are short, so that the first batch comes soon.


@dataclass(frozen=True)
class RunLimits:
    size: int
    batches: int


@dataclass(frozen=True)
class Run:
    """The batches from `start` to `stop` of a lineup. The first is number `first` among the rank's in the epoch."""

    lineup: Lineup
    batcher: Batcher
    start: int
    stop: int
    first: int
    size: int  # about the most bytes that the batches take

    def draw(self) -> Draw:
        return self.lineup.draw(self.start, self.stop)

    @property
    def ends_epoch(self) -> bool:
        return self.lineup.ends_epoch and self.stop == len(self.lineup.outlines)


def runs_of(
    lineups: Iterator[Lineup], batcher_for: Callable[[Lineup], Batcher], first: int, lanes: int, limits: RunLimits
) -> Generator[Run, None, None]:
    """The runs from the rank's batch number `first` on. A step has `lanes` of its batches."""
    most = 1
    with closing(lineups):  # type: ignore[type-var]
        for lineup in lineups:
            batcher, before, variants = batcher_for(lineup), lineup.first_step * lanes, lineup.outlines.variants
            start = max(0, first - before)
            for end in [*(np.flatnonzero(np.diff(variants)) + 1).tolist(), len(variants)]:
                sizes = _Sizes(lineup, batcher, start, end) if start < end else None
                while sizes and start < end:
                    count, size = sizes.fitting(start, min(start + most, end), limits.size)
                    yield Run(lineup, batcher, start, start + count, before + start, size)
                    # A mapped function is slow, so each thread takes one batch, and none is ever made twice.
                    start, most = (
                        start + count,
                        1 if is_computed(lineup.source) else min(_GROWTH * count, limits.batches),
                    )
            sizes = None
            del lineup  # It can keep staged files alive, and the wait for the next may be long.


class _Sizes:
    """The bytes in the batches from `start` to `stop` of a lineup, which have one schema."""

    def __init__(self, lineup: Lineup, batcher: Batcher, start: int, stop: int) -> None:
        self._lineup, self._batcher, self._start = lineup, batcher, start
        element_bytes = batcher.element_bytes(int(lineup.outlines.variants[start]))
        row_bytes = np.full(stop - start, _ROW_BYTES)
        for name in element_bytes.keys() & lineup.widest.keys():
            row_bytes += lineup.widest[name][start:stop] * element_bytes[name]
        self._before: list[int] = offsets_of(lineup.outlines.rows[start:stop] * row_bytes).tolist()
        self._unbounded = {name: size for name, size in element_bytes.items() if name not in lineup.widest}

    def fitting(self, start: int, stop: int, room: int) -> tuple[int, int]:
        """How many of these batches fit in `room`, but at least one, and their bytes."""
        first, last = start - self._start, stop - self._start
        count = max(1, bisect_right(self._before, self._before[first] + room, first, last + 1) - 1 - first)
        if not self._unbounded:
            return count, self._before[first + count] - self._before[first]
        draw, before = self._lineup.draw(start, start + count), np.array(self._before[first : first + count + 1])
        for name, size in self._unbounded.items():
            before += self._batcher.layout(draw, name).edges * size
        count = max(1, int(before.searchsorted(before[0] + room, "right")) - 1)
        return count, int(before[count] - before[0])
