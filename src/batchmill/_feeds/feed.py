"""What a loader needs of a feed. A feed only draws: it says which examples are in which batch of which step.

A step has a batch for each lane, and a rank takes some of the lanes. A feed knows nothing of ranks, and holds no
position. All that follows from its draws, such as a step's tokens, is worked out once for all feeds, in `counting`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from .._planning.draw import Draw
from .._planning.keys import chance_key, key_of
from .._planning.plan import ShapeList
from .._planning.policy import Form, Settings
from .._sources.source import Purpose, Source
from .._threads import Stop
from .marks import Mark
from .summary import Contents

NO_LANES = range(0)


@dataclass(frozen=True)
class FeedOptions:
    """The loader's options that decide its steps.

    Attributes:
        background: Whether a feed may prepare what comes next on a thread of its own.
        later: For a blend on a schedule, the settings that follow, each with its first token.
    """

    settings: Settings
    seed: int
    shuffle: bool
    background: bool
    balance: int | None = None
    later: tuple[tuple[int, Settings], ...] = ()

    @property
    def all_settings(self) -> list[Settings]:
        """Of every stage."""
        return [self.settings, *(settings for _, settings in self.later)]

    def key(self, *parts: int | str) -> int:
        """The key of a shuffle, or 0 for none."""
        return key_of(self.seed, *parts) if self.shuffle else 0

    def chance_key(self, *parts: int | str) -> int:
        return chance_key(self.seed, *parts)


@dataclass(frozen=True)
class StepRange:
    """Some `steps` in a row, all from one `source` and with so many `lanes`. Any thread may draw from it.

    Attributes:
        draw: Given some of its steps and some lanes, it returns their batches, step by step.
        ends_epoch: Whether no step follows.
        lease: The files of the lanes that are being read stay staged while this lives.
    """

    source: Source
    steps: range
    lanes: int
    draw: Callable[[range, range], Draw]
    ends_epoch: bool
    lease: object = None


class Span(NamedTuple):
    """Steps in a row that each have so many lanes."""

    steps: range
    lanes: int


class Course(ABC):
    """One epoch of a feed, or the rest of one from the `first_step` at which it was resumed."""

    first_step = 0
    is_streamed = False  # whether its examples arrive part by part, as from a generator or in windows

    @property
    @abstractmethod
    def end(self) -> int | None:
        """The number of the step after its last, if that is known ahead."""

    @abstractmethod
    def ranges(self, step: int, read_lanes: range, stop: Stop) -> Generator[StepRange, None, None]:
        """The steps from that one on. Any lane can be drawn, but only the `read_lanes` are going to be read.

        Threads take turns at the iterator, which should give up once `stop` is set.
        """

    @abstractmethod
    def mark(self, step: int) -> Mark:
        """What `Feed.course` needs to go on after that many steps."""

    @abstractmethod
    def losses(self) -> Counter[str]:
        """The examples that the epoch leaves out or cuts, over all lanes, by reason."""

    def contents(self) -> Contents | None:
        """What all its steps hold, if there is a quicker way to tell than drawing each."""
        return None

    def spans(self, lanes: int) -> list[Span]:
        """Its steps, which must be known ahead. They have the feed's `lanes`, unless those change on a schedule."""
        assert self.end is not None
        return [Span(range(self.first_step, self.end), lanes)]

    def steps_to_search(self, example: int) -> Iterable[range]:
        """Ascending runs of steps, outside which no piece of that example is."""
        assert self.end is not None
        return [range(self.first_step, self.end)]


class Preview(NamedTuple):
    source: Source
    form: Form


class Feed(ABC):
    """`settings` is a digest of all that decides its steps, beside the data and the seed.

    If it `is_one_run`, an epoch is a whole run, which a state may take up again at its end to make it longer.
    """

    settings: str
    is_one_run = False

    @property
    @abstractmethod
    def steps(self) -> int | None:
        """Those of an epoch, if they are known ahead."""

    @abstractmethod
    def fingerprint(self, purpose: Purpose = "state") -> str: ...

    @abstractmethod
    def preview(self) -> Preview | None:
        """What batches will be made from, if that is known before reading, so that options are checked early."""

    @abstractmethod
    def shapes(self) -> ShapeList | None: ...

    @abstractmethod
    def course(self, epoch: int, step: int = 0, mark: Mark | None = None) -> Course:
        """An epoch. With a `mark` that was made at `step`, only the steps from there on are sure to be in it."""
