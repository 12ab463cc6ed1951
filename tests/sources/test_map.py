"""`Dataset.map`, beyond what the conformance suite checks."""

import gc
import os
import pickle
import sys
import time
import traceback

import cloudpickle
import numpy as np
import pytest

import batchmill as bm

from support import plain

NUMBERS = bm.from_arrays({"n": np.arange(40)})
BOUNDS = {"ids": np.arange(40) % 7 + 2.5}
cloudpickle.register_pickle_by_value(sys.modules[__name__])  # Workers cannot import a test module.


def noisy(example, rng):
    return {"n": example["n"], "ids": rng.integers(1, 10**6, example["n"] % 7 + rng.integers(1, 4))}


def by_number(*loaders):
    return {
        int(n): ids[ids > 0].tolist()
        for loader in loaders
        for batch in loader
        for n, ids in zip(batch["n"], batch["ids"], strict=True)
        if ids.any()
    }


@pytest.mark.filterwarnings("ignore:Rank")
def test_random_numbers_go_by_seed_epoch_and_example_alone(tmp_path):
    data = NUMBERS.map(noisy, lengths=BOUNDS)
    loader = bm.Loader(data, bm.Fixed(8), threads=0)
    first, second = by_number(loader), by_number(loader)
    assert first == by_number(*(bm.Loader(data, bm.Buckets(30), rank=rank, world_size=3) for rank in range(3)))
    assert first == by_number(bm.Loader(NUMBERS.map(noisy, processes=2), bm.Fixed(7), shuffle=False))
    assert first == by_number(bm.Loader(pickle.loads(pickle.dumps(data))[::-1], bm.Fixed(5)))
    assert [first[n] for n in range(40)] == [plain(data[n]["ids"]) for n in range(40)]
    assert plain(bm.read(bm.write(tmp_path / "stored", data, shards=2))) == plain(data)
    reseeded = by_number(bm.Loader(data, bm.Fixed(8), seed=1))
    assert len({str(ids) for each in (first, second, reseeded) for ids in each.values()}) == 120


def test_every_repeat_pass_and_further_map_draws_anew():
    data = NUMBERS.map(noisy, lengths=BOUNDS)
    stored = bm.from_arrays({"n": [-1, -1], "ids": [[7], [7, 7]]})
    assert len({each["ids"][0] for each in data.repeat(2).repeat(2)}) == 160
    assert len({each["ids"][0] for each in bm.mix({"x": data}, size=120)}) == 120
    run = bm.blend({"x": data, "y": stored}, weights={"x": 9, "y": 1}, tokens=900)
    loader = bm.Loader(run, bm.Pack(16, 2))
    ids = np.concatenate([batch["ids"][batch["ids"] > 7] for batch in loader])
    assert len(set(ids)) > 0.99 * len(ids) > 500
    assert loader.stats()["tokens/x"] == len(ids)
    twice = NUMBERS.map(lambda _, rng: {"a": rng.random()}).map(lambda each, rng: each | {"b": rng.random()})
    assert all(each["a"] != each["b"] for each in twice)


COPYING = {
    "select": lambda data: data.select([1, 0, 1, 1]),
    "the same selection twice": lambda data: data[:3].select([0, 0, 1]).select([0, 0, 1]),
    "a range that wraps": lambda data: data.select(range(-40, 3)),
    "sample": lambda data: data.sample(130, weights=np.arange(40)).sample(300),
    "select and repeat": lambda data: data.select([1, 1]).repeat(3).select([0, 0, 2, 2, 3, 5]).repeat(2),
    "mixture": lambda data: bm.mix({"x": data.select([1, 1, 2])}, size=7).select([0, 0, 1, 3, 4, 6, 6]),
    "columns": lambda data: NUMBERS.with_columns({"x": data}).select([1, 1, 1]),
    "map": lambda data: data.select([1, 1]).map(lambda each, rng: each).select([0, 0, 1, 1]),
}


@pytest.mark.parametrize("copying", COPYING.values(), ids=COPYING)
def test_every_copy_draws_anew_in_every_epoch_and_alike_on_every_policy(copying):
    data = copying(NUMBERS.map(lambda each, rng: {"x": rng.random()}))
    drawn = np.concatenate([batch["x"] for batch in bm.Loader(data, bm.Fixed(3)).epochs(2)])
    assert len(set(drawn)) == 2 * len(data)
    assert sorted(drawn[: len(data)]) == sorted(data.column("x"))


def test_the_first_copy_keeps_the_numbers_of_its_example():
    data = NUMBERS.map(lambda each, rng: {"x": rng.random()})
    for positions in ([5, 9, 5, 9, 2], [*range(39, 9, -1), 20, 3]):
        is_same = data.select(positions).column("x") == data.column("x")[positions]
        assert is_same.tolist() == [position not in positions[:place] for place, position in enumerate(positions)]


def test_a_result_over_its_bound_obeys_on_error():
    def bounded(on_error):
        bounds = {"ids": np.where(np.arange(40) == 9, 8, 40)}
        return NUMBERS.map(lambda each, rng: {"ids": [1] * each["n"]}, lengths=bounds, on_error=on_error)

    with pytest.raises(bm.Error, match="row 9: feature 'ids' has length 9, over its bound of 8"):
        list(bm.Loader(bounded("raise"), bm.Buckets(80)))
    loader = bm.Loader(bounded("skip"), bm.Buckets(80), extras=["index"])
    with pytest.warns(UserWarning, match="Skipped row 9: .*over its bound"):
        assert sum(batch["ids"].sum() for batch in loader) == sum(range(40)) - 9
    assert loader.stats()["skipped"] == 1


def test_counts_made_before_reading_are_of_the_bounds_and_resuming_computes_nothing_twice():
    calls = []

    def short(example, rng):
        calls.append(example["n"])
        return {"ids": [1, 2]}

    def loader(version=""):
        data = NUMBERS.map(short, lengths={"ids": 4.2}, features={"ids": bm.Feature("int8")}, version=version)
        return bm.Loader(data, bm.Buckets(20), threads=0)

    step = next((first := loader()).steps())
    assert (step.tokens, step.batches[0]["ids"].shape, first.stats()["tokens"]) == (20, (4, 2), 8)
    (resumed := loader()).load_state_dict(first.state_dict())
    assert (len(list(resumed)), sorted(calls)) == (9, list(range(40)))
    with pytest.raises(bm.Error, match="other data"):
        loader("2").load_state_dict(first.state_dict())


def test_a_crop_lies_inside_the_real_example():
    data = NUMBERS.map(lambda each, rng: {"ids": np.arange(1, 2 + each["n"] % 8)}, lengths={"ids": 50})
    offsets = set()
    for batch in bm.Loader(data, bm.Buckets(16, max_length=4, too_long="crop"), extras=["index", "offset"]):
        for ids, n, offset in zip(batch["ids"], batch["index"], batch["offset"], strict=True):
            assert ids[ids > 0].tolist() == list(range(offset + 1, offset + 1 + min(4, 1 + n % 8)))
            offsets.add(offset)
    assert len(offsets) > 2


def test_a_feature_with_no_bound_is_padded_to_its_longest():
    data = NUMBERS.map(lambda each, rng: {"ids": [1], "input_ids": [1] * (each["n"] + 1)}, lengths={"ids": 1})
    for batch in bm.Loader(data, bm.Buckets(5), extras=["index"]):
        assert batch["input_ids"].shape == (5, batch["index"].max() + 1)
    for policy in (bm.Pack(50, 1), bm.Buckets(50, by="input_ids"), bm.Buckets(50, shapes=2), bm.batching_scheme(50)):
        with pytest.raises(bm.Error, match="needs the lengths of 'input_ids'"):
            bm.Loader(data, policy)
    with pytest.raises(bm.Error, match="needs the lengths of 'ids'"):
        bm.Loader(NUMBERS.map(noisy), bm.Buckets(50))


@pytest.mark.parametrize("policy", [bm.Chunk(8, 2), bm.Pack(64, 2, too_long="split"), bm.Buckets(64, too_long="split")])
def test_what_needs_exact_lengths_is_refused(policy):
    data = NUMBERS.map(noisy, lengths=BOUNDS)
    for each in (data, data[:5], bm.blend({"x": data}, weights={"x": 1}, tokens=100)):
        with pytest.raises(bm.Error, match="exact length, but map"):
            bm.Loader(each, policy)


def picky(example, rng):
    if example["n"] % 10 == 0:
        raise ValueError("cannot decode")
    return noisy(example, rng)


@pytest.mark.parametrize("processes", [0, 1])
def test_an_exception_names_the_file_and_keeps_its_traceback(tmp_path, processes):
    data = bm.read(bm.write(tmp_path / "clips", NUMBERS))[1:].map(picky, processes=processes)
    with pytest.raises(bm.Error, match=r"clips-00000-of-00001: record 10\b.*ValueError\('cannot decode'\)") as caught:
        list(bm.Loader(data, bm.Fixed(4), shuffle=False))
    assert "in picky" in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("policy", [bm.Fixed(1), bm.Buckets(30), bm.Pack(12, 2)])
def test_skipped_examples_are_counted_and_named_and_ranks_stay_in_step(policy, tmp_path):
    data = NUMBERS.map(picky, lengths=BOUNDS, on_error="skip")
    loaders = [bm.Loader(data, policy, rank=rank, world_size=2, extras=["index"]) for rank in range(2)]
    with pytest.warns(UserWarning, match="Skipped row") as warned:
        steps = list(zip(*map(list, loaders), strict=True))
    seen = sorted(n for step in steps for batch in step for n in batch["n"][batch["index"] >= 0].tolist())
    assert (seen, len(steps)) == ([n for n in range(40) if n % 10], len(loaders[0]))
    assert sum(loader.stats()["skipped"] for loader in loaders) == len(warned) == 4
    with pytest.warns(UserWarning, match="Skipped row"):
        assert plain(bm.read(bm.write(tmp_path / "kept", data, shards=40)).column("n")) == seen
    with pytest.raises(bm.Error, match="row 10: "):
        data[10]


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ({"ids": [0.5]}, "row 1: feature 'ids': 0.5 does not fit in int64"),
        ({"ids": [1], "more": 1}, "row 1: the function's result has 'more'"),
        (None, "row 1: the function must return a dict"),
    ],
)
def test_a_wrong_result_is_an_error_even_when_skipping(result, message):
    data = NUMBERS.map(lambda each, rng: result if each["n"] else {"ids": [1]}, lengths={"ids": 2}, on_error="skip")
    with pytest.raises(bm.Error, match=message):
        list(bm.Loader(data, bm.Fixed(2), shuffle=False))


@pytest.mark.parametrize(
    ("lengths", "message"),
    [
        ({"ids": [1, 2]}, "40 of them"),
        ({"ids": np.where(np.arange(40) == 7, np.nan, 9)}, r"row 7: lengths\['ids'\] is nan"),
        ({"id": 9}, "Did you mean 'ids'"),
        ({"n": 9}, "does not vary"),
    ],
)
def test_wrong_bounds_are_refused(lengths, message):
    with pytest.raises(bm.Error, match=message):
        NUMBERS.map(noisy, lengths=lengths)


@pytest.mark.slow
def test_a_worker_that_dies_is_an_error_and_workers_end_with_their_dataset():
    data = NUMBERS.map(lambda each, rng: os._exit(9) if each["n"] == 5 else {"pid": os.getpid()}, processes=1)
    with pytest.raises(bm.Error, match="row 5: a worker died"):
        list(bm.Loader(data, bm.Fixed(1), shuffle=False, threads=0))
    worker = int(data[6]["pid"])
    assert worker != os.getpid()
    del data
    gc.collect()
    with pytest.raises(ProcessLookupError):  # noqa: PT012
        for _ in range(300):
            os.kill(worker, 0)
            time.sleep(0.1)


def test_no_more_is_computed_ahead_than_prefetch_holds():
    calls = []
    data = NUMBERS.map(lambda each, rng: calls.append(1) or {"x": np.zeros(10**5, "u1")}, lengths={"x": 10**5})
    with bm.Loader(data, bm.Fixed(1), threads=2, prefetch=350_000) as loader:
        running = iter(loader)
        next(running)
        time.sleep(0.2)
        assert len(calls) <= 5  # the trial, the one that was taken, and three that wait


def test_writing_again_keeps_nothing_that_the_old_function_made(tmp_path):
    with pytest.raises(bm.Error, match="row 39"):
        bm.write(tmp_path / "a", NUMBERS.map(lambda each, rng: {"v": 1 if each["n"] < 39 else {}[0]}), shards=4)
    assert set(bm.read(bm.write(tmp_path / "a", NUMBERS.map(lambda each, rng: {"v": 2}), shards=4)).column("v")) == {2}


def test_a_crop_refuses_features_that_only_seemed_alike():
    data = NUMBERS.map(lambda each, rng: {"audio": [1] * 99, "text": [1]}, lengths={"audio": 99, "text": 99})
    with pytest.raises(bm.Error, match="'audio' and 'text' have the same bounds"):
        list(bm.Loader(data, bm.Buckets(10, by="audio", too_long="crop")))


def test_packed_rows_that_a_skip_empties_come_last():
    data = NUMBERS.map(
        lambda each, rng: {"ids": [1 // int(each["n"] % 3) + 1] * 4}, lengths={"ids": 4}, on_error="skip"
    )
    with pytest.warns(UserWarning, match="Skipped"):
        rows = [batch["ids"].any(axis=1).tolist() for batch in bm.Loader(data, bm.Pack(4, 5))]
    assert (rows, sum(map(sum, rows))) == ([sorted(own, reverse=True) for own in rows], 26)


def test_the_sources_of_a_mixture_draw_other_numbers():
    data = NUMBERS.map(lambda each, rng: {"x": rng.random()})
    assert len(set(bm.mix({"a": data, "b": data}).column("x"))) == 80
