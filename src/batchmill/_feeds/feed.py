"""What a loader needs of a feed.

A step has a batch for each lane, and a rank takes a run of the lanes. A feed knows nothing of ranks: it is asked for
the batches of some lanes, from some step on.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

from .._kernels.codes import Ints
from .._planning.draw import Draw, Outlines
from .._planning.keys import key_of
from .._planning.plan import Settings, Shapes
from .._planning.policy import Form
from .._sources.source import Source
from .._threads import Stop
from .marks import Mark

NO_COUNTS = dict.fromkeys(
    ("dropped_too_short", "dropped_too_long", "truncated", "dropped_remainder", "damaged_records", "damaged_bytes"), 0
)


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


@dataclass(frozen=True)
class Lineup:
    """The batches of some lanes in the steps from `first_step` on, step by step, ready to be drawn.

    `draw(start, stop)` gives those batches, counted from the lineup's first. `widest` is as `Plan.widest` gives it.
    """

    source: Source
    first_step: int
    outlines: Outlines
    widest: dict[str, Ints]
    draw: Callable[[int, int], Draw]
    ends_epoch: bool
    lease: object = None  # The lineup's files stay staged while this lives.


class Course(Protocol):
    """One epoch of a feed, or the rest of one from where it was resumed."""

    def lineups(self, step: int, lanes: range, stop: Stop) -> Iterator[Lineup]:
        """From that step on. Threads take turns at the iterator, which should give up once `stop` is set."""

    def mark(self, step: int) -> Mark:
        """What `Feed.course` needs to go on after that many steps."""

    def counts(self) -> dict[str, int]:
        """The examples that the epoch leaves out or cuts, over all lanes, by reason."""


class Feed(Protocol):
    def __len__(self) -> int:
        """The steps in an epoch."""

    def fingerprint(self) -> str: ...

    def preview(self) -> tuple[Source, Form] | None:
        """What batches will be made from, if that is known before reading, so that options are checked early."""

    def shapes(self) -> Shapes | None: ...

    def course(self, epoch: int, step: int = 0, mark: Mark | None = None) -> Course:
        """An epoch. With a `mark` that was made at `step`, only the steps from there on are sure to be in it."""
