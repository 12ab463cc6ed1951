import hashlib
import json
import pickle
import shutil

import numpy as np
import pytest

import batchmill as bm

from support import plain

# Saved states and reproducible runs depend on these orders. They may never change.
GOLDEN = {
    "fixed": (bm.Fixed(16), "3329f9a81bf2d5a0"),
    "buckets": (bm.Buckets(1024), "26ae214058eae595"),
    "shapes": (bm.Buckets(1024, shapes=5), "c9b47340713ae51d"),
    "scheme": (bm.batching_scheme(1024, 200), "83ffd39d11706c2e"),
    "pack": (bm.Pack(256, 4), "0849c9072d2c98e3"),
}


def examples(count=3000):
    for i in range(count):
        length = 1 + i * 7919 % 61 * (i % 3 + 1)
        yield {"inputs": np.full(length, i), "targets": np.full(length + i % 11, i)}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("state")
    bm.write(folder / "data", examples(), shards=2)
    return folder


def started(dataset, steps=3, policy=None, **options):
    loader = bm.Loader(dataset, policy or bm.Buckets(1024), extras=["index"], **options)
    batches = [batch for _, batch in zip(range(steps), loader, strict=False)]
    return loader, batches


@pytest.mark.parametrize("name", GOLDEN)
def test_golden_plans(folder, name):
    policy, expected = GOLDEN[name]
    loader = bm.Loader(bm.read(folder), policy, seed=3, rank=1, world_size=2, extras=["index"])
    orders = [batch["index"].tolist() for batch in loader.epochs(2)]
    assert hashlib.sha256(json.dumps(orders).encode()).hexdigest()[:16] == expected


def test_a_copied_or_resharded_dataset_is_accepted(folder, tmp_path):
    state, expected = started(bm.read(folder))[0].state_dict(), started(bm.read(folder), 5)[1][3:]
    shutil.copytree(folder, tmp_path / "copy", ignore=shutil.ignore_patterns("*.index"))
    for paths in (tmp_path / "copy", bm.write(tmp_path / "gz", bm.read(folder), shards=5, compression="gzip")):
        loader = bm.Loader(bm.read(paths), bm.Buckets(1024), extras=["index"])
        loader.load_state_dict(state)
        assert plain([batch for _, batch in zip(range(2), loader, strict=False)]) == plain(expected)


def test_other_states_are_refused_with_the_reason(folder, tmp_path):
    dataset = bm.read(folder)
    state = started(dataset)[0].state_dict()
    same_lengths = bm.read(bm.write(tmp_path / "other", ({**e, "inputs": e["inputs"] ^ 1} for e in examples())))
    for loader, stored, message in [
        (started(same_lengths)[0], state, "other data"),
        (started(dataset[::-1])[0], state, "other data"),
        (started(dataset, seed=1)[0], state, "saved with seed=0, but this loader has seed=1"),
        (started(dataset, shuffle=False)[0], state, "saved with shuffle=True"),
        (started(bm.read(folder, columns=["inputs"]))[0], state, "by 'targets', which the dataset now lacks"),
        (started(dataset)[0], state | {"step": 4}, "damaged"),
        (started(dataset)[0], state | {"version": 4}, "Upgrade batchmill"),
        (started(dataset)[0], {"model": 1}, "Expected what Loader.state_dict"),
    ]:
        with pytest.raises(bm.Error, match=message):
            loader.load_state_dict(stored)


def test_a_run_that_was_resized_resumes_on_its_own_batches(folder):
    dataset = bm.read(folder)
    resized, again = (bm.Loader(dataset, bm.Pack(300, 2), rank=1, world_size=3, extras=["index"]) for _ in range(2))
    resized.load_state_dict(started(dataset, 20)[0].state_dict())
    batches = iter(resized)
    next(batches)
    again.load_state_dict(resized.state_dict())
    assert plain(again) == plain(batches)


def test_the_state_is_small_even_with_the_most_cells(tmp_path):
    lengths = np.random.default_rng(0).integers(1, 120, (20_000, 2))
    dataset = bm.read(bm.write(tmp_path / "data", ({"a": np.ones(a, bool), "b": np.ones(b, bool)} for a, b in lengths)))
    state = started(dataset.repeat(30), 20, bm.Pack(128, 8), rank=0, world_size=512)[0].state_dict()
    resized = bm.Loader(dataset.repeat(30), bm.Pack(128, 4), rank=0, world_size=64)
    resized.load_state_dict(state)
    next(iter(resized))
    assert 4000 < len(json.dumps(resized.state_dict())) < 64_000


def test_a_copy_for_another_process_has_the_position():
    loader = bm.Loader(bm.from_arrays({"x": [[i] * (1 + i % 5) for i in range(50)]}), bm.Buckets(16))
    _, *rest = plain(list(loader))
    loader.set_epoch(0)
    next(iter(loader))
    loader.load_state_dict(loader.state_dict())
    assert plain(list(pickle.loads(pickle.dumps(loader)))) == rest
