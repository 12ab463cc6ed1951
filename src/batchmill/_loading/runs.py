"""Runs: batches in a row that one thread fills together, so that small batches cost little Python each."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from .._feeds.feed import Lineup
from .._kernels.codes import Ints
from .._planning.draw import Draw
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
            changes = np.append(np.flatnonzero(np.diff(variants)) + 1, len(variants))
            start = max(0, first - before)
            while start < len(variants):
                stop = min(start + most, int(changes[changes.searchsorted(start, "right")]))
                sizes = _sizes(lineup, batcher, start, stop, limits.size)
                yield Run(lineup, batcher, start, start + len(sizes), before + start, int(sizes.sum()))
                start, most = start + len(sizes), min(_GROWTH * len(sizes), limits.batches)
            del lineup  # It can keep staged files alive, and the wait for the next may be long.


def _sizes(lineup: Lineup, batcher: Batcher, start: int, stop: int, room: int) -> Ints:
    """The bytes in each of the batches from `start` on that fit in `room`, or in the first alone."""

    def fitting(sizes: Ints) -> Ints:
        return sizes[: max(1, int(sizes.cumsum().searchsorted(room, "right")))]

    element_bytes = batcher.element_bytes(int(lineup.outlines.variants[start]))
    row_bytes = np.full(stop - start, _ROW_BYTES)
    for name in element_bytes.keys() & lineup.widest.keys():
        row_bytes += lineup.widest[name][start:stop] * element_bytes[name]
    sizes = fitting(lineup.outlines.rows[start:stop] * row_bytes)
    if unbounded := element_bytes.keys() - lineup.widest.keys():
        draw = lineup.draw(start, start + len(sizes))
        sizes = fitting(
            sizes + sum(np.diff(batcher.layout(draw, name).edges) * element_bytes[name] for name in unbounded)
        )
    return sizes
