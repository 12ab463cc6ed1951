"""All that an adapter such as `batchmill.torch` may use, beside the loader's public members."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .._errors import Error
from .._planning.policies import Chunk, Pack
from .._planning.policy import Policy
from .._sources.generator import Stream
from .delivery import transform_list
from .framework import Framework
from .loader import Loader
from .ranks import checked_ranks

__all__ = [
    "Framework",
    "FrameworkLoader",
    "adopt",
    "batches_and_examples",
    "batches_behind",
    "checked_ranks",
    "go_to_batch",
    "is_generator",
    "is_packed",
    "is_resuming",
    "transform_list",
]


class FrameworkLoader(Loader):
    _is_adopted = False  # by a trainer's adapter

    def __init__(self, framework: Framework, dataset: Any, policy: Policy, **options: Any) -> None:
        self._framework = framework
        super().__init__(dataset, policy, **options)


def go_to_batch(loader: Loader, number: int) -> None:
    """Make the next iterator start at that one of this rank's batches, as in an epoch that was never resumed."""
    loader._follow_group()
    loader._move_to(loader.epoch, delivered=number)


def adopt(loader: FrameworkLoader, accumulation: int) -> None:
    """Make a step of the loader one step of an optimizer that accumulates so many batches on each rank."""
    loader._follow_group()
    wanted = accumulation * loader._world_size
    if loader._batches_per_step not in (None, wanted) and not loader._is_adopted:
        raise Error(
            f"The loader has batches_per_step={loader._batches_per_step}, but the trainer accumulates {accumulation} "
            f"batches on each of {loader._world_size} ranks. Leave batches_per_step out, or make them agree."
        )
    if len(loader._lanes) != accumulation:
        loader._share_out(loader._rank, loader._world_size, wanted)
    loader._is_adopted = True


def is_generator(loader: Loader) -> bool:
    return isinstance(loader._data, Stream)


def is_packed(loader: Loader) -> bool:
    return isinstance(loader._options.settings.policy, (Pack, Chunk))


def is_resuming(loader: Loader) -> bool:
    """Whether the next iterator starts in the middle of an epoch."""
    return loader._running.is_resuming


def batches_behind(loader: Loader) -> int:
    """Where the next iterator starts, for a trainer that counts up to `len(loader)`.

    It is counted back from the end, since after a change of settings the batches so far were of another size.
    """
    if not is_resuming(loader):
        return 0
    iterator = loader._running
    if is_generator(loader):
        return iterator.delivered
    left = len(iterator.course) * len(iterator.lanes) - iterator.delivered
    if left > len(loader):
        raise Error(
            f"Under the new settings the rest of the epoch has {left:,} batches, but the trainer will take only the "
            f"{len(loader):,} of a whole one. Resume with the old settings, and change them at a later checkpoint."
        )
    return len(loader) - left


def batches_and_examples(loader: Loader) -> Iterator[tuple[Any, int]]:
    """The epoch's batches, each with the number of its examples. Filler rows come after theirs."""
    before = loader._totals.examples
    for batch in loader._batches(with_totals=False):
        examples, before = loader._totals.examples - before, loader._totals.examples
        yield batch, examples
