"""The options that `plan` and `feed` share: what a loader reads, and how it makes steps of that."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any

import typer

from .._dataset import Dataset
from .._feeds.blend.recipe import Blend
from .._loading.loader import Loader
from .._planning.policy import Policy
from . import options
from .batching import PolicyOptions
from .blending import BlendOptions
from .groups import OptionGroup


@dataclass(frozen=True, kw_only=True)
class LoaderOptions(OptionGroup):
    columns: options.Columns = None
    batching: PolicyOptions
    batches_per_step: Annotated[int | None, typer.Option(help="Over all ranks.  [default: one for each]")] = None
    balance: Annotated[
        int | None, typer.Option(help="Even out the cost of attention between ranks, among this many steps.")
    ] = None
    blending: BlendOptions
    seed: options.Seed = 0

    def loader(self, data: Dataset | Blend, policy: Policy, **more: Any) -> Loader:
        """That of the first rank. `more` are the arguments in which the commands differ."""
        return Loader(
            data, policy, seed=self.seed, rank=0, batches_per_step=self.batches_per_step, balance=self.balance, **more
        )
