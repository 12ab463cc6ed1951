import hashlib
import os

import numpy as np
import pytest

import batchmill as bm
from batchmill.problems._draws import Draws
from batchmill.problems._problem import snake_case

from support import REFERENCE, plain, protos, reference

PROBLEMS = {name: facts for name, facts in reference("problems")["problems"].items() if "algorithmic" in name}


@pytest.mark.parametrize("name", PROBLEMS)
def test_settings_names_and_first_cases_are_tensor2tensor_s(tmp_path, name):
    facts, problem = PROBLEMS[name], bm.problems.get(name)
    assert type(problem).__name__ == facts["class_name"]
    for setting in ("train_size", "dev_size", "train_length", "dev_length", "num_shards", "num_symbols"):
        assert getattr(problem, setting) == facts[setting]
    vocabulary = facts["input_modality"][1] + any(word in name for word in ("addition", "multiplication", "nlplike"))
    hparams = problem.hparams
    assert hparams.input_modality == hparams.target_modality == ("symbol", vocabulary)
    assert (hparams.input_space_id, hparams.target_space_id) == (facts["input_space_id"], facts["target_space_id"])

    paths = bm.problems.get(name, train_size=1000, dev_size=50).generate(tmp_path)
    for split, files in facts["files"].items():
        assert [os.path.basename(paths[split][i]) for i in (0, -1)] == [files["first"], files["last"]]
        assert max(max(map(max, e.values())) for e in protos.parsed(*paths[split])) < vocabulary
    shards = [protos.parsed(path) for path in paths["train"]]
    for i, case in enumerate(reference("algorithmic")["first_train_cases"][name]):
        stored = {key: [symbol + 2 for symbol in symbols] + [1] for key, symbols in case.items()}
        assert shards[i % len(shards)][i // len(shards)] == stored


@pytest.mark.parametrize("name", sorted({file.name.split("-")[0] for file in (REFERENCE / "t2t_files").iterdir()}))
def test_files_equal_tensor2tensor_s(tmp_path, name):
    problem = bm.problems.get(name, **({} if name.endswith("test") else {"train_size": 50, "dev_size": 10}))
    problem.generate(tmp_path)
    for theirs in (REFERENCE / "t2t_files").glob(f"{name}-*"):
        assert protos.parsed(tmp_path / theirs.name) == protos.parsed(theirs)
    assert plain(problem.dataset(REFERENCE / "t2t_files", "dev")) == plain(problem.dataset(tmp_path, "dev"))


@pytest.mark.parametrize(("name", "splits"), reference("full_digests")["problems"].items())
@pytest.mark.slow
def test_full_datasets_equal_tensor2tensor_s(tmp_path, name, splits):
    problem = bm.problems.get(name)
    problem.generate(tmp_path)
    for split, expected in splits.items():
        digest, dataset = hashlib.sha256(), problem.dataset(tmp_path, split)
        for batch in bm.Loader(dataset, bm.Fixed(5000), shuffle=False, int_dtype="int64"):
            ids = np.hstack([batch["inputs"], batch["targets"]])
            digest.update(ids[ids > 0].tobytes())
            assert ids.max() < problem.vocab_size
        assert {"records": len(dataset), "sha256": digest.hexdigest()} == expected


def test_the_top_zipf_rank_is_inside_the_vocabulary():
    problem = bm.problems.get("algorithmic_reverse_nlplike8k", num_symbols=5)
    ids = np.concatenate([e["inputs"] for e in problem.examples("train", 20, np.random.RandomState(0))])
    assert ids.max() == problem.vocab_size - 1


@pytest.mark.parametrize(("name", "combine"), [("addition", int.__add__), ("multiplication", int.__mul__)])
def test_arithmetic_is_exact_at_any_length(name, combine):
    def number(ids):
        return sum((digit - 2) * 7**place for place, digit in enumerate(ids))

    problem = bm.problems.get(f"algorithmic_{name}_decimal40", num_symbols=7, dev_length=3000)
    for example in plain(problem.examples("dev", 5, np.random.RandomState(0))):
        split = example["inputs"].index(9)
        assert number(example["targets"][:-1]) == combine(
            number(example["inputs"][:split]), number(example["inputs"][split + 1 : -1])
        )


def test_draws_are_numpy_s_and_leave_the_stream_where_it_would():
    ours, theirs = np.random.RandomState(1), np.random.RandomState(1)
    with Draws(ours) as draws:
        for bound, count in np.random.default_rng(0).integers([1, 0], [40, 3000], (60, 2)).tolist():
            assert draws.one(bound) == theirs.randint(bound)
            assert draws.many(bound, count) == theirs.randint(bound, size=count).tolist()
    assert ours.rand() == theirs.rand()


@pytest.mark.slow
def test_larger_sizes_run_as_tasks_with_the_same_result_on_any_workers(tmp_path, monkeypatch):
    monkeypatch.setattr("batchmill.problems._problem.TASK_EXAMPLES", 100)
    monkeypatch.setattr("batchmill._building.arranging.SLICE_BYTES", 9000)
    problem = bm.problems.get("algorithmic_reverse_decimal40", train_size=453, dev_size=120, seed=5)
    serial, parallel = (problem.generate(tmp_path / str(workers), workers=workers) for workers in (1, 2))
    assert protos.parsed(*serial["train"], *serial["dev"]) == protos.parsed(*parallel["train"], *parallel["dev"])
    first = list(problem.examples("train", 100, np.random.RandomState(5)))
    assert protos.parsed(serial["train"][3])[:10] == plain(first[3::10])
    assert len({tuple(example["inputs"]) for example in protos.parsed(*serial["train"])}) > 430


def test_generating_again_keeps_the_same_data_and_refuses_other_data(tmp_path):
    name = "algorithmic_reverse_binary40_test"
    (path,) = bm.problems.get(name).generate(tmp_path)["dev"]
    written = os.stat(path).st_mtime_ns
    bm.problems.get(name).generate(tmp_path)
    assert os.stat(path).st_mtime_ns == written
    with pytest.raises(bm.Error, match="made with other settings"):
        bm.problems.get(name, dev_size=7).generate(tmp_path)
    bm.problems.get(name, dev_size=7).generate(tmp_path, overwrite=True)
    assert len(bm.read(path)) == 7


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("algorithmic_addition_decimal4", {}, "Did you mean 'algorithmic_addition_decimal40'"),
        ("algorithmic_addition_decimal40", {"train_length": 2}, "at least 3"),
        ("algorithmic_addition_decimal40", {"train_sise": 2}, "Did you mean 'train_size'"),
        ("algorithmic_addition_decimal40", {"train_size": -1}, "whole number"),
    ],
)
def test_wrong_settings(name, settings, message):
    with pytest.raises(bm.Error, match=message):
        bm.problems.get(name, **settings)


def test_class_names_become_snake_case():
    expected = reference("problems")["camel_to_snake"]
    assert {name: snake_case(name) for name in expected} == expected


def test_a_setting_that_is_a_float_must_be_a_number():
    with pytest.raises(bm.Error, match="alpha must be a number, not 'x'"):
        bm.problems.get("algorithmic_reverse_nlplike8k", alpha="x")
