"""The picture of a plan."""

from __future__ import annotations

import numpy as np

from .._columns.column import Array
from .._errors import Error, require
from .._planning.census import Histogram
from .._planning.survey import Survey

_BINS = 70


def plot(path: str, histogram: Histogram, boundaries: Array, surveys: dict[str, Survey]) -> None:
    """Above, the lengths and the chosen policy's boundaries. Below, each policy's padding by length."""
    figure = require("matplotlib.figure", "plot").Figure(figsize=(9, 6.5), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True)
    lengths, counts = np.maximum(1, histogram[0]), histogram[1]
    low, high = lengths.min(initial=lengths.max(initial=1)), lengths.max(initial=1) + 1
    edges = np.unique(np.geomspace(low, high, _BINS).round()) - 0.5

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
        tokens, positions = binned(found.tokens), binned(found.positions)
        seen = positions > 0
        style = {"color": "#1f3b5c", "linewidth": 2.5, "zorder": 3} if label == chosen else {"linewidth": 1.2}
        middles = np.sqrt(edges[1:] * edges[:-1])[seen]
        bottom.plot(middles, 100 - 100 * tokens[seen] / positions[seen], label=f"{label}: {found.padding:.1%}", **style)
    bottom.set(xlabel="length of the longest feature", ylabel="padding, %", ylim=(-2, 102))
    bottom.xaxis.set_major_formatter("{x:,.0f}")
    figure.legend(loc="outside lower center", ncols=3, frameon=False, title="padding over the epoch")
    for axes in (top, bottom):
        axes.spines[["top", "right"]].set_visible(False)
    try:
        figure.savefig(path, dpi=110)
    except ValueError as error:
        raise Error(f"{path}: {error}") from error
