"""`balance=` moves whole rows, only as far as it may, and leaves ranks with batches that cost alike."""

import json
from collections import Counter

import numpy as np
import pytest

import batchmill as bm
from batchmill._feeds.balance import feed as balancing

from support import DATA

ROW = 64
POLICIES = {
    "pack": bm.Pack(ROW, 1, too_long="split"),
    "pack of three": bm.Pack(ROW, 3, too_long="split"),
    "chunk": bm.Chunk(ROW, 1),
    "chunk of two": bm.Chunk(ROW, 2, overlap=1),
}


def documents(count, seed=0, first=0, mean=2.2):
    """Each token says which document it is from, and where in it."""
    lengths = np.random.default_rng(seed).lognormal(mean, 1.2, count).clip(1, 900).astype(int)
    ids = [(first + number + 1) * 1000 + np.arange(length) for number, length in enumerate(lengths)]
    return bm.from_arrays({"input_ids": ids, "label": first + np.arange(count)})


def blended(tokens=30_000, weight=1):
    sources = {"short": documents(500, 1, mean=1.5), "long": documents(60, 2, first=500, mean=4.5)}
    return bm.blend(sources, weights={"short": 2, "long": weight}, tokens=tokens)


SOURCES = {"dataset": documents(1500), "blend": blended()}


def rows_of(batch):
    """Each row as its segments, each with its label."""
    rows = []
    for ids, segments, labels in zip(batch["input_ids"], batch["input_ids_segment_ids"], batch["label"], strict=True):
        rows.append(tuple((int(labels[s]), *ids[segments == s + 1].tolist()) for s in range(segments.max())))
    return rows


def cost(rows):
    return sum((len(segment) - 1) ** 2 for row in rows for segment in row)


def with_noise(batch, rng):
    return batch | {"noise": rng.integers(1 << 60)}


def loaders(data, policy, ranks=4, lanes=4, state=None, **options):
    options = {"extras": ["index"], "transform": with_noise, "threads": 0, **options}
    made = [bm.Loader(data, policy, rank=r, world_size=ranks, batches_per_step=lanes, **options) for r in range(ranks)]
    for loader in made if state else ():
        loader.load_state_dict(json.loads(json.dumps(state)))
    return made


def rounds_by_step(ranks):
    """For each step and round, every rank's rows and random number."""
    steps = []
    for own in zip(*(loader.steps() for loader in ranks), strict=True):
        rounds = zip(*(step.batches for step in own), strict=True)
        steps.append([[(tuple(rows_of(batch)), int(batch["noise"])) for batch in each] for each in rounds])
        segments = [segment for row in rows_in(steps[-1:]).elements() for segment in row]
        assert {(step.tokens, step.examples) for step in own} == {(sum(len(s) - 1 for s in segments), len(segments))}
    return steps


def batches_by_step(ranks):
    return [sorted(batch for each in step for batch in each) for step in rounds_by_step(ranks)]


def rows_in(steps):
    return Counter(row for step in steps for each in step for rows, _ in each for row in rows if row)


def imbalance(steps):
    costs = np.array([[cost(rows) for rows, _ in each] for step in steps for each in step])
    return costs.max(axis=1).sum() / costs.mean(axis=1).sum()


def state_after(batches, data, policy, **options):
    loader = loaders(data, policy, **options)[0]
    for _ in zip(range(batches), loader, strict=False):
        pass
    return loader.state_dict()


@pytest.mark.parametrize(("balance", "remainder"), [(1, "pad"), (5, "keep"), (3, "drop")])
@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("source", SOURCES)
def test_each_group_of_steps_holds_the_rows_that_it_would_without(monkeypatch, source, policy, balance, remainder):
    monkeypatch.setattr(balancing, "_RANGE_ROWS", 50)
    arguments = SOURCES[source], POLICIES[policy]
    plain = rounds_by_step(loaders(*arguments, ranks=2, remainder=remainder))
    ranks = loaders(*arguments, ranks=2, remainder=remainder, balance=balance, threads=2)
    steps = rounds_by_step(ranks)
    assert len(steps) == len(plain) == len(ranks[0]) // 2
    for first in range(0, len(steps), balance):
        assert rows_in(steps[first : first + balance]) == rows_in(plain[first : first + balance])
    assert imbalance(steps) < imbalance(plain)


@pytest.mark.parametrize("policy", ["pack", "chunk"])
def test_rounds_are_as_even_as_single_rows_allow(policy):
    steps = rounds_by_step(loaders(SOURCES["dataset"], POLICIES[policy], lanes=8, balance=4, remainder="drop"))
    ranks_of_steps = set()
    for first in range(0, len(steps) - 3, 4):
        group = steps[first : first + 4]
        rounds = [sorted(cost(rows) for rows, _ in each) for step in group for each in step]
        best = np.sort(np.ravel(rounds)).reshape(-1, 4).tolist()
        assert sorted(rounds) == best
        ranks_of_steps.add(tuple(np.argsort([cost(rows_in([step]).elements()) for step in group])))
    assert len(ranks_of_steps) > 6  # The steps of a group are shuffled, each group in its own way.


def test_a_dear_row_shares_its_batch_with_the_cheapest():
    pieces = [[12], [6, 6], [6, 6], [6, 6], [1] * 12, [2] * 6]  # Those rows cost 144, 72, 72, 72, 12 and 24.
    data = bm.from_arrays({"input_ids": [np.ones(n, int) for row in pieces for n in row], "label": np.arange(25)})
    ((only_round,),) = rounds_by_step(loaders(data, bm.Chunk(12, 3), ranks=2, lanes=2, balance=1, shuffle=False))
    assert [cost(rows) for rows, _ in only_round] == [216, 180]


def test_every_packed_feature_counts():
    lengths = [1] * 8 + [8] + [1] * 8 + [8]
    data = bm.from_arrays({"inputs": [[1]] * 18, "targets": [[1] * n for n in lengths]})
    for seed in range(5):
        policy = bm.Pack({"inputs": 8, "targets": 8}, 2)
        for loader in loaders(data, policy, ranks=2, lanes=2, balance=1, seed=seed):
            assert sorted(next(iter(loader))["targets_segment_ids"].max(axis=1)) == [1, 8]


@pytest.mark.parametrize(("even", "uneven"), [("inputs", "targets"), ("targets", "inputs")])
def test_rows_are_balanced_if_only_one_feature_differs(even, uneven):
    data = bm.from_arrays({even: [[1] * 8] * 4, uneven: [[1] * n for n in (8, 8, 5, 5)]})
    policy = bm.Pack({"inputs": 8, "targets": 8}, 2)
    for seed in range(20):
        for loader in loaders(data, policy, ranks=2, lanes=2, balance=1, seed=seed):
            assert sorted(next(iter(loader))[uneven].sum(axis=1)) == [5, 8]


@pytest.mark.parametrize("policy", ["pack of three", "chunk"])
@pytest.mark.parametrize("source", SOURCES)
def test_steps_are_the_same_on_any_world_size_and_after_any_resume_or_seek(source, policy):
    arguments = SOURCES[source], POLICIES[policy]
    steps = batches_by_step(loaders(*arguments, balance=3))
    assert batches_by_step(loaders(*arguments, ranks=1, balance=3)) == steps
    for stop in (1, 6, 8, len(steps) - 1):
        resumed = loaders(*arguments, ranks=2, balance=3, state=state_after(stop, *arguments, balance=3))
        assert batches_by_step(resumed) == steps[stop:]
    ranks = loaders(*arguments, ranks=2, balance=3, state=state_after(8, *arguments, balance=3))
    for step in (2, 7, len(steps) - 1):
        found = Counter((piece["offset"], piece["length"]) for piece in ranks[1].locate(step))
        segments = [segment for rows, _ in steps[step] for row in rows for segment in row]
        assert found == Counter((segment[1] % 1000, len(segment) - 1) for segment in segments)
    for loader in ranks:
        loader.seek(4)
    assert batches_by_step(ranks) == steps[4:]


def test_a_state_from_inside_a_step_goes_on_with_the_next_batch():
    arguments = SOURCES["dataset"], POLICIES["chunk"]
    whole = [rows_of(batch) for batch in loaders(*arguments, ranks=2, balance=3)[0]]
    for stop in (1, 7, 9):
        state = state_after(stop, *arguments, ranks=2, balance=3)
        assert [rows_of(batch) for batch in loaders(*arguments, ranks=2, balance=3, state=state)[0]] == whole[stop:]
        with pytest.raises(bm.Error, match="saved inside step"):
            loaders(*arguments, ranks=2, state=state)


@pytest.mark.parametrize("after", [{}, {"balance": 2}, {"balance": 3, "lanes": 8}])
@pytest.mark.parametrize("before", [None, 3])
def test_between_groups_anything_may_change(before, after):
    arguments = SOURCES["dataset"], POLICIES["chunk"]
    stop = 9 if before else 7
    steps = rounds_by_step(loaders(*arguments, balance=before))
    state = state_after(stop, *arguments, balance=before)
    later = rounds_by_step(loaders(*arguments, state=state, **after))
    assert rows_in(steps[:stop] + later) == rows_in(steps)
    taken = after.get("lanes", 4) // 4
    again = state_after(taken, *arguments, state=state, **after)
    assert rounds_by_step(loaders(*arguments, state=again, **after)) == later[1:]


@pytest.mark.parametrize(
    "change",
    [{"balance": None}, {"balance": 2}, {"lanes": 8}, {"policy": bm.Chunk(ROW, 2)}, {"data": blended(weight=2)}],
)
def test_inside_a_group_a_change_is_refused_with_the_step_to_save_at(change):
    settings = {"data": SOURCES["blend"], "policy": POLICIES["chunk"], "balance": 3}
    with pytest.raises(bm.Error, match="among steps 6 to 8.*save after 9 steps"):
        loaders(**settings | change, state=state_after(7, **settings))


def test_a_blend_that_ended_inside_a_group_can_be_made_longer():
    policy = POLICIES["chunk"]
    short = loaders(blended(2000), policy, balance=5)
    first = rounds_by_step(short)
    assert len(first) % 5
    rest = rounds_by_step(loaders(blended(4000), policy, balance=5, state=short[0].state_dict()))
    assert len(rest) >= 7
    assert max(rows_in(first + rest).values()) == 1


def test_a_stored_state_goes_on_with_the_same_batches():
    stored = json.loads((DATA / "v3" / "balanced_states.json").read_text())
    for name, case in stored.items():
        lengths = case["lengths"]
        data = bm.from_arrays({"input_ids": [np.ones(n, int) for n in lengths]})
        run = (
            bm.blend({"a": data[:40], "b": data[40:]}, weights={"a": 1, "b": 1}, tokens=1500)
            if name == "blend"
            else data
        )
        loader = bm.Loader(run, bm.Chunk(16, 2), batches_per_step=2, balance=4, extras=["index"])
        loader.load_state_dict(case["state"])
        assert case["state"]["version"] == 3
        assert [batch["index"].tolist() for batch in loader] == case["rest"]


def test_what_cannot_be_balanced_is_refused(tmp_path):
    data, chunk = SOURCES["dataset"], POLICIES["chunk"]
    bm.write(tmp_path / "data", data[:50], shards=4)
    unlike = bm.mix({"a": data, "b": bm.from_arrays({"input_ids": [[1, 2]] * 9})}, weights={"a": 1, "b": 1})
    for source, policy, balance, reason in [
        (data, bm.Buckets(1024), 1, "needs Pack or Chunk. Under Buckets"),
        (data, bm.Fixed(2), 1, "needs Pack or Chunk. Under Fixed"),
        (bm.from_generator(lambda: iter([])), chunk, 1, "A generator or window="),
        (bm.read(tmp_path / "data", window=2), chunk, 1, "A generator or window="),
        (unlike, bm.Pack(1000, 1), 1, "must have the same features"),
        (data, chunk, 1 << 21, "over the limit of 1,048,576"),
        *[(data, chunk, bad, "balance must be a whole number") for bad in (0, -1, True, 1.5, "4")],
    ]:
        with pytest.raises(bm.Error, match=reason):
            bm.Loader(source, policy, balance=balance)


def test_the_summary_gains_a_line():
    plain, balanced = (bm.Loader(SOURCES["dataset"], POLICIES["pack"], balance=n).summary() for n in (None, 4))
    assert balanced.startswith(f"{plain}\nRows are balanced among each 4 steps")


@pytest.mark.parametrize("policy", [["--chunk", ROW], ["--pack", ROW, "--too-long", "split"]])
def test_plan_foresees_the_waiting_of_the_real_batches(cli, tmp_path, policy):
    bm.write(tmp_path / "data", SOURCES["dataset"])
    options = ["--batch-size", 1, "--world-size", 4, "--batches-per-step", 8, "--remainder", "drop", "--balance", 3]
    command = ["plan", tmp_path / "data", *policy, *options, "--model-width", 2]
    found = json.loads(cli(*command, "--json", "--plot", tmp_path / "waiting.png").out)["waiting"]
    assert [each["balance"] for each in found] == [None, 1, 3, 4, 16, 64]
    assert (tmp_path / "waiting.png").stat().st_size > 10_000
    for each in found[:3]:
        arguments = bm.read(tmp_path / "data"), POLICIES[policy[0][2:]]
        steps = rounds_by_step(loaders(*arguments, lanes=8, remainder="drop", balance=each["balance"]))
        costs = np.array([[12 * ROW + cost(rows) for rows, _ in ranks] for step in steps for ranks in step])
        assert each["time_lost"] == pytest.approx(1 - costs.mean(axis=1).sum() / costs.max(axis=1).sum())
    shown = cli(*command).out
    assert f"{found[0]['time_lost']:.1%}" in shown
    assert "a row costs 12 for each position" in shown
