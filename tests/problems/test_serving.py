import math
from typing import ClassVar

import numpy as np
import pytest

import batchmill as bm

from support import plain, protos, reference

ADDITION = bm.problems.get("algorithmic_addition_decimal40")


class Counting(bm.problems.Problem):
    """A language model's problem: no inputs, and a start token that only some modes add."""

    features: ClassVar = {"targets": bm.Feature("int32")}
    vocab_size, train_size, dev_size = 9, 5, 3

    def examples(self, split, count, rng):
        return ({"targets": [2 + i, 1]} for i in range(count))

    def preprocess(self, batch, mode):
        return {"targets": np.insert(batch["targets"], 0, {"train": 7, "eval": 8, "predict": 8}[mode], axis=1)}


@pytest.mark.parametrize("form", [dict, protos.example, lambda **f: protos.example(**f).SerializeToString()])
def test_the_serving_input_from_dicts_and_examples(form):
    served = ADDITION.serving_input([form(inputs=[3, 12, 4, 1], targets=[5, 1]), form(inputs=[2, 1], targets=[2, 1])])
    assert served["inputs"].shape == (2, 4, 1, 1)
    assert {name: value.dtype for name, value in served.items()} == dict.fromkeys(served, "int32")
    assert plain(served | {"inputs": served["inputs"][:, :, 0, 0]}) == {
        "inputs": [[3, 12, 4, 1], [2, 1, 0, 0]],
        "input_space_id": 10,
        "target_space_id": 11,
        "problem_choice": 0,
    }
    with pytest.raises(bm.Error, match="(example|record) 1.*inputs"):
        ADDITION.serving_input([form(inputs=[1]), form(targets=[1])])
    with pytest.raises(bm.Error, match="does not fit in int32"):
        ADDITION.serving_input([form(inputs=[2**31])])


def test_serving_preprocesses_as_the_loaders_do(tmp_path):
    problem = Counting()
    problem.generate(tmp_path)
    (evaluated,) = problem.loader(tmp_path, "dev", bm.Fixed(3))
    served = problem.serving_input(problem.dataset(tmp_path, "dev"))
    assert served.keys() == {"targets", "target_space_id", "problem_choice"}
    assert plain(served["targets"][:, :, 0, 0]) == plain(evaluated["targets"]) == [[8, 2, 1], [8, 3, 1], [8, 4, 1]]
    assert next(iter(problem.loader(tmp_path, "train", bm.Fixed(3))))["targets"][0, 0] == 7


def test_encoders():
    encoder = ADDITION.encoders["inputs"]
    assert plain(encoder.encode("91 + 0")) == [11, 3, 12, 2]
    assert encoder.decode([11, 3, 12, 2, 1, 0]) == "9 1 + 0 <EOS> <pad>"
    words = bm.problems.get("algorithmic_reverse_nlplike8k").encoders["targets"]
    assert words.decode(words.encode("8000 17")) == "8000 17"
    assert bm.problems.ByteEncoder().decode(bm.problems.ByteEncoder().encode("音符 ♪")) == "音符 ♪"
    with pytest.raises(bm.Error, match="'x' at position 2"):
        encoder.encode("12x")
    with pytest.raises(bm.Error, match="Id 13 is outside"):
        encoder.decode([13])


def test_metrics_equal_a_plain_loop_over_all_batches():
    rng, metrics = np.random.default_rng(0), ADDITION.metrics()
    assert list(metrics) == reference("problems")["problems"][ADDITION.name]["eval_metrics"]
    ranks, likelihoods, sequences = [], [], []
    for rows, length in ((30, 3), (7, 5)):
        targets = rng.integers(0, 13, (rows, length)) * (np.arange(rows) > 0)[:, None]
        logits = rng.normal(size=(rows, length, 13)) + 2.5 * np.eye(13)[targets]
        for metric in metrics.values():
            metric.update(logits[:, :, None, None], targets[:, :, None, None])
        for row in range(1, rows):
            real = [
                (scores, target) for scores, target in zip(logits[row].tolist(), targets[row], strict=True) if target
            ]
            ranks += (own := [sorted(scores, reverse=True).index(scores[target]) for scores, target in real])
            likelihoods += [scores[target] - math.log(sum(map(math.exp, scores))) for scores, target in real]
            sequences.append(not any(own))
    expected = [np.mean(np.array(ranks) < 1), np.mean(np.array(ranks) < 5), np.mean(sequences), np.mean(likelihoods)]
    assert [metric.result() for metric in metrics.values()] == pytest.approx(expected)


def test_a_model_that_says_nothing_scores_nothing():
    for logits in (np.zeros((1, 2, 13)), np.full((1, 2, 13), np.nan)):
        metric = ADDITION.metrics()["accuracy_top5"]
        metric.update(logits, [[7, 8]])
        assert metric.result() == 0
