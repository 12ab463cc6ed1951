"""Which steps of an epoch a loader can vouch for, after resumes under other settings."""

from __future__ import annotations

from dataclasses import dataclass

from .._errors import warn
from .._feeds.feed import Course, Feed
from .._feeds.marks import planned_from
from .._threads import cached_property
from .state import Change, Place


@dataclass(frozen=True)
class History:
    """An `epoch` that was taken up on this `course`. Its settings are as they have been since the `change`, if any."""

    feed: Feed
    epoch: int
    course: Course
    change: Change | None = None

    @staticmethod
    def at(place: Place, feed: Feed) -> History:
        return History(feed, place.epoch, feed.course(place.epoch, place.step, place.mark), _last_change(place, feed))

    @cached_property
    def since_change(self) -> Course:
        """All the steps that were, or will be, delivered under these settings."""
        change = self.change
        if self.course.first_step <= (change.step if change else 0):
            return self.course
        if change is None:
            return self.feed.course(self.epoch)
        return self.feed.course(self.epoch, change.step, change.mark)

    def course_with(self, step: int) -> tuple[Course, Change | None]:
        """With the change that it goes back to. A step before that is taken from an unbroken epoch."""
        if step >= self.course.first_step:
            return self.course, self.change
        if step >= self.since_change.first_step:
            return self.since_change, self.change
        self.warn_of_earlier_steps(f"This is step {step:,} of an unbroken run under these, and was not trained on.", 4)
        return self.feed.course(self.epoch), None

    def warn_of_earlier_steps(self, consequence: str, stacklevel: int) -> None:
        first = self.since_change.first_step
        warn(f"The steps before {first:,} were trained under other settings. {consequence}", stacklevel + 1)


def _last_change(place: Place, feed: Feed) -> Change | None:
    if place.mark is None or not place.step:
        return None
    here = Change(place.step, place.mark)
    if (place.settings or place.mark.settings) != feed.settings:
        return here
    # A state may show that there was a change, but not hold it. Then its own mark is all that there is to go by.
    if place.change is None and place.settings is None and planned_from(place.mark):
        return here
    return place.change
