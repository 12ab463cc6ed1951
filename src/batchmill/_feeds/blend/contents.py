"""What a blend's run holds. It may have billions of steps, so each unit counts as its source's do on average."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from ..._planning.measuring import filtered, planned_positions, planned_tokens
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
                passes = count / source.averages.units
                shares.append(SourceShare(stage.token, source.name, round(tokens), tokens / total, passes))
    return shares


def positions_in(
    course: Course, steps: range, units: Units, sources: list[PlannedSource], taken: list[int], tokens: int
) -> int:
    """The room for the `tokens` in these steps of the course, which have `taken` so many units of each source."""
    if units.rows and not sources[0].plan.form.packed:
        return _sampled_positions(course, steps, tokens)
    used = [(source, count) for source, count in zip(sources, taken, strict=True) if count]
    return sum(_positions_of(source, count) for source, count in used)


def _positions_of(source: PlannedSource, units: int) -> int:
    """They are taken to be as full as those of its first pool."""
    plan = source.plan
    positions = planned_positions(plan)
    if positions is None:
        pieces = partial(source.first_pool.pieces, chance_key=1)
        any_order = OrderedSteps(source.source, Order(plan, key=1), 0, pieces)
        positions = contents_of(any_order.ranges(0, NO_LANES)).positions
    if source.pools is None or (plan.form.packed and len(plan)):
        return units * positions // len(plan)
    tokens = planned_tokens(plan, filtered(plan.whole, plan.settings.policy, plan.cutter))
    return round(units * source.unit_tokens * max(1, positions) / max(1, tokens))


def _sampled_positions(course: Course, steps: range, tokens: int) -> int:
    """A fixed batch is padded to its longest row, from whichever source, so this goes by a sample of steps."""
    sampled = []
    for step in map(int, np.linspace(steps.start, steps.stop - 1, min(_SAMPLED_STEPS, len(steps)))):
        step_range = range_with(course, step)
        assert step_range is not None
        sampled.append(replace(step_range, steps=range(step, step + 1)))
    contents = contents_of(sampled)
    return tokens * contents.positions // max(1, contents.tokens)
