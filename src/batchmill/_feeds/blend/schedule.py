"""Which source each unit of a run comes from."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..._errors import Error
from ..._kernels.codes import Ints
from ..._planning.dealing import Dealer
from ..marks import Outset
from .recipe import Stage

_MOST_UNITS = 1 << 60
_ROUNDING = 1e-9  # A run that is over a whole number of steps by no more than this share is not given another.


@dataclass(frozen=True)
class Phase:
    """The units from `start` on belong to the stage from that `token` on. `before` counts earlier ones by source."""

    start: int
    token: int
    dealer: Dealer
    before: Ints


class Schedule:
    """The rest of a run, from its `outset` to `tokens`. Sources go by their places in `names`.

    Units are dealt by their numbers in the whole run, so a schedule that is made anew with the same shares goes on
    just as the old one would have.
    """

    def __init__(
        self, names: Sequence[str], unit_tokens: Sequence[float], stages: Sequence[Stage], tokens: int, outset: Outset
    ) -> None:
        self.outset, self._unit_tokens, self.phases = outset, unit_tokens, list[Phase]()
        self._units, before = 0.0, np.zeros(len(names), np.int64)
        for stage, end in zip(stages, [*(stage.start for stage in stages[1:]), tokens], strict=True):
            if (span := min(end, tokens) - max(stage.start, outset.tokens)) <= 0:
                continue
            rates = [
                (share := stage.shares.get(name, 0)) and share / each
                for name, each in zip(names, unit_tokens, strict=True)
            ]
            start = outset.units + round(self._units)
            self.phases.append(Phase(start, stage.start, Dealer(rates), self.counts(start) if self.phases else before))
            self._units += span * math.fsum(rates)
            if self._units > _MOST_UNITS:
                raise Error(f"tokens={tokens:,} makes more than {_MOST_UNITS:,} rows or batches, which is the limit.")
        self._none = before

    def steps(self, units_a_step: int, round_up: bool) -> int:
        """The steps that are left."""
        steps = self._units / units_a_step
        return math.ceil(steps * (1 - _ROUNDING)) if round_up else math.floor(steps * (1 + _ROUNDING))

    def counts(self, unit: int) -> Ints:
        """Each source's units from the outset up to that one."""
        phase = next((phase for phase in reversed(self.phases) if phase.start <= unit), None)
        return (
            self._none if phase is None else phase.before + phase.dealer.counts(unit) - phase.dealer.counts(phase.start)
        )

    def tokens(self, unit: int) -> int:
        """The run's tokens before that unit, if each has as many as its source's do on average."""
        sums = (count * each for count, each in zip(self.counts(unit).tolist(), self._unit_tokens, strict=True))
        return self.outset.tokens + round(math.fsum(sums))

    def whose(self, units: Ints) -> tuple[Ints, Ints]:
        """For ascending units, each one's source, and that source's units from the outset up to it."""
        sources, numbers = np.empty_like(units), np.empty_like(units)
        edges = [*units.searchsorted([phase.start for phase in self.phases]).tolist(), len(units)]
        for phase, low, high in zip(self.phases, edges, edges[1:], strict=False):
            if low < high:
                sources[low:high], turns = phase.dealer.whose(units[low:high])
                numbers[low:high] = turns + (phase.before - phase.dealer.counts(phase.start))[sources[low:high]]
        return sources, numbers
