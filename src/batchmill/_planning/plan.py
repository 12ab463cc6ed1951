"""A plan: the steps of every epoch, or of the rest of one."""

from __future__ import annotations

from dataclasses import MISSING, dataclass, replace

import numpy as np

from .._digest import digest
from .._errors import one_of
from .._kernels.codes import Ints
from .._schema import Feature, fixed_length
from .._threads import cached_property
from .cells import Cells, make_cells
from .census import Census, chunks
from .grouping import Grouping
from .policy import Form, Policy
from .steps import Steps, cut


@dataclass(frozen=True)
class Settings:
    """What decides a plan, apart from the data."""

    policy: Policy
    ranks: int = 1
    remainder: str = "keep"

    def __post_init__(self) -> None:
        one_of("remainder", self.remainder, ("keep", "drop", "pad"))

    def key(self) -> str:
        """Stands for the settings in saved states. Defaults are left out, so that a policy can gain options."""
        kind = type(self.policy)
        chosen = {name: value for name, value in vars(self.policy).items() if value != getattr(kind, name, MISSING)}
        return digest([kind.__name__, chosen, self.ranks, self.remainder])


@dataclass(frozen=True)
class Plan:
    """The steps that take each cell's examples from its cursor on.

    If it is `open_ended`, more examples are to come, so those that do not fill a step are left for later.
    """

    census: Census
    settings: Settings
    cells: Cells
    cursors: Ints
    open_ended: bool = False

    @staticmethod
    def of(census: Census, settings: Settings, open_ended: bool = False) -> Plan:
        cells = make_cells(census, settings.policy._grouping(census).reduced(census))
        return Plan(census, settings, cells, np.zeros(len(cells), np.int64), open_ended)

    def rest(self, cells: Cells, cursors: Ints) -> Plan:
        unchanged = cells is self.cells and np.array_equal(cursors, self.cursors)
        return self if unchanged else replace(self, cells=cells, cursors=cursors)

    @cached_property
    def form(self) -> Form:
        return self.settings.policy._form(self.census, self.cells)

    @cached_property
    def steps(self) -> Steps:
        return cut(self.form, self.cells, self.cursors, self.settings.ranks)

    @cached_property
    def short(self) -> np.typing.NDArray[np.bool_]:
        """Which steps have fewer rows than they could."""
        return self.steps.used < self.form.rows[self.steps.lead] * self.settings.ranks

    @cached_property
    def segments(self) -> int:
        """The most examples in one packed row."""
        return int(np.diff(self.steps.unit_edges).max(initial=1))

    @property
    def always_full(self) -> bool:
        return self.form.always_full or self.settings.remainder != "keep"

    @property
    def omits_short_steps(self) -> bool:
        return self.open_ended or self.settings.remainder == "drop"

    def rows(self, leads: Ints, used: Ints) -> Ints:
        """The rows of batches that have examples in `used` of them. The rest are filler."""
        multiple = self.form.row_multiple
        return self.form.rows[leads] if self.always_full else np.maximum(1, -(-used // multiple)) * multiple

    def widths(self, name: str | None, feature: Feature, leads: Ints) -> Ints:
        """A feature's steps in a row, for steps that start in these cells. -1 means that its examples decide."""
        if name in self.form.widths:
            return self.form.widths[name][leads]
        if (length := fixed_length(feature)) is None:
            return np.full(len(leads), -1)
        width = length * self.segments if self.form.packed else min(length, self.form.limits.get(name or "", length))
        return np.full(len(leads), width)

    def __len__(self) -> int:
        return len(self.steps) - (int(self.short.sum()) if self.omits_short_steps else 0)


def count_filtered(census: Census, grouping: Grouping, limits: dict[str, int]) -> dict[str, int]:
    """How many examples are too short or too long to be used, and how many of the rest are cut to `limits`."""
    counts = {"dropped_too_short": 0, "dropped_too_long": 0, "truncated": 0}
    if not grouping.filters and not limits:
        return counts
    for part in chunks(census.count):
        short, long = grouping.drops(census, part)
        over = np.zeros_like(short)
        for name, limit in limits.items():
            over |= census.lengths(name)[part] > np.int64(limit)
        for reason, which in zip(counts, (short, long, over & ~short & ~long), strict=True):
            counts[reason] += int(np.count_nonzero(which))
    return counts
