"""The headline: batches from files that are too large for batchmill to hold, beside its peers and its targets."""

import importlib.util

import blobs
import contest
import tfrecords
import token_rows
from harness import DATA, show
from workloads import RECORDS

JOBS = (token_rows, blobs)
CONTENDERS = {f"{job.__name__}/{name}": each for job in JOBS for name, each in job.CONTENDERS.items()}
NAMES = (*CONTENDERS, *(f"tfrecords/{name}" for name in RECORDS))

# What is compared, the two contenders, and the least ratio of their speeds.
SPEED_TARGETS = [
    ("`Chunk` with ids only, against the loop by hand", "token_rows/ids", "token_rows/hand", 1.2),
    ("with segments and positions, against it", "token_rows/segments", "token_rows/hand", 0.9),
    ("through `hugging_face()`, against it", "token_rows/hugging_face", "token_rows/hand", 0.6),
    ("a blend of five, against one source", "token_rows/blend", "token_rows/segments", 0.85),
    ("the same with `pool`", "token_rows/pool", "token_rows/segments", 0.85),
    ("blobs, against LitData", "blobs/batchmill", "blobs/litdata", 1.2),
    ("blobs, against SPDL", "blobs/batchmill", "blobs/spdl", 0.7),
    *((f"{name}, against tuned tf.data", f"tfrecords/{name}", f"tf.data/{name}", 10) for name in RECORDS),
]
# The most private MB.
MEMORY_TARGETS = {f"token_rows/{name}": 120 for name in ("ids", "segments", "hugging_face", "blend", "pool")}
MEMORY_TARGETS["blobs/batchmill"] = 250


def named(word):
    """The contenders that a word stands for: a job, a contender of any job, or "job/contender"."""
    return [name for name in NAMES if word in (name, *name.split("/"))]


def _run_job(job, chosen, rounds):
    own = {name: each for name, each in CONTENDERS.items() if name in chosen and name.startswith(job.__name__)}
    if not own:
        return {}
    in_targets = {name for _, one, other, _ in SPEED_TARGETS for name in (one, other)}
    installed = {name: each for name, each in own.items() if not each.missing_packages()}
    results = contest.measure(installed, rounds, in_targets)
    rows = []
    for name, contender in own.items():
        if figures := results.get(name):
            setting = ", ".join(f"{key}={value}" for key, value in figures["setting"].items())
            rows.append([contender.label, figures["rate"], figures["private_mb"], f"{figures['near']:.1%}", setting])
        elif missing := contender.missing_packages():
            rows.append([contender.label, f"not installed: {', '.join(missing)}", "", "", ""])
        else:
            rows.append([contender.label, "failed, with the error above", "", "", ""])
    show(job.TITLE, ["", job.UNIT, "private MB", "near", "fastest setting"], rows)
    return results


def _run_tfrecords(chosen, rounds):
    names = [name for name in RECORDS if f"tfrecords/{name}" in chosen]
    if not names:
        return {}
    if importlib.util.find_spec("tensorflow") is None:
        print("\nThe comparison with tf.data is left out: `tensorflow` is not installed.")
        return {}
    results = {}
    for name in names:
        results[f"tfrecords/{name}"], results[f"tf.data/{name}"] = tfrecords.compare(name, rounds)

    def row(label, who, figure):
        return [label, *(results[f"{who}/{name}"][figure] for name in names)]

    rows = [
        row("batchmill", "tfrecords", "rate"),
        row("tuned tf.data", "tf.data", "rate"),
        row("private MB, batchmill", "tfrecords", "private_mb"),
        row("private MB, tuned tf.data", "tf.data", "private_mb"),
        row("resident MB with mapped files, batchmill", "tfrecords", "peak_mb"),
    ]
    show("Examples a second, from TFRecord files", ["", *names], rows)
    rates = {name: {label: cells[column] for label, *cells in rows[:2]} for column, name in enumerate(names)}
    chart(rates, DATA / "feeding.png")
    return results


def _show_targets(results):
    verdicts = {True: "met", False: "missed"}
    rows = []
    for label, one, other, least in SPEED_TARGETS:
        if one in results and other in results:
            ratio = results[one]["rate"] / results[other]["rate"]
            rows.append([label, f"{ratio:.2f}x", f"{least}x", verdicts[ratio >= least]])
        else:
            rows.append([label, "", f"{least}x", "not measured"])
    for name, most in MEMORY_TARGETS.items():
        label = f"private MB, {name}"
        if name in results:
            rows.append([label, results[name]["private_mb"], most, verdicts[results[name]["private_mb"] <= most]])
        else:
            rows.append([label, "", most, "not measured"])
    show("Targets", ["", "measured", "target", ""], rows)


def run(chosen=NAMES, rounds=3):
    results = {}
    for job in JOBS:
        results |= _run_job(job, chosen, rounds)
    results |= _run_tfrecords(chosen, rounds)
    _show_targets(results)
    unmeasured = [name for name in CONTENDERS if name in chosen and name not in results]
    if failed := [name for name in unmeasured if not CONTENDERS[name].missing_packages()]:
        raise SystemExit(f"These contenders failed: {', '.join(failed)}")


def chart(rates, path):
    """`rates` has each contender's examples a second by workload."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 1.7), layout="constrained")
    (panels,) = figure.subplots(1, len(rates), sharey=True, squeeze=False)
    for axes, (name, column) in zip(panels, rates.items(), strict=True):
        bars = axes.barh(list(column), column.values(), color=["#1f3b5c", "#b8c9dd"])
        axes.bar_label(bars, fmt="{:,.0f}", padding=3)
        axes.set(title=name, xticks=[], xlim=(0, 1.45 * max(column.values())), ylim=(len(column) - 0.5, -0.5))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.supxlabel("examples a second, from files", fontsize=10)
    figure.savefig(path, dpi=110)
