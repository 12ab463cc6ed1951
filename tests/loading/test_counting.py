"""Which feature counts as tokens, in blends and statistics, and which features are cut alike."""

import json

import numpy as np
import pytest

import batchmill as bm

from support import DATA, plain


def language(letters):
    waves = [np.zeros(100 + n, "float32") for n in range(100)]
    return bm.from_arrays({"waveform": waves, "labels": [[1] * (letters + n % 2) for n in range(100)]})


def speech(tokens=60_000, **options):
    sources = {"terse": language(4), "wordy": language(16)}
    return bm.blend(sources, weights={"terse": 1, "wordy": 1}, tokens=tokens, **options)


PACK = bm.Pack({"waveform": 1000, "labels": 200}, rows=1)


@pytest.mark.parametrize("policy", [PACK, bm.Buckets({"waveform": 1000, "labels": 200}), bm.Fixed(2)], ids=repr)
@pytest.mark.parametrize(("by", "counted"), [(None, "waveform"), ("labels", "labels")])
def test_a_blends_weights_count_the_named_feature_or_the_first(policy, by, counted):
    loader = bm.Loader(speech(10_000 if by else 100_000, by=by), policy, extras=["source", "length"])
    found = np.zeros(2, int)
    for batch in loader:
        is_real = batch["source"] >= 0
        np.add.at(found, batch["source"][is_real], batch[f"{counted}_length"][is_real])
    assert found == pytest.approx([5000 if by else 50_000] * 2, rel=0.05)
    assert [loader.stats()[f"tokens/{name}"] for name in ("terse", "wordy")] == found.tolist()


def test_by_must_be_a_sequence_that_the_policy_can_count():
    with pytest.raises(bm.Error, match="Did you mean 'labels'"):
        speech(by="label")
    data = bm.from_arrays({"ids": [[1, 2, 3], [4]], "vector": np.ones((2, 5))})
    with pytest.raises(bm.Error, match="by='vector' is not cut"):
        bm.Loader(bm.blend({"a": data}, weights={"a": 1}, tokens=9, by="vector"), bm.Chunk(2, 1))


def test_a_released_state_that_counted_another_feature_resumes_through_the_call_that_the_error_gives():
    saved = json.loads((DATA / "v2" / "blend_by_alphabet.json").read_text())
    with pytest.raises(bm.Error, match="To go on as before, pass by='labels' to blend"):
        bm.Loader(speech(1000), PACK).load_state_dict(saved["state"])
    loader = bm.Loader(speech(1000, by="labels"), PACK, extras=["index"])
    loader.load_state_dict(saved["state"])
    assert [plain(batch["index"]) for batch in loader] == saved["rest"]
    with pytest.warns(UserWarning, match="tokens so far were of 'labels'"):
        bm.Loader(speech(by="waveform"), PACK).load_state_dict(saved["state"])


def test_a_state_remembers_what_it_counted():
    first, second = bm.Loader(speech(), PACK), bm.Loader(speech(), PACK)
    next(batches := iter(first))
    second.load_state_dict(first.state_dict())
    assert plain(list(second)) == plain(list(batches))


@pytest.mark.parametrize("policy", [bm.Fixed(3), bm.Buckets(16), bm.Pack(9, 2), bm.Chunk(5, 2)], ids=repr)
def test_step_tokens_agree_with_the_steps(policy):
    ids = [[1] * (1 + n % 7) for n in range(20)]
    loader = bm.Loader(bm.from_arrays({"input_ids": ids, "labels": ids, "score": range(20)}), policy)
    steps = list(loader.steps())
    room = sum(step.batches[0]["input_ids"].size for step in steps)
    assert loader.stats()["step_tokens"] == sum(step.tokens for step in steps) == sum(map(len, ids))
    assert loader.stats()["step_padding"] == pytest.approx(1 - sum(map(len, ids)) / room)
    assert loader.stats()["tokens"] == 2 * sum(map(len, ids))


@pytest.mark.parametrize("too_long", ["crop", "split"])
@pytest.mark.parametrize("varies", [False, True])
@pytest.mark.parametrize("is_packed", [False, True])
def test_a_feature_of_the_same_fixed_length_is_cut_alike(too_long, varies, is_packed):
    steps = np.arange(300).reshape(3, 100)
    states = [*steps, np.arange(5 if varies else 100)]  # Without the last, all are equally long.
    data = bm.from_arrays({"state": states, "action": -steps[[0, 1, 2, 0]], "goal": np.ones((4, 40))})[:3]
    policy = bm.Buckets(32, by="state", max_length=16, too_long=too_long)
    for batch in bm.Loader(data, bm.Pack({"state": 16}, 2, too_long=too_long) if is_packed else policy):
        assert plain(batch["action"]) == plain(-batch["state"])
        assert batch["goal"].shape[-1] == 40


def test_a_fixed_length_that_only_one_source_of_a_blend_matches_is_not_cut():
    sources = {
        "even": bm.from_arrays({"ids": [[1] * 4] * 6, "vector": np.ones((6, 4))}),
        "uneven": bm.from_arrays({"ids": [[2] * n for n in range(1, 7)], "vector": np.ones((6, 4))}),
    }
    run = bm.blend(sources, weights={"even": 1, "uneven": 1}, tokens=30)
    assert {batch["vector"].shape[-1] for batch in bm.Loader(run, bm.Chunk(3, 2))} == {4}
