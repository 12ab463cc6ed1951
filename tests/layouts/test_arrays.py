from itertools import groupby

import numpy as np
import pytest

import batchmill as bm

from support import plain

DOCUMENTS = bm.from_arrays({"ids": [[5, 6, 7], [8, 9]], "answer": [[-100, -100, 7], [-100, 9]]})


def only_batch(policy, transform, **options):
    (batch,) = bm.Loader(DOCUMENTS, policy, shuffle=False, transform=transform, **options)
    return batch


def test_hugging_face_padded():
    batch = only_batch(bm.Fixed(2), bm.transforms.hugging_face("ids", labels="answer"), extras=["valid"])
    assert plain(batch) == {
        "input_ids": [[5, 6, 7], [8, 9, 0]],
        "attention_mask": [[1, 1, 1], [1, 1, 0]],
        "labels": [[-100, -100, 7], [-100, 9, -100]],
    }
    with pytest.raises(bm.Error, match=r'extras=\["valid"\]'):
        only_batch(bm.Fixed(2), bm.transforms.hugging_face("ids"))


def test_hugging_face_packed():
    batch = only_batch(bm.Pack(7, 2), bm.transforms.hugging_face("ids"), remainder="pad", int_dtype="int32")
    assert plain(batch) == {
        "input_ids": [[5, 6, 7, 8, 9, 0, 0], [0] * 7],
        "labels": [[-100, 6, 7, -100, 9, -100, -100], [-100] * 7],
        "position_ids": [[0, 1, 2, 0, 1, 0, 1], list(range(7))],
        "seq_idx": [[0, 0, 0, 1, 1, 2, 2], [3] * 7],
        "cu_seq_lens_q": [0, 3, 5, 7, 14],
        "cu_seq_lens_k": [0, 3, 5, 7, 14],
        "max_length_q": 7,
        "max_length_k": 7,
        "use_cache": False,
    }
    assert [value.dtype for value in batch.values() if isinstance(value, np.ndarray)] == ["int64"] * 3 + ["int32"] * 3


@pytest.mark.parametrize("policy", [bm.Fixed(2), bm.Pack(8, 1), bm.Pack(3, 3, too_long="split"), bm.Chunk(7, 1)])
@pytest.mark.parametrize(
    ("stored", "learned"),
    [
        ({"labels": [[-100, -100, -100, 8], [-100, -100, 9]]}, {8, 9}),
        ({"loss_mask": [[0, 0, 1, 0], [0, 0, 1]]}, {7, 9}),
        ({"loss_mask": [[0.0, 0, 1, 0], [0.0, 0, 1]], "labels": [[1, 2, 3, 4], [1, 2, -100]]}, {3}),
    ],
)
def test_hugging_face_learns_only_what_stored_labels_and_masks_say(policy, stored, learned):
    data = bm.from_arrays({"input_ids": [[5, 6, 7, 8], [5, 6, 9]], **stored})
    (batch,) = bm.Loader(data, policy, shuffle=False, extras=["valid"], transform=bm.transforms.hugging_face())
    starts_a_piece = {8} if batch["labels"].shape[1] == 3 else set()
    assert set(batch["labels"].flat) - {-100} == learned - starts_a_piece


@pytest.mark.parametrize("policy", [bm.Fixed(2), bm.Pack(8, 1)])
@pytest.mark.parametrize("labels", [[0, 1], [[1, 1, 1], [1, 1, 1, 1]], ["a", "b"]])
def test_hugging_face_names_labels_of_other_lengths_until_it_is_told_to_learn_the_tokens(policy, labels):
    data = bm.from_arrays({"input_ids": [[5, 6, 7, 8], [5, 6, 9]], "labels": labels})
    with pytest.warns(UserWarning, match="pass labels='input_ids'"):
        (batch,) = bm.Loader(data, policy, extras=["valid"], transform=bm.transforms.hugging_face())
    assert set(batch["labels"].flat) - {-100, 5} == {6, 7, 8, 9}
    (told,) = bm.Loader(data, policy, extras=["valid"], transform=bm.transforms.hugging_face(labels="input_ids"))
    assert plain(told) == plain(batch)


@pytest.mark.parametrize("policy", [bm.Pack(150, 3), bm.Pack(40, 5, too_long="split"), bm.Chunk(101, 4)])
@pytest.mark.parametrize("stored", [(), ("labels",), ("loss_mask",), ("labels", "loss_mask")])
@pytest.mark.parametrize("is_first", [True, False])
def test_hugging_face_follows_the_segments_wherever_it_stands_among_the_transforms(policy, stored, is_first):
    rng = np.random.default_rng(0)
    lengths = rng.integers(0, 150, 90) * rng.integers(0, 2, 90)
    values = {"input_ids": 60_000, "labels": 60_000, "loss_mask": 2}
    data = bm.from_arrays(
        {k: [rng.integers(values[k], size=n, dtype="u2") for n in lengths] for k in ("input_ids", *stored)}
    )
    transforms = bm.transforms.hugging_face() if is_first else [lambda batch, rng: batch, bm.transforms.hugging_face()]
    arranged = bm.Loader(data, policy, transform=transforms, int_dtype="int64", remainder="pad")
    for batch, raw in zip(arranged, bm.Loader(data, policy, remainder="pad"), strict=True):
        segments = raw["input_ids_segment_ids"]
        sizes = [len(list(run)) for row in segments.tolist() for _, run in groupby(row)]
        positions = np.concatenate([np.arange(size) for size in sizes]).reshape(segments.shape)
        is_learned = (segments > 0) & (positions > 0) & (raw.get("loss_mask", 1) != 0)
        assert plain(batch) == plain(
            {
                "input_ids": raw["input_ids"],
                "labels": np.where(is_learned, raw.get("labels", raw["input_ids"]).astype(int), -100),
                "position_ids": positions,
                "seq_idx": np.arange(len(sizes)).repeat(sizes).reshape(segments.shape),
                **dict.fromkeys(["cu_seq_lens_q", "cu_seq_lens_k"], np.cumsum([0, *sizes])),
                **dict.fromkeys(["max_length_q", "max_length_k"], max(sizes)),
                "use_cache": False,
            }
        )


def test_maxtext():
    batch = only_batch(bm.Pack(6, 1), bm.transforms.maxtext("ids"))
    assert plain(batch) == {
        "inputs": [[5, 6, 7, 8, 9, 0]],
        "inputs_position": [[0, 1, 2, 0, 1, 0]],
        "inputs_segmentation": [[1, 1, 1, 2, 2, 0]],
        "targets": [[6, 7, 0, 9, 0, 0]],
        "targets_position": [[0, 1, 2, 0, 1, 0]],
        "targets_segmentation": [[1, 1, 0, 2, 0, 0]],
    }
    assert {value.dtype.name for value in batch.values()} == {"int32"}


@pytest.mark.parametrize(("name", "masked"), [("labels", -100), ("loss_mask", 0)])
def test_hugging_face_warns_when_a_cut_parts_a_mask_from_its_tokens(name, masked):
    data = bm.from_arrays({"input_ids": [[1] * 3, [1] * 20], name: [[masked] * 3, [masked] * 20]})
    policy = bm.Buckets(8, by="input_ids", too_long="truncate")
    with pytest.warns(UserWarning, match=f"'{name}' does not have the lengths"):
        list(bm.Loader(data, policy, extras=["valid"], transform=bm.transforms.hugging_face()))


@pytest.mark.parametrize("label_dtype", ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"])
@pytest.mark.parametrize("token_dtype", ["u1", "i2", "u2", "i4", "u4", "i8"])
def test_packed_tokens_and_labels_of_any_width_keep_their_values(token_dtype, label_dtype):
    def extremes(dtype, length):
        limits = np.iinfo(dtype)
        return np.resize(np.array([min(limits.max, 2**63 - 1), limits.min, 7], dtype), length)

    columns = {"input_ids": token_dtype, "labels": label_dtype}
    data = bm.from_arrays({name: [extremes(dtype, 50), extremes(dtype, 40)] for name, dtype in columns.items()})
    (batch,) = bm.Loader(data, bm.Pack(92, 1), shuffle=False, transform=bm.transforms.hugging_face())
    first, second = plain(data)
    assert batch["input_ids"].tolist() == [[*first["input_ids"], *second["input_ids"], 0, 0]]
    assert batch["labels"].tolist() == [[-100, *first["labels"][1:], -100, *second["labels"][1:], -100, -100]]
