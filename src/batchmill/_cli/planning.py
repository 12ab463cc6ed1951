"""The command `plan`."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import Annotated, Any

import numpy as np
import typer

from .._dataset import Dataset
from .._errors import Error
from .._feeds.blend.recipe import Blend
from .._feeds.summary import Summary
from .._loading.stages import Stage
from .._planning.alternatives import alternatives, budget_of, row_length
from .._planning.buckets import Buckets
from .._planning.census import By, Census
from .._planning.keys import key_of
from .._planning.plan import Plan
from .._planning.policies import Chunk, Fixed, Pack
from .._planning.policy import Policy, Settings
from .._planning.survey import Survey, survey
from .._sources.table_cache import cached_census
from . import batching, options, stored
from .groups import with_groups
from .loading import LoaderOptions
from .locating import show_example_steps, show_step
from .plotting import plot, plot_run
from .rendering import say, show_json, show_table
from .waiting import show_waiting

_SHOWN_SHAPES = 32


def _label(policy: Policy) -> str:
    if isinstance(policy, Buckets):
        return f"Buckets({policy.max_tokens}{f', shapes={policy.shapes}' if policy.shapes else ''})"
    if isinstance(policy, (Pack, Chunk)):
        return f"{type(policy).__name__}({row_length(policy)}, rows={policy.rows})"
    return f"Fixed({policy.size})" if isinstance(policy, Fixed) else "batching_scheme"


@with_groups
def plan(
    *,
    files: Annotated[list[str] | None, typer.Argument(help="Files, folders, globs, prefixes or URLs.")] = None,
    loading: LoaderOptions,
    min_length: Annotated[int, typer.Option(help="Drop shorter examples.")] = 0,
    step: Annotated[int | None, typer.Option(help="List the files, examples and offsets of this step.")] = None,
    find: Annotated[
        str | None, typer.Option(help="List the steps that hold this example: N, or SOURCE:N in a blend.")
    ] = None,
    epoch: Annotated[int, typer.Option(help="That the step or the example is in.")] = 0,
    world_size: Annotated[int, typer.Option(help="Ranks to plan for.")] = 1,
    remainder: Annotated[str, typer.Option(help="keep, drop or pad.")] = "keep",
    model_width: Annotated[
        int | None,
        typer.Option(help="The model's hidden size. Shows what ranks lose by waiting, and what --balance saves."),
    ] = None,
    picture: Annotated[
        str | None, typer.Option("--plot", help="Draw lengths and padding, a blend's run, or waiting, to this image.")
    ] = None,
    reading: stored.StoredOptions,
    as_json: options.Json = False,
) -> None:
    """Say what an epoch or a blend will hold, without reading an example.

    Shows steps, tokens, padding and losses. For a dataset, it also compares the policy with its alternatives.
    """
    if sum(question is not None for question in (step, find, model_width)) > 1:
        raise Error("Pass only one of --step, --find and --model-width.")
    if picture and (step is not None or find is not None):
        raise Error("--plot does not go with --step or --find.")
    stages = replace(loading, batching=replace(loading.batching, min_length=min_length)).stages()

    def read(paths: list[str]) -> Dataset:
        return stored.dataset_of(reading.find(paths, columns=loading.columns or None, is_looking=True))

    data = loading.blending.blend(files, read) or read(files or [])
    loader = loading.loader(data, stages, threads=0, world_size=world_size, remainder=remainder)
    loader.set_epoch(epoch)
    if step is not None:
        show_step(data, loader, step, as_json)
    elif find is not None:
        show_example_steps(data, loader, find, as_json)
    elif model_width is not None:
        show_waiting(loader, model_width, picture, as_json)
    elif isinstance(data, Blend):
        summary = loader._core.summary()
        if picture:
            plot_run(picture, summary, _row_lengths(stages))
        if as_json:
            show_json({"summary": asdict(summary) | {"padding": summary.padding}})
        else:
            print(summary)
    else:
        settings = loader._core.options.settings
        _compare(
            cached_census(data._source).without(settings.concatenated),
            settings,
            loading.batching.by or None,
            key_of(loading.seed, epoch),
            loader._core.summary(),
            picture,
            as_json,
        )


def _row_lengths(stages: list[Stage]) -> dict[int, int]:
    """By the token of each stage whose rows have one length."""
    return {token: row_length(policy) for token, policy, _ in stages if isinstance(policy, (Pack, Chunk))}


def _compare(
    census: Census,
    settings: Settings,
    by: list[str] | None,
    key: int,
    summary: Summary,
    picture: str | None,
    as_json: bool,
) -> None:
    chosen = settings.policy
    measured = census.sequences(by)
    budget = budget_of(chosen, None) or batching.DEFAULT_TOKENS
    plans = [
        Plan.of(census, replace(settings, policy=p)) for p in (chosen, *alternatives(chosen, census, measured, budget))
    ]
    surveys: dict[str, Survey] = {}
    for each in plans:
        surveys.setdefault(
            _label(each.settings.policy), survey(each, measured, budget_of(each.settings.policy, budget), key)
        )
    if picture:
        padded = plans[0].cells.covering(plans[0].cells.longest()) if isinstance(chosen, Buckets) else np.zeros(0)
        plot(picture, census.histogram(measured), np.unique(padded), surveys)
    if as_json:
        figures = {"examples": census.count, "by": [name for name, _ in measured]}
        policies = [_summary(label, found) for label, found in surveys.items()]
        show_json(figures | {"policies": policies, "summary": asdict(summary) | {"padding": summary.padding}})
    else:
        _show(census, measured, surveys)
        print(f"\n{summary}")


def _summary(label: str, found: Survey) -> dict[str, Any]:
    figures = {"steps": found.steps, "padding": found.padding, "budget_used": found.budget_used}
    return {"policy": label, **figures, "shapes": found.shapes, **found.counts}


def _show(census: Census, by: By, surveys: dict[str, Survey]) -> None:
    lengths, counts = census.histogram(by)
    names = ", ".join(name for name, _ in by)
    heading = f"{census.count:,} examples"
    if by and census.count:
        measured = names if len(by) == 1 else f"the longest of {names}"
        mean = lengths @ counts / census.count
        heading += f"; {measured}: length {lengths[0]:,} to {lengths[-1]:,}, mean {mean:,.1f}"
    say(heading)
    say()
    reasons = [r for r in next(iter(surveys.values())).counts if any(found.counts[r] for found in surveys.values())]
    rows = [
        [
            ("* " if i == 0 else "  ") + label,
            found.steps,
            f"{found.padding:.1%}",
            "-" if found.budget_used is None else f"{found.budget_used:.1%}",
            len(found.shapes),
            *(found.counts[reason] for reason in reasons),
        ]
        for i, (label, found) in enumerate(surveys.items())
    ]
    show_table(["  policy", "steps", "padding", "budget used", "shapes", *(r.replace("_", " ") for r in reasons)], rows)
    if not reasons:
        say("No example is dropped or cut short.")
    if 0 < len(shapes := next(iter(surveys.values())).shapes) <= _SHOWN_SHAPES:
        say()
        show_table(["rows", *(name for name, _ in by)], shapes)
