"""Blends with `pool=`: whole passes, fresh rows, and changes in mid-run."""

import json
from bisect import bisect_left
from collections import Counter
from functools import partial

import numpy as np
import pytest

import batchmill as bm
from batchmill._feeds.blend import passes, pools, sources

from support import DATA, writers
from support.runs import (
    LENGTHS,
    SOURCES,
    Tally,
    check_looking_back,
    documents,
    flat,
    loaders,
    run,
    shared_state,
    trained,
)

POLICIES = {
    "chunk": bm.Chunk(24, 2),
    "split": bm.Pack(24, 3, too_long="split"),
    "pack": bm.Pack(300, 1),
    "fixed": bm.Fixed(9),
    "buckets": bm.Buckets(300),
    "shapes": bm.Buckets(96, shapes=[8, 32], too_long="split"),
    "scheme": bm.batching_scheme(300, None, 8, 2),
}


@pytest.fixture(autouse=True)
def small_pools(monkeypatch):
    monkeypatch.setattr(sources, "_LEAST_UNITS", 4)
    monkeypatch.setattr(sources, "_MOST_SAMPLED_POOLS", 3)
    monkeypatch.setattr(pools, "_REGIONS", 12)
    monkeypatch.setattr(pools, "_SLICED_FROM", 8)
    monkeypatch.setattr(passes, "_COUNTED_AT_ONCE", 2)
    monkeypatch.setattr(passes, "_SEARCHED_AT_ONCE", 7)


@pytest.mark.parametrize("name", POLICIES)
def test_whole_passes_with_the_same_steps_on_any_world_size_and_after_a_resume_or_a_seek(name):
    arguments = run(tokens=45_000), POLICIES[name]
    ranks = loaders(*arguments, 2, batches_per_step=4, threads=2)
    promised = len(ranks[0])
    steps = trained(ranks)
    assert promised == 2 * len(steps)
    tally = Tally()
    tally.check_passes(steps)
    assert tally.counts["web"].min() >= 1

    stop = len(steps) * 2 // 3
    (first,) = loaders(*arguments, batches_per_step=4)
    first.seek(stop)
    resumed = loaders(*arguments, 4, first.state_dict(), batches_per_step=4)
    check_looking_back(resumed[1], steps, np.random.default_rng(0))
    assert trained(resumed) == {step: steps[step] for step in range(stop, len(steps))}


def random_settings(rng):
    length = int(rng.choice([7, 16, 40, 64]))
    rows = int(rng.integers(1, 4))
    policy = [bm.Chunk(length, rows), bm.Pack(length, rows, too_long="split"), bm.Buckets(length, too_long="split")]
    ranks = int(rng.integers(1, 4))
    return policy[rng.choice([0, 0, 1, 2])], ranks, ranks * int(rng.integers(1, 4))


@pytest.mark.parametrize("seed", range(4))
def test_nothing_is_repeated_or_skipped_whatever_changes_at_random_stops(seed):
    """A twin that leaves nothing out shows what was left out, and that nothing else moved."""
    rng = np.random.default_rng(seed)
    tally = Tally()
    state = None
    while min(counts.min() for counts in tally.counts.values()) < 1:
        policy, ranks, batches = random_settings(rng)
        weights = {"web": int(rng.integers(1, 9)), "code": int(rng.integers(0, 3))}
        data = run(weights, tokens=300_000, pool=int(rng.choice([2000, 6000])))
        count = int(rng.choice([1, 3, 20, 40]))
        twins = loaders(data, policy, ranks, state, batches_per_step=batches)
        steps = trained(twins, count)
        tally.check_passes(steps)

        exclude = {name: rng.choice(len(lengths), 60) for name, lengths in LENGTHS.items()}
        skipped = set(rng.choice(list(steps)[:-1], 2).tolist()) if count > 1 else set()
        reduced = loaders(data, policy, 1, state, batches_per_step=batches, exclude=exclude, skip_steps=skipped)
        expected = {
            step: sorted([piece for piece in batch if piece.index not in exclude[piece.source]] for batch in own)
            for step, own in steps.items()
            if step not in skipped
        }
        assert trained(reduced, len(expected)) == expected
        state = shared_state(twins)
        mark = json.loads(reduced[0].state_dict()["mark"])
        del mark["omissions"]
        assert mark == json.loads(state["mark"])


def tokens_before(loader, step):
    loader.seek(step)
    return json.loads(loader.state_dict()["mark"])["now"]["tokens"] if step else 0


@pytest.mark.parametrize(("seed", "balance"), [(0, None), (1, 3), (2, 3), (3, None)])
def test_a_schedule_equals_the_same_changes_made_by_resuming(seed, balance):
    rng = np.random.default_rng(seed)
    starts = [0, *np.sort(rng.choice(np.arange(1, 28) * 1000, 3, replace=False)).tolist()]
    lengths = rng.choice([9, 16, 40, 64], 4, replace=False).tolist()
    policies = [bm.Chunk(n, 2) if rng.random() < 0.6 else bm.Pack(n, 3, too_long="split") for n in lengths]
    sizes = (2 * rng.integers(1, 4, 4)).tolist()
    data = run([(0, {"web": 3, "code": 1}), (14_000, {"web": 1, "code": 1})], tokens=30_000)
    options = {"balance": balance, "exclude": {"web": [3, 5, 8]}}

    expected = {}
    state = None
    for policy, size, stop in zip(policies, sizes, [*starts[1:], np.inf], strict=True):
        (loader,) = loaders(data, policy, 1, state, batches_per_step=size, **options)
        group_starts = range(len(expected), len(loader) // size, balance or 1)
        groups = bisect_left(group_starts, stop, key=partial(tokens_before, loader))
        loader.seek(len(expected))
        expected |= trained([loader], groups * (balance or 1))
        state = loader.state_dict()

    schedule = {"policy": list(zip(starts, policies, strict=True)), **options}
    schedule["batches_per_step"] = list(zip(starts, sizes, strict=True))
    ranks = loaders(data, ranks=2, **schedule)
    assert 2 * len(ranks[0]) == sum(map(len, expected.values()))
    assert ranks[0].summary().startswith(f"{len(expected)} steps")
    assert trained(ranks) == expected
    for stop in rng.choice(len(expected), 3).tolist():
        (first,) = loaders(data, **schedule)
        first.seek(stop)
        (resumed,) = loaders(data, state=first.state_dict(), **schedule)
        assert len(resumed) == len(first)
        check_looking_back(resumed, expected, rng)
        assert trained([resumed], 30) == {step: expected[step] for step in list(expected)[stop : stop + 30]}


def test_an_overlap_keeps_every_token_a_target_across_a_new_length():
    data = run({"web": 1, "code": 0})
    first = loaders(data, bm.Chunk(16, 2, overlap=1))
    pieces = flat(trained(first, 20))
    pieces += flat(trained(loaders(data, bm.Chunk(48, 1, overlap=1), state=first[0].state_dict())))
    first_pass = set()
    targets = Counter()
    for _, index, offset, length in pieces:
        if offset == 0 and length > 1 and (index, 1) in targets:
            break
        first_pass.add(index)
        targets.update((index, position) for position in range(offset + 1, offset + length))
    assert len(first_pass) == len(LENGTHS["web"])
    assert len(targets) == (LENGTHS["web"] - 1).sum()
    assert sum(targets.values()) - len(targets) < 48  # The row that showed the next pass may not be its first.


@pytest.mark.parametrize(("before", "after"), [(None, 3000), (3000, None), (3000, 9000)])
@pytest.mark.parametrize("policy", [bm.Chunk(48, 1), bm.Buckets(300)])
def test_a_pass_ends_as_it_began_if_pool_changes(policy, before, after):
    alone = {"web": 1, "code": 0}
    first = loaders(run(alone, pool=before), policy)
    steps = trained(first, 15)
    steps |= trained(loaders(run(alone, pool=after), policy, state=first[0].state_dict()))
    Tally().check_passes(steps)
    unchanged = trained(loaders(run(alone, pool=before), policy))
    tokens = np.cumsum([sum(piece.length for piece in flat({0: step})) for step in unchanged.values()])
    in_first_pass = int((tokens <= LENGTHS["web"].sum()).sum())
    assert list(steps.values())[:in_first_pass] == list(unchanged.values())[:in_first_pass]
    assert steps[in_first_pass + 5] != unchanged[in_first_pass + 5]


def test_rows_are_cut_anew_in_each_pass_and_for_each_seed():
    def rows(seed, pool):
        data = run({"web": 1, "code": 0}, tokens=2 * int(LENGTHS["web"].sum()), pool=pool)
        return [tuple(batch) for step in trained(loaders(data, bm.Chunk(128, 1), seed=seed)).values() for batch in step]

    pooled = rows(0, 4000) + rows(1, 4000)
    assert len(set(pooled)) > 0.99 * len(pooled)
    assert len(set(rows(0, None) + rows(1, None))) < 0.3 * len(pooled)


def test_later_pools_are_cut_as_if_the_rows_had_always_been_long():
    data = run({"web": 1, "code": 0}, tokens=int(LENGTHS["web"].sum()) - 500, pool=2000)
    first = loaders(data, bm.Chunk(8, 1))
    begun = {piece.index for piece in flat(trained(first, 100))}
    later = flat(trained(loaders(data, bm.Chunk(256, 1), state=first[0].state_dict())))
    always = flat(trained(loaders(data, bm.Chunk(256, 1))))
    last = {piece.index for piece in later[200:400]} - begun
    assert len(last) > 150
    assert sorted(p for p in later if p.index in last) == sorted(p for p in always if p.index in last)


def test_each_pool_samples_all_of_sorted_data_and_each_rank_gets_each_source():
    ranks = loaders(run({"web": 1, "code": 1}, tokens=3000), bm.Chunk(24, 1), 4)
    for loader in ranks:
        pieces = [piece for step in range(20) for piece in loader.locate(step)]
        assert {piece["index"] // 100 for piece in pieces if piece["source"] == 0} == set(range(7))
        assert len({int(batch["input_ids"][0, 0]) // 10_000_000 for batch in loader}) == 2


def test_token_files_give_the_same_steps_and_are_sought_without_planning_the_pools_between(tmp_path, monkeypatch):
    for name in SOURCES:
        (tmp_path / name).mkdir()
        writers.megatron(tmp_path / name / "a", documents(name)[:200], "int32")
        writers.megatron(tmp_path / name / "b", documents(name)[200:], "int32")
    files = {name: bm.read(tmp_path / name) for name in SOURCES}
    steps = trained(loaders(run(), POLICIES["chunk"]))
    (loader,) = loaders(run(sources=files), POLICIES["chunk"])
    planned = []
    contents = pools.Division.contents
    monkeypatch.setattr(pools.Division, "contents", lambda *given: planned.append(1) or contents(*given))
    loader.seek(len(steps) - 2)
    assert trained([loader]) == {step: steps[step] for step in list(steps)[-2:]}
    assert len(planned) <= 4


def test_a_stored_state_goes_on_with_the_same_rows():
    stored = json.loads((DATA / "v3" / "pooled_state.json").read_text())
    data = bm.from_arrays({"input_ids": [np.ones(length, int) for length in stored["lengths"]]})
    loader = bm.Loader(bm.blend({"a": data}, weights={"a": 1}, tokens=4000, pool=600), bm.Chunk(50, 1))
    loader.load_state_dict(stored["state"])
    assert stored["state"]["version"] == 3
    assert [loader.locate(step) for step in range(*stored["steps"])] == stored["located"]


def test_what_cannot_go_on_is_refused_with_the_reason():
    chunk = POLICIES["chunk"]
    started = loaders(run(), chunk)
    trained(started, 5)
    with pytest.raises(bm.Error, match="Source 'code': .*cut into pieces"):
        loaders(run(), bm.Fixed(2), state=started[0].state_dict())
    for data, policy, options, reason in [
        (run(), bm.Buckets(300, shapes=3), {}, "List the lengths"),
        (run(pool=None), [(0, chunk), (9000, bm.Chunk(48, 1))], {}, "from token 9,000 .*needs pool="),
        (run(), [(0, chunk), (9000, bm.Fixed(2))], {}, "from token 9,000 .*pieces"),
        (run(), [(5, chunk)], {}, "start at token 0"),
        (run(), [(0, chunk), (7, chunk), (7, chunk)], {}, "stage 2 starts at 7"),
        (run(), [(0, chunk), (7, 3)], {}, "Expected a policy"),
        (run(), [], {}, "a list of .token, value."),
        (run(), chunk, {"batches_per_step": [(0, 2), (9, 3)], "ranks": 2}, "does not divide batches_per_step=3"),
        (run(), chunk, {"batches_per_step": [(0, 2), (9, 0)]}, "batches_per_step must be"),
        (run(max_passes=2), [(0, chunk), (9000, bm.Chunk(48, 1))], {}, "over max_passes=2"),
        (SOURCES["web"], chunk, {"batches_per_step": [(0, 2), (9, 4)]}, "needs a blend"),
    ]:
        with pytest.raises(bm.Error, match=reason):
            loaders(data, policy, **options)
    for pool in (0, 1.5, "9"):
        with pytest.raises(bm.Error, match="pool must be"):
            run(pool=pool)


def test_an_example_that_is_too_long_is_named_when_its_pool_is_planned():
    lengths = np.full(4000, 5)
    lengths[1234] = 99
    data = bm.from_arrays({"input_ids": [np.ones(length, int) for length in lengths]})
    with pytest.raises(bm.Error, match="Source 'a': .*1,?234.* has length 99"):
        list(bm.Loader(bm.blend({"a": data}, weights={"a": 1}, tokens=30_000, pool=1000), bm.Pack(20, 2)))


@pytest.mark.parametrize("name", ["chunk", "split", "fixed", "buckets"])
def test_shares_hold_with_pools_of_the_real_least_size(monkeypatch, name):
    monkeypatch.undo()
    rng = np.random.default_rng(1)
    means = {"a": 3.0, "b": 1.5}
    lengths = {name: rng.lognormal(mean, 0.8, 20_000).clip(1, 300).astype(int) for name, mean in means.items()}
    data = {name: bm.from_arrays({"input_ids": [np.ones(n, np.uint8) for n in own]}) for name, own in lengths.items()}
    loader = bm.Loader(run({"a": 7, "b": 3}, 700_000, 50_000, data), POLICIES[name], batches_per_step=4)
    assert sum(1 for _ in loader) == len(loader)
    assert loader.stats()["tokens/a"] / loader.stats()["tokens"] == pytest.approx(0.7, abs=0.005)


def test_examples_that_are_too_long_are_counted_in_one_pool():
    run = bm.blend({"a": bm.from_arrays({"ids": [[1] * 9] * 640})}, weights={"a": 1}, tokens=10_000, pool=1)
    with pytest.raises(bm.Error, match=r"In all (\d\d) of \1 examples in its pool are too long"):
        bm.Loader(run, bm.Pack(4, 1))
