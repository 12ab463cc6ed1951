"""What each layout has a model learn, and what it says of the rest."""

import numpy as np
import pytest

import batchmill as bm

from support import plain

LAYOUTS = {
    "hugging_face": bm.transforms.hugging_face,
    "hugging_face, not first": lambda *args, **options: [
        lambda batch, rng: batch,
        bm.transforms.hugging_face(*args, **options),
    ],
    "maxtext": bm.transforms.maxtext,
}
POLICIES = [bm.Fixed(8), bm.Buckets(100), bm.Pack(30, 3), bm.Pack(7, 9, too_long="split"), bm.Chunk(11, 5)]
MASKS = ["loss_mask", "completion_mask", "assistant_masks", "label_mask", "attention_mask"]


def learned_in(batch):
    """The labels that a causal model's loss takes."""
    if "targets" in batch:
        return batch["targets"][batch["targets_segmentation"] > 0].tolist()
    shifted = batch["labels"][:, 1:]
    return shifted[shifted != -100].tolist()


def batches(features, policy, transform, **options):
    data = bm.from_arrays(features)
    return list(bm.Loader(data, policy, shuffle=False, extras=["valid"], transform=transform, **options))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("policy", POLICIES, ids=repr)
@pytest.mark.parametrize("stored", [["labels"], *([name] for name in MASKS), ["labels", *MASKS]], ids="+".join)
def test_every_layout_heeds_every_mask(layout, policy, stored):
    rng = np.random.default_rng(0)
    lengths = rng.integers(6, 25, 24)
    tokens = np.split(np.arange(1, lengths.sum() + 1), lengths.cumsum()[:-1])  # Each is distinct.
    features = {"input_ids": tokens}
    hidden = set()
    for name, dtype in zip(stored, ["i4", "f4", "?", "u1", "i8", "i8"], strict=False):
        masks = [rng.random(n) < 0.85 if name != "attention_mask" else np.arange(n) < n - 2 for n in lengths]
        hidden.update(np.concatenate(tokens)[~np.concatenate(masks)].tolist())
        if name == "labels":
            features[name] = [np.where(mask, own, -100) for mask, own in zip(masks, tokens, strict=True)]
        else:
            features[name] = [mask.astype(dtype) for mask in masks]
    expected = []
    for raw in batches({"input_ids": tokens}, policy, None):
        marks = raw.get("input_ids_segment_ids", raw["input_ids_valid"])
        has_one_before = (marks[:, 1:] == marks[:, :-1]) & (marks[:, 1:] > 0)
        expected += [token for token in raw["input_ids"][:, 1:][has_one_before].tolist() if token not in hidden]
    arranged = batches(features, policy, LAYOUTS[layout]("input_ids"), pad=1)
    assert sorted(token for batch in arranged for token in learned_in(batch)) == sorted(expected)
    assert hidden


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("feature", ["chosen", "chosen_input_ids"])
def test_one_side_of_a_pair_takes_its_own_labels_and_mask(layout, feature):
    features = {
        feature: [[5, 6, 7, 0], [8, 9]],
        "chosen_labels": [[-100, -100, 7, 0], [-100, 9]],
        "chosen_attention_mask": [[1, 1, 1, 0], [1, 1]],
        "rejected_attention_mask": [[0, 0, 0, 0], [0, 0]],
    }
    (batch,) = batches(features, bm.Pack(8, 1), LAYOUTS[layout](feature))
    assert learned_in(batch) == [7, 9]


LEFT_PADDED = {"input_ids": [[0, 0, 5, 6], [7, 8, 9]], "attention_mask": [[0, 0, 1, 1], [1, 1, 1]]}


def test_stored_padding_stays_hidden_in_padded_batches():
    (batch,) = batches(LEFT_PADDED, bm.Fixed(2), bm.transforms.hugging_face(), pad=1)
    assert plain(batch["attention_mask"]) == [[0, 0, 1, 1], [1, 1, 1, 0]]


def test_no_token_attends_to_stored_padding_in_packed_rows():
    (batch,) = batches(LEFT_PADDED, bm.Pack(7, 1), bm.transforms.hugging_face())
    assert plain(batch["position_ids"]) == [[0, 1, 0, 1, 0, 1, 2]]
    assert learned_in(batch) == [6, 8, 9]


@pytest.mark.parametrize(
    "marks",
    [
        {"position_ids": [[0, 1, 0, 1, 2], [0, 1]]},
        {"attention_mask": [[1, 1, 2, 2, 2], [1, 1]]},
        {"seq_lengths": [[2, 3], [2]]},
    ],
    ids=lambda marks: next(iter(marks)),
)
def test_documents_that_were_packed_before_they_were_stored_stay_apart(marks):
    features = {"input_ids": [[1, 2, 3, 4, 5], [6, 7]], **marks}
    (batch,) = batches(features, bm.Pack(8, 1), bm.transforms.hugging_face())
    assert plain(batch["cu_seq_lens_q"]) == [0, 2, 5, 7, 8]
    assert plain(batch["position_ids"]) == [[0, 1, 0, 1, 2, 0, 1, 0]]
    assert learned_in(batch) == [2, 4, 5, 7]
    (batch,) = batches(features, bm.Fixed(2), bm.transforms.maxtext("input_ids"))
    assert plain(batch["inputs_segmentation"]) == [[1, 1, 2, 2, 2], [1, 1, 0, 0, 0]]
    with pytest.warns(UserWarning, match="attend to each other. Use Pack"):
        batches(features, bm.Fixed(2), bm.transforms.hugging_face())


@pytest.mark.parametrize(
    ("layout", "stored", "message"),
    [
        ("hugging_face", {"response_mask": [[0, 1, 1], [0, 1]]}, "'response_mask' has a value for each token"),
        ("hugging_face", {"loss_mask": [[0, 0.5, 1], [0, 1.0]]}, "weights other than 0 and 1"),
        ("hugging_face", {"completion_mask": [[1, 1], [1, 1, 1]]}, "'completion_mask' does not have the lengths"),
        ("hugging_face", {"attention_mask": [[1, 0, 1], [1, 1]]}, "in the middle of some examples"),
        ("hugging_face", {"seq_idx": [[0, 0, 1], [0, 0]]}, "writes its own 'seq_idx'"),
        ("hugging_face", {"position_ids": [[0, 1], [0]]}, "writes its own 'position_ids'"),
        ("hugging_face", {"seq_lengths": [[2, 2], [2]]}, "'seq_lengths' does not add up"),
        ("maxtext", {"targets": [[4, 5, 6], [4, 5]]}, "pass labels='targets'"),
        ("maxtext", {"pixel_values": np.ones((2, 3, 2, 2))}, "leaves out .'pixel_values'"),
    ],
)
def test_what_a_layout_cannot_use_is_named_once(layout, stored, message):
    data = bm.from_arrays({"input_ids": [[1, 2, 3], [4, 5]], **stored}).repeat(20)
    loader = bm.Loader(data, bm.Pack(5, 1), transform=LAYOUTS[layout]("input_ids"))
    with pytest.warns(UserWarning, match=message) as said:
        list(loader.epochs(2))
    assert len(said) == 1


def test_what_a_tokenizer_returns_is_clean_and_gives_only_a_models_arguments():
    ones, zeros = [[1, 1, 1], [1, 1]], [[0, 0, 0], [0, 0]]
    features = {"input_ids": [[1, 2, 3], [4, 5]]}
    encoded = features | {"attention_mask": ones, "token_type_ids": zeros, "special_tokens_mask": zeros, "id": [3, 4]}
    for policy in (bm.Fixed(2), bm.Pack(6, 1)):
        layout = bm.transforms.hugging_face()
        assert plain(batches(encoded, policy, layout)) == plain(batches(features, policy, layout))


CHATS = {"input_ids": [list(range(1, 21)), [1, 2, 3]], "labels": [[-100] * 17 + [18, 19, 20], [-100, 2, 3]]}


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (bm.Pack(16, 2, too_long="truncate"), "row 0: it is too long, and what was kept of it has nothing to learn"),
        (bm.Buckets(32, max_length=16, too_long="truncate"), "row 0: it is too long"),
        (bm.Pack(8, 1, too_long="split"), "row 0: it was cut, and its whole batch has nothing to learn"),
        (bm.Chunk(8, 1), "row 0: it was cut"),
    ],
)
@pytest.mark.parametrize("layout", [None, bm.transforms.hugging_face()])
def test_a_cut_that_leaves_nothing_to_learn_is_named(policy, message, layout):
    with pytest.warns(UserWarning, match=message) as said:
        batches(CHATS, policy, layout)
    assert len(said) == 1


@pytest.mark.parametrize("policy", [bm.Pack(18, 1, too_long="truncate"), bm.Pack(8, 3, too_long="split")])
def test_a_cut_that_leaves_something_to_learn_is_not(policy):
    assert all(map(learned_in, batches(CHATS, policy, bm.transforms.hugging_face())))


def test_keep_passes_features_on():
    features = {"input_ids": [[1, 2, 3], [4, 5]], "score": [0.5, 1.5], "other": [7, 8]}
    (batch,) = batches(features, bm.Pack(5, 1), bm.transforms.hugging_face(keep=["score"]))
    assert plain(batch["score"]) == [[0.5, 1.5]]
    assert "other" not in batch
    with pytest.raises(bm.Error, match="Did you mean 'score'"):
        batches(features, bm.Pack(5, 1), bm.transforms.hugging_face(keep="scores"))
    with pytest.raises(bm.Error, match="which hugging_face.. writes itself"):
        batches(features, bm.Pack(5, 1), bm.transforms.hugging_face(keep="input_ids"))


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize(
    ("name", "shapes", "join"),
    [
        ("pixel_values", [(4, 12), (0, 12), (8, 12)], np.concatenate),  # patches, and a chat with no image
        ("pixel_values", [(4, 12)] * 3, np.concatenate),
        ("pixel_values", [(2, 3, 2, 2), (1, 3, 2, 2), (3, 3, 2, 2)], np.concatenate),
        ("pixel_values", [(3, 2, 2)] * 3, np.stack),
        ("image_grid_thw", [(2, 3), (0, 3), (1, 3)], np.concatenate),
        ("image_grid_thw", [(3,)] * 3, np.stack),
        ("input_features", [(4, 6)] * 3, np.stack),
        ("second_per_grid_ts", [()] * 3, np.stack),
    ],
)
@pytest.mark.filterwarnings("ignore:These packed rows have grids")
def test_media_come_without_padding_in_the_order_of_their_tokens(is_packed, name, shapes, join):
    rng = np.random.default_rng(0)
    values = [rng.random(shape) for shape in shapes]
    tokens = [[1] * 2, [2] * 5, [3] * 4]
    data = bm.from_arrays({"input_ids": tokens, "mm_token_type_ids": tokens, name: values})
    varying = [each for each, feature in data.schema.items() if feature.shape[:1] == (None,)]
    policy = bm.Pack(dict.fromkeys(varying, 12) | {"input_ids": 7, "mm_token_type_ids": 7}, 3)
    options = {"extras": ["valid"], "remainder": "pad", "pad": 9, "transform": bm.transforms.hugging_face()}
    (batch,) = bm.Loader(data, policy if is_packed else bm.Fixed(4), **options)
    order = [token - 1 for token in dict.fromkeys(batch["input_ids"].flat) if token != 9]
    assert plain(batch[name]) == plain(join([values[example] for example in order]))
    assert plain(batch["mm_token_type_ids"]) == plain(batch["input_ids"] % 9)
