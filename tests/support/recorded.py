"""Runs whose batches and states were recorded from the first release, in `data/v1/runs.json`.

It uses only public names, so that any release can run it: `python -m support.recorded > runs.json`.
"""

import hashlib
import itertools
import json
import tempfile
import warnings
from pathlib import Path

import numpy as np

import batchmill as bm

POLICIES = {
    "fixed": bm.Fixed(7),
    "buckets": bm.Buckets(256),
    "dropping": bm.Buckets(
        128, by="a", row_multiple=2, length_multiple=4, min_length=3, max_length=40, too_long="drop"
    ),
    "truncating": bm.Buckets(200, max_length=30, too_long="truncate"),
    "shapes": bm.Buckets(256, shapes=4),
    "scheme": bm.batching_scheme(256, 50, 4, 1.4, drop_long_sequences=True),
    "pack": bm.Pack(96, 3),
    "pack each": bm.Pack({"a": 50, "b": 64}, 2, too_long="truncate"),
}
LAYOUTS = [(1, "keep", True), (2, "pad", False), (3, "drop", True), (5, "keep", True)]  # ranks, remainder, shuffle
COUNTS = ["dropped_too_short", "dropped_too_long", "dropped_remainder", "truncated", "examples", "tokens", "padding"]
SOURCES = ["dataset", "view", "mixture", "unlike mixture", "windows", "generator"]
LARGE = {"large buckets": bm.Buckets(1 << 15), "large pack": bm.Pack(128, 300)}  # past the planner's thresholds


def rows():
    for i in range(330):
        length = 1 + i * 7919 % 23 * (i % 3 + 1)
        yield {"id": i, "a": np.arange(length) + i, "b": np.full(length + i % 11, i / 2, "f4")}


def sources(folder):
    dataset = bm.read(bm.write(folder / "plain", rows(), shards=3))
    wider = bm.from_arrays({"a": [[i] * (1 + i % 9) for i in range(40)], "b": [[0.5]] * 39 + [[]], "more": range(40)})
    return {
        "dataset": dataset,
        "view": dataset[::-3].repeat(2),
        "mixture": bm.mix({"x": dataset[:200], "y": dataset[200:230]}, weights={"x": 2, "y": 1}, size=250),
        "unlike mixture": bm.mix({"x": dataset[:150], "y": wider}),
        "windows": bm.read(bm.write(folder / "gz", rows(), shards=11, compression="gzip"), window=2),
        "generator": bm.from_generator(rows, buffer=100),
        "large": dataset.repeat(1700),
    }


def with_entropy(batch, rng):
    return batch | {"entropy": np.array(rng.bit_generator.seed_seq.entropy)}


def digest(batches):
    total = hashlib.sha256()
    for batch in batches:
        for name, array in batch.items():
            total.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
    return total.hexdigest()[:12]


def loader(source, policy, rank, layout):
    ranks, remainder, shuffle = layout
    options = {"extras": ["index", "length", "valid"], "transform": with_entropy, "seed": 11, "threads": rank % 2}
    return bm.Loader(source, policy, rank=rank, world_size=ranks, remainder=remainder, shuffle=shuffle, **options)


def observe(source, name, policy, layout, state=None):
    """What a run gives. It resumes from `state`, or else from one of its own."""
    loaders = [loader(source, policy, rank, layout) for rank in range(layout[0])]
    seen = {"epochs": [digest(each.epochs(1 if name == "large" else 2)) for each in loaders]}
    seen["counts"] = [loaders[-1].stats()[key] for key in COUNTS]
    seen["len"] = None if name == "generator" else len(loaders[0])
    seen["shapes"] = hashlib.sha256(repr(loaders[0].shapes).encode()).hexdigest()[:8]
    if state is None:
        loaders[0].set_epoch(3)
        list(itertools.islice(loaders[0], 2))
        state = loaders[0].state_dict()
    resumers = [loader(source, policy, layout[0] - 1, layout)]
    if name not in ("windows", "generator"):
        resumers += [loader(source, other, 1, (2, "keep", layout[2])) for other in (policy, bm.Buckets(5000))]
    for each in resumers:
        each.load_state_dict(state)
    return seen | {"state": state, "resumed": [digest(each) for each in resumers]}


def cases():
    for name, (label, policy), layout in itertools.product(SOURCES, POLICIES.items(), LAYOUTS):
        if label != "shapes" or name not in ("windows", "generator"):
            yield f"{name}, {label}, {layout[0]}", name, policy, layout
    for label, policy in LARGE.items():
        yield label, "large", policy, (2, "keep", True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        made = sources(Path(scratch))
        lines = [f"{json.dumps(key)}: {json.dumps(observe(made[name], name, *rest))}" for key, name, *rest in cases()]
    print("{\n" + ",\n".join(lines) + "\n}")
