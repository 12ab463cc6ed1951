"""The headline: batches from files that are too large for batchmill to hold, beside the best of its peers."""

import feeding
import peers
import pretraining
import tokens
from harness import DATA, evict, in_turns, isolated, seconds, show
from workloads import RECORDS, files, loader

TIMES = 10
# Every genome example has one length, so there is nothing to sort, and the better of the plain pipelines counts.
WAYS = {"short": ["tuned"], "text": ["tuned"], "genome": ["bucketed", "unbucketed"]}


def first_epoch(name, paths, way):
    """With none of the data in the page cache. With no `way` of tf.data's, it is batchmill's."""
    batches = peers.pipeline(name, paths, way).as_numpy_iterator() if way else loader(name, paths)
    evict(paths)
    return {"rate": TIMES * RECORDS[name] / seconds(lambda: sum(1 for _ in batches))}


def workload(name):
    paths = files(name, TIMES)
    own_calls = {"batchmill": (feeding.batchmill, name, paths, None, TIMES)}
    if name == "short":
        own_calls["small"] = (feeding.batchmill, name, files(name))
    if name == "text":
        own_calls["one thread"] = (feeding.batchmill, name, paths, 1, TIMES)
    calls = own_calls | {way: (peers.tf_data, name, paths, way, TIMES) for way in WAYS[name]}
    results = dict(zip(calls, in_turns(*calls.values(), files=paths), strict=True))
    way = max(WAYS[name], key=lambda each: results[each]["rate"])
    cold = {f"cold {who}": isolated(first_epoch, name, paths, how) for who, how in (("own", None), ("peer", way))}
    return results | cold | {"tuned tf.data": results[way]}


def tfrecords():
    results = {name: workload(name) for name in RECORDS}

    def row(label, who, figure="rate"):
        return [label, *(column[who][figure] for column in results.values())]

    def ratios(label, one, other):
        return [
            label,
            *(f"{c[one]['rate'] / c[other]['rate']:.2f}x" if {one, other} <= set(c) else "" for c in results.values()),
        ]

    rows = [
        row("batchmill", "batchmill"),
        row("tuned tf.data", "tuned tf.data"),
        ratios("batchmill's lead", "batchmill", "tuned tf.data"),
        ratios("against a tenth of the data, held in memory", "batchmill", "small"),
        ratios("two threads against one", "batchmill", "one thread"),
        row("cold page cache, batchmill", "cold own"),
        row("cold page cache, tuned tf.data", "cold peer"),
        row("private MB, batchmill", "batchmill", "private_mb"),
        row("private MB, tuned tf.data", "tuned tf.data", "private_mb"),
        row("resident MB with mapped files, batchmill", "batchmill", "peak_mb"),
    ]
    show("Examples a second, from TFRecord files", ["", *results], rows)
    return {name: {who: own[who]["rate"] for who in ("batchmill", "tuned tf.data")} for name, own in results.items()}


def token_files():
    web = tokens.web()
    chunk, arranged, nanogpt, *megatrons = in_turns(
        (pretraining.batchmill, web, "chunk"),
        (pretraining.batchmill, web, "chunk", True),
        (pretraining.nanogpt, web),
        *((pretraining.megatron, web, workers) for workers in (0, 2)),
        files=[f"{web}.bin"],
        rounds=5,
    )
    megatron = max(megatrons, key=lambda each: each["rate"])
    results = {
        "`Chunk`, with segments and positions": chunk,
        "`Chunk`, through `hugging_face()`": arranged,
        "nanoGPT's loop": nanogpt,
        "Megatron-Core's `GPTDataset`, with positions reset": megatron,
    }
    rows = [
        [
            name,
            f"{own['rate']:.1f}",
            *(f"{own['rate'] / peer['rate']:.2f}x" for peer in (nanogpt, megatron)),
            own["private_mb"],
        ]
        for name, own in results.items()
    ]
    show("Token files", ["", "million tokens a second", "against nanoGPT", "against Megatron", "private MB"], rows)


def run():
    token_files()
    chart(tfrecords(), DATA / "feeding.png")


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
