"""Planning each source of a blend by itself."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ..._errors import Error
from ..._planning.census import Census
from ..._planning.measuring import planned_tokens
from ..._planning.plan import Plan
from ..._planning.policy import Settings
from ..._schema import is_variable
from ..._sources.source import Source
from ..._sources.table_cache import cached_census
from ..._threads import cached_property, check_stop
from ..marks import settings_digest
from .recipe import Blend


@dataclass(frozen=True)
class PlannedSource:
    """A step of its `plan` is one unit.

    Attributes:
        origin: Its number in the order in which the user gave the sources.
        first: Where its examples start among those of all the sources.
        is_by_rows: Whether a unit is a row, and not a batch or a step.
    """

    name: str
    source: Source
    origin: int
    first: int
    plan: Plan
    is_by_rows: bool

    @cached_property
    def settings(self) -> str:
        return settings_digest(self.plan.settings)

    @cached_property
    def unit_tokens(self) -> float:
        """On average."""
        return planned_tokens(self.plan) / max(1, len(self.plan))


def planned_sources(blend: Blend, joined: Census, settings: Settings, is_by_rows: bool) -> list[PlannedSource]:
    """They are sorted by name, so that the order in which they are given changes nothing."""
    sources = _planned(blend, joined, settings, is_by_rows)
    cut_in_all = _cut_in_all(sources)
    if cut_in_all is not None:
        sources = _planned(blend, replace(joined, alike=cut_in_all), settings, is_by_rows)
    _check(sources, blend)
    return sources


def _planned(blend: Blend, joined: Census, settings: Settings, is_by_rows: bool) -> list[PlannedSource]:
    """Each has its own lengths, but the features of them all, so that its units fit together with the others'."""
    sources = []
    first = 0
    for origin, (name, source) in enumerate(blend._sources.items()):
        check_stop()
        try:
            census = replace(
                cached_census(source),
                schema=joined.schema,
                is_computed=joined.is_computed,
                unbounded=joined.unbounded,
                alike=joined.alike,
                counted=joined.counted,
            )
            plan = Plan.of(census, settings, always_cuts=True)
        except Error as error:
            raise Error(f"Source {name!r}: {error}") from None
        sources.append(PlannedSource(name, source, origin, first, plan, is_by_rows))
        first += len(source)
    return sorted(sources, key=lambda each: each.name)


def _cut_in_all(sources: list[PlannedSource]) -> tuple[str, ...] | None:
    """The features that all sources cut, if some also cut one of a fixed length, which their own equal by chance."""
    cuts = [each.plan.form.cut for each in sources]
    shared = tuple(name for name in cuts[0] if all(name in cut for cut in cuts))
    others = {name for cut in cuts for name in cut if name not in shared}
    schema = sources[0].plan.whole.schema
    if others and not any(is_variable(schema[name]) for name in others):
        return shared
    return None


def _check(sources: list[PlannedSource], blend: Blend) -> None:
    used = [each for each in sources if blend._has_weight(each.name)]
    for each in used:
        if not each.unit_tokens:
            raise Error(f"Source {each.name!r} has a weight, but no tokens that the policy keeps.")
    usual_cut = used[0].plan.form.cut
    for each in sources:
        if len(each.plan) and each.plan.form.cut != usual_cut:
            raise Error(
                f"Source {each.name!r} has {list(each.plan.form.cut)} of equal length, but {used[0].name!r} has "
                f"{list(usual_cut)}, so they cannot be cut alike."
            )
