"""Static shapes, packing beside Grain, and the cost of resuming, on the text workload."""

import time
from itertools import islice

import numpy as np

from harness import epoch_rate, isolated, median_seconds, show
from workloads import MAX_TOKENS, RECORDS, examples, files, loader

LENGTH, ROWS = 2048, 8


def packed(paths, names):
    import batchmill as bm

    start = time.perf_counter()
    batches = bm.Loader(bm.read(paths, columns=names), bm.Pack(LENGTH, ROWS), int_dtype="int32")
    next(iter(batches))
    start_up = time.perf_counter() - start
    # Segment ids count up along a row, so a row's examples are its greatest id.
    rate = epoch_rate(lambda: (int(b["inputs_segment_ids"].max(axis=1).sum()) for b in batches), RECORDS["text"])
    return {"rate": rate, "fill": 1 - batches.stats()["padding"], "start-up": start_up}


def grain_packed(names, count=40_000):
    """First fit over 128 bins, from examples that are already decoded in memory."""
    import grain

    source = [{name: example[name].astype(np.int32) for name in names} for example in examples("text", count)]
    rows = grain.MapDataset.source(source).shuffle(0).to_iter_dataset(grain.ReadOptions(0, 0))
    lengths = dict.fromkeys(names, LENGTH)
    batches = grain.experimental.FirstFitPackIterDataset(rows, length_struct=lengths, num_packing_bins=128).batch(ROWS)
    rate = epoch_rate(lambda: (int(b["inputs_segment_ids"].max(axis=1).sum()) for b in batches), count)
    return {"rate": rate, "fill": np.mean([(b[f"{n}_segment_ids"] > 0).mean() for b in batches for n in names])}


def static_shapes(paths):
    import batchmill as bm

    batches = loader("text", paths, bm.Buckets(MAX_TOKENS["text"], by="inputs", shapes=16))
    shapes = {batch["inputs"].shape for batch in batches}
    return {"shapes": len(shapes), "padding": batches.stats()["padding"]}


def resuming(paths):
    """Seconds from opening the files to the first batch."""
    first = loader("text", paths)
    sum(1 for _ in islice(first, len(first) - 1))
    state = first.state_dict()

    def first_batch(state):
        batches = loader("text", paths)
        if state:
            batches.load_state_dict(state)
        next(iter(batches))

    times = [[median_seconds(lambda s=s: first_batch(s), 1) for s in (None, state)] for _ in range(21)]
    return dict(zip(("start", "resume"), np.median(times, axis=0), strict=True))


def run():
    paths, rows = files("text"), []
    for names in (["inputs"], ["inputs", "targets"]):
        own, peer = isolated(packed, paths, names), isolated(grain_packed, names)
        lead = f"{own['rate'] / peer['rate']:.0f}x"
        fills = [f"{each['fill']:.2%}" for each in (own, peer)]
        rows.append([" and ".join(names), *fills, own["rate"], peer["rate"], lead, f"{own['start-up']:.1f} s"])
    show("Packing to 2,048", ["", "fill", "Grain's fill", "examples/s", "Grain's", "lead", "first batch"], rows)
    shapes, times = isolated(static_shapes, paths), isolated(resuming, paths)
    rows = [
        [f"padding of `inputs` with {shapes['shapes']} shapes", f"{shapes['padding']:.2%}"],
        ["first batch of an epoch", f"{times['start'] * 1000:.0f} ms"],
        ["first batch on resuming at the last step", f"{times['resume'] * 1000:.0f} ms"],
    ]
    show("Shapes and resuming", ["", "text"], rows)
