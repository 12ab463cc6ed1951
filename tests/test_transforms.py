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
        "cu_seq_lens_q": [0, 3, 5, 7, 14],
        "cu_seq_lens_k": [0, 3, 5, 7, 14],
        "max_length_q": 7,
        "max_length_k": 7,
        "use_cache": False,
    }
    assert [value.dtype for value in batch.values() if isinstance(value, np.ndarray)] == ["int64"] * 3 + ["int32"] * 2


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
