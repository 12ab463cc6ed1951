"""The iterator over one epoch. It alone knows the position, and it runs the threads."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass

from .._errors import Error
from .._feeds.ahead import ahead
from .._feeds.feed import Course
from .._sources.fetched import warn_of_skipped
from .._threads import Stop
from .delivery import Deliverer, Delivery
from .filling import BatchOptions
from .portions import Portioner
from .prefetch import Prefetcher, Room
from .ranks import RankShare
from .run_transform import Batch, RunTransform
from .runs import Run, RunLimits, runs_of
from .stats import Stats
from .step import StepTotals
from .transforming import Transform

_RUN_BYTES = 8 << 20  # by default. A run costs about 0.1 ms of Python, however large it is.
_MOST_RUN_BYTES = 32 << 20
_RUN_BATCHES = 512
_TRANSFORMED_RUN_BATCHES = 4  # A transform may be slow, and all threads should have a share of the work.


@dataclass(frozen=True)
class DeliveryOptions:
    """How a rank makes its batches."""

    batch_options: BatchOptions
    transforms: list[Transform]
    seed: int
    threads: int
    prefetch: int | None

    @property
    def layout(self) -> RunTransform | None:
        """The first of the transforms that is one of our layouts."""
        all_transforms = [self.batch_options.run_transform, *self.transforms]
        return next((each for each in all_transforms if isinstance(each, RunTransform)), None)

    @property
    def room(self) -> Room:
        """For a run on each thread, and two that wait."""
        if self.prefetch is not None:
            return Room(self.prefetch, least_jobs=1)
        return Room(_RUN_BYTES * (self.threads + 2), least_jobs=self.threads + 2)

    @property
    def run_limits(self) -> RunLimits:
        size = min(_MOST_RUN_BYTES, self.room.size // (self.threads + 2))
        return RunLimits(size, _TRANSFORMED_RUN_BATCHES if self.transforms else _RUN_BATCHES)


class EpochIterator:
    """A rank's way through the `course` of one `epoch`. Its first step has so many lanes over all ranks.

    It has delivered the steps before `step`, and so many `batches_into_step` of that one.
    """

    def __init__(
        self, course: Course, epoch: int, share: RankShare, all_lanes: int, step: int = 0, batches_into_step: int = 0
    ) -> None:
        self.course = course
        self.epoch = epoch
        self.step = step
        self.batches_into_step = batches_into_step
        self.has_started = False
        self.is_finished = False
        self.step_totals: dict[int, StepTotals] = {}
        self._share = share
        self._all_lanes = all_lanes
        self._prefetcher: Prefetcher[Run, Delivery] | None = None

    @property
    def is_at_the_start(self) -> bool:
        return not (self.step or self.batches_into_step)

    @property
    def is_resuming(self) -> bool:
        """Whether it is yet to start, and will do so in the middle of its epoch."""
        return not (self.is_at_the_start or self.has_started)

    def batches(
        self, options: DeliveryOptions, stats: Stats, with_totals: bool
    ) -> Generator[tuple[Batch, int], None, None]:
        """Each batch that is left, with the number of its examples. `with_totals` keeps `step_totals` up."""
        self.has_started = True
        prefetcher = self._prefetcher_for(options, with_totals)
        self._prefetcher = prefetcher
        try:
            prefetcher.start()
            while delivery := self._take(prefetcher, stats):
                step, batches_before = delivery.first
                last = batches_before + len(delivery.batches) if delivery.ends_epoch else None
                for batch, counts in zip(delivery.batches, delivery.counts, strict=False):
                    stats.add_batch(*counts)
                    examples = counts[0]
                    batches_before += 1
                    self.step = step + batches_before // delivery.batches_in_a_step
                    self.batches_into_step = batches_before % delivery.batches_in_a_step
                    if batches_before == last:  # Some trainers never ask for StopIteration.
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

    def _prefetcher_for(self, options: DeliveryOptions, with_totals: bool) -> Prefetcher[Run, Delivery]:
        stop = Stop()
        portioner = Portioner(self.course, self._share, self._all_lanes, options.batch_options)
        portions = portioner.portions(self.step, self.batches_into_step, stop)
        # A streamed source works ahead by itself, and would hold another window or buffer.
        runs = runs_of(ahead(portions, options.threads > 0 and not self.course.is_streamed), options.run_limits)
        deliver = Deliverer(options.transforms, options.seed, self.epoch, with_totals, stop)
        return Prefetcher(runs, deliver, options.threads, options.room, stop)

    def _take(self, prefetcher: Prefetcher[Run, Delivery], stats: Stats) -> Delivery | None:
        delivery, wait_seconds, queue_fill = prefetcher.take()
        if self._prefetcher is None:
            raise Error("This iterator is over: its loader was closed.")
        stats.add_wait(wait_seconds, queue_fill)
        if delivery:
            self.step_totals = delivery.step_totals
            stats.skipped += len(delivery.skipped)
            for error in delivery.skipped:
                warn_of_skipped(error)
            stats.begin_run(delivery.source_tokens)
        return delivery

    def close(self) -> None:
        """Stop the threads. The position stays."""
        prefetcher = self._prefetcher
        self._prefetcher = None
        if prefetcher:
            prefetcher.stop()
