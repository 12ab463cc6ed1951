"""Which source each unit of a run comes from."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..._errors import Error
from ..._kernels.codes import Ints
from ..._planning.interleaving import Interleaver
from ..marks import RunPoint
from .recipe import Stage

_MOST_UNITS = 1 << 60
_ROUNDING = 1e-9  # A run that is over a whole number of steps by no more than this share is not given another.


@dataclass(frozen=True)
class StageUnits:
    """The run's units from `first_unit` on are of the stage that starts at `token`.

    `before` counts each source's units in the earlier stages of the schedule.
    """

    first_unit: int
    token: int
    interleaver: Interleaver
    before: Ints

    @property
    def shift(self) -> Ints:
        """For each source, what to add to the interleaver's count of its turns to get the schedule's."""
        return self.before - self.interleaver.counts(self.first_unit)


class Schedule:
    """The rest of a run, from the point `start` to `tokens`. Sources go by their places in `names`.

    A share of tokens becomes a share of units by the source's `unit_tokens`. Units are interleaved by their numbers in
    the whole run, so a schedule that is made anew with the same shares goes on just as the old one would have.
    """

    def __init__(
        self, names: Sequence[str], unit_tokens: Sequence[float], stages: Sequence[Stage], tokens: int, start: RunPoint
    ) -> None:
        self.start = start
        self.stages: list[StageUnits] = []
        self._unit_tokens = unit_tokens
        self._units = 0.0
        ends = [*(stage.start for stage in stages[1:]), tokens]
        for stage, end in zip(stages, ends, strict=True):
            tokens_left = min(end, tokens) - max(stage.start, start.tokens)
            if tokens_left <= 0:
                continue
            units_a_token = []
            for name, own_unit_tokens in zip(names, unit_tokens, strict=True):
                share = stage.shares.get(name, 0)
                units_a_token.append(share / own_unit_tokens if share else 0)
            first_unit = start.units + round(self._units)
            self.stages.append(StageUnits(first_unit, stage.start, Interleaver(units_a_token), self.counts(first_unit)))
            self._units += tokens_left * math.fsum(units_a_token)
            if self._units > _MOST_UNITS:
                raise Error(f"tokens={tokens:,} makes more than {_MOST_UNITS:,} rows or batches, which is the limit.")

    def steps(self, units_a_step: int, round_up: bool) -> int:
        """Those from its start to the run's end."""
        steps = self._units / units_a_step
        if round_up:
            return math.ceil(steps * (1 - _ROUNDING))
        return math.floor(steps * (1 + _ROUNDING))

    def counts(self, unit: int) -> Ints:
        """Each source's units from the schedule's start up to that unit of the run."""
        for stage in reversed(self.stages):
            if stage.first_unit <= unit:
                return stage.shift + stage.interleaver.counts(unit)
        return np.zeros(len(self._unit_tokens), np.int64)

    def tokens(self, unit: int) -> int:
        """The run's tokens before that unit, if each has as many as its source's do on average."""
        by_source = zip(self.counts(unit).tolist(), self._unit_tokens, strict=True)
        return self.start.tokens + round(math.fsum(count * tokens for count, tokens in by_source))

    def whose(self, units: Ints) -> tuple[Ints, Ints]:
        """For units of the run, each one's source, and that source's units from the start up to it."""
        sources = np.empty_like(units)
        numbers = np.empty_like(units)
        stage_of = np.searchsorted([stage.first_unit for stage in self.stages], units, "right") - 1
        for number in np.flatnonzero(np.bincount(stage_of)):
            stage = self.stages[number]
            is_own = stage_of == number
            own_sources, turns = stage.interleaver.whose(units[is_own])
            sources[is_own] = own_sources
            numbers[is_own] = turns + stage.shift[own_sources]
        return sources, numbers
