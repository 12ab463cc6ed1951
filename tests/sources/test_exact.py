"""`map(exact=True)`, under the policies that cut examples into pieces."""

import json
from itertools import islice

import numpy as np
import pytest

import batchmill as bm

from support import plain

PREFIX, SUFFIX, MIDDLE = -1, -2, -3
DOCUMENTS = [list(range(100 * number + 1, 100 * number + 3 + number * 7 % 41)) for number in range(30)]
STORED = bm.from_arrays({"input_ids": DOCUMENTS})
LENGTHS = {"input_ids": STORED.lengths("input_ids") + 3}
EXTRAS = ["index", "offset"]
POLICIES = [bm.Chunk(16, 2), bm.Pack(16, 2, too_long="split")]


def fill_in_the_middle(example, rng):
    prefix, middle, suffix = np.split(example["input_ids"], np.sort(rng.integers(0, len(example["input_ids"]) + 1, 2)))
    return {"input_ids": np.concatenate([[PREFIX], prefix, [SUFFIX], suffix, [MIDDLE], middle])}


def restored(tokens):
    suffix, middle = tokens.index(SUFFIX), tokens.index(MIDDLE)
    assert tokens[0] == PREFIX
    return tokens[1:suffix] + tokens[middle + 1 :] + tokens[suffix + 1 : middle]


def joined(batches):
    """By index, the tokens of its pieces in order. No two pieces may leave a gap, or overlap."""
    pieces = []
    for batch in batches:
        for row, column in np.argwhere(batch["index"] >= 0):
            tokens = batch["input_ids"][row][batch["input_ids_segment_ids"][row] == column + 1]
            pieces.append((batch["index"][row, column], batch["offset"][row, column], tokens.tolist()))
    documents = {}
    for index, offset, tokens in sorted(pieces):
        assert offset == len(documents.setdefault(int(index), []))
        documents[index] += tokens
    return documents


FIM = STORED.map(fill_in_the_middle, lengths=LENGTHS, exact=True)


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("balance", [None, 2])
def test_filling_in_the_middle_loses_no_token_though_ranks_get_the_pieces(policy, balance):
    loaders = [bm.Loader(FIM, policy, rank=rank, world_size=3, extras=EXTRAS, balance=balance) for rank in range(3)]
    first, second = (joined(batch for loader in loaders for batch in loader) for _ in range(2))
    for epoch in (first, second):
        assert [restored(epoch[index]) for index in range(30)] == DOCUMENTS
    assert list(first.values()) == [plain(example["input_ids"]) for example in FIM]
    assert sum(first[index] != second[index] for index in first) > 20


@pytest.mark.parametrize("policy", POLICIES)
def test_each_copy_in_a_sample_is_whole_and_is_cut_in_a_place_of_its_own(policy):
    documents = joined(bm.Loader(FIM.sample(60), policy, extras=EXTRAS))
    assert sorted(map(restored, documents.values())) == sorted(DOCUMENTS * 2)
    assert len(set(map(tuple, documents.values()))) > 55


@pytest.mark.parametrize(("pool", "later_length"), [(None, 16), (150, 16), (150, 27)])
def test_a_blend_s_passes_are_whole_across_a_resume(pool, later_length, monkeypatch):
    monkeypatch.setattr("batchmill._feeds.blend.sources._LEAST_UNITS", 1)
    monkeypatch.setattr("batchmill._feeds.blend.sources._LEAST_EXAMPLES", 4)
    sources = {"code": FIM, "prose": bm.from_arrays({"input_ids": [[7] * 9] * 20})}
    run = bm.blend(sources, weights={"code": 3, "prose": 1}, tokens=2500, pool=pool)
    first = bm.Loader(run, bm.Chunk(16, 1), extras=[*EXTRAS, "source"])
    batches = list(islice(first, 19))
    second = bm.Loader(run, bm.Chunk(later_length, 1), extras=[*EXTRAS, "source"])
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    rows = iter(batch for batch in [*batches, *second] if batch["source"][0, 0] == 0)
    passes = []
    for _ in range(2):
        own = []
        while sum((batch["input_ids_segment_ids"] > 0).sum() for batch in own) < LENGTHS["input_ids"].sum():
            own.append(next(rows))
        passes.append(joined(own))
        assert list(map(restored, passes[-1].values())) == DOCUMENTS
    assert passes[0] != passes[1]


def wrong_at_seven(change):
    def transform(example, rng):
        tokens = fill_in_the_middle(example, rng)["input_ids"]
        return {"input_ids": np.resize(tokens, len(tokens) + change * (example["input_ids"][0] == 701))}

    return transform


@pytest.mark.parametrize("policy", [*POLICIES, bm.Pack(64, 2)])
@pytest.mark.parametrize("change", [-1, 1])
def test_a_result_of_another_length_is_an_error_or_is_skipped_whole(policy, change):
    with pytest.raises(bm.Error, match=f"row 7: feature 'input_ids' has length {13 + change}, but lengths= said 13"):
        list(bm.Loader(STORED.map(wrong_at_seven(change), lengths=LENGTHS, exact=True), policy))
    data = STORED.map(wrong_at_seven(change), lengths=LENGTHS, exact=True, on_error="skip")
    with pytest.warns(UserWarning, match="Skipped row 7: "):
        documents = joined(bm.Loader(data, policy, extras=EXTRAS))
    assert list(map(restored, documents.values())) == DOCUMENTS[:7] + DOCUMENTS[8:]


def test_features_of_the_same_lengths_are_cut_alike_and_one_of_unknown_length_is_refused():
    def with_labels(example, rng):
        return {"input_ids": example["input_ids"], "labels": -example["input_ids"]}

    lengths = STORED.lengths("input_ids")
    policy = bm.Buckets(32, by="input_ids", max_length=8, too_long="split")
    for batch in bm.Loader(
        STORED.map(with_labels, lengths={"input_ids": lengths, "labels": lengths}, exact=True), policy
    ):
        assert plain(batch["labels"]) == plain(-batch["input_ids"])
    with pytest.raises(bm.Error, match="needs the lengths of 'labels'"):
        bm.Loader(STORED.map(with_labels, lengths={"input_ids": lengths}, exact=True), policy)


def test_the_pieces_in_one_batch_share_one_call():
    calls = []
    one = STORED[5:6].map(lambda each, rng: calls.append(1) or each, lengths={"input_ids": 37}, exact=True)
    (batch,) = bm.Loader(one, bm.Chunk(4, 10), shuffle=False)
    assert (batch["input_ids"].ravel()[:37].tolist(), len(calls)) == (DOCUMENTS[5], 2)  # The first was the trial.


def test_what_is_not_exact_throughout_is_refused():
    with pytest.raises(bm.Error, match=r"row 0: lengths\['input_ids'\] is 2.5, but must be a whole number"):
        STORED.map(fill_in_the_middle, lengths={"input_ids": np.arange(30) + 2.5}, exact=True)
    loose = STORED.map(fill_in_the_middle, lengths=LENGTHS)
    over_exact = FIM.map(lambda example, rng: example, lengths=LENGTHS)
    for data in (bm.mix({"a": FIM, "b": loose}), FIM.with_columns({"labels": loose}), over_exact):
        with pytest.raises(bm.Error, match="pass exact=True"):
            bm.Loader(data, bm.Chunk(16, 2))
