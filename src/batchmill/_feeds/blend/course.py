"""A blend's run, or the rest of it from where it was resumed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator
from dataclasses import dataclass

from ..._errors import Error
from ..._planning.draw import Draw
from ..._planning.measuring import filtered
from ..._threads import Stop, cached_property, check_stop
from ..feed import Course, FeedOptions, StepRange
from ..marks import BlendMark, RunPoint
from ..summary import Contents
from .contents import positions_in, shares_of
from .passes import Passes, PassPart
from .recipe import Blend
from .schedule import Schedule
from .sources import PlannedSource
from .units import Units

_RANGE_ROWS = 1 << 13  # of a rank's own. Each source in a range costs some Python, so they should not be fewer.
_RANGE_UNITS = 1 << 17  # of all lanes
_RANGE_BATCHES = 1 << 11  # of a rank's own, where the rows in one are not known ahead
_GROWTH = 4  # The first ranges are short, so that the first batch comes soon.


@dataclass(frozen=True)
class PlannedBlend:
    """All that a course is made from.

    Attributes:
        sources: In the order of their names.
        settings: A digest of all that decides the schedule.
        by: The feature whose tokens are counted, if a state has to name it.
    """

    blend: Blend
    options: FeedOptions
    sources: list[PlannedSource]
    units: Units
    settings: str
    by: str | None


class BlendCourse(Course):
    """Under the settings of its mark it keeps to their schedule. Under others it makes one from there on."""

    def __init__(self, planned: PlannedBlend, epoch: int, step: int, mark: BlendMark | None) -> None:
        self._planned = planned
        self._units = planned.units
        self._places = mark.sources if mark else {}
        self._start = mark.now if mark else RunPoint()
        self.first_step = self._start.step
        if self.first_step != step:
            raise ValueError("the step and the mark disagree")

        keeps_schedule = mark is not None and mark.settings == planned.settings
        self._schedule = Schedule(
            [source.name for source in planned.sources],
            [source.unit_tokens for source in planned.sources],
            planned.blend._stages,
            planned.blend._tokens,
            start=mark.scheduled_at if mark and keeps_schedule else self._start,
        )
        self._taken_at_start = self._schedule.counts(self._start.units)
        self._passes = [Passes(each, planned.options, epoch, self._places.get(each.name)) for each in planned.sources]
        self._end = self._find_end()
        if mark is None:
            self._check_all_are_used()

    @property
    def end(self) -> int:
        return self._end

    def _find_end(self) -> int:
        """The run is rounded up to whole steps, unless its last would go over `max_passes`."""
        for round_up in (True, False):
            end = self._schedule.start.step + self._schedule.steps(self._units.in_a_step, round_up)
            end = max(self.first_step, end)
            excess = self._over_max_passes(end)
            if excess is None:
                return end
        raise Error(excess)

    def _over_max_passes(self, end: int) -> str | None:
        most = self._planned.blend._max_passes
        if most is None:
            return None
        for passes, units in zip(self._passes, self._taken(end), strict=True):
            needed = passes.passes_after(units)
            if units and needed > most:
                return f"Source {passes.source.name!r} would need {needed:,.3f} passes, over max_passes={most:g}."
        return None

    def _check_all_are_used(self) -> None:
        blend = self._planned.blend
        for source, units in zip(self._planned.sources, self._taken(self._end), strict=True):
            if not units and blend._has_weight(source.name):
                raise Error(
                    f"Source {source.name!r} would get none of the {blend._tokens:,} tokens. Raise its weight or "
                    "tokens=."
                )

    def _first_unit(self, step: int) -> int:
        """Of that step, in the whole run."""
        return self._start.units + (step - self.first_step) * self._units.in_a_step

    def _taken(self, step: int) -> list[int]:
        """Each source's units from the course's first step up to that one."""
        counts = self._schedule.counts(self._first_unit(step)) - self._taken_at_start
        return list(counts.tolist())

    def mark(self, step: int) -> BlendMark:
        places = dict(self._places)  # Sources that this blend lacks keep theirs, for when they come back.
        for passes, units in zip(self._passes, self._taken(step), strict=True):
            places[passes.source.name] = passes.place_after(units)
        unit = self._first_unit(step)
        now = RunPoint(step, unit, self._schedule.tokens(unit))
        planned = self._planned
        return BlendMark(planned.settings, self._schedule.start, now, dict(sorted(places.items())), planned.by)

    def ranges(self, step: int, read_lanes: range, stop: Stop) -> Generator[StepRange, None, None]:
        own_lanes = max(1, len(read_lanes))
        rows = self._units.rows
        most_steps = _RANGE_BATCHES // own_lanes if rows is None else _RANGE_ROWS // (own_lanes * rows)
        most_steps = max(1, min(most_steps, _RANGE_UNITS // self._units.in_a_step))
        latest_parts: dict[int, PassPart] = {}
        size = 1
        while step < self._end:
            steps = range(step, min(self._end, step + size))
            yield self._range(steps, latest_parts)
            step = steps.stop
            size = min(_GROWTH * size, most_steps)

    def _range(self, own_steps: range, latest_parts: dict[int, PassPart]) -> StepRange:
        """`latest_parts` has each source's last part so far, and is kept up."""
        parts = {}
        units_by_source = zip(self._taken(own_steps.start), self._taken(own_steps.stop), strict=True)
        for number, (first, stop) in enumerate(units_by_source):
            if first < stop:
                check_stop()
                parts[number] = list(self._passes[number].parts(first, stop, latest_parts.get(number)))
                latest_parts[number] = parts[number][-1]

        def draw(steps: range, lanes: range) -> Draw:
            units = self._units.of_lanes(self._first_unit(steps.start), len(steps), lanes)
            sources, numbers = self._schedule.whose(units)
            return self._units.draw(parts, sources, numbers - self._taken_at_start[sources], lanes)

        return StepRange(self._planned.blend._joined, own_steps, draw, ends_epoch=own_steps.stop == self._end)

    def losses(self) -> Counter[str]:
        return self._losses

    @cached_property
    def _losses(self) -> Counter[str]:
        """In one pass through each source."""
        losses: Counter[str] = Counter()
        for source in self._planned.sources:
            plan = source.plan
            losses.update(filtered(plan.whole, plan.settings.policy, plan.cutter))
        return losses

    def contents(self) -> Contents:
        sources = self._planned.sources
        shares = shares_of(sources, self._schedule, range(self._start.units, self._first_unit(self._end)))
        tokens = sum(share.tokens for share in shares)
        return Contents(tokens, positions_in(self, self._units, sources, self._taken(self._end), tokens), shares)
