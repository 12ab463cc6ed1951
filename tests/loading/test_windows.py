import gc

import numpy as np
import pytest

import batchmill as bm


@pytest.fixture
def prefix(tmp_path):
    bm.write(tmp_path / "data", ({"x": np.full(1 + i * 7 % 90, i)} for i in range(2400)), shards=24, compression="gzip")
    return tmp_path / "data"


def test_few_files_are_staged_at_a_time_and_none_is_left(prefix, cache):
    loader = bm.Loader(bm.read(prefix, window=2), bm.Buckets(512), threads=2, prefetch=40_000, extras=["index"])
    staged, firsts = [], []
    for _ in range(2):
        for batch in loader:
            staged.append(len(list(cache.glob("staged/*"))))
            firsts.append(batch["index"][0] // 100)
    gc.collect()
    assert (1 <= max(staged) <= 8, list(cache.glob("staged/*"))) == (True, [])
    assert set(firsts[:10]) != set(firsts[-len(loader) :][:10])


def test_ranks_with_fewer_steps_halve_batches_and_get_no_filler(prefix):
    ranks = [bm.Loader(bm.read(prefix, window=3), bm.Buckets(128), rank=rank, world_size=5) for rank in range(5)]
    steps = list(zip(*ranks, strict=True))  # A filler batch would warn, which fails the test.
    assert sorted(x for step in steps for batch in step for x in batch["x"][:, 0]) == list(range(2400))


@pytest.mark.parametrize("remainder", ["keep", "drop"])
def test_every_epoch_has_the_same_length_although_files_are_grouped_anew(tmp_path, remainder):
    for number in range(9):
        bm.write(tmp_path / f"part{number}", [{"x": [number] * (1 + i % 9)} for i in range(10 + 7 * number)])
    dataset, options = bm.read(tmp_path, window=2), {"remainder": remainder, "extras": ["index"], "world_size": 2}
    ranks = [bm.Loader(dataset, bm.Buckets(64), rank=rank, **options) for rank in range(2)]
    steps, shares = len(ranks[0]), set()
    for _ in range(12):
        first, second = ([batch["index"] for batch in loader] for loader in ranks)
        seen = np.concatenate(first + second)
        assert (len(first), len(second), len(ranks[0])) == (steps, steps, steps)
        assert len(set(seen)) == len(seen) == len(dataset) - ranks[0].stats()["dropped_remainder"]
        shares.add(frozenset(dataset[index]["x"][0] for batch in first for index in batch))
    assert len(shares) > 3


def test_what_windows_cannot_do_is_refused(prefix):
    dataset = bm.read(prefix, window=2)
    with pytest.raises(bm.Error, match="cannot be selected, repeated or mixed"):
        list(bm.Loader(dataset.repeat(2), bm.Fixed(4)))
    next(iter(loader := bm.Loader(dataset, bm.Fixed(4))))
    with pytest.raises(bm.Error, match="resumes only with the same"):
        bm.Loader(dataset, bm.Fixed(4), rank=0, world_size=2).load_state_dict(loader.state_dict())
