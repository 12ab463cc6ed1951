"""A blend under a loader's settings."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ..._digest import digest
from ..._errors import Error, warn
from ..._planning.census import Census
from ..._planning.plan import ShapeList
from ..._planning.policies import Chunk, Pack
from ..._planning.policy import Policy
from ..._sources.census import census_of
from ..._sources.source import Purpose
from ..feed import Feed, FeedOptions, Preview
from ..marks import BlendMark, Mark, described, expected, settings_digest
from .course import BlendCourse, PlannedBlend, Start
from .pools import cuts_into_pieces
from .recipe import Blend
from .sources import UnitSettings, planned_sources
from .units import Units


class BlendFeed(Feed):
    is_one_run = True

    def __init__(self, blend: Blend, options: FeedOptions) -> None:
        self._blend = blend
        policy = options.settings.policy
        concatenated = options.settings.concatenated
        joined = census_of(blend._joined)
        units = Units.under(options.settings)
        unit_settings = UnitSettings(units.settings, are_rows=units.rows is not None)
        sources = planned_sources(blend, replace(joined, counted=blend._by), unit_settings, options)
        self._plans = [source.plan for source in sources if source.averages.units]
        self._form = self._plans[0].form
        if isinstance(policy, Chunk) and blend._by not in (None, *self._form.cut):
            raise Error(
                f"Under Chunk a blend counts the tokens of its rows, but by={blend._by!r} is not cut into those."
            )

        unit_tokens = [[source.name, source.unit_tokens] for source in sources]
        pool = [] if blend._pool is None else [blend._pool]
        self.settings = digest([settings_digest(options.settings), unit_tokens, blend._stages, blend._tokens, *pool])
        self._implied_feature = _implied_feature(policy, joined.without(concatenated))
        self._planned = PlannedBlend(
            blend,
            options,
            sources,
            replace(units, segments=max(plan.segments for plan in self._plans)),
            self.settings,
            by=None if self._form.counted == self._implied_feature else self._form.counted,
        )
        self._whole_run = BlendCourse.from_the_start(self._planned, 0)

    @property
    def steps(self) -> int:
        return self._whole_run.end

    def fingerprint(self, purpose: Purpose = "state") -> str:
        return "blend"  # Each source has its own in the mark.

    def preview(self) -> Preview:
        return Preview(self._blend._joined, self._form)

    def shapes(self) -> ShapeList | None:
        if self._blend._pool is not None and not self._has_the_same_shapes_in_all_pools():
            return None
        return self._planned.units.shapes(self._plans, self._blend._joined.schema)

    def _has_the_same_shapes_in_all_pools(self) -> bool:
        form = self._form
        has_columns_for_segments = form.packed and self._blend._joined.schema.keys() != form.limits.keys()
        return self._planned.units.rows is not None and (form.most_segments is not None or not has_columns_for_segments)

    def course(self, epoch: int, step: int = 0, mark: Mark | None = None) -> BlendCourse:
        if mark is None:
            return BlendCourse.from_the_start(self._planned, epoch) if epoch else self._whole_run
        own = expected(mark, BlendMark)
        if own.now.step != step:
            raise ValueError("the step and the mark disagree")
        self._check_counts_alike(own)
        return BlendCourse.from_mark(self._planned, epoch, own)

    def course_from(self, epoch: int, start: Start) -> BlendCourse:
        """As from the mark that another feed's course would make there."""
        return BlendCourse(self._planned, epoch, start)

    def obstacle_to(self, other: BlendFeed) -> str | None:
        """Why a run could not go on at just any step under the `other` feed's settings."""
        if self._form.counted != other._form.counted:
            return f"it would count the tokens of {other._form.counted!r}, and not {self._form.counted!r}. Pass by="
        units = self._planned.units
        other_units = other._planned.units
        if self._blend._pool is not None:
            if cuts_into_pieces(units.settings.policy) and not cuts_into_pieces(other_units.settings.policy):
                return 'it could not take the pieces of examples that are left. Only Chunk or too_long="split" can'
            return None
        are_batches = units.rows is None and other_units.rows is None
        cut_alike = [plan.cutter.places for plan in self._plans] == [plan.cutter.places for plan in other._plans]
        if described(units.settings) == described(other_units.settings) or (are_batches and cut_alike):
            return None
        return "it makes other rows, which needs pool= in blend()"

    def _check_counts_alike(self, mark: BlendMark) -> None:
        """The tokens so far, and so the run's stages and its end, are in the feature that was counted then."""
        before = mark.by or self._implied_feature
        now = self._form.counted
        if before == now:
            return
        if self._blend._by is None:
            raise Error(
                f"The state's run counted the tokens of {before!r}, but this one would count {now!r}. To go on as "
                f"before, pass by={before!r} to blend(). To change, pass by={now!r}."
            )
        warn(f"The {mark.now.tokens:,} tokens so far were of {before!r}. From here on, those of {now!r} are counted.")


def _implied_feature(policy: Policy, joined: Census) -> str | None:
    """The feature that a state has counted if it names none. Under `Pack`, that is the first in the alphabet."""
    if isinstance(policy, Pack) and isinstance(policy.length, Mapping):
        policy = replace(policy, length=dict(sorted(policy.length.items())))
    return policy._counted(joined)
