"""The options that make a blend, for `plan` and `feed`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import typer

from .._dataset import Dataset
from .._errors import Error
from .._feeds.blend.recipe import Blend
from .._opening.blending import blend
from .groups import OptionGroup
from .options import one_number, pairs


@dataclass(frozen=True, kw_only=True)
class BlendOptions(OptionGroup):
    sources: Annotated[
        list[str] | None, typer.Option("--source", help="NAME=FILES, to blend in place of FILES. Repeatable.")
    ] = None
    weights: Annotated[list[str] | None, typer.Option("--weight", help="NAME=WEIGHT, from the start. Repeatable.")] = (
        None
    )
    stages: Annotated[
        list[str] | None, typer.Option("--stage", help="TOKEN:NAME=WEIGHT,... for a later stage. Repeatable.")
    ] = None
    tokens: Annotated[str | None, typer.Option(help="The length of a blend's run, as in 1e12.")] = None
    max_passes: Annotated[float | None, typer.Option(help="Refuse a blend that goes through a source more often.")] = (
        None
    )
    pool: Annotated[str | None, typer.Option(help="Shuffle and plan so many tokens of a blend at a time.")] = None
    count_by: Annotated[str | None, typer.Option(help="The feature whose tokens a blend counts.")] = None

    def blend(self, files: list[str] | None, read: Callable[[list[str]], Dataset]) -> Blend | None:
        """None if the command was given plain `files`."""
        if files and not any(vars(self).values()):
            return None
        if files or not (self.sources and self.weights and self.tokens):
            raise Error(
                "Give either FILES, or a blend: --source NAME=FILES and --weight NAME=WEIGHT for each, and --tokens."
            )
        schedule = [(0, _weights("--weight", self.weights))]
        for stage in self.stages or ():
            token, _, weights = stage.partition(":")
            schedule.append((one_number("--stage", token), _weights("--stage", weights.split(","))))
        paths: dict[str, list[str]] = {}
        for source in self.sources:
            for name, path in pairs("--source", [source]).items():
                paths.setdefault(name, []).append(path)
        datasets = {name: read(own) for name, own in paths.items()}
        length = one_number("--tokens", self.tokens)
        pool = None if self.pool is None else one_number("--pool", self.pool)
        return blend(datasets, weights=schedule, tokens=length, max_passes=self.max_passes, pool=pool, by=self.count_by)


def _weights(option: str, items: list[str]) -> dict[str, float]:
    try:
        return {name: float(weight) for name, weight in pairs(option, items).items()}
    except ValueError as error:
        raise Error(f"{option} takes NAME=WEIGHT, as in web=0.6: {error}.") from None
