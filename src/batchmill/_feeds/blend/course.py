"""A blend's run, or the rest of it from where it was resumed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..._errors import Error
from ..._kernels.codes import Table
from ..._planning.draw import Draw
from ..._planning.measuring import Measure, filtered, measured, planned_positions
from ..._planning.order import Order
from ..._planning.policies import Pack
from ..._schema import fixed_length
from ..._sources.source import damage_in
from ..._storage.fileset import open_together
from ..._threads import Stop, cached_property, check_stop
from ..feed import NO_COUNTS, FeedOptions, Lineup, step_totals
from ..marks import BlendMark, Outset
from ..piecemeal import ahead
from ..summary import SourceShare, Summary
from .assembling import Assembly
from .passes import Ingredient, Passes, Supply
from .recipe import Blend
from .schedule import Schedule

_LINEUP_ROWS = 1 << 13  # of a rank's own. Each source in a lineup costs some Python, so they should not be fewer.
_LINEUP_UNITS = 1 << 17  # of all lanes
_SAMPLED_STEPS = 64
_GROWTH = 4  # The first lineups are short, so that the first batch comes soon.


@dataclass(frozen=True)
class PlannedBlend:
    """All that a course is made from. The `ingredients` are in the order of their names."""

    blend: Blend
    options: FeedOptions
    ingredients: list[Ingredient]
    assembly: Assembly
    measure: Measure
    digest: str

    @cached_property
    def implied_feature(self) -> str | None:
        """The feature that a state has counted if it names none. Under `Pack`, that is the first in the alphabet."""
        policy = self.options.settings.policy
        if isinstance(policy, Pack) and isinstance(policy.length, Mapping):
            policy = replace(policy, length=dict(sorted(policy.length.items())))
        return policy._counted(replace(self.measure.census, counted=None))


class BlendCourse:
    """Under the settings of its mark it keeps to their schedule. Under others it makes one from there on."""

    def __init__(self, planned: PlannedBlend, epoch: int, step: int, mark: BlendMark | None) -> None:
        blend, ingredients, self._assembly = planned.blend, planned.ingredients, planned.assembly
        self._planned, self._places = planned, mark.sources if mark else {}
        self._start = mark.now if mark else Outset()
        self.first_step, outset = (
            self._start.step,
            mark.outset if mark and mark.settings == planned.digest else self._start,
        )
        if self.first_step != step:
            raise ValueError("the step and the mark disagree")
        names, unit_tokens = [each.name for each in ingredients], [each.unit_tokens for each in ingredients]
        self._schedule = Schedule(names, unit_tokens, blend._stages, blend._tokens, outset)
        self._before = self._schedule.counts(self._start.units)
        self._passes = [Passes(each, planned.options, epoch, self._places.get(each.name)) for each in ingredients]
        for round_up in (True, False):  # A last step that would go over max_passes is left out.
            self._steps = max(step, outset.step + self._schedule.steps(self._assembly.units_a_step, round_up))
            if not (excess := self._over_max_passes()):
                break
        else:
            raise Error(excess)
        if mark is None:
            self._check_all_are_used()

    def __len__(self) -> int:
        return self._steps

    def _unit(self, step: int) -> int:
        return self._start.units + (step - self.first_step) * self._assembly.units_a_step

    def _taken(self, step: int) -> list[int]:
        """Each source's units from the first step up to that one."""
        return list((self._schedule.counts(self._unit(step)) - self._before).tolist())

    def _over_max_passes(self) -> str | None:
        most = self._planned.blend._max_passes
        for passes, units in zip(self._passes, self._taken(self._steps), strict=True):
            if most is not None and units and (needed := passes.passes_after(units)) > most:
                return f"Source {passes.ingredient.name!r} would need {needed:,.3f} passes, over max_passes={most:g}."
        return None

    def _check_all_are_used(self) -> None:
        blend = self._planned.blend
        for each, units in zip(self._planned.ingredients, self._taken(self._steps), strict=True):
            if not units and any(stage.shares.get(each.name) for stage in blend._stages):
                raise Error(
                    f"Source {each.name!r} would get none of the {blend._tokens:,} tokens. Raise its weight or tokens=."
                )

    def mark(self, step: int) -> BlendMark:
        """Sources that this blend lacks keep their places, for when they come back."""
        pairs = zip(self._passes, self._taken(step), strict=True)
        places = self._places | {passes.ingredient.name: passes.place_after(units) for passes, units in pairs}
        now = Outset(step, self._unit(step), self._schedule.tokens(self._unit(step)))
        counted = self._planned.measure.name
        by = None if counted == self._planned.implied_feature else counted
        return BlendMark(self._planned.digest, self._schedule.outset, now, dict(sorted(places.items())), by)

    def _supplies(self, start: int, stop: int, latest: dict[int, Supply]) -> dict[int, list[Supply]]:
        """The units of these steps, by source. `latest` has each source's last supply so far, and is kept up."""
        supplies = {}
        for number, (low, high) in enumerate(zip(self._taken(start), self._taken(stop), strict=True)):
            if low < high:
                check_stop()
                supplies[number] = list(self._passes[number].supplies(low, high, latest.get(number)))
                latest[number] = supplies[number][-1]
        return supplies

    def _draw(self, supplies: dict[int, list[Supply]], start: int, stop: int, lanes: range) -> Draw:
        sources, numbers = self._schedule.whose(self._assembly.units(self._unit(start), stop - start, lanes))
        return self._assembly.draw(supplies, sources, numbers - self._before[sources], lanes)

    def _totals(self, supplies: dict[int, list[Supply]], start: int, stop: int) -> Table:
        lanes = self._assembly.lanes
        return step_totals(self._planned.measure, self._draw(supplies, start, stop, range(lanes)), lanes)

    def locate(self, step: int) -> tuple[Measure, Draw]:
        supplies = self._supplies(step, step + 1, {})
        return self._planned.measure, self._draw(supplies, step, step + 1, range(self._assembly.lanes))

    def lineups(self, step: int, lanes: range, stop: Stop) -> Iterator[Lineup]:
        open_together(files.file_set for files in self._planned.blend._joined.files())
        with closing(ahead(self._lineups(step, lanes), self._planned.options.background)) as lineups:
            yield from lineups

    def _lineups(self, start: int, lanes: range) -> Iterator[Lineup]:
        joined, latest, size = self._planned.blend._joined, dict[int, Supply](), 1
        while start < self._steps:
            stop = min(self._steps, start + size)
            supplies = self._supplies(start, stop, latest)
            draw = self._draw(supplies, start, stop, lanes)
            outlines = draw.outlines
            widest = {
                n: outlines.widths_of(n, f) for n, f in joined.schema.items() if n in outlines.widths or fixed_length(f)
            }
            widest = {name: widths for name, widths in widest.items() if widths.min() >= 0}
            totals = partial(self._totals, supplies)
            yield Lineup(joined, start, outlines, widest, partial(_part, draw), totals, ends_epoch=stop == self._steps)
            most = min(_LINEUP_ROWS * size // int(outlines.rows.sum()), _LINEUP_UNITS // self._assembly.units_a_step)
            start, size = stop, max(1, min(_GROWTH * size, most if self._assembly.rows else _GROWTH**2 * most))

    def counts(self) -> dict[str, int]:
        return dict(self._counts) | damage_in(self._planned.blend._joined)

    @cached_property
    def _counts(self) -> Counter[str]:
        """In one pass through each source."""
        counts = Counter(NO_COUNTS)
        for plan in (each.plan for each in self._planned.ingredients):
            counts.update(filtered(plan.whole, plan.settings.policy, plan.cutter))
        return counts

    def summary(self) -> Summary:
        """From the first step on. Each unit counts as its source's do on average."""
        ingredients, phases, shares = self._planned.ingredients, self._schedule.phases, []
        first, last = self._unit(self.first_step), self._unit(self._steps)
        edges = [self._schedule.counts(min(last, max(first, unit))) for unit in (*(p.start for p in phases), last)]
        for phase, before, after in zip(phases, edges, edges[1:], strict=False):
            own = sorted(zip(ingredients, (after - before).tolist(), strict=True), key=lambda pair: pair[0].origin)
            total = sum(units * each.unit_tokens for each, units in own)
            shares += [
                SourceShare(
                    phase.token,
                    each.name,
                    round(tokens := units * each.unit_tokens),
                    tokens / total,
                    units / len(each.plan),
                )
                for each, units in own
                if units
            ]
        tokens, name = sum(share.tokens for share in shares), self._planned.measure.name
        if self._assembly.rows and not self._assembly.form.packed:
            positions = self._sampled_positions(tokens)
        else:
            taken = [pair for pair in zip(ingredients, self._taken(self._steps), strict=True) if pair[1]]
            positions = sum(units * planned_positions(Order(each.plan, 1)) // len(each.plan) for each, units in taken)
        return Summary(
            self._steps - self.first_step, self._assembly.lanes, name, tokens, positions, self.counts(), shares
        )

    def _sampled_positions(self, tokens: int) -> int:
        """A fixed batch is padded to its longest row, from whichever source, so this goes by a sample of steps."""
        steps = np.linspace(self.first_step, self._steps - 1, min(_SAMPLED_STEPS, self._steps - self.first_step))
        found, room = measured(self._planned.measure, (self.locate(int(step))[1] for step in steps))
        return tokens * room // max(1, found)


def _part(draw: Draw, start: int, stop: int) -> Draw:
    return draw[start:stop]
