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


@pytest.mark.parametrize("policy", [bm.Pack(60, 2), bm.Buckets(120)])
@pytest.mark.parametrize(("before", "after"), [([], ["b"]), (["b"], [])])
def test_a_pool_goes_on_exactly_once_when_it_is_added_or_removed(tmp_path, policy, before, after):
    run = blended(EXAMPLES, tmp_path, pool=10**6)
    first, resumed = (bm.Loader(run, policy, concatenate=names, extras=["index"]) for names in (before, after))
    batches = list(islice(first, 1))
    resumed.load_state_dict(json.loads(json.dumps(first.state_dict())))
    ids = [number for batch in [*batches, *resumed] for number in batch["id"][batch["index"] >= 0].tolist()]
    assert sorted(ids[:50]) == list(range(50))


def test_an_epoch_that_was_batched_by_it_is_refused(tmp_path):
    data = conforming.arrays(EXAMPLES, tmp_path)
    first = bm.Loader(data, bm.Buckets(120))
    next(iter(first))
    with pytest.raises(bm.Error, match="batching by 'b'. Add that to concatenate= between epochs"):
        bm.Loader(data, bm.Buckets(120), concatenate=["b"]).load_state_dict(first.state_dict())


@pytest.mark.parametrize(
    ("options", "policy"),
    [
        ("--pack 12 --batch-size 2 --segment-multiple 4", bm.Pack(12, 2, segment_multiple=4)),
        ("--max-tokens 20", bm.Buckets(20)),
        ("--batch-size 3", bm.Fixed(3)),
    ],
)
def test_the_commands_take_it(tmp_path, cli, options, policy):
    (path,) = bm.write(tmp_path / "data", EXAMPLES)
    batches = list(bm.Loader(bm.read(path), policy, concatenate=["b"]))
    given = [path, *options.split(), "--concatenate", "b", "--json"]
    planned = json.loads(cli("plan", *given).out)
    assert planned["by"] == ["a"]
    assert planned["summary"]["steps"] == planned["policies"][0]["steps"] == len(batches)
    fed = json.loads(cli("feed", *given).out)
    assert fed["batches"] == len(batches)
    assert fed["shapes"][0] == {name: list(array.shape) for name, array in batches[0].items()}


@pytest.mark.parametrize(("policy", "choices"), [(bm.Pack(4, 2), '"drop"'), (bm.Buckets(4), '"drop" or "keep"')])
def test_the_advice_for_a_long_example_is_only_what_works(tmp_path, policy, choices):
    with pytest.raises(bm.Error, match=f"Pass too_long={choices}, or raise"):
        loaders(conforming.arrays(EXAMPLES, tmp_path), policy)
