"""One shuffled epoch of padded int32 batches from TFRecord files small enough to hold."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from harness import epoch_rate, in_turns, isolated, median_seconds, show
from workloads import MAX_TOKENS, RECORDS, files, loader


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


def run():
    columns = []
    for name in RECORDS:
        (own,) = in_turns((batchmill, name, files(name)))
        copy_share = isolated(copy_limit, int(own["bytes"]))["seconds"] * own["rate"] / RECORDS[name]
        columns.append([own["rate"], f"{copy_share:.0%}", own["private_mb"]])
    labels = ["examples a second", "share of the copy limit", "private MB"]
    show("Held in memory", ["", *RECORDS], zip(labels, *columns, strict=True))
    short, text = (isolated(quality, name, files(name)) for name in ("short", "text"))
    rows = [[key, f"{short[key]:.1%}", f"{text[key]:.1%}"] for key in short if not key.endswith("_mb")]
    show("Batch quality", ["", "short", "text"], rows)
