"""Runs whose batches, random numbers and states were recorded from the second release, in `data/v2/streams.json`.

It uses only public names, so that any release can run it: `python -m support.recorded_streams > streams.json`.
"""

import itertools
import json
import tempfile
import warnings
from pathlib import Path

import numpy as np

import batchmill as bm

from .recorded import digest, with_entropy

POLICIES = {
    "fixed": lambda n: bm.Fixed(2 * n),
    "budgets": lambda n: bm.Buckets({"input_ids": 50 * n, "text": 7 * n}),
    "listed shapes": lambda n: bm.Buckets(24 * n, by="input_ids", shapes=[6, 24], too_long="split"),
    "cropping buckets": lambda n: bm.Buckets(30 * n, by="input_ids", max_length=15, too_long="crop"),
    "cropping pack": lambda n: bm.Pack(16, n, too_long="crop"),
    "split": lambda n: bm.Pack(16, n, too_long="split", max_segments=3),
    "chunk": lambda n: bm.Chunk(19, n, overlap=2),
}
ALIKE = ["cropping pack", "split", "chunk"]  # These take no second sequence of other lengths.
BY_BOUNDS = ["fixed", "budgets", "cropping buckets", "cropping pack"]
RUNS = {
    "files": list(POLICIES),
    "slice": ["cropping pack", "split", "chunk"],
    "windows": ["budgets", "cropping buckets", "split", "chunk"],
    "generator": ["budgets", "cropping buckets", "split", "chunk"],
    "blend": list(POLICIES),
    "map": BY_BOUNDS,
    "map of a map": ["fixed"],
    "repeated map": ["fixed", "cropping pack"],
    "map of windows": ["fixed"],
    "mixture of maps": ["fixed"],
    "blend of maps": ["fixed", "cropping buckets"],
}


def rows(policy):
    for number in range(70):
        row = {"id": number, "input_ids": 100 * number + np.arange(1 + number * 7919 % 37)}
        if policy not in ALIKE:
            row["text"] = np.full(1 + number % 6, number)
        yield row


def with_seed(example, rng):
    """The seed, and not numbers drawn from it, since NumPy may change those."""
    words = rng.bit_generator.seed_seq.generate_state(1).astype("int64")
    return example | {"seed": 31 * example.get("seed", 0) + words[0]}


def mapped(dataset):
    bounds = {name: dataset.lengths(name) + 1 for name in ("input_ids", "text") if name in dataset.schema}
    return dataset.map(with_seed, lengths=bounds)


def blend_of(dataset):
    stages = [(0, {"web": 3, "code": 1}), (1500, {"web": 1, "code": 2})]
    return bm.blend({"web": dataset[:50], "code": dataset[50:]}, weights=stages, tokens=2400)


def source_for(name, policy, folder):
    files = bm.read(
        bm.write(folder / "data", rows(policy), shards=9, overwrite=True), window=2 if "window" in name else None
    )
    makers = {
        "files": lambda: files,
        "slice": lambda: files[7:61],
        "windows": lambda: files,
        "generator": lambda: bm.from_generator(lambda: rows(policy), buffer=25),
        "blend": lambda: blend_of(files),
        "map": lambda: mapped(files),
        "map of a map": lambda: mapped(mapped(files)),
        "repeated map": lambda: mapped(files)[::-2].repeat(2),
        "map of windows": lambda: mapped(files),
        "mixture of maps": lambda: bm.mix({"x": mapped(files[:50]), "y": mapped(files[50:])}, size=50),
        "blend of maps": lambda: blend_of(mapped(files)),
    }
    return makers[name]()


def loader_for(source, policy, rank, world_size, batches_per_step, state=None):
    options = {"seed": 5, "threads": 0, "extras": ["index", "offset", "length"], "transform": with_entropy}
    loader = bm.Loader(source, policy, rank=rank, world_size=world_size, batches_per_step=batches_per_step, **options)
    if state:
        loader.load_state_dict(state)
    return loader


def state_after(loader, batches):
    list(itertools.islice(loader, batches))
    return loader.state_dict()


def observe(name, policy, folder, states=None):
    """What a run gives. It resumes from `states`, or else from its own."""
    source = source_for(name, policy, folder)
    usual = POLICIES[policy](2)
    can_change = name != "generator" and "window" not in name
    seen = {"epochs": digest(loader_for(source, usual, 1, 2, 4).epochs(2))}
    if name.startswith(("map", "repeated")):
        seen["indexed"] = [int(source[position]["seed"]) for position in (0, 9)]
    if states is None:
        states = {"inside a step": state_after(loader_for(source, usual, 0, 2, 4), 3)}
        states["between steps"] = state_after(loader_for(source, usual, 0, 2, 4), 2)
        if can_change:
            changed = loader_for(source, POLICIES[policy](1), 0, 3, None, states["between steps"])
            states["after a change"] = state_after(changed, 1)
    seen["same"] = digest(loader_for(source, usual, 1, 2, 4, states["inside a step"]))
    seen["one rank"] = digest(loader_for(source, usual, 0, 1, 4, states["between steps"]))
    if can_change:
        seen["changed twice"] = digest(loader_for(source, POLICIES[policy](3), 0, 1, None, states["after a change"]))
    return seen | {"states": states}


def cases():
    return [(name, policy) for name, policies in RUNS.items() for policy in policies]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    lines = []
    for name, policy in cases():
        with tempfile.TemporaryDirectory() as scratch:
            lines.append(f'"{name}, {policy}": {json.dumps(observe(name, policy, Path(scratch)))}')
    print("{\n" + ",\n".join(lines) + "\n}")
