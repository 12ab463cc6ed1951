"""The layouts for Megatron and torchtitan, which shift the labels. Megatron's own dataset is the oracle elsewhere."""

import numpy as np
import pytest

import batchmill as bm
from batchmill._layouts.torchtitan import TorchTitan

from support import plain

CHATS = bm.from_arrays({"input_ids": [[1, 2, 3, 4, 5], [6, 7, 8]], "loss_mask": [[0, 0, 1, 0, 1], [1, 1, 1]]})


def only_batch(data, policy, transform, **options):
    (batch,) = bm.Loader(data, policy, shuffle=False, transform=transform, **options)
    return plain(batch)


def test_under_pack_rows_keep_their_length_and_padding_counts_to_the_document_before_it():
    batch = only_batch(CHATS, bm.Pack(16, 1, segment_multiple=4), bm.transforms.megatron(), pad=9)
    assert batch["tokens"] == [[1, 2, 3, 4, 5, 0, 0, 0, 6, 7, 8, 0, 0, 0, 0, 0]]
    assert batch["labels"] == [[0, 3, 0, 5, 0, 0, 0, 0, 7, 8, 0, 0, 0, 0, 0, 0]]
    assert batch["loss_mask"] == [[0, 1, 0, 1, 0, 0, 0, 0, 1, 1, 0, 0, 0, 0, 0, 0]]
    assert batch["position_ids"][0][:5] + batch["position_ids"][0][8:11] == [0, 1, 2, 3, 4, 0, 1, 2]
    assert batch["cu_seqlens"] == [[0, 8, *[16] * 15]]
    assert batch["max_seqlen"] == [8]


def test_nothing_is_learned_from_padding_even_across_documents():
    layout = bm.transforms.megatron(eod_mask_loss=False)
    assert only_batch(CHATS, bm.Pack(8, 1), layout)["loss_mask"] == [[0, 1, 0, 1, 1, 1, 1, 0]]
    batch = only_batch(CHATS, bm.Pack(10, 1, segment_multiple=2), layout)
    assert batch["loss_mask"] == [[0, 1, 0, 1, 0, 0, 1, 1, 0, 0]]


@pytest.mark.parametrize("policy", [bm.Chunk(9, 3, overlap=1), bm.Chunk(8, 3), bm.Pack(8, 3, too_long="split")])
def test_megatron_learns_the_targets_of_each_step(policy):
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 20, 40)
    data = bm.from_arrays(
        {
            "input_ids": [rng.integers(1, 50, length) for length in lengths],
            "labels": [rng.choice([-100, 3, 4, 5], length) for length in lengths],
        }
    )
    transform = [lambda batch, rng: batch, bm.transforms.megatron()]
    for step in bm.Loader(data, policy, remainder="pad", transform=transform).steps():
        (batch,) = step.batches
        assert batch["tokens"].shape == (3, 8)
        assert batch["loss_mask"].sum() == step.targets
        assert set(batch["labels"][batch["loss_mask"] == 1]) <= {3, 4, 5}


def test_rows_of_one_length_must_overlap_in_all_stages_or_in_none():
    run = bm.blend({"chats": CHATS}, weights={"chats": 1}, tokens=1000, pool=100)
    with pytest.raises(bm.Error, match="Rows of 9 tokens overlap in only some stages"):
        bm.Loader(run, [(0, bm.Pack(9, 1)), (500, bm.Chunk(9, 1, overlap=1))], transform=bm.transforms.megatron())


def test_for_torchtitan_padding_restarts_the_positions_only_once_in_a_context_length():
    layout = TorchTitan("input_ids", None, tokens=24, context_length=12, most_documents=2)
    batch = only_batch(CHATS, bm.Pack(12, 2, segment_multiple=4), layout, remainder="pad")
    assert batch["input"] == [1, 2, 3, 4, 5, 0, 0, 0, 6, 7, 8, *[0] * 13]
    assert batch["labels"] == [-100, 3, -100, 5, -100, -100, -100, -100, 7, 8, *[-100] * 14]
    assert batch["positions"] == [*range(8), *range(12), *range(4)]
    assert batch["padding_mask"] == [token == 0 for token in batch["input"]]


def test_for_torchtitan_a_row_s_last_label_comes_from_the_overlap_and_documents_are_bounded():
    data = bm.from_arrays({"input_ids": [[1, 2, 3, 4, 5], [6, 7]]})
    batch = only_batch(data, bm.Chunk(4, 2, overlap=1), TorchTitan("input_ids", None, 6, 3, most_documents=3))
    assert batch["labels"] == [2, 3, 4, 5, -100, 7]
    assert batch["positions"] == [0, 1, 2, 0, 1, 0]
    with pytest.raises(bm.Error, match="has 3 documents, but max_num_documents is 2"):
        only_batch(data, bm.Chunk(4, 2, overlap=1), TorchTitan("input_ids", None, 6, 3, most_documents=2))
