"""What a batch looks like when `map` has skipped some of its examples."""

import warnings

import numpy as np
import pytest

import batchmill as bm


def speakers(policy, damaged, features=None, **options):
    """Each batch's, where 0 is a row that no clip has, and whether the loader told of filler."""

    def decode(clip, rng):
        if clip["n"] in damaged:
            raise ValueError("damaged")
        return {"audio": np.ones(4, "float32"), "speaker": clip["n"] + 1}

    lengths = None if features else {"audio": 4}
    data = bm.from_arrays({"n": np.arange(8)}).map(decode, lengths=lengths, features=features, on_error="skip")
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        found = [batch["speaker"].tolist() for batch in bm.Loader(data, policy, shuffle=False, **options)]
    return found, any("leaves a filler row" in str(each.message) for each in said)


@pytest.mark.parametrize("remainder", ["keep", "drop"])
@pytest.mark.parametrize("policy", [bm.Fixed(4), bm.Buckets(16)])
def test_its_row_is_left_out(policy, remainder):
    assert speakers(policy, {5}, remainder=remainder) == ([[1, 2, 3, 4], [5, 7, 8]], False)


FIXED = {"audio": bm.Feature("float32", (4,)), "speaker": bm.Feature("int64", ())}


@pytest.mark.parametrize(
    ("policy", "damaged", "options", "last"),
    [
        (bm.Fixed(4), {5}, {"remainder": "pad"}, [5, 7, 8, 0]),
        (bm.Fixed(4), {5}, {"remainder": "drop", "features": FIXED}, [5, 7, 8, 0]),
        (bm.Buckets(16, shapes=[4]), {5}, {}, [5, 7, 8, 0]),
        (bm.Buckets(16, row_multiple=2), {5}, {"remainder": "drop"}, [5, 7, 8, 0]),
        (bm.Fixed(4), {4, 5, 6, 7}, {"remainder": "drop"}, [0]),
    ],
)
def test_filler_that_has_to_stay_is_marked_or_named(policy, damaged, options, last):
    assert speakers(policy, damaged, **options) == ([[1, 2, 3, 4], last], True)
    assert speakers(policy, damaged, extras=["index"], **options) == ([[1, 2, 3, 4], last], False)


def test_padding_that_an_excluded_example_leaves_in_bare_chunks_is_marked_or_named():
    data = bm.from_arrays({"input_ids": [[1, 2], [3, 4]]})
    policy = bm.Chunk(4, 1, segments=False)
    with pytest.warns(UserWarning, match="with segments=False looks like tokens"):
        bm.Loader(data, policy, exclude=[0])
    (batch,) = bm.Loader(data, policy, exclude=[0], extras=["valid"])
    assert batch["input_ids"][batch["input_ids_valid"]].tolist() == [3, 4]
    (batch,) = bm.Loader(data, policy, exclude=[0], transform=bm.transforms.hugging_face())
    assert batch["labels"].tolist() == [[3, 4, -100, -100]]
