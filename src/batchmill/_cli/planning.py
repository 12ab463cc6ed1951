"""The command `plan`."""

from __future__ import annotations

from typing import Annotated, Any

import numpy as np
import typer

from .._errors import whole_number
from .._planning.alternatives import alternatives, budget_of, row_length
from .._planning.census import By, Census
from .._planning.keys import key_of
from .._planning.plan import Plan, Settings
from .._planning.policies import Buckets, Fixed, Pack
from .._planning.policy import Policy
from .._planning.survey import Survey, survey
from .._sources.mixed import census_of
from . import options, stored
from .plotting import plot
from .rendering import say, show_json, show_table
from .stored import Stored

_SHOWN_SHAPES = 32


def _label(policy: Policy) -> str:
    if isinstance(policy, Buckets):
        return f"Buckets({policy.max_tokens}{f', shapes={policy.shapes}' if policy.shapes else ''})"
    if isinstance(policy, Pack):
        return f"Pack({row_length(policy)}, rows={policy.rows})"
    return f"Fixed({policy.size})" if isinstance(policy, Fixed) else "batching_scheme"


def plan(
    files: options.Files,
    columns: options.Columns = None,
    max_tokens: options.MaxTokens = None,
    batch_size: options.BatchSize = None,
    pack: options.PackLength = None,
    shapes: options.Shapes = None,
    by: options.By = None,
    min_length: Annotated[int, typer.Option(help="Drop shorter examples.")] = 0,
    max_length: options.MaxLength = None,
    too_long: options.TooLong = None,
    world_size: Annotated[int, typer.Option(help="Ranks to plan for.")] = 1,
    remainder: Annotated[str, typer.Option(help="keep, drop or pad.")] = "keep",
    picture: Annotated[str | None, typer.Option("--plot", help="Draw lengths and padding to this image.")] = None,
    format: stored.FormatName = None,
    split: stored.Split = None,
    dtype: stored.Dtype = None,
    end: stored.End = None,
    begin: stored.Begin = None,
    as_json: options.Json = False,
) -> None:
    """Compare ways of batching a dataset.

    Shows steps, padding, drops and shapes for a policy and its alternatives, without decoding a record.
    """
    chosen = options.policy_from(max_tokens, batch_size, pack, shapes, by, max_length, too_long, min_length)
    census = census_of(
        Stored.at(files, format, split, (dtype, end, begin), columns=columns or None, is_looking=True).open()._source
    )
    measured = census.sequences(by or None)
    budget = budget_of(chosen, None) or options.DEFAULT_TOKENS
    policies = [chosen, *alternatives(chosen, census, measured, budget)]
    plans = [Plan.of(census, Settings(p, whole_number("world_size", world_size), remainder)) for p in policies]
    surveys = {
        _label(p.settings.policy): survey(p, measured, budget_of(p.settings.policy, budget), key_of(0, 0))
        for p in plans
    }
    if picture:
        padded = plans[0].cells.covering(plans[0].cells.longest()) if isinstance(chosen, Buckets) else np.zeros(0)
        plot(picture, census.histogram(measured), np.unique(padded), surveys)
    if as_json:
        summaries = [_summary(label, found) for label, found in surveys.items()]
        show_json({"examples": census.count, "by": [name for name, _ in measured], "policies": summaries})
    else:
        _show(census, measured, surveys)


def _summary(label: str, found: Survey) -> dict[str, Any]:
    figures = {"steps": found.steps, "padding": found.padding, "budget_used": found.budget_used}
    return {"policy": label, **figures, "shapes": found.shapes, **found.counts}


def _show(census: Census, by: By, surveys: dict[str, Survey]) -> None:
    lengths, counts = census.histogram(by)
    names = ", ".join(name for name, _ in by)
    heading = f"{census.count:,} examples"
    if by and census.count:
        heading += f"; {names}: longest {lengths[0]:,} to {lengths[-1]:,}, mean {lengths @ counts / census.count:,.1f}"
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
        say("No example is dropped or cut.")
    if 0 < len(shapes := next(iter(surveys.values())).shapes) <= _SHOWN_SHAPES:
        say()
        show_table(["rows", *(name for name, _ in by)], shapes)
