"""The feed of a source that is read with `window=`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from ..._digest import digest
from ..._planning.buckets import Buckets
from ..._planning.measuring import filtered
from ..._planning.plan import ShapeList
from ..._sources.source import Purpose, Source, Windows
from ..feed import Feed, FeedOptions, Preview
from ..in_parts import checked_mark, digest_in_parts
from ..marks import CountMark, Mark
from .course import WindowCourse
from .epochs import Epochs
from .separate import SeparateSchedule
from .shares import WindowPlanner
from .together import TogetherSchedule


class WindowFeed(Feed):
    """A mark says by its `settings` which kind of schedule it counts the steps of.

    Version 0.2.0 had only the separate one. So an epoch that it began is finished on that, even with a list of shapes.
    """

    def __init__(self, source: Source, windows: Windows, options: FeedOptions) -> None:
        self.source = source
        self.settings = digest_in_parts(options.settings, windows.size)
        self._planner = WindowPlanner(source, windows, options)
        policy = options.settings.policy
        # This refuses unfit data before any is fetched.
        self._filtered = filtered(self._planner.census, policy, self._planner.cutter)
        self._form = self._planner.plan(np.arange(min(1, len(source)))).form

        self._separate = Epochs(options, partial(SeparateSchedule, self._planner))
        self._epochs = self._separate
        self._mark_settings = self.settings
        if isinstance(policy, Buckets) and isinstance(policy.shapes, Sequence) and options.settings.lanes > 1:
            self._epochs = Epochs(options, partial(TogetherSchedule, self._planner, lengths=policy.shapes))
            self._mark_settings = digest([self.settings, "together"])

    @property
    def steps(self) -> int:
        return self._epochs.steps

    def fingerprint(self, purpose: Purpose = "state") -> str:
        return digest([self.source.fingerprint(purpose), self._planner.windows.file_edges.tolist()])

    def preview(self) -> Preview:
        return Preview(self.source, self._form)

    def shapes(self) -> ShapeList | None:
        form = self._form
        if not form.always_full:  # Any window may end in a short batch.
            return None
        has_segment_columns = form.packed and not self.source.schema.keys() <= form.limits.keys()
        if has_segment_columns and form.most_segments is None:  # Each window has as many as its fullest row needs.
            return None
        return self._planner.whole_plan().shapes([self.source.schema])

    def course(self, epoch: int, step: int = 0, mark: Mark | None = None) -> WindowCourse:
        if isinstance(mark, CountMark) and mark.settings == self.settings:
            return WindowCourse(self._planner, self._separate, epoch, mark, self._filtered)
        return WindowCourse(self._planner, self._epochs, epoch, checked_mark(mark, self._mark_settings), self._filtered)
