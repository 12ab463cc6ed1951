import gc
import json

import numpy as np
import pytest

import batchmill as bm

from support import DATA, plain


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


SHAPES = [16, 48, 96]


@pytest.fixture
def uneven(tmp_path):
    """Files of very different sizes, whose examples are of different lengths too."""
    rng, rows = np.random.default_rng(0), []
    for number, count in enumerate([90, 3, 41, 1, 130, 17, 60, 25, 2, 75]):
        lengths = rng.integers(1, 20 + 12 * number, count)
        own = [{"x": np.arange(n) + 1000 * (len(rows) + i), "y": [1] * (1 + number)} for i, n in enumerate(lengths)]
        bm.write(tmp_path / "uneven" / f"part{number}", own)
        rows += own
    return tmp_path / "uneven", rows


def ranks_of(dataset, policy, count, **options):
    options |= {"world_size": count, "extras": ["index", "valid"]}
    return [bm.Loader(dataset, policy, rank=rank, **options) for rank in range(count)]


def shapes_of(batch):
    return {name: batch[name].shape for name in ("x", "y") if name in batch}


@pytest.mark.parametrize(
    ("too_long", "remainder", "count", "window"),
    [
        ("split", "keep", 3, 2),
        ("truncate", "pad", 2, 1),
        ("drop", "keep", 7, 1),
        ("truncate", "drop", 3, 3),
        ("split", "drop", 2, 2),
        ("truncate", "keep", 1, 2),
    ],
)
def test_listed_shapes_are_the_same_on_all_ranks_and_each_token_comes_once(uneven, too_long, remainder, count, window):
    folder, rows = uneven
    policy = bm.Buckets(200, by="x", shapes=SHAPES, too_long=too_long)
    ranks = ranks_of(bm.read(folder, window=window), policy, count, remainder=remainder)
    allowed = [{"x": (200 // length, length), "y": (200 // length, 10)} for length in SHAPES]
    assert sorted(ranks[0].shapes, key=str) == sorted(allowed, key=str)
    kept = [row["x"] if too_long == "split" else row["x"][:96] for row in rows]
    if too_long == "drop":
        kept = [row["x"] for row in rows if len(row["x"]) <= 96]
    promised = len(ranks[0])
    for _ in range(4):
        located = sum(piece["length"] for step in range(0, promised, 7) for piece in ranks[0].locate(step))
        summary = ranks[0].summary()
        steps = list(zip(*map(list, ranks), strict=True))
        assert len(steps) == promised
        assert all(shapes_of(batch) == shapes_of(step[0]) for step in steps for batch in step)
        assert all(shapes_of(step[0]) in allowed for step in steps)
        valid = [batch["x_valid"] for step in steps for batch in step]
        tokens = [token for step in steps for batch in step for token in batch["x"][batch["x_valid"]]]
        assert len(set(tokens)) == len(tokens)
        assert f"{len(tokens):,}" in summary
        assert located == sum(batch["x_valid"].sum() for step in steps[::7] for batch in step)
        assert len(tokens) + ranks[0].stats()["lost_tokens"] == sum(len(row["x"]) for row in rows)
        if remainder == "drop":
            assert all(each[:, 0].all() for each in valid)
        else:
            assert set(tokens) == set(np.concatenate(kept))


def test_listed_shapes_resume_on_the_same_batches(uneven):
    policy = bm.Buckets(400, by="x", shapes=SHAPES, too_long="crop")
    first, second = ranks_of(bm.read(uneven[0], window=2), policy, 2)
    second.set_epoch(1)
    batches, states = zip(*((plain(batch), second.state_dict()) for batch in second), strict=True)
    for taken in range(1, len(batches), 9):
        second.load_state_dict(states[taken - 1])
        assert [plain(batch) for batch in second] == list(batches[taken:])
        first.load_state_dict(states[taken - 1])
        assert [batch["x"].shape for batch in first] == [np.shape(batch["x"]) for batch in batches[taken:]]


def test_listed_shapes_stage_few_files_and_give_no_batch_of_filler(prefix, cache):
    policy, options = bm.Buckets(512, shapes=SHAPES), {"threads": 0, "extras": ["index"]}
    loader = bm.Loader(bm.read(prefix, window=2), policy, rank=1, world_size=2, **options)
    staged = []
    for batch in loader.epochs(3):
        staged.append(len(list(cache.glob("staged/*"))))
        assert batch["index"][0] >= 0
    assert 1 <= max(staged) <= 5


@pytest.mark.parametrize("place", ["between steps", "inside a step"])
def test_an_epoch_that_version_0_2_began_with_listed_shapes_is_finished_exactly(tmp_path, place):
    saved = json.loads((DATA / "v2" / "window_shapes.json").read_text())[place]
    bm.write(tmp_path / "data", ({"x": np.full(1 + i * 7 % 90, i)} for i in range(240)), shards=8, compression="gzip")
    policy = bm.Buckets(512, shapes=SHAPES)
    ranks = ranks_of(bm.read(tmp_path / "data", window=2), policy, 2, batches_per_step=saved["batches_per_step"])
    seen = saved["seen"]
    for loader in ranks:
        loader.load_state_dict(saved["state"])
        seen += next(iter(loader))["index"].tolist()
        loader.load_state_dict(loader.state_dict())
        seen += [index for batch in loader for index in batch["index"]]
    assert sorted(index for index in seen if index >= 0) == list(range(240))
    assert [batch["x"].shape for batch in ranks[0]] == [batch["x"].shape for batch in ranks[1]]


@pytest.mark.parametrize(
    ("policy", "remainder", "expected"),
    [
        (bm.Pack(9, 2, max_segments=4), "pad", [{"x": (2, 9), "y": (2, 4)}]),
        (bm.Pack(9, 2, max_segments=4), "keep", None),
        (bm.Pack(9, 2), "pad", None),
        (bm.Fixed(4), "pad", None),
    ],
)
def test_shapes_are_given_where_no_window_can_change_them(tmp_path, policy, remainder, expected):
    bm.write(tmp_path / "data", ({"x": [i] * (1 + i // 10), "y": i} for i in range(90)), shards=9)
    for loader in ranks_of(bm.read(tmp_path / "data", window=2), policy, 2, remainder=remainder):
        assert loader.shapes == expected
        assert expected is None or all(shapes_of(batch) in expected for batch in loader)


def test_a_generator_pads_other_features_to_the_longest_so_far_and_warns_of_a_longer_one():
    def widths(lengths):
        stream = bm.from_generator(lambda: ({"x": [1, 2], "y": [1] * n} for n in lengths), buffer=4)
        return [batch["y"].shape[1] for batch in bm.Loader(stream, bm.Buckets(16, by="x", shapes=[4]), threads=0)]

    assert widths([5, 1, 1, 1, 2, 1, 1, 1, 3, 1, 1, 1]) == [5, 5, 5]
    with pytest.warns(UserWarning, match="'y' grows from 2 to 5.*Add the feature to by="):
        assert widths([2, 1, 1, 1, 5, 1, 1, 1, 3, 1, 1, 1]) == [2, 5, 5]
