"""What a loader needs of a feed.

A step has a batch for each lane, and a rank takes a run of the lanes. A feed knows nothing of ranks: it is asked for
the batches of some lanes, from some step on.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from .._kernels.codes import Ints, Table
from .._planning.draw import Draw, Outlines
from .._planning.keys import chance_key, key_of
from .._planning.measuring import LOSSES, Measure
from .._planning.plan import Settings, Shapes
from .._planning.policy import Form
from .._planning.stretch import Stretch
from .._sources.source import Purpose, Source
from .._threads import Stop
from .marks import Mark
from .summary import Summary

NO_COUNTS = dict.fromkeys((*LOSSES, "damaged_records", "damaged_bytes"), 0)


@dataclass(frozen=True)
class FeedOptions:
    """With `background`, a feed may prepare what comes next on a thread of its own."""

    settings: Settings
    seed: int
    shuffle: bool
    background: bool

    def key(self, *parts: int | str) -> int:
        """The key of a shuffle, or 0 for none."""
        return key_of(self.seed, *parts) if self.shuffle else 0

    def chance_key(self, *parts: int | str) -> int:
        return chance_key(self.seed, *parts)


@dataclass(frozen=True)
class Lineup:
    """The batches of some lanes in the steps from `first_step` on, step by step, ready to be drawn.

    `draw(start, stop)` gives those batches, counted from the lineup's first. `widest` is as `Plan.widest` gives it.
    `totals(start, stop)` has a row for each of those steps of the epoch: its tokens and its examples, over all lanes.
    """

    source: Source
    first_step: int
    outlines: Outlines
    widest: dict[str, Ints]
    draw: Callable[[int, int], Draw]
    totals: Callable[[int, int], Table]
    ends_epoch: bool
    lease: object = None  # The lineup's files stay staged while this lives.


class Course(Protocol):
    """One epoch of a feed, or the rest of one from where it was resumed."""

    @property
    def first_step(self) -> int: ...

    def __len__(self) -> int:
        """The number of the step after its last."""

    def lineups(self, step: int, lanes: range, stop: Stop) -> Iterator[Lineup]:
        """From that step on. Threads take turns at the iterator, which should give up once `stop` is set."""

    def locate(self, step: int) -> tuple[Measure, Draw]:
        """All the batches of one step. Only a generator has to read for this."""

    def summary(self) -> Summary: ...

    def mark(self, step: int) -> Mark:
        """What `Feed.course` needs to go on after that many steps."""

    def counts(self) -> dict[str, int]:
        """The examples that the epoch leaves out or cuts, over all lanes, by reason."""


class Feed(Protocol):
    @property
    def settings(self) -> str:
        """A digest of all that decides its steps, beside the data and the seed."""

    @property
    def is_one_run(self) -> bool:
        """Whether an epoch is a whole run, which a state may take up again at its end to make it longer."""

    def __len__(self) -> int:
        """The steps in an epoch."""

    def fingerprint(self, purpose: Purpose = "state") -> str: ...

    def preview(self) -> tuple[Source, Form] | None:
        """What batches will be made from, if that is known before reading, so that options are checked early."""

    def shapes(self) -> Shapes | None: ...

    def course(self, epoch: int, step: int = 0, mark: Mark | None = None) -> Course:
        """An epoch. With a `mark` that was made at `step`, only the steps from there on are sure to be in it."""


def step_totals(measure: Measure, draw: Draw, lanes: int) -> Table:
    """The tokens and the examples in each of the whole steps that a draw holds."""
    by_batch = np.stack([measure.by_batch(draw), np.diff(draw.bounds)], axis=1)
    return by_batch.reshape(-1, lanes, 2).sum(axis=1)  # type: ignore[no-any-return]


def lineup_of(
    source: Source,
    stretch: Stretch,
    first_step: int,
    lanes: range,
    finished: Callable[[Draw], Draw],
    measure: Measure,
    ends_epoch: bool,
) -> Lineup:
    """Some lanes of a stretch. `finished` turns a draw of its cells' members into one of the source's examples."""
    plan, batches = stretch.plan, stretch.batches(lanes)

    def totals(start: int, stop: int) -> Table:
        own = stretch.batches(range(plan.settings.lanes), slice(start - first_step, stop - first_step))
        return step_totals(measure, finished(stretch.draw(own)), plan.settings.lanes)

    def draw(start: int, stop: int) -> Draw:
        return finished(stretch.draw(batches[start:stop]))

    outlines = plan.outlines(batches.lead, batches.used)
    return Lineup(source, first_step, outlines, plan.widest(batches.lead), draw, totals, ends_epoch)
