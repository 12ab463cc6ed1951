"""What a blend's run holds. It may have billions of steps, so each unit counts as its source's do on average."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from ..._planning.measuring import planned_positions
from ..._planning.order import Order
from ..counting import contents_of, range_with
from ..feed import NO_LANES, Course
from ..ordered import OrderedSteps
from ..summary import SourceShare
from .schedule import Schedule
from .sources import PlannedSource
from .units import Units

_SAMPLED_STEPS = 64


def shares_of(sources: list[PlannedSource], schedule: Schedule, units: range) -> list[SourceShare]:
    """What each source gives in each stage, among these units of the run."""
    edges = np.clip([*(stage.first_unit for stage in schedule.stages), units.stop], units.start, units.stop)
    counts_at_edges = [schedule.counts(int(edge)) for edge in edges]
    shares = []
    for stage, (before, after) in zip(schedule.stages, pairwise(counts_at_edges), strict=True):
        as_given = sorted(zip(sources, (after - before).tolist(), strict=True), key=lambda pair: pair[0].origin)
        total = sum(count * source.unit_tokens for source, count in as_given)
        for source, count in as_given:
            if count:
                tokens = count * source.unit_tokens
                passes = count / len(source.plan)
                shares.append(SourceShare(stage.token, source.name, round(tokens), tokens / total, passes))
    return shares


def positions_in(course: Course, units: Units, sources: list[PlannedSource], taken: list[int], tokens: int) -> int:
    """The room for the course's `tokens`, where it has `taken` so many units of each source."""
    if units.rows and not sources[0].plan.form.packed:
        return _sampled_positions(course, units.lanes, tokens)
    used = [(source, count) for source, count in zip(sources, taken, strict=True) if count]
    return sum(count * _positions_in_a_pass(source) // len(source.plan) for source, count in used)


def _positions_in_a_pass(source: PlannedSource) -> int:
    plan = source.plan
    positions = planned_positions(plan)
    if positions is not None:
        return positions
    any_pass = OrderedSteps(source.source, Order(plan, key=1), 0, partial(plan.pieces, key=1))
    return contents_of(any_pass.ranges(0, NO_LANES), plan.settings.lanes).positions


def _sampled_positions(course: Course, lanes: int, tokens: int) -> int:
    """A fixed batch is padded to its longest row, from whichever source, so this goes by a sample of steps."""
    assert course.end is not None
    count = min(_SAMPLED_STEPS, course.end - course.first_step)
    sampled = []
    for step in map(int, np.linspace(course.first_step, course.end - 1, count)):
        step_range = range_with(course, step)
        assert step_range is not None
        sampled.append(replace(step_range, steps=range(step, step + 1)))
    contents = contents_of(sampled, lanes)
    return tokens * contents.positions // max(1, contents.tokens)
