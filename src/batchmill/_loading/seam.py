"""All that an adapter such as `batchmill.torch` may use, beside the loader's public members."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

from .._errors import Error
from .._feeds.blend.recipe import Blend
from .._feeds.feed import Span
from .._feeds.leaving_out import SkippedSteps
from .._planning.policies import Chunk, Fixed, Pack
from .._planning.policy import Policy
from .._sources.generator import Stream
from .framework import Framework
from .loader import Loader
from .ranks import checked_ranks
from .stages import Stages
from .transforming import transform_list

__all__ = [
    "Bookmark",
    "Framework",
    "FrameworkLoader",
    "SkippedSteps",
    "adopt",
    "batches_and_examples",
    "batches_behind",
    "checked_ranks",
    "go_to_batch",
    "is_adopted",
    "is_blend",
    "is_generator",
    "is_numpy_loader",
    "is_packed",
    "is_resuming",
    "is_under_way",
    "nominal_rows",
    "policies_in",
    "skipped_steps",
    "steps_ahead",
    "transform_list",
]


class FrameworkLoader(Loader):
    def __init__(self, framework: Framework, dataset: Any, policy: Any, **options: Any) -> None:
        self._framework = framework
        super().__init__(dataset, policy, **options)


class Bookmark:
    """Where a loader is now, for a checkpoint that is saved after it has handed out batches that are not yet learned.

    An adapter makes one in every step and seldom needs it, so the state is worked out only when it is asked for.
    """

    def __init__(self, loader: Loader) -> None:
        core = loader._core
        self._core = object.__new__(type(core))  # copy.copy() would plan the epoch anew.
        vars(self._core).update(vars(core), iterator=copy.copy(core.iterator))

    def state_dict(self) -> dict[str, Any]:
        return self._core.state_dict()


def go_to_batch(loader: Loader, number: int) -> None:
    """Make the next iterator start at that one of this rank's batches, as in an epoch that was never resumed."""
    loader._core.go_to_batch(number)


def adopt(loader: FrameworkLoader, accumulation: int) -> None:
    """Make a step of the loader one step of an optimizer that accumulates so many batches on each rank."""
    core = loader._core
    core.follow_group()
    world_size = core.share.world_size
    wanted = accumulation * world_size
    if len(core.stages.batch_counts) > 1:
        raise Error(
            "The loader's batches_per_step changes on a schedule, but this trainer accumulates the same number of "
            "batches in every step. Schedule the policy's rows instead, or loop over loader.steps() yourself."
        )
    (given,) = core.stages.batch_counts
    if given not in (None, wanted) and not core.is_adopted:
        raise Error(
            f"The loader has batches_per_step={given}, but the trainer accumulates {accumulation} "
            f"batches on each of {world_size} ranks. Leave batches_per_step out, or make them agree."
        )
    if core.options.settings.lanes != wanted:
        core.take_share(core.share, core.stages.with_batches_per_step(wanted))
    core.is_adopted = True


def is_adopted(loader: Loader) -> bool:
    return loader._core.is_adopted


def policies_in(policy: Any) -> list[Policy]:
    """The one policy, or each of a schedule."""
    return [stage.policy for stage in Stages.of(policy, None).each]


def is_blend(loader: Loader) -> bool:
    return isinstance(loader._core.data, Blend)


def is_generator(loader: Loader) -> bool:
    return isinstance(loader._core.data, Stream)


def is_numpy_loader(value: object) -> bool:
    return isinstance(value, Loader) and not isinstance(value, FrameworkLoader)


def is_packed(loader: Loader) -> bool:
    return isinstance(loader._core.options.settings.policy, (Pack, Chunk))


def is_resuming(loader: Loader) -> bool:
    """Whether the next iterator starts in the middle of an epoch."""
    return loader._core.iterator.is_resuming


def steps_ahead(loader: Loader) -> range:
    """The numbers of the steps that its epoch has left, with those that it skips. A generator's have no end."""
    iterator = loader._core.iterator
    end = iterator.course.end
    return range(iterator.step, 1 << 62 if end is None else end)


def skipped_steps(loader: Loader) -> SkippedSteps:
    return loader._core._left_out.steps


def is_under_way(loader: Loader) -> bool:
    """Whether it got to where it is by iterating, and has not been moved since."""
    return loader._core.iterator.has_started


def nominal_rows(loader: Loader) -> int:
    """The rows of a full batch, for a framework that insists on one number. It is 1 where the rows vary."""
    policy = loader._core.options.settings.policy
    if isinstance(policy, Fixed):
        return policy.size
    if isinstance(policy, (Pack, Chunk)):
        return policy.rows
    return 1


def batches_behind(loader: Loader) -> int:
    """Where the next iterator starts, for a trainer that counts up to `len(loader)`.

    It is counted back from the end, since after a change of settings the batches so far were of another size.
    """
    core = loader._core
    iterator = core.iterator
    if not iterator.is_resuming:
        return 0
    if iterator.course.end is None:
        return core.batches_in([Span(range(iterator.step), core.options.settings.lanes)]) + iterator.batches_into_step
    left = core.batches_left()
    if left > len(loader):
        raise Error(
            f"Under the new settings the rest of the epoch has {left:,} batches, but the trainer will take only the "
            f"{len(loader):,} of a whole one. Resume with the old settings, and change them at a later checkpoint."
        )
    return len(loader) - left


def batches_and_examples(loader: Loader) -> Iterator[tuple[Any, int]]:
    """The epoch's batches, each with the number of its examples. Filler rows come after theirs."""
    core = loader._core
    if core.iterator.has_started:  # Move at once, so that a bookmark before the first batch is at the epoch's start.
        core.move_to(core.epoch)
    return core.batches()
