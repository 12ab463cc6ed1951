"""The options that make a blend, for `plan` and `feed`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated

import typer

from .._dataset import Dataset
from .._errors import Error
from .._feeds.blend.recipe import Blend
from .._opening.blending import blend
from .options import numbers_in, pairs

Sources = Annotated[
    list[str] | None, typer.Option("--source", help="NAME=FILES, to blend in place of FILES. Repeatable.")
]
Weights = Annotated[list[str] | None, typer.Option("--weight", help="NAME=WEIGHT, from the start. Repeatable.")]
Stages = Annotated[
    list[str] | None, typer.Option("--stage", help="TOKEN:NAME=WEIGHT,... for a later stage. Repeatable.")
]
Tokens = Annotated[str | None, typer.Option(help="The length of a blend's run, as in 1e12.")]
MaxPasses = Annotated[float | None, typer.Option(help="Refuse a blend that goes through a source more often.")]
CountBy = Annotated[str | None, typer.Option(help="The feature whose tokens a blend counts.")]


def blend_from(
    files: list[str] | None,
    sources: list[str] | None,
    weights: list[str] | None,
    stages: list[str] | None,
    tokens: str | None,
    max_passes: float | None,
    count_by: str | None,
    read: Callable[[list[str]], Dataset],
) -> Blend | None:
    """None if the command was given plain `files`."""
    if files and not (sources or weights or stages or tokens or max_passes or count_by):
        return None
    if files or not (sources and weights and tokens):
        raise Error(
            "Give either FILES, or a blend: --source NAME=FILES and --weight NAME=WEIGHT for each, and --tokens."
        )
    schedule = [(0, _weights("--weight", weights))]
    for token, _, own in (stage.partition(":") for stage in stages or ()):
        schedule.append((numbers_in("--stage", token)[0], _weights("--stage", own.split(","))))
    paths: dict[str, list[str]] = {}
    for name, path in (pair for source in sources for pair in pairs("--source", [source]).items()):
        paths.setdefault(name, []).append(path)
    datasets = {name: read(own) for name, own in paths.items()}
    length = numbers_in("--tokens", tokens)[0]
    return blend(datasets, weights=schedule, tokens=length, max_passes=max_passes, by=count_by)


def _weights(option: str, items: list[str]) -> dict[str, float]:
    try:
        return {name: float(weight) for name, weight in pairs(option, items).items()}
    except ValueError as error:
        raise Error(f"{option} takes NAME=WEIGHT, as in web=0.6: {error}.") from None
