"""The iterator over one epoch. It alone knows the position, and it runs the threads."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass
from functools import partial

from .._errors import Error
from .._feeds.feed import Course, Feed, Lineup
from .._planning.keys import key_of
from .._sources.computed import warn_of_skipped
from .._threads import Stop
from .delivery import Delivery, Transform, deliver
from .filling import Batch, Batcher, BatchOptions
from .prefetch import DEFAULT_BYTES, Prefetcher
from .runs import Run, RunLimits, runs_of
from .state import Place
from .totals import Totals

_RUN_BYTES = 32 << 20  # A run costs about a millisecond of Python, however large it is.
_RUN_BATCHES = 512
_TRANSFORMED_RUN_BATCHES = 4  # A transform may be slow, and all threads should have a share of the work.


@dataclass(frozen=True)
class Delivering:
    """How a rank makes its batches."""

    batch_options: BatchOptions
    transforms: list[Transform]
    seed: int
    threads: int
    prefetch: int | None

    @property
    def run_limits(self) -> RunLimits:
        size = min(_RUN_BYTES, (self.prefetch or DEFAULT_BYTES) // (2 * self.threads + 2))
        return RunLimits(size, _TRANSFORMED_RUN_BATCHES if self.transforms else _RUN_BATCHES)


class EpochIterator:
    """A rank's way through the `course` of one `epoch`: it takes these `lanes`, and has `delivered` so many batches."""

    def __init__(self, course: Course, epoch: int, lanes: range, delivered: int = 0) -> None:
        self.course, self.epoch, self.lanes, self.delivered = course, epoch, lanes, delivered
        self.has_started = self.is_finished = False
        self.step_totals: dict[int, list[int]] = {}
        self._prefetcher: Prefetcher[Run, Delivery] | None = None
        self._batcher: Batcher | None = None

    @property
    def step(self) -> int:
        """The whole steps that have been delivered."""
        return self.delivered // len(self.lanes)

    @property
    def is_resuming(self) -> bool:
        """Whether it is yet to start, and will do so in the middle of its epoch."""
        return bool(self.delivered) and not self.has_started

    def batches(self, how: Delivering, totals: Totals, with_totals: bool) -> Generator[tuple[Batch, int], None, None]:
        """Each batch that is left, with the number of its examples. `with_totals` keeps `step_totals` up."""
        self.has_started = True
        prefetcher = self._prefetcher = self._prefetcher_for(how, with_totals)
        try:
            prefetcher.start()
            while delivery := self._take(prefetcher, totals):
                for batch, counts in zip(delivery.batches, delivery.counts, strict=False):
                    examples, tokens, positions, step_tokens, step_positions = counts
                    totals.batches += 1
                    totals.examples += examples
                    totals.tokens += tokens
                    totals.positions += positions
                    totals.step_tokens += step_tokens
                    totals.step_positions += step_positions
                    self.delivered += 1
                    if self.delivered == delivery.epoch_ends_at:  # Some trainers never ask for StopIteration.
                        self.close()
                        self.is_finished = True
                        yield batch, examples
                        return
                    yield batch, examples
                    if self._prefetcher is None:
                        raise Error("This iterator is over: its loader was closed, restarted or moved.")
                if delivery.error:
                    raise delivery.error
            self.is_finished = True
        finally:
            prefetcher.stop()

    def _prefetcher_for(self, how: Delivering, with_totals: bool) -> Prefetcher[Run, Delivery]:
        stop = Stop()
        lineups = self.course.lineups(self.step, self.lanes, stop)
        runs = runs_of(lineups, partial(self._batcher_for, how), self.delivered, len(self.lanes), how.run_limits)
        lane_keys = [key_of(how.seed, self.epoch, lane) for lane in self.lanes]
        work = partial(deliver, transforms=how.transforms, lane_keys=lane_keys, with_totals=with_totals, stop=stop)
        return Prefetcher(runs, work, how.threads, how.prefetch, stop)

    def _batcher_for(self, how: Delivering, lineup: Lineup) -> Batcher:
        if self._batcher is None or self._batcher.source is not lineup.source:
            self._batcher = Batcher(lineup.source, lineup.outlines.form, how.batch_options)
        return self._batcher

    def _take(self, prefetcher: Prefetcher[Run, Delivery], totals: Totals) -> Delivery | None:
        delivery, wait, fill = prefetcher.take()
        if self._prefetcher is None:
            raise Error("This iterator is over: its loader was closed.")
        totals.wait += wait
        totals.fill += fill
        totals.takes += 1
        if delivery:
            self.step_totals = delivery.step_totals
            totals.skipped += len(delivery.skipped)
            for error in delivery.skipped:
                warn_of_skipped(error)
            if totals.sources:
                totals.sources.begin(delivery, totals.examples)
        return delivery

    def close(self) -> None:
        """Stop the threads. The position stays."""
        prefetcher, self._prefetcher = self._prefetcher, None
        if prefetcher:
            prefetcher.stop()


def iterator_at(place: Place, feed: Feed, lanes: range, world_size: int) -> EpochIterator:
    inside = place.inside
    if inside and (inside.world_size, inside.settings) != (world_size, feed.settings):
        raise Error(
            f"The state was saved inside step {place.step:,}, when each of {inside.world_size:,} ranks had taken "
            f"{inside.batches:,} of its batches. That resumes only with the same world size and settings. To change "
            "them, save between steps."
        )
    delivered = place.step * len(lanes) + (inside.batches if inside else 0)
    return EpochIterator(feed.course(place.epoch, place.step, place.mark), place.epoch, lanes, delivered)
