"""`transforms.preference()`. TRL's own losses are compared in tests/frameworks/test_trl.py."""

import numpy as np
import pytest

import batchmill as bm

from support import plain

CHOSEN = [[5, 6, 7], [1, 2], [3, 4, 5, 6]]
REJECTED = [[5, 8], [1, 3, 4, 5, 6], [3, 4, 9]]
PROMPTS = [1, 1, 2]


def pairs(**others):
    features = {"chosen": CHOSEN, "rejected": REJECTED}
    for side, answers in list(features.items()):
        features[f"{side}_labels"] = [[-100] * n + ids[n:] for n, ids in zip(PROMPTS, answers, strict=True)]
    return {name: value for name, value in (features | others).items() if value is not None}


def batches_of(features, policy=None, transform=None, **options):
    transform = transform or bm.transforms.preference()
    options = {"shuffle": False, "extras": ["valid"], "transform": transform} | options
    return list(bm.Loader(bm.from_arrays(features), policy or bm.Fixed(3), **options))


EXPECTED = {
    "input_ids": [[5, 6, 7, 0, 0], [1, 2, 0, 0, 0], [3, 4, 5, 6, 0], [5, 8, 0, 0, 0], [1, 3, 4, 5, 6], [3, 4, 9, 0, 0]],
    "attention_mask": [[1, 1, 1, 0, 0], [1, 1, 0, 0, 0], [1, 1, 1, 1, 0], [1, 1, 0, 0, 0], [1] * 5, [1, 1, 1, 0, 0]],
    "completion_mask": [
        [0, 1, 1, 0, 0],
        [0, 1, 0, 0, 0],
        [0, 0, 1, 1, 0],
        [0, 1, 0, 0, 0],
        [0, 1, 1, 1, 1],
        [0, 0, 1, 0, 0],
    ],
}


def test_the_chosen_rows_come_first_and_only_answers_are_learned():
    (batch,) = batches_of(pairs())
    assert plain(batch) == EXPECTED
    assert {array.dtype for array in batch.values()} == {np.dtype(np.int64)}


def test_masks_serve_as_labels_do_and_features_may_have_other_names():
    features = {"good_input_ids": CHOSEN, "bad_input_ids": REJECTED, "margin": [0.5, 1.0, 2.0]}
    for side, answers in (("good", CHOSEN), ("bad", REJECTED)):
        features[f"{side}_loss_mask"] = [np.arange(len(ids)) >= n for n, ids in zip(PROMPTS, answers, strict=True)]
    (batch,) = batches_of(
        features, transform=bm.transforms.preference("good_input_ids", "bad_input_ids", keep="margin")
    )
    assert plain(batch) == EXPECTED | {"margin": [0.5, 1.0, 2.0]}


def test_stored_padding_and_filler_are_neither_attended_to_nor_learned():
    features = {"chosen": [[5, 6, 0]], "chosen_attention_mask": [[1, 1, 0]], "rejected": [[5, 7, 8]]}
    (batch,) = batches_of(features, bm.Fixed(2), remainder="pad", pad=9)
    assert (
        batch["attention_mask"].tolist() == batch["completion_mask"].tolist() == [[1, 1, 0], [0] * 3, [1] * 3, [0] * 3]
    )


def test_under_buckets_a_pair_stays_together():
    batches = batches_of(pairs(), bm.Buckets(8))
    found = []
    for batch in batches:
        answers = [
            ids[mask == 1].tolist() for ids, mask in zip(batch["input_ids"], batch["attention_mask"], strict=True)
        ]
        found += zip(answers[: len(answers) // 2], answers[len(answers) // 2 :], strict=True)
    assert len(batches) > 1
    assert sorted(found) == sorted(zip(CHOSEN, REJECTED, strict=True))


def test_what_cannot_be_laid_out_is_refused():
    with pytest.raises(bm.Error, match="cannot take Pack or Chunk"):
        batches_of(pairs(), bm.Pack(8, 2))
    with pytest.raises(bm.Error, match="cannot take Pack or Chunk"):
        batches_of(pairs(), bm.Pack(8, 2), lambda batch, rng: bm.transforms.preference()(batch, rng))
    with pytest.raises(bm.Error, match="labels of 'chosen' differ from its tokens"):
        batches_of(pairs(chosen_labels=[[*ids[1:], -100] for ids in CHOSEN]))
    with pytest.raises(bm.Error, match="Unknown feature 'rejected'"):
        batches_of(pairs(rejected=None))
    with pytest.raises(bm.Error, match=r"preference\(\) needs a Loader with extras"):
        batches_of(pairs(), extras=[])
    with pytest.raises(bm.Error, match="both 'chosen'"):
        bm.transforms.preference(rejected="chosen")
    with pytest.raises(bm.Error, match="writes itself"):
        bm.transforms.preference(keep=["input_ids"])


@pytest.mark.parametrize(
    ("others", "message"),
    [
        ({"rejected_labels": [[-100, 8], [-100] * 5, [-100, -100, 9]]}, "'rejected' has nothing to learn"),
        ({"prompt_ids": [[1], [2], [3]], "chosen_labels": None, "rejected_labels": None}, "leaves out 'prompt_ids'"),
        ({"rejected_turn_mask": REJECTED}, "'rejected_turn_mask' has a value for each token"),
        ({"chosen_position_ids": [[0, 1, 0], [0, 1], [0, 1, 2, 3]]}, "positions of 'chosen' restart"),
        ({"pixel_values": np.zeros((3, 1, 2, 2))}, "is for text"),
    ],
)
def test_what_is_not_used_as_meant_is_named(others, message):
    with pytest.warns(UserWarning, match=message):
        batches_of(pairs(**others))
