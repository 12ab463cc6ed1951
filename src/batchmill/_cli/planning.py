"""The command `plan`."""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import typer

from .._errors import one_of, whole_number
from .._planning.census import By, Census
from .._planning.keys import key_of
from .._planning.plan import Plan, Settings
from .._planning.policies import Buckets, Fixed, Pack
from .._planning.policy import Policy
from .._planning.scheme import batching_scheme
from .._planning.survey import Survey, survey
from .._records.opening import open_files
from .._schema import is_variable
from .._sources.records import Records
from . import options
from .plotting import plot
from .rendering import say, show_json, show_table

_SHOWN_SHAPES = 32


def _label(policy: Policy) -> str:
    if isinstance(policy, Buckets):
        return f"Buckets({policy.max_tokens}{f', shapes={policy.shapes}' if policy.shapes else ''})"
    if isinstance(policy, Pack):
        length = policy.length if isinstance(policy.length, int) else max(policy.length.values())
        return f"Pack({length}, rows={policy.rows})"
    return f"Fixed({policy.size})" if isinstance(policy, Fixed) else "batching_scheme"


def _budget(policy: Policy, default: int | None) -> int | None:
    if isinstance(policy, Pack):
        return policy.rows * (policy.length if isinstance(policy.length, int) else max(policy.length.values()))
    return policy.max_tokens if isinstance(policy, Buckets) else None if isinstance(policy, Fixed) else default


def _alternatives(chosen: Policy, census: Census, by: By, budget: int) -> list[Policy]:
    """The other kinds of policy, at about the same number of tokens in a batch."""
    lengths, counts = census.histogram(by)
    if not by or not lengths.any():
        return []
    buckets = chosen if isinstance(chosen, Buckets) else Buckets(budget, by=[name for name, _ in by], too_long="keep")
    row = min(budget, max(512, 1 << (int(lengths[-1]) - 1).bit_length()))
    names = {name for name, _ in by} | {name for name, feature in census.schema.items() if is_variable(feature)}
    policies: list[Policy] = [
        replace(buckets, shapes=None),
        replace(buckets, shapes=buckets.shapes or 16),
        chosen if isinstance(chosen, Pack) else Pack(dict.fromkeys(names, row), budget // row, too_long="truncate"),
        batching_scheme(budget, int(lengths[-1])),
        chosen if isinstance(chosen, Fixed) else Fixed(max(1, budget * census.count // int(lengths @ counts))),
    ]
    return [policy for policy in policies if policy != chosen]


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
    world_size: int = 1,
    remainder: Annotated[str, typer.Option(help="keep, drop or pad.")] = "keep",
    picture: Annotated[str | None, typer.Option("--plot", help="Draw lengths and padding to this image.")] = None,
    as_json: options.Json = False,
) -> None:
    """Show steps, padding, drops and shapes for a policy and its alternatives, without decoding a record."""
    chosen = options.policy_from(max_tokens, batch_size, pack, shapes, by, max_length, too_long, min_length)
    one_of("remainder", remainder, ("keep", "drop", "pad"))
    census = Records.of(open_files(files, stage=False), {}, columns or None)._census()
    measured = census.sequences(by or None)
    budget = _budget(chosen, None) or options.DEFAULT_TOKENS
    policies = [chosen, *_alternatives(chosen, census, measured, budget)]
    plans = [Plan.of(census, Settings(p, whole_number("world_size", world_size), remainder)) for p in policies]
    surveys = {
        _label(p.settings.policy): survey(p, measured, _budget(p.settings.policy, budget), key_of(0, 0)) for p in plans
    }
    if picture:
        padded = plans[0].cells.covering(plans[0].cells.longest()) if isinstance(chosen, Buckets) else np.zeros(0)
        plot(picture, census.histogram(measured), np.unique(padded), surveys)
    features = [name for name, _ in measured]
    if as_json:
        return show_json(
            {"examples": census.count, "by": features, "policies": [_summary(*s) for s in surveys.items()]}
        )
    return _show(census, measured, surveys)


def _summary(label: str, found: Survey) -> dict[str, Any]:
    figures = {"steps": found.steps, "padding": found.padding, "budget_used": found.budget_used}
    return {"policy": label, **figures, "shapes": found.shapes, **found.counts}


def _show(census: Census, by: By, surveys: dict[str, Survey]) -> None:
    lengths, counts = census.histogram(by)
    names = ", ".join(name for name, _ in by)
    spread = (
        f"; {names}: longest {lengths[0]:,} to {lengths[-1]:,}, mean {lengths @ counts / census.count:,.1f}"
        if by and census.count
        else ""
    )
    say(f"{census.count:,} examples{spread}")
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
