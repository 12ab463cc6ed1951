"""`step.targets`, against the labels that `hugging_face()` gives all the ranks."""

import pickle
from itertools import islice, pairwise

import numpy as np
import pytest

import batchmill as bm

from support import conforming
from support.oracle import examples_of

RNG = np.random.default_rng(3)
LENGTHS = RNG.integers(1, 12, 40)
TOKENS = [RNG.integers(1, 99, length) for length in LENGTHS]
STORED = {
    "nothing": {},
    "labels": {"labels": [np.where(ids % 3, ids, -100) for ids in TOKENS]},
    "two masks": {"loss_mask": [ids % 2 for ids in TOKENS], "completion_mask": [ids > 20 for ids in TOKENS]},
    "padding": {"attention_mask": [np.arange(length) < max(1, length - 2) for length in LENGTHS]},
    "documents": {"position_ids": [np.arange(length) % 4 for length in LENGTHS]},
}
POLICIES = {
    "fixed": bm.Fixed(3),
    "cropping": bm.Buckets(24, max_length=8, too_long="crop"),
    "pack": bm.Pack(16, 2, segment_multiple=4),
    "chunk": bm.Chunk(9, 2, overlap=1),
    "bare chunk": bm.Chunk(9, 2, segments=False),
}


def learned(batch):
    """A causal model predicts each label from the positions before it."""
    return int((batch["labels"][:, 1:] != -100).sum())


@pytest.mark.filterwarnings("ignore:.*(nothing to learn|in padded batches their documents)")
@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("stored", STORED)
def test_it_is_what_all_ranks_learn(monkeypatch, stored, policy):
    monkeypatch.setattr("batchmill._loading.targets._TOKENS_AT_ONCE", 20)
    data = bm.from_arrays({"input_ids": TOKENS, **STORED[stored]})
    options = {"world_size": 2, "batches_per_step": 4, "extras": ["valid"], "exclude": [5, 6], "threads": 0}
    layout = bm.transforms.hugging_face()
    ranks = [bm.Loader(data, POLICIES[policy], rank=rank, transform=layout, **options).steps() for rank in (0, 1)]
    plain_steps = bm.Loader(data, POLICIES[policy], rank=0, **options).steps()
    for *parts, plain in list(zip(*ranks, plain_steps, strict=True)):
        expected = sum(learned(batch) for part in parts for batch in part.batches)
        assert [part.targets for part in (*parts, plain)] == [expected] * 3


def test_it_heeds_the_layouts_own_features_in_a_blend_and_a_generator():
    rows = [{"text": ids, "wanted": np.where(ids > 50, ids, -100)} for ids in TOKENS]
    stored = bm.from_arrays({name: [row[name] for row in rows] for name in rows[0]})
    layout = [lambda batch, rng: batch, bm.transforms.hugging_face("text", labels="wanted")]
    for data in (
        bm.blend({"one": stored}, weights={"one": 1}, tokens=500, pool=100),
        bm.from_generator(lambda: rows, buffer=16),
    ):
        steps = list(bm.Loader(data, bm.Pack(16, 2), transform=layout).steps())
        assert [step.targets for step in steps] == [learned(step.batches[0]) for step in steps]


def test_other_ranks_masks_are_read_only_when_it_is_asked_for(monkeypatch):
    read = []
    fill = bm._sources.arrays.Arrays.fill
    monkeypatch.setattr(
        "batchmill._sources.arrays.Arrays.fill",
        lambda self, examples, targets: (read.append((len(examples), set(targets))), fill(self, examples, targets)),
    )
    data = bm.from_arrays({"input_ids": TOKENS, **STORED["labels"]})
    (step,) = bm.Loader(data, bm.Fixed(10), rank=0, world_size=4).steps()
    assert read == [(10, {"input_ids", "labels"})]
    assert step.targets == step.targets == sum(int((ids[1:] % 3 > 0).sum()) for ids in TOKENS)
    assert read[1:] == [(40, {"labels"})]


@pytest.mark.parametrize(("make", "reason"), [(conforming.mapped, r"after map\(\)"), (conforming.windows, "window=")])
def test_where_it_cannot_be_known_it_says_why(tmp_path, make, reason):
    step = next(bm.Loader(make(examples_of([(3, 3)] * 10), tmp_path), bm.Fixed(2)).steps())
    with pytest.raises(bm.Error, match=reason):
        _ = step.targets


def test_a_step_can_still_be_pickled():
    first, second = bm.Loader(bm.from_arrays({"input_ids": [[1, 2, 3]] * 4}), bm.Fixed(2)).steps()
    assert first.targets == pickle.loads(pickle.dumps(first)).targets == 4
    with pytest.raises(bm.Error, match="before copying"):
        _ = pickle.loads(pickle.dumps(second)).targets


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize("stored", ["nothing", "labels"])
def test_padded_segments_are_whole_documents_to_a_model(stored, is_first):
    data = bm.from_arrays({"input_ids": TOKENS, **STORED[stored]})
    transform = [lambda batch, rng: batch] * (not is_first) + [bm.transforms.hugging_face()]
    found = []
    for batch in bm.Loader(data, bm.Pack(16, 2, segment_multiple=4), transform=transform):
        ids, labels, positions = (batch[key].ravel() for key in ("input_ids", "labels", "position_ids"))
        for start, stop in pairwise(batch["cu_seq_lens_q"].tolist()):
            assert start % 4 == stop % 4 == 0
            assert positions[start:stop].tolist() == list(range(stop - start))
            length = np.count_nonzero(ids[start:stop])
            assert set(labels[start + length : stop]) <= {-100}
            if length:
                assert stop - start - length < 4
                found.append(ids[start : start + length].tolist())
    assert sorted(found) == sorted(ids.tolist() for ids in TOKENS)


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize("first", [bm.Pack(16, 2, segment_multiple=2), bm.Pack(15, 2), bm.Chunk(13, 2)])
def test_each_stage_of_a_schedule_pads_segments_to_its_own_multiple(first, is_first):
    run = bm.blend({"one": bm.from_arrays({"input_ids": TOKENS})}, weights={"one": 1}, tokens=400, pool=100)
    later = bm.Pack(32, 2, segment_multiple=8, too_long="split")
    transform = [lambda batch, rng: batch] * (not is_first) + [bm.transforms.hugging_face()]
    options = {"transform": transform, "exclude": {"one": range(0, 40, 3)}}
    found = list(bm.Loader(run, [(0, first), (200, later)], **options))
    steps = sum(batch["input_ids"].shape[1] == first.length for batch in found)
    stopped = bm.Loader(run, first, **options)
    expected = list(islice(stopped, steps))
    resumed = bm.Loader(run, later, **options)
    resumed.load_state_dict(stopped.state_dict())
    np.testing.assert_equal(found, expected + list(resumed))
    assert 0 < steps < len(found)
    assert not any((batch["cu_seq_lens_q"] % 8).any() for batch in found[steps:])


def test_stages_that_differ_only_in_their_multiple_are_refused():
    run = bm.blend({"one": bm.from_arrays({"input_ids": TOKENS})}, weights={"one": 1}, tokens=400, pool=100)
    stages = [(0, bm.Pack(16, 2)), (200, bm.Pack(16, 2, segment_multiple=4))]
    with pytest.raises(bm.Error, match="rows of 16 tokens differ in segment_multiple"):
        bm.Loader(run, stages, transform=bm.transforms.hugging_face())


def test_a_layout_that_lacks_its_tokens_lists_the_stored_features():
    loader = bm.Loader(bm.from_arrays({"ids": [[1, 2, 3]]}), bm.Pack(4, 1), transform=bm.transforms.hugging_face())
    with pytest.raises(bm.Error, match=r"Unknown feature 'input_ids': the batch has 'ids'\. Name the one"):
        list(loader)
