"""The workings of a loader: its feed, its rank's share of that, and the iterator that it is at.

`Loader` checks and documents the options, and adapters use `seam`. Both leave the rest to this.
"""

from __future__ import annotations

import os
import zlib
from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any

from .._dataset import Dataset
from .._errors import Error, warn, whole_number
from .._feeds.blend.recipe import Blend
from .._feeds.choosing import feed_of
from .._feeds.counting import pieces_in, range_with, summary_of
from .._feeds.feed import Course, Feed, FeedOptions
from .._feeds.summary import Summary
from .._sources.generator import Stream
from .._sources.source import corrections_of
from .framework import Framework
from .iterator import DeliveryOptions, EpochIterator
from .ranks import RankShare, data_loader_workers
from .rereading import warn_of_rereading
from .run_transform import Batch
from .state import InsideStep, Place, State, decode_state, encode_state
from .stats import Stats


class LoaderCore:
    def __init__(
        self,
        data: Dataset | Stream | Blend,
        options: FeedOptions,
        delivery: DeliveryOptions,
        share: RankShare,
        framework: Framework,
    ) -> None:
        self.data = data
        self.options = options
        self.share = share
        self.feed = feed_of(data, options)
        warn_of_rereading(data, options.settings.policy, stacklevel=3)
        self.iterator = EpochIterator(self.feed.course(0), 0, share)
        self.stats = Stats(list(data._sources) if isinstance(data, Blend) else [])
        self.has_set_epoch = False
        self.is_adopted = False  # by a trainer's adapter
        self._delivery = delivery
        self._framework = framework
        self._made_by = os.getpid()
        can_tell_filler = bool({"index", "valid"} & set(delivery.batch_options.extras))
        self._warns_of_filler = options.settings.remainder == "keep" and not can_tell_filler

    @property
    def epoch(self) -> int:
        return self.iterator.epoch + self.iterator.is_finished

    def batch_count(self) -> int | None:
        """This rank's, in a whole epoch or in a blend's run as it now stands. A generator's is not known."""
        self.follow_group()
        steps = self.iterator.course.end if self.feed.is_one_run else self.feed.steps
        return None if steps is None else steps * len(self.share.lanes)

    def batches(self, with_totals: bool = False) -> Generator[tuple[Batch, int], None, None]:
        """Those of the current epoch, each with the number of its examples."""
        self.follow_group()
        self._framework.start_epoch()
        self._check_worker()
        if self.iterator.has_started:
            self.move_to(self.epoch)
        convert = self._framework.convert
        with closing(self.iterator.batches(self._delivery, self.stats, with_totals)) as batches:
            for batch, examples in batches:
                if not examples and self._warns_of_filler:
                    self._warn_of_filler()
                yield convert(batch), examples

    def _check_worker(self) -> None:
        """A DataLoader gives each of its workers a new copy of its dataset in each epoch."""
        workers = data_loader_workers()
        if not workers:
            return
        advice = "Use batchmill.torch.Loader in the DataLoader's place."
        is_copy = self._made_by != os.getpid()
        if workers > 1 and (is_copy or self._framework.replaces_data_loader):
            raise Error(f"Each of the DataLoader's {workers} workers would repeat all the data. {advice}")
        if workers > self.share.world_size:
            warn(f"The DataLoader's {workers} workers repeat the data, unless each reads its own part. {advice}")
        if not self.has_set_epoch:
            message = f"In a DataLoader's worker, every epoch has the same order unless set_epoch is called. {advice}"
            if self._framework.replaces_data_loader:
                raise Error(message)
            warn(message)

    def _warn_of_filler(self) -> None:
        self._warns_of_filler = False
        warn(
            f"Rank {self.share.rank} has no example in this step, so its batch is all padding. Ask for the extra "
            '"index" or "valid" to tell such rows from real ones, or pass remainder="drop".',
            stacklevel=4,
        )

    def _replace_iterator(self, iterator: EpochIterator) -> None:
        self.iterator.close()
        self.iterator = iterator

    def move_to(self, epoch: int, delivered: int = 0) -> None:
        """To a batch of an epoch that was never resumed."""
        self._replace_iterator(EpochIterator(self.feed.course(epoch), epoch, self.share, delivered))

    def seek(self, step: int) -> None:
        course = self._course_with(step, may_be_the_end=True)
        self._replace_iterator(EpochIterator(course, self.epoch, self.share, int(step) * len(self.share.lanes)))

    def locate(self, step: int) -> list[dict[str, int]]:
        step_range = range_with(self._course_with(step), int(step))
        assert step_range is not None
        return pieces_in(step_range, int(step), self.share.all_lanes)

    def _course_with(self, step: int, may_be_the_end: bool = False) -> Course:
        """A step before the one that the epoch was resumed at is that of an unbroken epoch under these settings."""
        self.follow_group()
        course = self.iterator.course
        if whole_number("step", step, 0) < course.first_step or self.iterator.is_finished:
            course = self.feed.course(self.epoch)
        if course.end is not None and step >= course.end + may_be_the_end:
            raise Error(f"There is no step {step:,}: the epoch has {course.end:,}.")
        return course

    def summary(self) -> Summary:
        self.follow_group()
        is_under_way = self.feed.is_one_run and not self.iterator.is_finished
        course = self.iterator.course if is_under_way else self.feed.course(self.epoch)
        summary = summary_of(self.feed, course, self.share.all_lanes)
        if summary is None:
            raise Error("A generator's steps and tokens are known only once it has run. See stats() after an epoch.")
        return replace(summary, balance=self.options.balance)

    def follow_group(self) -> None:
        """Take another share of the data if the framework says so. A state that was just loaded still holds."""
        group = self._framework.group()
        if group is not None and group != (self.share.rank, self.share.world_size):
            self.take_share(RankShare.of(*group, self.share.batches_per_step, self.share.take_turns))

    def take_share(self, share: RankShare) -> None:
        place = Place(self.epoch) if self.iterator.has_started else self._place()
        options = replace(self.options, settings=replace(self.options.settings, lanes=share.all_lanes))
        feed = self.feed if options == self.options else feed_of(self.data, options)
        self._replace_iterator(_iterator_at(place, feed, share))  # If making it fails, nothing has changed.
        self.share = share
        self.options = options
        self.feed = feed

    def _place(self) -> Place:
        iterator = self.iterator
        is_between_epochs = iterator.is_finished and not self.feed.is_one_run
        if is_between_epochs or not iterator.delivered:
            return Place(self.epoch)
        inside = None
        if iterator.batches_into_step:
            inside = InsideStep(iterator.batches_into_step, self.share.world_size, self.feed.settings)
        return Place(iterator.epoch, iterator.step, iterator.course.mark(iterator.step), inside)

    def state_dict(self) -> dict[str, Any]:
        return encode_state(State(self.feed.fingerprint(), self.options.seed, self.options.shuffle, self._place()))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.follow_group()
        advice = corrections_of(self.data._source) if isinstance(self.data, Dataset) else ""
        try:
            saved = decode_state(state)
            saved.check_matches(self.feed.fingerprint, self.options.seed, self.options.shuffle, advice)
            iterator = _iterator_at(saved.place, self.feed, self.share)
        except (ValueError, TypeError, LookupError, OverflowError, zlib.error) as error:
            raise Error(f"The loader state is damaged ({error}).") from error
        self._replace_iterator(iterator)

    def __getstate__(self) -> dict[str, Any]:
        """Launchers that spawn their processes send them a copy. It has the position, and plans for itself."""
        return vars(self) | {"feed": None, "iterator": (self._place(), self.iterator.has_started)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        place, has_started = state["iterator"]
        self.feed = feed_of(self.data, self.options)
        self.iterator = _iterator_at(place, self.feed, self.share)
        self.iterator.has_started = has_started


def _iterator_at(place: Place, feed: Feed, share: RankShare) -> EpochIterator:
    delivered = place.step * len(share.lanes)
    inside = place.inside
    if inside:
        if (inside.world_size, inside.settings) != (share.world_size, feed.settings):
            raise Error(
                f"The state was saved inside step {place.step:,}, when each of {inside.world_size:,} ranks had taken "
                f"{inside.batches:,} of its batches. That resumes only with the same world size and settings. To "
                "change them, save between steps."
            )
        delivered += inside.batches
    return EpochIterator(feed.course(place.epoch, place.step, place.mark), place.epoch, share, delivered)
