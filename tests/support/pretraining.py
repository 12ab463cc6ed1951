"""What the tests with torchtitan and Megatron share with their jobs."""

import json
import os
from pathlib import Path

import numpy as np

import batchmill as bm

OPTIONS = {"balance": 3, "skip_steps": [1, 7]}


def documents(seed, count, longest):
    rng = np.random.default_rng(seed)
    return bm.from_arrays({"input_ids": [rng.integers(1, 100, n) for n in rng.integers(2, longest, count)]})


def blend(tokens=1500):
    sources = {"web": documents(0, 300, 40), "code": documents(1, 200, 9)}
    return bm.blend(sources, weights={"web": 3, "code": 1}, tokens=tokens, pool=2000)


def held_out():
    return documents(2, 20, 12)


def report(folder, name, **values):
    (Path(folder) / f"{name}-{os.environ['RANK']}.json").write_text(json.dumps(values))


def reports(folder, name):
    return [json.loads(path.read_text()) for path in sorted(folder.glob(f"{name}-*.json"))]


def inputs_of(step):
    """What a model reads of each batch under Chunk with an overlap of 1, in an order that no rank decides."""
    return sorted(batch["input_ids"][:, :-1].ravel().tolist() for batch in step.batches)
