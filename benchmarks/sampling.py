"""`Dataset.sample`: 50 million examples from 10 million groups of unequal size, as protein clusters are."""

import time

import numpy as np

from harness import isolated, memory_mb, show

EXAMPLES = SIZE = 50_000_000
GROUPS = 10_000_000
STEP = 1_000_000  # Inputs are made and results are checked in parts, so that the peak of memory is the sample's.


def inputs():
    """Each group has a member, and the other members favour the low groups."""
    rng = np.random.default_rng(0)
    groups = np.empty(EXAMPLES, np.int64)
    for start in range(0, EXAMPLES, STEP):
        groups[start : start + STEP] = rng.random(STEP) ** 3 * GROUPS
    groups[:: EXAMPLES // GROUPS] = rng.permutation(GROUPS)
    weights = rng.random(EXAMPLES)
    weights += 0.01
    return groups, weights


def sample(is_weighted):
    import batchmill as bm

    groups, weights = inputs()
    weights = weights if is_weighted else None
    data = bm.from_arrays({"cluster": groups})
    before_mb = memory_mb("RssAnon")
    began = time.perf_counter()
    cpu_began = time.process_time()
    drawn = data.sample(SIZE, weights=weights, groups=groups)
    figures = {"seconds": time.perf_counter() - began, "cpu_seconds": time.process_time() - cpu_began}

    shares = np.zeros(GROUPS, np.int64)
    for start in range(0, SIZE, STEP):
        np.add.at(shares, drawn[start : start + STEP].column("cluster"), 1)
    if (shares != SIZE // GROUPS).any():
        raise RuntimeError(f"groups got from {shares.min()} to {shares.max()} examples")
    return figures | {"before_mb": before_mb}


def run():
    rows = []
    for name, is_weighted in {"groups": False, "groups and weights": True}.items():
        each = isolated(sample, is_weighted)
        times = [f"{each[key]:.1f} s" for key in ("seconds", "cpu_seconds")]
        rows.append([name, *times, each["before_mb"], each["peak_mb"]])
    header = ["", "time", "CPU time", "MB before, with the inputs", "peak MB"]
    show(f"A sample of {SIZE:,} from {EXAMPLES:,} examples in {GROUPS:,} groups", header, rows)
