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
from ..marks import BlendMark, Mark, expected, settings_digest
from .course import BlendCourse, PlannedBlend
from .recipe import Blend
from .sources import planned_sources
from .units import Units


class BlendFeed(Feed):
    is_one_run = True

    def __init__(self, blend: Blend, options: FeedOptions) -> None:
        self._blend = blend
        policy = options.settings.policy
        joined = census_of(blend._joined)
        units = Units.under(options.settings)
        sources = planned_sources(blend, replace(joined, counted=blend._by), units.settings, units.rows is not None)
        self._plans = [source.plan for source in sources if len(source.plan)]
        self._form = self._plans[0].form
        if isinstance(policy, Chunk) and blend._by not in (None, *self._form.cut):
            raise Error(
                f"Under Chunk a blend counts the tokens of its rows, but by={blend._by!r} is not cut into those."
            )

        unit_tokens = [[source.name, source.unit_tokens] for source in sources]
        self.settings = digest([settings_digest(options.settings), unit_tokens, blend._stages, blend._tokens])
        self._implied_feature = _implied_feature(policy, joined)
        self._planned = PlannedBlend(
            blend,
            options,
            sources,
            replace(units, segments=max(plan.segments for plan in self._plans)),
            self.settings,
            by=None if self._form.counted == self._implied_feature else self._form.counted,
        )
        self._whole_run = BlendCourse(self._planned, 0, 0, None)

    @property
    def steps(self) -> int:
        return self._whole_run.end

    def fingerprint(self, purpose: Purpose = "state") -> str:
        return "blend"  # Each source has its own in the mark.

    def preview(self) -> Preview:
        return Preview(self._blend._joined, self._form)

    def shapes(self) -> ShapeList | None:
        return self._planned.units.shapes(self._plans, self._blend._joined.schema)

    def course(self, epoch: int, step: int = 0, mark: Mark | None = None) -> BlendCourse:
        if mark is None:
            return BlendCourse(self._planned, epoch, step, None) if epoch else self._whole_run
        own = expected(mark, BlendMark)
        self._check_counts_alike(own)
        return BlendCourse(self._planned, epoch, step, own)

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
