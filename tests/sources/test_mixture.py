from collections import Counter

import numpy as np
import pytest

import batchmill as bm

from support import plain


@pytest.fixture
def make(tmp_path):
    def make(name, count, **more):
        rows = ({"id": i, "x": [i + 1] * (1 + i * 37 % 50), **more} for i in range(count))
        return bm.read(bm.write(tmp_path / name, rows))

    return make


@pytest.mark.parametrize("policy", [bm.Fixed(16), bm.Buckets(200), bm.Buckets(200, shapes=3), bm.Pack(64, 4)], ids=repr)
def test_shares_are_exact_and_no_example_comes_again_before_all_have_come(make, policy):
    mixture = bm.mix({"big": make("big", 433), "small": make("small", 23)}, weights={"big": 3, "small": 1}, size=200)
    loader = bm.Loader(mixture, policy, extras=["source"])
    uses = [np.zeros(433, int), np.zeros(23, int)]
    for epoch in range(1, 8):
        batches = list(loader)
        assert len(batches) == len(loader)
        for batch in batches:
            real = batch["id"][batch["source"] >= 0]
            assert Counter(batch["x"][batch["x"] > 0].tolist()) == Counter(
                np.repeat(real + 1, 1 + real * 37 % 50).tolist()
            )
            for source, counts in enumerate(uses):
                np.add.at(counts, batch["id"][batch["source"] == source], 1)
        assert [counts.sum() for counts in uses] == [150 * epoch, 50 * epoch]
        assert all(np.ptp(counts) <= 1 for counts in uses)


def test_filters_drop_only_what_was_asked_for_in_every_epoch(make):
    mixture = bm.mix({"only": make("only", 100)}, size=25)
    loader = bm.Loader(mixture, bm.Buckets(99, min_length=8, max_length=30, too_long="drop"), extras=["index"])
    seen = []
    for _ in range(4):
        ids = [i for batch in loader if batch["index"].max() >= 0 for i in batch["id"]]
        stats = loader.stats()
        assert len(ids) + stats["dropped_too_short"] + stats["dropped_too_long"] == 25
        seen += ids
    assert sorted(seen) == [i for i in range(100) if 8 <= 1 + i * 37 % 50 <= 30]


def test_sources_with_different_features_give_single_source_steps(make):
    mixture = bm.mix({"plain": make("plain", 30), "tagged": make("tagged", 20, tag="t")})
    ranks = [bm.Loader(mixture, bm.Fixed(4), rank=rank, world_size=2, extras=["source"]) for rank in range(2)]
    for step in zip(*ranks, strict=True):
        (source,) = {*step[0]["source"], *step[1]["source"]}
        assert ("tag" in step[0]) == ("tag" in step[1]) == (source == 1)
    assert ["tag" in example for example in mixture] == [False] * 30 + [True] * 20


def test_like_features_are_joined(tmp_path):
    rows = {"a": {"x": np.int8([1, 2]), "w": []}, "b": {"x": np.int32([70_000]), "w": ["word"]}}
    mixture = bm.mix({name: bm.read(bm.write(tmp_path / name, [row])) for name, row in rows.items()})
    assert plain(bm.Loader(mixture, bm.Fixed(2), shuffle=False)) == [
        {"x": [[1, 2], [70_000, 0]], "w": [[""], ["word"]]}
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": {"a": 1}}, "'b' needs a weight"),
        ({"weights": {"a": 1, "b": -1}}, "'b' needs a weight"),
        ({"weights": {"a": 1, "b": 1, "c": 1}}, "Unknown source"),
        ({"weights": {"a": 0, "b": 0}}, "All weights are 0"),
        ({"weights": {"a": 1000, "b": 1}}, "'b' would get none of the 6 examples"),
    ],
)
def test_wrong_weights(make, options, message):
    with pytest.raises(bm.Error, match=message):
        bm.mix({"a": make("a", 3), "b": make("b", 3)}, **options)


def test_a_mixture_that_changes_by_epoch_is_mixed_only_whole(make):
    inner = bm.mix({"a": make("a", 4)}, size=2)
    with pytest.raises(bm.Error, match="changes by epoch"):
        bm.mix({"inner": inner}, size=1)
    batches = bm.Loader(bm.mix({"inner": inner}), bm.Fixed(2)).epochs(2)
    assert sorted(i for batch in batches for i in batch["id"]) == [0, 1, 2, 3]


def test_views(make):
    dataset = make("data", 5)

    def ids(view):
        return [int(example["id"]) for example in view]

    assert ids(dataset.select([4, -5, 4]).repeat(2)[1:]) == [0, 4, 4, 0, 4]
    assert ids(dataset.select(np.arange(5) % 2 == 1)) == [1, 3]
    assert ids(dataset.select([])) == ids(dataset.repeat(0)) == []
    with pytest.raises(bm.Error, match="no example 5 to select"):
        dataset.select([5])
    with pytest.raises(IndexError):
        dataset[5]
