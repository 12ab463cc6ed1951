"""`concatenate=`: a feature that is joined over a batch's examples, and that the policy ignores."""

import json
from itertools import islice

import numpy as np
import pytest

import batchmill as bm

from support import conforming, plain
from support.oracle import examples_of

# "b" is far longer than any row, so it would show if a policy heeded it.
EXAMPLES = examples_of([(1 + n % 9, n * 7 % 60) for n in range(50)])
POLICIES = {
    "fixed": bm.Fixed(3),
    "buckets": bm.Buckets(20),
    "shapes": bm.Buckets(20, shapes=[4, 10]),
    "pack": bm.Pack(12, 2),
    "pack with a bound": bm.Pack(12, 2, max_segments=2, segment_multiple=2),
}


def blended(examples, folder, pool=None):
    return bm.blend({"only": conforming.arrays(examples, folder)}, weights={"only": 1}, tokens=400, pool=pool)


def pooled(examples, folder):
    return blended(examples, folder, pool=100)


def loaders(data, policy, ranks=2, **options):
    options |= {"concatenate": ["b"], "extras": ["index", "valid"], "pad": -1, "threads": 0}
    return [bm.Loader(data, policy, rank=rank, world_size=ranks, **options) for rank in range(ranks)]


def ids_in(batch):
    """After checking that "b" is theirs, row by row and segment by segment."""
    ids = batch["id"][batch["index"] >= 0].tolist()
    expected = np.concatenate([np.zeros((0, 2)), *(EXAMPLES[number]["b"] for number in ids)])
    assert batch["b"].dtype == np.float32
    np.testing.assert_array_equal(batch["b"], expected)
    assert not [key for key in batch if key.startswith("b_")]
    return ids


@pytest.mark.parametrize("name", POLICIES)
@pytest.mark.parametrize("make", [*conforming.SOURCES, blended, pooled])
def test_each_example_brings_its_own_values_in_order(tmp_path, make, name):
    data = make(EXAMPLES, tmp_path)
    ids = [number for loader in loaders(data, POLICIES[name]) for batch in loader for number in ids_in(batch)]
    if make in (blended, pooled):
        assert set(ids) == set(range(50))
    else:
        assert sorted(ids) == list(range(50))


@pytest.mark.parametrize("make", [conforming.arrays, blended, pooled])
def test_a_resume_on_other_ranks_has_the_same_steps(tmp_path, make):
    data = make(EXAMPLES, tmp_path)
    options = {"batches_per_step": 2, "balance": 2}
    (whole,) = loaders(data, POLICIES["pack"], ranks=1, **options)
    expected = [sorted(map(ids_in, step.batches)) for step in whole.steps()]
    first, _ = loaders(data, POLICIES["pack"], **options)
    list(islice(first, 3))
    (resumed,) = loaders(data, POLICIES["pack"], ranks=1, **options)
    resumed.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert [sorted(map(ids_in, step.batches)) for step in resumed.steps()] == expected[3:]


def test_the_steps_are_those_of_the_data_without_it():
    data = bm.from_arrays({"a": [example["a"] for example in EXAMPLES]})
    pictures = data.map(lambda example, rng: example | {"b": np.ones((len(example["a"]) * 9, 3))}, lengths={"a": 9})
    texts = data.map(lambda example, rng: example, lengths={"a": 9})
    loader = bm.Loader(pictures, bm.Pack(20, 2), concatenate="b")
    batches = list(loader)
    assert [len(batch.pop("b")) for batch in batches] == [9 * np.count_nonzero(batch["a"]) for batch in batches]
    assert plain(batches) == plain(bm.Loader(texts, bm.Pack(20, 2)))
    assert loader.shapes is None


def test_strings_and_scalars_are_joined_too():
    data = bm.from_arrays({"ids": [[1], [2, 3], [4]], "files": [[b"a", b"b"], [], [b"c"]], "score": [5, 6, 7]})
    (batch,) = bm.Loader(data, bm.Fixed(3), shuffle=False, concatenate=["files", "score"], extras=["length"])
    assert batch["files"].tolist() == [b"a", b"b", b"c"]
    assert batch["files_length"].tolist() == [2, 0, 1]
    assert batch["score"].tolist() == [5, 6, 7]


@pytest.mark.parametrize(
    ("policy", "names", "message"),
    [
        (bm.Chunk(8, 2), ["b"], "Chunk may cut an example, which would part it from its 'b'"),
        (bm.Pack(8, 2, too_long="split"), ["b"], 'too_long="split" may cut'),
        (bm.Pack(8, 2, too_long="truncate"), ["b"], 'too_long="truncate" may cut'),
        (bm.Buckets(8, too_long="crop"), ["b"], 'too_long="crop" may cut'),
        (bm.batching_scheme(16, 8, 2, 1.5), ["bb"], "Unknown feature in concatenate 'bb'. Did you mean 'b'"),
        (bm.Pack({"a": 9, "b": 60}, 2), ["b"], "'b' is in concatenate=, so the policy cannot batch by it"),
        (bm.Pack(9, 2), ["a", "b"], "every feature is a scalar or is concatenated"),
    ],
)
def test_what_cannot_be_meant_is_refused(tmp_path, policy, names, message):
    with pytest.raises(bm.Error, match=message):
        bm.Loader(conforming.arrays(EXAMPLES, tmp_path), policy, concatenate=names)
