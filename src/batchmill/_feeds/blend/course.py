"""A blend's run, or the rest of it from where it was resumed."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from functools import partial

from ..._errors import Error
from ..._planning.draw import Draw
from ..._threads import Stop, cached_property, check_stop
from ..feed import Course, FeedOptions, StepRange
from ..marks import BlendMark, RunPoint, SourcePlace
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
_STEPS_AT_HAND = 64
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


@dataclass(frozen=True)
class Start:
    """Where a course begins, as in a `BlendMark`. The sources' `places` can take long to find, so they come on demand.

    `passes` estimates how many each source has had, by name.
    """

    settings: str
    scheduled_at: RunPoint
    now: RunPoint
    places: Callable[[], dict[str, SourcePlace]]
    passes: dict[str, float]


class BlendCourse(Course):
    """Under the settings of its start it keeps to their schedule. Under others it makes one from there on."""

    def __init__(self, planned: PlannedBlend, epoch: int, start: Start) -> None:
        self._planned = planned
        self._epoch = epoch
        self._units = planned.units
        self._start = start
        self.first_step = start.now.step
        self._schedule = Schedule(
            [source.name for source in planned.sources],
            [source.unit_tokens for source in planned.sources],
            planned.blend._stages,
            planned.blend._tokens,
            start=start.scheduled_at if start.settings == planned.settings else start.now,
        )
        self._taken_at_start = self._schedule.counts(start.now.units)
        self._end = self._find_end()

    @staticmethod
    def from_the_start(planned: PlannedBlend, epoch: int) -> BlendCourse:
        course = BlendCourse(planned, epoch, Start(planned.settings, RunPoint(), RunPoint(), dict, {}))
        course._check_all_are_used()
        return course

    @staticmethod
    def from_mark(planned: PlannedBlend, epoch: int, mark: BlendMark) -> BlendCourse:
        """Each source's place is checked at once."""
        passes = [Passes(each, planned.options, epoch, mark.sources.get(each.name)) for each in planned.sources]
        so_far = {each.source.name: each.passes_after(0) for each in passes}
        course = BlendCourse(
            planned, epoch, Start(mark.settings, mark.scheduled_at, mark.now, mark.sources.copy, so_far)
        )
        course._passes = passes
        return course

    @cached_property
    def _places(self) -> dict[str, SourcePlace]:
        return self._start.places()

    @cached_property
    def _passes(self) -> list[Passes]:
        options = self._planned.options
        return [Passes(each, options, self._epoch, self._places.get(each.name)) for each in self._planned.sources]

    @property
    def end(self) -> int:
        return self._end

    def _find_end(self) -> int:
        """The run is rounded up to whole steps, unless its last would go over `max_passes`.

        With pools the passes are estimates, which must not decide the number of steps.
        """
        rounded_up, rounded_down = (
            max(self.first_step, self._schedule.start.step + self._schedule.steps(self._units.in_a_step, round_up))
            for round_up in (True, False)
        )
        if self._over_max_passes(rounded_up) is None:
            return rounded_up
        excess = self._over_max_passes(rounded_down)
        if excess is not None:
            raise Error(excess)
        return rounded_down if self._planned.blend._pool is None else rounded_up

    def _over_max_passes(self, end: int) -> str | None:
        most = self._planned.blend._max_passes
        if most is None:
            return None
        taken = self._taken(end)
        if self._planned.blend._pool is None:
            needed = [passes.passes_after(units) for passes, units in zip(self._passes, taken, strict=True)]
        else:
            needed = list(self._estimated_passes(end).values())
        for source, units, passes in zip(self._planned.sources, taken, needed, strict=True):
            if units and passes > most:
                return f"Source {source.name!r} would need {passes:,.3f} passes, over max_passes={most:g}."
        return None

    def _estimated_passes(self, step: int) -> dict[str, float]:
        """Each source's, from the run's beginning up to that step."""
        return {
            source.name: self._start.passes.get(source.name, 0) + units / max(1, source.averages.units)
            for source, units in zip(self._planned.sources, self._taken(step), strict=True)
        }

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
        return self._start.now.units + (step - self.first_step) * self._units.in_a_step

    def _taken(self, step: int) -> list[int]:
        """Each source's units from the course's first step up to that one."""
        counts = self._schedule.counts(self._first_unit(step)) - self._taken_at_start
        return list(counts.tolist())

    def tokens_before(self, step: int) -> int:
        return self._schedule.tokens(self._first_unit(step))

    def _places_at(self, step: int) -> dict[str, SourcePlace]:
        places = dict(self._places)  # Sources that this blend lacks keep theirs, for when they come back.
        for passes, units in zip(self._passes, self._taken(step), strict=True):
            places[passes.source.name] = passes.place_after(units)
        return dict(sorted(places.items()))

    def start_at(self, step: int) -> Start:
        now = RunPoint(step, self._first_unit(step), self.tokens_before(step))
        places = partial(self._places_at, step)
        return Start(self._planned.settings, self._schedule.start, now, places, self._estimated_passes(step))

    def mark(self, step: int) -> BlendMark:
        start = self.start_at(step)
        return BlendMark(start.settings, start.scheduled_at, start.now, start.places(), self._planned.by)

    def steps_to_search(self, example: int) -> Iterator[range]:
        return self.steps_with(example, self._end)

    def steps_with(self, example: int, stop: int) -> Iterator[range]:
        """Each of the steps before `stop` that has a piece of the example, as a run of one."""
        sources = self._planned.sources
        number = next(n for n, each in enumerate(sources) if each.first <= example < each.first + len(each.source))
        steps = range(self.first_step, stop)
        latest = None
        for unit in self._passes[number].units_with(example - sources[number].first, self._taken(stop)[number]):
            step = steps[bisect_right(steps, unit, key=lambda step: self._taken(step)[number]) - 1]
            if step != latest:
                yield range(step, step + 1)
            latest = step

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

        planned = self._planned
        turning_key = None if planned.blend._pool is None else planned.options.chance_key(self._epoch, "lanes")

        def draw(steps: range, lanes: range) -> Draw:
            units = self._units.of_lanes(self._first_unit(steps.start), len(steps), lanes, turning_key)
            sources, numbers = self._schedule.whose(units)
            return self._units.draw(parts, sources, numbers - self._taken_at_start[sources], lanes)

        return StepRange(planned.blend._joined, own_steps, self._units.lanes, draw, own_steps.stop == self._end)

    def losses(self) -> Counter[str]:
        return self._losses

    @cached_property
    def _losses(self) -> Counter[str]:
        """In one pass through each source."""
        losses: Counter[str] = Counter()
        for source in self._planned.sources:
            losses.update(source.averages.losses)
        return losses

    def contents(self) -> Contents:
        return self.contents_before(self._end)

    def contents_before(self, stop: int) -> Contents:
        sources = self._planned.sources
        shares = shares_of(sources, self._schedule, range(self._start.now.units, self._first_unit(stop)))
        tokens = sum(share.tokens for share in shares)
        steps = range(self.first_step, stop)
        if self._planned.blend._pool is not None:  # Later steps would take planning all the pools before them.
            steps = steps[:_STEPS_AT_HAND]
        positions = positions_in(self, steps, self._units, sources, self._taken(stop), tokens)
        unfinished = {name: passes for name, passes in self._estimated_passes(stop).items() if 0 < passes < 1}
        return Contents(tokens, positions, shares, unfinished=unfinished)
