"""One shuffled epoch of padded int32 batches from TFRecord files small enough to hold, beside untuned peers."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

import peers
from harness import epoch_rate, in_turns, isolated, median_seconds, show
from workloads import MAX_TOKENS, RECORDS, files, loader

PEERS = ("tf.data, bucketed", "tf.data, unbucketed", "tfrecord + PyTorch")


def batchmill(name, paths, threads=None, times=1):
    batches = loader(name, paths, threads=threads)
    rate = epoch_rate(lambda: (len(batch["inputs"]) for batch in batches), RECORDS[name] * times)
    return {"rate": rate, "bytes": sum(array.nbytes for batch in batches for array in batch.values())}


def copy_limit(size):
    """Two threads copying that many bytes between arrays that are already in memory."""
    halves = [(np.ones(size // 2, np.uint8), np.ones(size // 2, np.uint8)) for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        return {"seconds": median_seconds(lambda: list(pool.map(lambda pair: np.copyto(*pair), halves)))}


def quality(name, paths):
    batches = loader(name, paths, extras=["index", "length"])
    homes, used = np.empty((2, RECORDS[name]), np.int64), 0
    for home in homes:
        for number, batch in enumerate(batches):
            home[batch["index"]] = number
            used += np.maximum(batch["inputs_length"], batch["targets_length"]).sum()

    def pairs(labels):
        counts = np.unique(labels, return_counts=True)[1]
        return (counts * (counts - 1)).sum()

    return {
        "padding": batches.stats()["padding"],
        "budget used": used / (2 * len(batches) * MAX_TOKENS[name]),
        "pairs that meet again": pairs(homes[0] * len(batches) + homes[1]) / pairs(homes[0]),
    }


def measure():
    results = {}
    for name in RECORDS:
        paths = files(name)
        own, bucketed, unbucketed, *torch = in_turns(
            (batchmill, name, paths),
            *((peers.tf_data, name, paths, way) for way in ("bucketed", "unbucketed")),
            *((peers.tfrecord_torch, name, paths, workers) for workers in (0, 2)),
        )
        measured = [bucketed, unbucketed, max(torch, key=lambda peer: peer["rate"])]
        results[name] = {"batchmill": own, **dict(zip(PEERS, measured, strict=True))}
        own["copy share"] = isolated(copy_limit, int(own["bytes"]))["seconds"] * own["rate"] / RECORDS[name]
    return results


def run():
    results = measure()
    columns = list(results.values())
    rows = [["batchmill", *(column["batchmill"]["rate"] for column in columns)]]
    for peer in PEERS:
        rows.append(
            [peer, *(f"{c[peer]['rate']:,.0f} ({c['batchmill']['rate'] / c[peer]['rate']:.1f}x)" for c in columns)]
        )
    rows.append(["share of the copy limit", *(f"{column['batchmill']['copy share']:.0%}" for column in columns)])
    show("Examples a second (and batchmill's lead)", ["", *results], rows)
    show("Peak memory, MB", ["", *results], [[who, *(c[who]["peak_mb"] for c in columns)] for who in columns[0]])
    short, text = (isolated(quality, name, files(name)) for name in ("short", "text"))
    rows = [[key, f"{short[key]:.1%}", f"{text[key]:.1%}"] for key in short if not key.endswith("_mb")]
    show("Batch quality", ["", "short", "text"], rows)
