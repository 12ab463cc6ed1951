"""Positions of three axes, from the examples to a batch."""

import numpy as np
import pytest

import batchmill as bm

from support import plain

# A word, an image of 2 x 2 tokens and a word; and two words.
AXES = [[[0, 0, 0], [1, 1, 1], [1, 1, 2], [1, 2, 1], [1, 2, 2], [3, 3, 3]], [[0, 0, 0], [1, 1, 1]]]
EXAMPLES = {
    "input_ids": [[5, 9, 9, 9, 9, 6], [7, 8]],
    "image_grid_thw": [np.array([[1, 4, 4]]), np.zeros((0, 3), np.int64)],
}


def batch_of(features, policy, **options):
    transform = bm.transforms.hugging_face()
    options |= {"concatenate": ["image_grid_thw"], "shuffle": False, "pad": 4, "transform": transform}
    (batch,) = bm.Loader(bm.from_arrays(features), policy, **options)
    return batch


@pytest.mark.parametrize("was_packed", [False, True])
def test_packed_rows_have_plain_positions_and_then_the_three_axes(was_packed):
    features = EXAMPLES | {"position_ids": [np.int16(each) for each in AXES]}
    if was_packed:
        features = {name: [np.concatenate(values), values[1][:0]] for name, values in features.items()}
    batch = batch_of(features, bm.Pack(10, 1))
    assert batch["position_ids"].dtype == np.int64
    assert plain(batch["position_ids"]) == [
        [[0, 1, 2, 3, 4, 5, 0, 1, 0, 1]],
        [[0, 1, 1, 1, 1, 3, 0, 1, 0, 1]],
        [[0, 1, 1, 2, 2, 3, 0, 1, 0, 1]],
        [[0, 1, 2, 1, 2, 3, 0, 1, 0, 1]],
    ]
    assert plain(batch["cu_seq_lens_q"]) == [0, 6, 8, 10]
    assert plain(batch["labels"]) == [[-100, 9, 9, 9, 9, 6, -100, 8, -100, -100]]


def test_padded_rows_have_the_three_axes():
    batch = batch_of(EXAMPLES | {"position_ids": AXES}, bm.Fixed(2), extras=["valid"])
    assert plain(batch["position_ids"].transpose(1, 2, 0)) == [AXES[0], AXES[1] + [[0, 0, 0]] * 4]


def test_plain_positions_beside_grids_are_named_unless_they_were_stored():
    with pytest.warns(UserWarning, match=r"wrong loss.*'position_ids' of shape \(tokens, 3\)"):
        warned = batch_of(EXAMPLES, bm.Pack(8, 1))
    meant = batch_of(EXAMPLES | {"position_ids": [np.arange(6), np.arange(2)]}, bm.Pack(8, 1))
    assert plain(warned["position_ids"]) == plain(meant["position_ids"]) == [[0, 1, 2, 3, 4, 5, 0, 1]]
    assert "position_ids" not in batch_of(EXAMPLES, bm.Fixed(2), extras=["valid"])  # The model then makes its own.
