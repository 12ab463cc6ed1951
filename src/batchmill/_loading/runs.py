"""Runs: batches in a row that one thread fills together, so that small batches cost little Python each."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass

from .filling import Filled
from .portions import GROWTH, Portion


@dataclass(frozen=True)
class RunLimits:
    size: int
    batches: int


@dataclass(frozen=True)
class Run:
    """The batches from `start` to `stop` of a portion's lineup. They will take about `size` bytes."""

    portion: Portion
    start: int
    stop: int
    size: int

    @property
    def ends_epoch(self) -> bool:
        lineup = self.portion.lineup
        return lineup.step_range.ends_epoch and self.stop == len(lineup)

    def fill(self, start: int, stop: int) -> Filled:
        """Some of its batches."""
        portion = self.portion
        return portion.batcher.fill(portion.arrangement, start - portion.first, stop - portion.first)


def _end_of_run(bytes_before: list[int], start: int, most_bytes: int) -> int:
    """The rest of a portion is cut into runs of about one size, so that they can all use the same buffers."""
    left = len(bytes_before) - 1 - start
    fitting = max(1, bisect_right(bytes_before, bytes_before[start] + most_bytes) - 1 - start)
    runs = -(-left // fitting)
    return start + -(-left // runs)


def runs_of(portions: Generator[Portion, None, None], limits: RunLimits) -> Generator[Run, None, None]:
    most_batches = 1  # in the next run
    with closing(portions):
        for portion in portions:
            bytes_before = portion.arrangement.bytes_before
            count = len(portion.arrangement.draw)
            start = 0
            while start < count:
                stop = min(_end_of_run(bytes_before, start, limits.size), start + most_batches)
                size = bytes_before[stop] - bytes_before[start]
                yield Run(portion, portion.first + start, portion.first + stop, size)
                start = stop
                # A mapped function is slow, so each thread takes one batch, and none is ever made twice.
                if not portion.batcher.source.is_computed:
                    most_batches = min(GROWTH * most_batches, limits.batches)
            del portion  # It can keep staged files alive, and the wait for the next may be long.
