"""The pictures of a plan."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._columns.column import Array
from .._errors import Error, require
from .._feeds.balance.waiting import Waiting
from .._feeds.summary import Summary
from .._planning.census import Histogram
from .._planning.survey import Survey
from .._text import for_people

_BINS = 70
_MOST_LABELS = 16
_SHOWN_ROUNDS = 16


def plot(path: str, histogram: Histogram, boundaries: Array, surveys: dict[str, Survey]) -> None:
    """Above, the lengths and the chosen policy's boundaries. Below, each policy's padding by length."""
    figure = _figure(height=6.5)
    top, bottom = figure.subplots(2, sharex=True)
    lengths = np.maximum(1, histogram[0])
    counts = histogram[1]
    longest = lengths.max(initial=1)
    shortest = lengths.min(initial=longest)
    edges = np.unique(np.geomspace(shortest, longest + 1, _BINS).round()) - 0.5

    def binned(weights: Array) -> Array:
        return np.histogram(lengths, edges, weights=weights)[0]

    # Short bins hold whole lengths and so are wider; dividing by the width keeps the outline true.
    widths = np.diff(np.log(edges))
    top.stairs(binned(counts) * widths.min() / widths, edges, fill=True, color="#b8c9dd")
    for boundary in boundaries:
        top.axvline(boundary + 0.5, color="#1f3b5c", linewidth=0.6)
    chosen = next(iter(surveys))
    title = f"{counts.sum():,} examples" + (f", and the boundaries of {chosen}" if len(boundaries) else "")
    top.set(title=title, ylabel="examples", xscale="log")
    for label, found in surveys.items():
        tokens = binned(found.tokens)
        positions = binned(found.positions)
        seen = positions > 0
        style = {"color": "#1f3b5c", "linewidth": 2.5, "zorder": 3} if label == chosen else {"linewidth": 1.2}
        middles = np.sqrt(edges[1:] * edges[:-1])[seen]
        bottom.plot(middles, 100 - 100 * tokens[seen] / positions[seen], label=f"{label}: {found.padding:.1%}", **style)
    bottom.set(xlabel="length of the longest feature", ylabel="padding, %", ylim=(-2, 102))
    bottom.xaxis.set_major_formatter("{x:,.0f}")
    figure.legend(loc="outside lower center", ncols=3, frameon=False, title="padding over the epoch")
    for axes in (top, bottom):
        axes.spines[["top", "right"]].set_visible(False)
    _save(figure, path)


def plot_run(path: str, summary: Summary, row_lengths: dict[int, int]) -> None:
    """A blend's shares and, under a schedule, its rows and steps. `row_lengths` are by the token of their stage."""
    figure = _figure(height=6.5 if summary.stages else 4)
    if summary.stages:
        shares, rows, steps = figure.subplots(3, sharex=True, height_ratios=[2, 1, 1])
        edges = np.cumsum([0, *(stage.tokens for stage in summary.stages)])
        _draw_shares(shares, summary, int(edges[-1]))
        _draw_by_stage(rows, "row length", [row_lengths.get(stage.token, 0) for stage in summary.stages], edges)
        step_tokens = [round(stage.tokens / max(1, stage.steps)) for stage in summary.stages]
        _draw_by_stage(steps, "tokens in a step", step_tokens, edges)
    else:
        _draw_shares(figure.subplots(), summary, summary.tokens)
    figure.axes[-1].set_xlabel("tokens of the run")
    if len({share.source for share in summary.shares}) <= _MOST_LABELS:
        figure.legend(loc="outside right upper", frameon=False, reverse=True)
    _save(figure, path)


def _draw_shares(axes: Any, summary: Summary, end: int) -> None:
    stages = sorted({share.stage for share in summary.shares})
    by_source: dict[str, Array] = {}
    for share in summary.shares:
        by_source.setdefault(share.source, np.zeros(len(stages)))[stages.index(share.stage)] = 100 * share.share
    below = np.zeros(len(stages))
    for name, shares in by_source.items():
        label = for_people(name).replace("$", r"\$")  # Matplotlib would take it for mathematics.
        axes.stairs(below + shares, [*stages, max(end, stages[-1])], baseline=below, fill=True, label=label)
        below = below + shares
    axes.set(ylabel="share, %", ylim=(0, 100), xlim=(0, max(1, end)))


def _draw_by_stage(axes: Any, label: str, values: list[int], edges: Array) -> None:
    axes.stairs(values, edges, fill=True, color="#b8c9dd")
    axes.set_ylabel(label)
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.spines[["top", "right"]].set_visible(False)


def plot_waiting(path: str, before: Waiting, after: Waiting) -> None:
    """Each rank's cost in the first rounds, without balance and with it."""
    figure = _figure(height=4)
    mean_cost = before.costs.mean()
    for axes, waiting in zip(figure.subplots(1, 2, sharey=True), (before, after), strict=True):
        costs = waiting.costs[:_SHOWN_ROUNDS] / mean_cost
        rounds = np.arange(len(costs))
        places = rounds[:, None] + np.linspace(-0.3, 0.3, costs.shape[1])
        axes.bar(rounds, costs.max(axis=1), color="#dde5ee", label="the round's time")
        axes.plot(places.ravel(), costs.ravel(), ".", markersize=3, color="#1f3b5c", label="a rank's batch")
        name = f"balance={waiting.balance}" if waiting.balance else "without balance"
        axes.set(title=f"{name}: {waiting.time_lost:.0%} of the time is lost", xlabel="round")
        axes.locator_params(axis="x", integer=True)
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("cost, as a multiple of the mean")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    _save(figure, path)


def _figure(height: float) -> Any:
    return require("matplotlib.figure", "plot").Figure(figsize=(9, height), layout="constrained")


def _save(figure: Any, path: str) -> None:
    try:
        figure.savefig(path, dpi=110)
    except ValueError as error:
        raise Error(f"{path}: {error}") from error
