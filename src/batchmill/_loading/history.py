"""Which steps of an epoch a loader can vouch for, after resumes under other settings."""

from __future__ import annotations

from dataclasses import dataclass

from .._errors import warn
from .._feeds.feed import Course, Feed
from .._feeds.leaving_out import ReducedFeed
from .._feeds.marks import CountMark, CursorMark, planned_from
from .._threads import cached_property
from .state import Change, Omissions, Place


@dataclass(frozen=True)
class History:
    """An `epoch` that was taken up on this `course`. Its settings are as they have been since the `change`, if any."""

    feed: Feed
    epoch: int
    course: Course
    change: Change | None
    omissions: Omissions

    @staticmethod
    def at(place: Place, feed: Feed) -> History:
        course = feed.course(place.epoch, place.step, place.mark)
        return History(feed, place.epoch, course, _last_change(place, feed), _omissions(place, feed))

    @property
    def first_true_step(self) -> int:
        """A course can go back further than the change, as a dataset's does when only `balance` has been removed."""
        return self.change.step if self.change else 0

    @cached_property
    def since_change(self) -> Course:
        """All the steps that were, or will be, delivered under these settings."""
        change = self.change
        if self.course.first_step <= self.first_true_step:
            return self.course
        if change is None:
            return self.feed.course(self.epoch)
        return self.feed.course(self.epoch, change.step, change.mark)

    def course_with(self, step: int) -> tuple[Course, Change | None]:
        """With the change that it goes back to. A step before that is taken from an unbroken epoch."""
        if step >= max(self.course.first_step, self.first_true_step):
            return self.course, self.change
        if step >= self.first_true_step:
            return self.since_change, self.change
        self.warn_of_earlier_steps(f"This is step {step:,} of an unbroken run under these, and was not trained on.", 4)
        return self.feed.course(self.epoch), None

    def warn_of_earlier_steps(self, consequence: str, stacklevel: int) -> None:
        first = self.first_true_step
        warn(f"The steps before {first:,} were trained under other settings. {consequence}", stacklevel + 1)

    def warn_of_leaving_out(self, stacklevel: int) -> None:
        warn(
            f"The steps before {self.omissions.first_step:,} were trained with other skip_steps= or exclude=, and this "
            "answer goes by the present ones. To see what those steps held, ask a loader that has the earlier ones.",
            stacklevel + 1,
        )


def _omissions(place: Place, feed: Feed) -> Omissions:
    fingerprint = feed.left_out.fingerprint if isinstance(feed, ReducedFeed) else ""
    return place.omissions if fingerprint == place.omissions.fingerprint else Omissions(fingerprint, place.step)


def _last_change(place: Place, feed: Feed) -> Change | None:
    if place.mark is None or isinstance(place.mark, CountMark) or not place.step:  # A count allows no change.
        return None
    here = Change(place.step, place.mark)
    if (place.settings or place.mark.settings) != feed.settings:
        return here
    # A state may show that there was a change, but not hold it. Then its own mark is all that there is to go by.
    if place.change is None and place.settings is None and planned_from(place.mark):
        return Change(place.mark.first_step, place.mark) if isinstance(place.mark, CursorMark) else here
    return place.change
