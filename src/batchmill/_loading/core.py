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
from .._errors import Error, whole_number
from .._feeds.blend.recipe import Blend
from .._feeds.choosing import feed_of
from .._feeds.counting import counts_of, pieces_at, pieces_of, summary_of
from .._feeds.feed import Course, Feed, FeedOptions, Span
from .._feeds.leaving_out import NOTHING, LeftOut, ReducedCourse, stages_of
from .._feeds.marks import CursorMark
from .._feeds.summary import Summary
from .._sources.generator import Stream
from .._sources.source import corrections_of
from .data_loader import check_data_loader_worker
from .filler import FillerWarnings
from .fitting import fitted
from .framework import Framework
from .history import History
from .iterator import DeliveryOptions, EpochIterator
from .ranks import RankShare
from .rereading import warn_of_rereading
from .run_transform import Batch
from .stages import Stages, check_later_stage
from .state import Change, InsideStep, Place, State, decode_state, encode_state
from .stats import Stats
from .step import Step, with_targets
from .targets import target_counter


class LoaderCore:
    def __init__(
        self,
        data: Dataset | Stream | Blend,
        stages: Stages,
        options: FeedOptions,
        left_out: LeftOut,
        delivery: DeliveryOptions,
        share: RankShare,
        framework: Framework,
    ) -> None:
        self.data = data
        self.stages = stages
        self.options = options
        self.share = share
        self.feed = feed_of(data, options, left_out)
        warn_of_rereading(data, options.settings.policy, stacklevel=3)
        if isinstance(data, Blend):
            stages.warn_of_any_after(data._tokens, stacklevel=3)
        delivery = fitted(delivery, data, self.feed, options)
        for later_stage in stages_of(self.feed)[1:]:
            check_later_stage(later_stage, delivery.batch_options)
        self.stats = Stats(list(data._sources) if isinstance(data, Blend) else [])
        self.has_set_epoch = False
        self.is_adopted = False  # by a trainer's adapter
        self._left_out = left_out
        self._delivery = delivery
        self._framework = framework
        self._made_by = os.getpid()
        self._history = History.at(Place(0), self.feed)
        self._change: Change | None = None  # the one that the iterator's course goes back to
        self.iterator = EpochIterator(self._history.course, 0, share, options.settings.lanes)
        self._filler_warnings = FillerWarnings(options, left_out, delivery)
        self._filler_warnings.give_at_once(self.feed, stacklevel=3)

    @property
    def epoch(self) -> int:
        return self.iterator.epoch + self.iterator.is_finished

    def batches_in(self, spans: list[Span]) -> int:
        """Those that this rank gets."""
        skipped = self._left_out.steps
        return sum(skipped.count_kept(span.steps) * span.lanes // self.share.world_size for span in spans)

    def _spans_of_epoch(self) -> list[Span] | None:
        """Of a whole epoch, or of a blend's run as it now stands. A generator's are not known."""
        lanes = self.options.settings.lanes
        if not self.feed.is_one_run:
            return None if self.feed.steps is None else [Span(range(self.feed.steps), lanes)]
        course = self._history.since_change if self.options.later else self.iterator.course
        first, *later = course.spans(lanes)
        return [Span(range(first.steps.stop), first.lanes), *later]

    def batch_count(self) -> int | None:
        self.follow_group()
        spans = self._spans_of_epoch()
        return None if spans is None else self.batches_in(spans)

    def batches_left(self) -> int:
        """Those that the iterator has yet to deliver, which must be known ahead."""
        iterator = self.iterator
        spans = iterator.course.spans(self.options.settings.lanes)
        coming = [Span(range(max(iterator.step, steps.start), steps.stop), lanes) for steps, lanes in spans]
        is_skipped = self._left_out.steps.first_kept(iterator.step) != iterator.step
        return self.batches_in(coming) - (0 if is_skipped else iterator.batches_into_step)

    def batches(self, with_totals: bool = False) -> Generator[tuple[Batch, int], None, None]:
        """Those of the current epoch, each with the number of its examples."""
        self.follow_group()
        self._framework.start_epoch()
        check_data_loader_worker(
            self.share.world_size,
            is_copy=self._made_by != os.getpid(),
            has_set_epoch=self.has_set_epoch,
            replaces_data_loader=self._framework.replaces_data_loader,
        )
        if self.iterator.has_started:
            self.move_to(self.epoch)
        self._check_skipped_steps()
        convert = self._framework.convert
        with closing(self.iterator.batches(self._delivery, self.stats, with_totals)) as batches:
            for batch, examples in batches:
                if not examples:
                    self._filler_warnings.give_for_empty_batch(self.share.rank, stacklevel=3)
                yield convert(batch), examples

    def step_of(self, batches: list[Batch]) -> Step:
        """The step that these batches have just completed."""
        number = self.iterator.step - 1
        totals = self.iterator.step_totals[number]
        step = Step(number, batches, totals.tokens, totals.examples)
        return with_targets(step, target_counter(totals.step_range, number, self._delivery.layout))

    def _check_skipped_steps(self) -> None:
        """Only now is the epoch's end known, since a state may have moved it."""
        starts = self._left_out.steps.starts
        end = self.iterator.course.end
        if starts and end is not None and starts[-1] >= end:
            message = f"skip_steps has step {starts[-1]:,}, but the steps end before {end:,}."
            self._delivery.batch_options.warnings.give("skip_steps", message)

    def _start_at(self, course: Course, epoch: int, change: Change | None, step: int = 0, batches: int = 0) -> None:
        self.iterator.close()
        self.iterator = EpochIterator(course, epoch, self.share, self.options.settings.lanes, step, batches)
        self._change = change

    def move_to(self, epoch: int) -> None:
        """To the start of an epoch that was never resumed."""
        self._history = History.at(Place(epoch), self.feed)
        self._start_at(self._history.course, epoch, None)

    def go_to_batch(self, number: int) -> None:
        """To that one of this rank's batches, in an epoch that was never resumed."""
        self.follow_group()
        self.move_to(self.epoch)
        lanes = self.options.settings.lanes
        for span in self._spans_of_epoch() or [Span(range(1 << 62), lanes)]:
            own_lanes = span.lanes // self.share.world_size
            for steps in self._left_out.steps.kept(span.steps):
                step, batches = divmod(number, own_lanes)
                if step < len(steps):
                    self._start_at(self._history.course, self.epoch, None, steps[step], batches)
                    return
                number -= len(steps) * own_lanes
        raise Error("There is no such batch in the epoch.")

    def _current_history(self) -> History:
        self.follow_group()
        return History.at(Place(self.epoch), self.feed) if self.iterator.is_finished else self._history

    def seek(self, step: int) -> None:
        history = self._current_history()
        course, change = history.course_with(whole_number("step", step, 0))
        _check_step(step, course, may_be_the_end=True)
        omissions = replace(history.omissions, first_step=min(int(step), history.omissions.first_step))
        self._history = replace(history, omissions=omissions) if omissions != history.omissions else history
        self._start_at(course, history.epoch, change, int(step))

    def locate(self, step: int) -> list[dict[str, int]]:
        history = self._current_history()
        course, _ = history.course_with(whole_number("step", step, 0))
        _check_step(step, course, may_be_the_end=False)
        if history.first_true_step <= step < history.omissions.first_step:
            history.warn_of_leaving_out(stacklevel=3)
        return pieces_at(course, int(step))

    def find(self, example: int) -> list[dict[str, int]]:
        history = self._current_history()
        if history.first_true_step:
            history.warn_of_earlier_steps("They were not searched.", stacklevel=3)
        course = history.since_change
        full_course = course.full if isinstance(course, ReducedCourse) else course
        pieces = [piece for piece in pieces_of(full_course, example) if piece["step"] >= history.first_true_step]
        if pieces and pieces[0]["step"] < history.omissions.first_step:
            history.warn_of_leaving_out(stacklevel=3)
        return [piece for piece in pieces if not self._left_out.omits(example, piece["step"])]

    def counts(self, course: Course) -> dict[str, int]:
        """All that the course's epoch leaves out, by reason."""
        counts = counts_of(self.feed, course)
        if self._left_out is not NOTHING:
            steps = range(self.iterator.step if course.end is None else course.end)
            counts["skipped_steps"] = len(steps) - self._left_out.steps.count_kept(steps)
            counts["excluded"] = len(self._left_out.examples)
        return counts

    def summary(self) -> Summary:
        self.follow_group()
        is_under_way = self.feed.is_one_run and not self.iterator.is_finished
        course = self.iterator.course if is_under_way else self.feed.course(self.epoch)
        summary = summary_of(self.feed, course, self.options.settings.lanes)
        if summary is None:
            raise Error("A generator's steps and tokens are known only once it has run. See stats() after an epoch.")
        steps = self._left_out.steps.count_kept(range(course.first_step, course.first_step + summary.steps))
        return replace(summary, steps=steps, counts=self.counts(course), balance=self.options.balance)

    def follow_group(self) -> None:
        """Take another share of the data if the framework says so. A state that was just loaded still holds."""
        group = self._framework.group()
        if group is not None and group != (self.share.rank, self.share.world_size):
            self.take_share(RankShare(*group, self.share.take_turns), self.stages)

    def take_share(self, share: RankShare, stages: Stages) -> None:
        place = Place(self.epoch) if self.iterator.has_started else self._place()
        options = stages.applied_to(self.options, share.world_size)
        feed = self.feed if options == self.options else feed_of(self.data, options, self._left_out)
        history = _history_at(place, feed, share)  # If either of these fails, nothing has changed.
        self._delivery = fitted(self._delivery, self.data, feed, options)
        self.share = share
        self.stages = stages
        self.options = options
        self.feed = feed
        self._resume(history, place)

    def _resume(self, history: History, place: Place) -> None:
        self._history = history
        batches = place.inside.batches if place.inside else 0
        self._start_at(history.course, place.epoch, history.change, place.step, batches)

    def _place(self) -> Place:
        iterator = self.iterator
        is_between_epochs = iterator.is_finished and not self.feed.is_one_run
        if is_between_epochs or iterator.is_at_the_start:
            return Place(self.epoch)
        inside = None
        if iterator.batches_into_step:
            inside = InsideStep(iterator.batches_into_step, self.share.world_size, self.feed.settings)
        mark = iterator.course.mark(iterator.step)
        settings = None if mark.settings == self.feed.settings else self.feed.settings
        change = self._change
        if change and not self.feed.is_one_run and not self.options.balance:
            # The mark of a plain dataset goes back to the last change by itself, unless that only removed balance.
            is_unmarked = isinstance(mark, CursorMark) and mark.first_step < change.step
            change = change if is_unmarked else None
        return Place(iterator.epoch, iterator.step, mark, inside, settings, change, self._history.omissions)

    def state_dict(self) -> dict[str, Any]:
        return encode_state(State(self.feed.fingerprint(), self.options.seed, self.options.shuffle, self._place()))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.follow_group()
        advice = corrections_of(self.data._source) if isinstance(self.data, Dataset) else ""
        try:
            saved = decode_state(state)
            saved.check_matches(self.feed.fingerprint, self.options.seed, self.options.shuffle, advice)
            history = _history_at(saved.place, self.feed, self.share)
        except (ValueError, TypeError, LookupError, OverflowError, zlib.error) as error:
            raise Error(f"The loader state is damaged ({error}).") from error
        self._resume(history, saved.place)

    def __getstate__(self) -> dict[str, Any]:
        """Launchers that spawn their processes send them a copy. It has the position, and plans for itself."""
        left_out = None if self._left_out is NOTHING else self._left_out
        position = (self._place(), self.iterator.has_started)
        return vars(self) | {"feed": None, "_history": None, "_left_out": left_out, "iterator": position}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        place, has_started = state["iterator"]
        self._left_out = state["_left_out"] or NOTHING
        self.feed = feed_of(self.data, self.options, self._left_out)
        history = _history_at(place, self.feed, self.share)
        self.iterator = EpochIterator(history.course, place.epoch, self.share, self.options.settings.lanes)
        self._resume(history, place)
        self.iterator.has_started = has_started


def _check_step(step: int, course: Course, may_be_the_end: bool) -> None:
    if course.end is not None and step >= course.end + may_be_the_end:
        raise Error(f"There is no step {step:,}: the epoch has {course.end:,}.")


def _history_at(place: Place, feed: Feed, share: RankShare) -> History:
    inside = place.inside
    if inside and (inside.world_size, inside.settings) != (share.world_size, feed.settings):
        raise Error(
            f"The state was saved inside step {place.step:,}, when each of {inside.world_size:,} ranks had taken "
            f"{inside.batches:,} of its batches. That resumes only with the same world size and settings. To "
            "change them, save between steps."
        )
    return History.at(place, feed)
