"""The options that `plan` and `feed` share: what a loader reads, and how it makes steps of that."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any

import typer

from .._dataset import Dataset
from .._errors import Error
from .._feeds.blend.recipe import Blend
from .._loading.loader import Loader
from .._loading.stages import Stage
from . import options
from .batching import PolicyOptions
from .blending import BlendOptions
from .groups import OptionGroup
from .scheduling import stages_of, steps_in


@dataclass(frozen=True, kw_only=True)
class LoaderOptions(OptionGroup):
    columns: options.Columns = None
    batching: PolicyOptions
    concatenate: Annotated[
        list[str] | None, typer.Option(help="Join this feature over a batch's examples, with no padding. Repeatable.")
    ] = None
    batches_per_step: Annotated[int | None, typer.Option(help="Over all ranks.  [default: one for each]")] = None
    balance: Annotated[
        int | None, typer.Option(help="Even out the cost of attention between ranks, among this many steps.")
    ] = None
    then: Annotated[
        list[str] | None,
        typer.Option(help="TOKEN:OPTION=VALUE,... changes a blend's policy or batches-per-step there. Repeatable."),
    ] = None
    skip_steps: Annotated[str | None, typer.Option(help="Leave out these steps, as in 7,100-119.")] = None
    blending: BlendOptions
    seed: options.Seed = 0

    def stages(self) -> list[Stage]:
        if self.then and not self.blending.sources:
            raise Error("--then is for a blend. Pass --source NAME=FILES, --weight NAME=WEIGHT and --tokens.")
        return stages_of(self.batching, self.batches_per_step, self.then or [])

    def loader(self, data: Dataset | Blend, stages: list[Stage], *, world_size: int, **more: Any) -> Loader:
        """That of the first rank. `more` are the arguments in which the commands differ."""
        counts = [(stage.token, stage.batches_per_step) for stage in stages]
        return Loader(
            data,
            [(stage.token, stage.policy) for stage in stages],
            seed=self.seed,
            rank=0,
            world_size=world_size,
            batches_per_step=[(token, world_size if count is None else count) for token, count in counts],
            balance=self.balance,
            concatenate=self.concatenate or (),
            skip_steps=None if self.skip_steps is None else steps_in(self.skip_steps),
            **more,
        )
