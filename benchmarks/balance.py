"""What `balance=` does to the modelled cost of an epoch, and what it costs a rank. `balance_timed` has real models."""

import resource
import time

import numpy as np

import tokens
from harness import isolated, show

RANKS = 64
POSITION_COST = 24_576  # verl's model of a transformer of width 4,096
CASES = [(8192, 4, 64, 1), (32_768, 1, 256, 1), (32_768, 1, 64, 16), (131_072, 1, 64, 32)]


def policy_of(name, length, rows):
    import batchmill as bm

    return bm.Chunk(length, rows) if name == "Chunk" else bm.Pack(length, rows, too_long="split")


def segment_lengths(batch):
    """From the segment ids that a model would be given."""
    ids = batch["input_ids_segment_ids"]
    starts_a_segment = np.ones(ids.shape, bool)
    np.not_equal(ids[:, 1:], ids[:, :-1], out=starts_a_segment[:, 1:])
    starts = np.flatnonzero(starts_a_segment)
    return np.diff(starts, append=ids.size)[ids.ravel()[starts] > 0]


def imbalance(data, policy, batches_per_step, balance):
    """Over a whole epoch, of the batches that each rank really gets."""
    import batchmill as bm

    costs = []
    for rank in range(RANKS):
        loader = bm.Loader(
            data,
            policy,
            rank=rank,
            world_size=RANKS,
            batches_per_step=batches_per_step,
            balance=balance,
            extras=["index"],
        )
        costs.append([POSITION_COST * b["input_ids"].size + (segment_lengths(b) ** 2).sum() for b in loader])
    return np.max(costs, axis=0).sum() / np.mean(costs, axis=0).sum()


def run_modelled():
    import batchmill as bm

    data = bm.read(tokens.long())
    sources = {name: bm.read(tokens.long(name)) for name in ("short", "long")}
    run = bm.blend(sources, weights={"short": 0.65, "long": 0.35}, tokens=600_000_000)
    rows = []
    for label, source, case in [*(("long", data, case) for case in CASES), ("a blend", run, CASES[2])]:
        length, batch_rows, batches_per_step, balance = case
        cells = []
        for value in (None, balance):
            found = [
                imbalance(source, policy_of(name, length, batch_rows), batches_per_step, value)
                for name in ("Pack", "Chunk")
            ]
            cells.append("{:.3f} / {:.3f}".format(*found))
        rows.append([label, *case, *cells])
    header = ["data", "row length", "rows", "batches in a step", "`balance`", "without", "with"]
    show(f"Imbalance on {RANKS} ranks, `Pack` / `Chunk`", header, rows)


def one_of_many(path, policy, pool, **options):
    import batchmill as bm

    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    data = bm.read(path)
    if pool:
        data = bm.blend({"web": data}, weights={"web": 1}, tokens=10**12, pool=pool)
    return bm.Loader(data, policy_of(policy, 8192, 1), rank=3, world_size=1024, balance=16, **options)


def first_batch(path):
    import batchmill  # noqa: F401

    began = time.perf_counter()
    loader = one_of_many(path, "Chunk", None)
    loader.seek(len(loader) // 2)
    next(iter(loader))
    return {"seconds": time.perf_counter() - began}


def step_cost(path, policy, pool):
    """The loop does the work here, since threads would make many more batches than are counted."""
    loader = one_of_many(path, policy, pool, threads=0)
    steps = min(len(loader), 320)
    began = time.process_time()
    for _ in zip(range(steps), loader, strict=False):
        pass
    return {"ms": 1000 * (time.process_time() - began) / steps}


def run_overhead():
    trillion = tokens.billion(1000)
    rows = []
    for label, path, pool in [
        ("long", tokens.long(), None),
        ("a trillion tokens", trillion, None),
        ("the same with `pool=10**9`", trillion, 10**9),
    ]:
        policies = ["Chunk"] if (path, pool) == (trillion, None) else ["Chunk", "Pack"]
        rows += [[label, policy, f"{isolated(step_cost, path, policy, pool)['ms']:.1f} ms"] for policy in policies]
    show("One of 1,024 ranks, with one row of 8,192 and balance=16", ["", "", "CPU for a step"], rows)
    print(f"\nThe first batch of a trillion tokens under Chunk: {isolated(first_batch, trillion)['seconds']:.1f} s")


def run():
    run_modelled()
    run_overhead()
