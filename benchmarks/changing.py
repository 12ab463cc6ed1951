"""Blends with `pool=` on a trillion tokens, as rank 3 of 64, and how well pools shuffle sorted data."""

import json
import resource
import shutil
import time

import numpy as np
from balance import policy_of

import tokens
from harness import DATA, isolated, seconds, show

POOL = 10**9
# Under Pack, a seek plans every pool before its step. So it is timed a tenth of the way into the run.
SOUGHT_SHARE = {"Chunk": 1.0, "Pack": 0.1}


def loader_of(policy):
    import batchmill as bm

    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    run = bm.blend({"web": bm.read(tokens.billion(1000))}, weights={"web": 1}, tokens=10**12, pool=POOL)
    return bm.Loader(run, policy_of(policy, 4096, 2), rank=3, world_size=64)


def first_batch(policy, state_path):
    import batchmill  # noqa: F401

    began = time.perf_counter()
    loader = loader_of(policy)
    if state_path:
        loader.load_state_dict(json.loads((DATA / state_path).read_text()))
    next(batches := iter(loader))
    took = time.perf_counter() - began
    for _ in zip(range(8000), batches, strict=False):  # into the next pools, for the peak of memory
        pass
    return {"seconds": took}


def seek(policy, state_path):
    loader = loader_of(policy)

    def first_batch_there():
        loader.seek(int(SOUGHT_SHARE[policy] * (len(loader) - 10_000)))
        next(iter(loader))

    took = seconds(first_batch_there)
    (DATA / state_path).write_text(json.dumps(loader.state_dict()))
    return {"seconds": took}


def example_of_the_state(policy, state_path):
    loader = loader_of(policy)
    state = json.loads((DATA / state_path).read_text())
    loader.load_state_dict(state)
    return {"index": loader.locate(state["step"])[0]["index"], "step": state["step"]}


def find(policy, index, step):
    """In a run that ends just after that step."""
    import batchmill as bm

    data = bm.read(tokens.billion(1000))
    run = bm.blend({"web": data}, weights={"web": 1}, tokens=(step + 100) * 64 * 2 * 4096, pool=POOL)
    loader = bm.Loader(run, policy_of(policy, 4096, 2), rank=3, world_size=64)
    began = time.perf_counter()
    if step not in [piece["step"] for piece in loader.find(index)]:
        raise RuntimeError(f"example {index} was not found in step {step}")
    return {"seconds": time.perf_counter() - began}


def run_trillion():
    tokens.billion(1000)
    rows = []
    for policy, share in SOUGHT_SHARE.items():
        shutil.rmtree(DATA / "cache" / "tables", ignore_errors=True)
        state_path = f"pooled-{policy}.json"
        at_start = isolated(first_batch, policy, None)
        sought = isolated(seek, policy, state_path)
        resumed = isolated(first_batch, policy, state_path)
        example = isolated(example_of_the_state, policy, state_path)
        found = isolated(find, policy, example["index"], example["step"])
        starts = [f"{each['seconds']:.1f} s; {each['private_mb']:.0f} MB" for each in (at_start, resumed)]
        searches = [f"{each['seconds']:.1f} s" for each in (sought, found)]
        rows.append([policy, *starts, f"{share:.0%}", *searches, len(list((DATA / "cache").glob("tables/*")))])
    header = ["", "first batch", "from a state", "of the run", "seek there", "find there", "tables"]
    show(f"A trillion tokens with pool={POOL:,}", header, rows)


def near(pool):
    """The share of the pairs of rows in a batch that start in the same fiftieth of the data, over one pass."""
    import batchmill as bm

    data = bm.read(tokens.long("short"))
    total = int(data.lengths("input_ids").sum())
    run = bm.blend({"web": data}, weights={"web": 1}, tokens=total, pool=pool and int(pool * total))
    shares = []
    for batch in bm.Loader(run, bm.Chunk(2048, 16), extras=["index"]):
        counts = np.bincount(batch["index"][:, 0] * 50 // len(data))
        shares.append((counts * (counts - 1)).sum() / (16 * 15))
    return np.mean(shares)


def run_near():
    pools = {"no pool": None, "a tenth of the data": 0.1, "a hundredth": 0.01}
    show("Near, where 2% is a true shuffle", list(pools), [[f"{near(pool):.2%}" for pool in pools.values()]])


def run():
    run_trillion()
    run_near()
