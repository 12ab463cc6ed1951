"""Portions: hundreds of a rank's batches that are drawn and arranged together, ahead of being filled.

Drawing takes a hundred calls of NumPy however few batches it is for. Done in bulk, it leaves little Python for each
run, and so runs can be small.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from .._feeds.feed import Course
from .._planning.draw import Draw
from .._sources.source import Source
from .._storage.fileset import open_together
from .._threads import Stop, check_stop
from .arranging import Arrangement
from .filling import Batcher, BatchOptions
from .lineups import Lineup
from .ranks import RankShare

_ROWS = 1 << 13  # Each source of a blend costs some Python in every portion, so it should have no fewer.
_EXAMPLES = 1 << 15  # If those rows hold fewer, it has more rows.
_MOST_EXAMPLES = 1 << 17
_MOST_BATCHES = 1 << 11
GROWTH = 4  # The first portions and runs are short, so that the first batch comes soon.


@dataclass(frozen=True)
class Portion:
    """The batches of a lineup from number `first` on. They have one schema."""

    lineup: Lineup
    first: int
    batcher: Batcher
    arrangement: Arrangement


class Portioner:
    """Makes the portions of one rank's `share` of a course. Its first step has so many lanes over all ranks."""

    def __init__(self, course: Course, share: RankShare, all_lanes: int, options: BatchOptions) -> None:
        self._course = course
        self._share = share
        self._all_lanes = all_lanes
        self._options = options
        self._batcher: Batcher | None = None
        self._batches = 1  # in the next portion

    def portions(self, step: int, batches_into_step: int, stop: Stop) -> Generator[Portion, None, None]:
        """From that place on."""
        is_open = False
        with closing(self._course.ranges(step, self._share.lanes_of(self._all_lanes), stop)) as ranges:
            for step_range in ranges:
                if not is_open and step_range.lease is None:
                    open_together(step_range.source.file_sets())
                is_open = True
                lineup = Lineup(step_range, self._share.lanes_of(step_range.lanes))
                yield from self._portions_of(lineup, lineup.batch_at(step, batches_into_step))
                del step_range, lineup  # They can keep staged files alive, and the wait for the next may be long.

    def _portions_of(self, lineup: Lineup, start: int) -> Iterator[Portion]:
        while start < len(lineup):
            check_stop()
            stop = min(len(lineup), start + self._batches)
            if len(lineup) - stop < self._batches // GROWTH:  # Such a rest is not worth a portion.
                stop = len(lineup)
            try:
                draw = lineup.draw(start, stop)
                portions = self._arranged(lineup, start, draw)
            except Exception:
                if stop - start == 1:
                    raise
                self._batches = 1  # The batches before the faulty one are good, and still come.
                continue
            self._batches = min(GROWTH * self._batches, _wanted_batches(draw))
            yield from portions
            start = stop

    def _arranged(self, lineup: Lineup, first: int, draw: Draw) -> list[Portion]:
        batcher = self._batcher_for(lineup.step_range.source, draw)
        changes = np.flatnonzero(np.diff(draw.shapes.variants)) + 1
        edges = [0, *changes.tolist(), len(draw)]
        return [Portion(lineup, first + low, batcher, batcher.arrange(draw[low:high])) for low, high in pairwise(edges)]

    def _batcher_for(self, source: Source, draw: Draw) -> Batcher:
        form = draw.shapes.form
        if self._batcher is None or not self._batcher.serves(source, form):
            self._batcher = Batcher(source, form, self._options)
        return self._batcher


def _wanted_batches(draw: Draw) -> int:
    """For a portion, if its batches are like these."""
    rows = draw.shapes.rows.mean()
    examples = max(rows, len(draw.examples) / len(draw))
    wanted = max(_ROWS / rows, _EXAMPLES / examples)
    return max(1, int(min(wanted, _MOST_EXAMPLES / examples, _MOST_BATCHES)))
