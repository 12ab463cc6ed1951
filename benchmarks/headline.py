"""One shuffled epoch from TFRecord files that are too large for batchmill to hold, beside tuned tf.data."""

import feeding
import peers
from harness import DATA, in_turns, show, warm
from workloads import RECORDS, files

TIMES = 10
# Every genome example has one length, so there is nothing to sort, and the better of the plain pipelines counts.
WAYS = {"short": ["tuned"], "text": ["tuned"], "genome": ["bucketed", "unbucketed"]}


def run():
    results = {}
    for name in RECORDS:
        warm(paths := files(name, TIMES))
        own, *theirs = in_turns(
            (feeding.batchmill, name, paths, None, TIMES),
            *((peers.tf_data, name, paths, way, TIMES) for way in WAYS[name]),
        )
        results[name] = {"batchmill": own, "tuned tf.data": max(theirs, key=lambda peer: peer["rate"])}
    rates = {name: {who: each["rate"] for who, each in column.items()} for name, column in results.items()}
    rows = [[who, *(column[who] for column in rates.values())] for who in rates["text"]]
    rows.append(["lead", *(f"{column['batchmill'] / column['tuned tf.data']:.1f}x" for column in rates.values())])
    rows += [[f"peak MB, {who}", *(column[who]["peak_mb"] for column in results.values())] for who in rates["text"]]
    show("Examples a second, from files", ["", *results], rows)
    chart(rates, DATA / "feeding.png")


def chart(rates, path):
    """`rates` has each contender's examples a second by workload."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 1.7), layout="constrained")
    for axes, (name, column) in zip(figure.subplots(1, len(rates), sharey=True), rates.items(), strict=True):
        bars = axes.barh(list(column), column.values(), color=["#1f3b5c", "#b8c9dd"])
        axes.bar_label(bars, fmt="{:,.0f}", padding=3)
        axes.set(title=name, xticks=[], xlim=(0, 1.45 * max(column.values())), ylim=(len(column) - 0.5, -0.5))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.supxlabel("examples a second, from files", fontsize=10)
    figure.savefig(path, dpi=110)
