"""`skip_steps=`, `exclude=`, and looking back with `seek`, `locate` and `find` after a change of settings."""

import pickle

import numpy as np
import pytest

import batchmill as bm

from support.runs import LENGTHS, SOURCES, check_looking_back, documents, flat, loaders, run, trained

WEB = SOURCES["web"]
POLICIES = [bm.Fixed(7), bm.Buckets(400), bm.Pack(64, 2, too_long="split"), bm.Chunk(100, 2)]


def source_of(kind, folder):
    rows = [{"input_ids": ids} for ids in documents("web")]
    if kind == "windows":
        return bm.read(bm.write(folder / "data", rows, shards=6, compression="gzip"), window=2)
    return {"dataset": WEB, "blend": run(tokens=15_000), "generator": bm.from_generator(lambda: rows, buffer=200)}[kind]


@pytest.mark.parametrize("policy", POLICIES, ids=str)
@pytest.mark.parametrize("kind", ["dataset", "blend", "windows", "generator"])
def test_skipped_steps_are_not_delivered_and_the_others_stay_as_they_were(tmp_path, kind, policy):
    arguments = source_of(kind, tmp_path), policy, 2
    steps = trained(loaders(*arguments, batches_per_step=4))
    last = len(steps) - 1
    skipped = [0, 2, 3, *range(5, last - 3), last]
    expected = {step: batches for step, batches in steps.items() if step not in skipped}
    ranks = loaders(*arguments, batches_per_step=4, skip_steps=skipped, threads=2)
    assert trained(ranks, 1) == {1: steps[1]}
    resumed = loaders(*arguments, ranks[0].state_dict(), batches_per_step=4, skip_steps=[3])
    assert list(trained(resumed, 2)) == [2, 4]
    assert trained(ranks) == expected
    assert ranks[0].epoch == 1
    if kind != "generator":
        assert len(ranks[0]) == 2 * len(expected)
        assert ranks[0].stats()["skipped_steps"] == len(skipped)
        assert ranks[0].locate(2) == []
        assert ranks[0].summary().startswith(f"{len(expected)} steps")


@pytest.mark.parametrize("stop", [5, 10**12])
def test_skipped_steps_are_not_read_and_the_epoch_ends_with_the_last_batch(stop):
    read = []
    data = bm.from_arrays(np.arange(10)).map(lambda example, rng: read.append(int(example["x"])) or example)
    loader = bm.Loader(data, bm.Fixed(2), shuffle=False, skip_steps=range(3, stop))
    read.clear()
    for _ in zip(range(len(loader)), loader, strict=False):
        pass
    assert (loader.epoch, sorted(read)) == (1, list(range(6)))
    with pytest.warns(UserWarning, match="has step 7, but the steps end before 5"):
        list(bm.Loader(data, bm.Fixed(2), skip_steps=[1, 7]))


def test_a_step_that_is_skipped_after_a_stop_inside_it_leaves_the_next_whole():
    data = bm.from_arrays(np.arange(6))
    first = bm.Loader(data, bm.Fixed(1), shuffle=False, batches_per_step=2)
    next(iter(first))
    second = bm.Loader(data, bm.Fixed(1), shuffle=False, batches_per_step=2, skip_steps=[0])
    second.load_state_dict(first.state_dict())
    assert [batch["x"].item() for batch in pickle.loads(pickle.dumps(second))] == [2, 3, 4, 5]


@pytest.mark.parametrize("policy", POLICIES, ids=str)
@pytest.mark.parametrize("kind", ["dataset", "windows"])
def test_excluded_examples_are_left_out_and_found_nowhere(tmp_path, kind, policy):
    data = source_of(kind, tmp_path)
    longest = int(LENGTHS["web"].argmax())
    excluded = {0, 699, *range(100, 300)} - {longest}
    steps = trained(loaders(data, policy, 2))
    expected = {n: sorted([p for p in b if p.index not in excluded] for b in step) for n, step in steps.items()}
    ranks = loaders(data, policy, 2, exclude=excluded)
    assert ranks[0].find(699) == []
    pieces = [(n, p.offset, p.length) for n in steps for p in flat({n: steps[n]}) if p.index == longest]
    assert [tuple(piece.values()) for piece in ranks[1].find(longest)] == sorted(pieces)
    summary = ranks[0].summary()
    assert f"{sum(piece.length for piece in flat(expected)):,} tokens" in summary
    assert f"Left out as asked: {len(excluded)} examples." in summary
    assert "No token is lost" not in summary
    assert trained(ranks) == expected
    assert ranks[0].stats()["excluded"] == len(excluded)


def test_an_excluded_row_is_filler_only_where_the_shapes_are_static():
    data = bm.from_arrays(np.arange(1, 7))

    def indexes(**options):
        loader = bm.Loader(data, bm.Fixed(3), shuffle=False, extras=["index"], **options)
        return loader.shapes, [batch["index"].tolist() for batch in loader]

    assert indexes(exclude=[1]) == (None, [[0, 2], [3, 4, 5]])
    assert indexes(exclude=np.arange(6) < 3) == (None, [[-1], [3, 4, 5]])
    assert indexes(exclude=[1], remainder="pad") == ([{"x": (3,)}], [[0, 2, -1], [3, 4, 5]])
    with pytest.warns(UserWarning, match="an excluded example leaves a filler row"):
        bm.Loader(data, bm.Fixed(3), exclude=[1], remainder="drop")
    ragged = bm.Loader(WEB, bm.Fixed(3), exclude=[1], remainder="drop", shuffle=False)
    assert len(next(iter(ragged))["input_ids"]) == 2


def test_bad_positions_and_steps_are_refused_when_the_loader_is_made():
    changing = bm.mix({"a": WEB, "b": WEB}, size=100)
    for data, options, reason in [
        (WEB, {"exclude": [700]}, "no example 700 to exclude: the dataset has 700"),
        (WEB, {"exclude": [-1]}, "no example -1"),
        (WEB, {"exclude": [1.5]}, "a list of positions"),
        (WEB, {"exclude": [True, False]}, "a mask with 700 entries"),
        (WEB, {"exclude": {"web": [1]}}, "positions for a dataset"),
        (run(), {"exclude": [1]}, "a mapping such as"),
        (run(), {"exclude": {"wbe": [1]}}, "wbe.*web"),
        (run(), {"exclude": {"code": [500]}}, "source 'code' has 500"),
        (changing, {"exclude": [1]}, "other examples in each epoch"),
        (bm.from_generator(list), {"exclude": [1]}, "needs a dataset or a blend"),
        (WEB, {"exclude": np.arange(700) % 2}, "give it as booleans"),
        (WEB, {"exclude": [[1], [2, 3]]}, "a list of positions"),
        (WEB, {"skip_steps": np.array(5)}, "takes step numbers"),
        (WEB, {"skip_steps": 5}, "takes step numbers"),
        (WEB, {"skip_steps": [-1]}, "A step in skip_steps"),
        (WEB, {"skip_steps": range(0, 10**12, 2)}, "the limit"),
    ]:
        with pytest.raises(bm.Error, match=reason):
            bm.Loader(data, bm.Fixed(2), **options)
    for data, index, source, reason in [
        (WEB, 700, None, "no example 700 to find"),
        (WEB, 1, "web", "is for a blend"),
        (run(), 1, None, "Say which source"),
        (run(), 1, "wbe", "wbe.*web"),
    ]:
        with pytest.raises(bm.Error, match=reason):
            bm.Loader(data, bm.Fixed(2)).find(index, source=source)


CHANGES = {
    "size of step": (run(tokens=20_000, pool=None), bm.Chunk(32, 1), {"batches_per_step": 8}),
    "weights": (run({"web": 1, "code": 9}, 20_000, None), bm.Chunk(32, 1), {"batches_per_step": 2}),
    "balance": (run(tokens=20_000, pool=None), bm.Chunk(32, 1), {"batches_per_step": 2, "balance": 4}),
    "schedule": (run(tokens=20_000, pool=None), bm.Chunk(32, 1), {"batches_per_step": [(0, 2), (3000, 8)]}),
}


@pytest.mark.parametrize("change", CHANGES)
def test_looking_back_is_true_from_the_last_change_through_any_restarts(change):
    first = loaders(run(tokens=20_000, pool=None), bm.Chunk(32, 1), batches_per_step=2)
    trained(first, 25)
    data, policy, options = CHANGES[change]
    state = first[0].state_dict()
    steps = {}
    for count in (10, 21, 1):
        (loader,) = loaders(data, policy, 1, state, **options)
        steps |= trained([loader], count)
        state = loader.state_dict()
    (loader,) = loaders(data, policy, 1, state, **options)
    with pytest.warns(UserWarning, match="before 25 were trained under other settings. They were not searched"):
        check_looking_back(loader, steps, np.random.default_rng(0), complete=False)
    with pytest.warns(UserWarning, match="step 24 of an unbroken run") as warned:
        loader.seek(24)
    assert warned[0].filename == __file__
    assert trained([loader], 1)[24] == trained(loaders(data, policy, **options), 25)[24]
    loader.seek(25)
    assert trained([loader], len(steps)) == steps
    assert loader.state_dict() == state


@pytest.mark.parametrize("options", [{}, {"balance": 2}])
def test_a_dataset_remembers_its_resume_across_a_seek_to_before_it(options):
    first = loaders(WEB, bm.Pack(300, 1))
    before = trained(first, 15)
    (second,) = loaders(WEB, bm.Pack(300, 2), 1, first[0].state_dict(), **options)
    trained([second], 5)
    (third,) = loaders(WEB, bm.Pack(300, 2), 1, second.state_dict(), **options)
    with pytest.warns(UserWarning, match="The steps before 15 were trained under other settings"):
        third.seek(10)
    third.seek(15)
    assert sorted(piece.index for piece in flat(before | trained([third]))) == list(range(700))


def test_a_summary_names_a_pass_that_the_run_does_not_finish():
    summary = bm.Loader(run(tokens=int(LENGTHS["web"].sum())), bm.Chunk(32, 1)).summary()
    assert "The run ends in mid-pass, when it has had 75% of web." in summary
    assert "No token is lost" not in summary
    assert "No token is lost" in bm.Loader(run(), bm.Chunk(32, 1)).summary()


def test_looking_back_remembers_that_balance_was_removed():
    first = loaders(WEB, bm.Pack(300, 1), balance=4)
    trained(first, 8)
    (second,) = loaders(WEB, bm.Pack(300, 1), 1, first[0].state_dict())
    steps = trained([second], 3)
    (third,) = loaders(WEB, bm.Pack(300, 1), 1, second.state_dict())
    early = loaders(WEB, bm.Pack(300, 1))[0].locate(2)[0]["index"]
    for loader in (second, third):
        with pytest.warns(UserWarning, match="The steps before 8 were trained under other settings"):
            loader.locate(7)
        with pytest.warns(UserWarning, match="They were not searched"):
            assert loader.find(early) == []
    third.seek(8)
    assert trained([third], 3) == steps


def test_looking_back_warns_if_it_omits_what_may_have_been_trained_on():
    data = bm.from_arrays(np.arange(12))
    first = bm.Loader(data, bm.Fixed(2), shuffle=False)
    first.seek(3)
    second = bm.Loader(data, bm.Fixed(2), shuffle=False, exclude=[0, 8], skip_steps=[1, 5])
    assert second.find(0) == []
    second.load_state_dict(first.state_dict())
    second.seek(4)
    third = pickle.loads(pickle.dumps(second))
    for ask, number in [(second.find, 0), (third.find, 2), (second.locate, 0), (third.locate, 1)]:
        with pytest.warns(UserWarning, match="The steps before 3 were trained with other skip_steps= or") as warned:
            ask(number)
        assert warned[0].filename == __file__
    assert third.find(8) == third.find(10) == third.locate(5) == []
    assert len(third.locate(3)) == 2
    first.load_state_dict(third.state_dict())
    with pytest.warns(UserWarning, match="The steps before 4 were trained with other"):
        first.locate(3)


def test_looking_back_warns_if_a_run_of_skipped_steps_has_grown():
    data = bm.from_arrays(np.arange(12))
    first = bm.Loader(data, bm.Fixed(2), skip_steps=[1])
    first.seek(4)
    second = bm.Loader(data, bm.Fixed(2), skip_steps=[1, 2])
    second.load_state_dict(first.state_dict())
    with pytest.warns(UserWarning, match="The steps before 4 were trained with other skip_steps="):
        second.locate(2)


def test_an_excluded_example_keeps_the_static_shapes_of_a_later_stage():
    policies = [(0, bm.Pack(300, 1)), (1000, bm.Buckets(600, shapes=[30, 300]))]
    data = run(tokens=4000)
    full = bm.Loader(data, policies, extras=["index"])
    reduced = bm.Loader(data, policies, extras=["index"], exclude={"web": range(0, 700, 2)})
    assert [batch["input_ids"].shape for batch in reduced] == [batch["input_ids"].shape for batch in full]
    with pytest.warns(UserWarning, match="an excluded example leaves a filler row"):
        bm.Loader(data, policies, exclude={"web": [1]})
    rows = bm.blend({"web": bm.from_arrays(np.ones((50, 4), int))}, weights={"web": 1}, tokens=160, pool=160)
    assert bm.Loader(rows, [(0, bm.Pack({"x": 8}, 1)), (80, bm.Fixed(2))], exclude={"web": [1]}).shapes is None


def test_a_batch_keeps_its_filler_when_its_neighbour_loses_an_example():
    def shapes(**options):
        loader = bm.Loader(
            run(tokens=20_000),
            bm.Buckets(100, too_long="drop"),
            remainder="drop",
            extras=["index", "source"],
            **options,
        )
        return [(batch["index"].tolist(), batch["source"].tolist()) for batch in loader]

    excluded = range(0, 700, 100)
    pairs = zip(shapes(), shapes(exclude={"web": excluded}), strict=True)
    untouched = [(full, reduced) for full, reduced in pairs if not set(full[0]) & set(excluded)]
    assert any(-1 in full[0] for full, _ in untouched)
    assert all(full == reduced for full, reduced in untouched)


def test_a_batch_that_exclude_empties_is_named_under_any_remainder():
    for remainder in ("keep", "drop"):
        with pytest.warns(UserWarning, match=r"its batch is all padding.*from real ones\.$"):
            list(bm.Loader(WEB[:4], bm.Fixed(2), shuffle=False, exclude=[0, 1], remainder=remainder))


def test_the_summary_of_a_schedule_takes_skipped_steps_from_their_own_stage():
    policies = [(0, bm.Chunk(16, 1)), (2000, bm.Chunk(64, 1))]
    full = bm.Loader(run(tokens=5000), policies)._core.summary()
    reduced = bm.Loader(run(tokens=5000), policies, skip_steps=range(50))._core.summary()
    assert [stage.steps for stage in reduced.stages] == [full.stages[0].steps - 50, full.stages[1].steps]
    assert reduced.tokens == pytest.approx(full.tokens - 50 * 16, abs=10)


def test_a_stage_that_cannot_run_is_named_when_the_loader_is_made():
    with pytest.warns(UserWarning, match="The stage from token 9,000 never begins") as warned:
        bm.Loader(run(tokens=5000), [(0, bm.Chunk(16, 1)), (9000, bm.Chunk(32, 1))])
    assert warned[0].filename == __file__
    with pytest.raises(bm.Error, match="A later stage pads its rows"):
        bm.Loader(run(), [(0, bm.Pack(300, 1)), (900, bm.Fixed(2))], transform=bm.transforms.hugging_face())
