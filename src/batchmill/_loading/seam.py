"""All that an adapter such as `batchmill.torch` may use, beside the loader's public members."""

from __future__ import annotations

from typing import Any

from .._planning.policy import Policy
from .delivery import transform_list
from .framework import Framework
from .loader import Loader
from .ranks import checked_ranks

__all__ = ["Framework", "FrameworkLoader", "checked_ranks", "go_to_batch", "transform_list"]


class FrameworkLoader(Loader):
    def __init__(self, framework: Framework, dataset: Any, policy: Policy, **options: Any) -> None:
        self._framework = framework
        super().__init__(dataset, policy, **options)


def go_to_batch(loader: Loader, number: int) -> None:
    """Make the next iterator start at that one of this rank's batches, as in an epoch that was never resumed."""
    loader._follow_group()
    loader._move_to(loader.epoch, delivered=number)
