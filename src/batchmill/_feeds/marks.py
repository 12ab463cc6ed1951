"""Marks: what feeds note of a place in an epoch, to go on from there. `_loading.state` stores them."""

from __future__ import annotations

from dataclasses import MISSING, dataclass
from typing import Any, TypeAlias, TypeVar

from .._digest import digest
from .._errors import Error
from .._kernels.codes import Ints
from .._planning.buckets import Buckets
from .._planning.grouping import Grouping
from .._planning.policies import Chunk, Fixed, Pack
from .._planning.policy import Settings
from .._planning.scheme import BatchingScheme

# Stored states depend on these words, which stay as they are whatever the classes are called.
_POLICY_WORDS = {Fixed: "Fixed", Buckets: "Buckets", Pack: "Pack", Chunk: "Chunk", BatchingScheme: "BatchingScheme"}


@dataclass(frozen=True)
class Delivered:
    """Examples that have been delivered: those before the `cursors`, in the cells that `grouping` makes.

    `cells` is a digest of the cells' sizes.
    """

    grouping: Grouping
    cells: str
    cursors: Ints


@dataclass(frozen=True)
class CursorMark:
    """The last of `delivered` is in the cells of the plan in use. That was made with `settings` at `first_step`."""

    delivered: tuple[Delivered, ...]
    settings: str
    first_step: int
    first_cursors: Ints
    places: str = ""  # where examples were cut, as a `Cutter` says it


@dataclass(frozen=True)
class CountMark:
    """The place is just the count of steps, so it holds only under these `settings`.

    `opening` is the fingerprint of a generator's first buffer.
    """

    settings: str
    opening: str | None = None


@dataclass(frozen=True)
class Taken:
    """So many `units` of a pool were delivered, under these settings of a source's plan."""

    settings: Settings
    units: int


@dataclass(frozen=True)
class PoolPlace:
    """A pass of so many `pools` is in the one with that `number`. Each of `taken` is of what the one before left."""

    pools: int
    number: int
    taken: tuple[Taken, ...]


@dataclass(frozen=True)
class SourcePlace:
    """A source of a blend has had so many whole `passes`, and `done` units of the next under these `settings`.

    `data` is its fingerprint. Where the units are batches, their `cursors` let the pass go on under other settings.
    If the pass began with pools, `pool` says how far it is, and `done` is 0.
    """

    data: str
    passes: int
    done: int
    settings: str
    cursors: CursorMark | None
    pool: PoolPlace | None = None


@dataclass(frozen=True)
class RunPoint:
    """A point in a blend's run: the steps, units and tokens before it."""

    step: int = 0
    units: int = 0
    tokens: int = 0


@dataclass(frozen=True)
class BlendMark:
    """The run is at `now`, on a schedule that was made with `settings` at `scheduled_at`. Sources go by name.

    `by` is the feature whose tokens are counted, unless that is the implied one.
    """

    settings: str
    scheduled_at: RunPoint
    now: RunPoint
    sources: dict[str, SourcePlace]
    by: str | None = None


@dataclass(frozen=True)
class GroupMark:
    """A place among the steps from `first_step` to `next_step`, whose rows `balance` dealt under these `settings`."""

    settings: str
    first_step: int
    next_step: int
    at_first_step: Mark

    def refusal(self) -> Error:
        return Error(
            f"The state was saved among steps {self.first_step:,} to {self.next_step - 1:,}, between which balance= "
            "had moved rows. That resumes on any world size, but only with the same policy, batches_per_step, "
            f"balance and blend. To change those, go on as before and save after {self.next_step:,} steps."
        )


Mark: TypeAlias = CursorMark | CountMark | BlendMark | GroupMark
M = TypeVar("M", bound=Mark)


def expected(mark: Mark, kind: type[M]) -> M:
    if isinstance(mark, GroupMark):
        raise mark.refusal()
    if not isinstance(mark, kind):
        raise Error("The state was saved from another kind of source, such as one read with window=.")
    return mark


def planned_from(mark: Mark) -> int:
    """The step at which the plan that a mark is in was made, as far as the mark shows."""
    if isinstance(mark, CursorMark):
        return mark.first_step
    return mark.scheduled_at.step if isinstance(mark, BlendMark) else 0


def described(settings: Settings) -> list[Any]:
    """As JSON values. Options go by their public names. Defaults are left out, so that a policy can gain options."""
    policy = settings.policy
    word = next(word for kind, word in _POLICY_WORDS.items() if isinstance(policy, kind))
    chosen = {name: value for name, value in vars(policy).items() if value != getattr(type(policy), name, MISSING)}
    chosen.pop("segments", None)  # It changes no step.
    return [word, chosen, settings.lanes, settings.remainder, *settings.concatenated]


def settings_from(description: list[Any]) -> Settings:
    word, chosen, lanes, remainder, *concatenated = description
    kinds = {word: kind for kind, word in _POLICY_WORDS.items()}
    return Settings(kinds[word](**chosen), int(lanes), remainder, tuple(concatenated))


def settings_digest(settings: Settings) -> str:
    return digest(described(settings))
