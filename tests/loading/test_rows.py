"""Rows that lose no token. Every token in the data is distinct, so each can be followed."""

import json
from collections import Counter

import numpy as np
import pytest

import batchmill as bm

from support import plain
from support.formats import FORMATS, documents, in_shards
from support.pieces import EXTRAS, pieces_in, tokens_in
from support.thresholds import lower_thresholds

DOCUMENTS = documents(90)
TOKENS = [token for document in DOCUMENTS for token in document]
LOSSLESS = {
    "chunk": bm.Chunk(16, 3),
    "pack": bm.Pack(16, 3, too_long="split"),
    "few segments": bm.Pack(16, 3, too_long="split", max_segments=2),
    "buckets": bm.Buckets(48, max_length=13, too_long="split"),
    "listed shapes": bm.Buckets(48, shapes=[4, 16], too_long="split"),
}


def arrays(folder=None):
    return bm.from_arrays({"input_ids": DOCUMENTS, "labels": [[-t for t in d] for d in DOCUMENTS], "id": range(90)})


SOURCES = {
    "arrays": arrays,
    "records": lambda folder: bm.read(bm.write(folder / "data", arrays())),
    "mixture": lambda folder: bm.mix({"a": arrays()[:30], "b": arrays()[30:]}),
    "windows": lambda folder: bm.read(bm.write(folder / "data", arrays(), shards=7, compression="gzip"), window=2),
    "generator": lambda folder: bm.from_generator(arrays().__iter__, buffer=7),
}


def ranks_of(source, policy, count=2, **options):
    options = {"world_size": count, "extras": EXTRAS, "threads": 1, **options}
    return [bm.Loader(source, policy, rank=rank, **options) for rank in range(count)]


def epoch(loaders):
    return [batch for step in zip(*map(list, loaders), strict=True) for batch in step]


@pytest.mark.parametrize("policy", LOSSLESS)
@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("is_large", [False, True])
def test_each_token_comes_once_and_features_are_cut_alike(tmp_path, monkeypatch, source, policy, is_large):
    if is_large:
        lower_thresholds(monkeypatch)
    data = SOURCES[source](tmp_path)
    batches = epoch(loaders := ranks_of(data, LOSSLESS[policy]))
    assert sorted(tokens_in(batches, DOCUMENTS)) == TOKENS
    for batch in batches:
        assert np.array_equal(batch["labels"], -batch["input_ids"])
        assert np.array_equal(batch["id"], np.maximum(0, batch["index"]))
        assert batch["input_ids"].size <= 48
    assert loaders[0].stats()["lost_tokens"] == 0
    dropping = ranks_of(data, LOSSLESS[policy], 3, remainder="drop")
    assert len(set(tokens_in(epoch(dropping), DOCUMENTS))) + dropping[0].stats()["lost_tokens"] == len(TOKENS)


@pytest.mark.parametrize("policy", ["chunk", "pack"])
@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("is_large", [False, True])
def test_and_so_it_does_from_every_format(tmp_path, monkeypatch, name, policy, is_large):
    if is_large:
        lower_thresholds(monkeypatch)
    data = FORMATS[name](tmp_path, in_shards(DOCUMENTS))(tmp_path)
    assert sorted(tokens_in(epoch(ranks_of(data, LOSSLESS[policy])), DOCUMENTS)) == TOKENS


@pytest.mark.parametrize("source", ["arrays", "generator"])
@pytest.mark.parametrize(("length", "overlap"), [(16, 0), (17, 1), (9, 7), (len(TOKENS), 1), (5000, 4000), (1, 0)])
def test_chunks_are_the_rows_of_the_joined_tokens(source, length, overlap):
    (loader,) = ranks_of(SOURCES[source](None), bm.Chunk(length, 5, overlap=overlap), 1, shuffle=False)
    starts = range(0, max(1, len(TOKENS) - overlap), length - overlap)
    expected = [(TOKENS[start : start + length] + [0] * length)[:length] for start in starts]
    assert [row for batch in loader for row in batch["input_ids"].tolist()] == expected


@pytest.mark.parametrize("overlap", [1, 11])
def test_a_dropped_chunk_loses_only_the_tokens_that_are_in_no_other(overlap):
    for seed in range(9):
        (loader,) = ranks_of(arrays(), bm.Chunk(16, 50, overlap=overlap), 1, remainder="drop", seed=seed)
        tokens = tokens_in(loader, DOCUMENTS)
        assert len(set(tokens)) + loader.stats()["lost_tokens"] == len(TOKENS)
        loader.set_epoch(0)
        assert f"{len(tokens):,} tokens of input_ids" in loader.summary()


def test_with_an_overlap_of_one_no_target_is_lost_at_an_edge():
    expected = [token for document in DOCUMENTS for token in document[1:]]
    data, policy = bm.from_arrays({"input_ids": DOCUMENTS}), bm.Chunk(17, 4, overlap=1)
    labels = [b["labels"][:, 1:] for b in bm.Loader(data, policy, transform=bm.transforms.hugging_face())]
    assert sorted(token for each in labels for token in each.flat if token != -100) == expected
    batches = bm.Loader(data, policy, transform=bm.transforms.maxtext("input_ids"))
    assert sorted(t for b in batches for t in b["targets"][b["targets_segmentation"] > 0]) == expected


@pytest.mark.parametrize("policy", [bm.Pack(10, 3, too_long="crop"), bm.Buckets(10, by="input_ids", too_long="crop")])
@pytest.mark.parametrize("source", SOURCES)
def test_a_crop_depends_on_the_seed_the_epoch_and_the_example(tmp_path, source, policy):
    def offsets(loaders):
        batches = epoch(loaders)
        assert len(tokens_in(batches, DOCUMENTS)) == sum(min(10, len(document)) for document in DOCUMENTS)
        assert all(np.array_equal(batch["labels"], -batch["input_ids"]) for batch in batches)
        return {index: offset for _, index, offset, _ in pieces_in(batches)}

    loaders = ranks_of(data := SOURCES[source](tmp_path), policy)
    first = offsets(loaders)
    assert first == offsets(ranks_of(arrays(), policy, 3)) != offsets(ranks_of(data, policy, seed=1))
    assert first != offsets(loaders)
    stats = loaders[0].stats()
    assert (stats["truncated"], stats["lost_tokens"]) == (
        sum(len(document) > 10 for document in DOCUMENTS),
        sum(max(0, len(document) - 10) for document in DOCUMENTS),
    )


def test_every_place_of_a_crop_is_equally_likely():
    loader = bm.Loader(
        bm.from_arrays(np.ones((4000, 7))), bm.Buckets(400, max_length=4, too_long="crop"), extras=["offset"]
    )
    counts = Counter(offset for batch in loader for offset in batch["offset"].tolist())
    assert sum((counts[offset] - 1000) ** 2 / 1000 for offset in range(4)) < 16.3  # 3 degrees: p = 0.001


@pytest.mark.parametrize("policy", [bm.Chunk(3, 2), bm.Pack(3, 2, too_long="split"), bm.Buckets(3, too_long="split")])
def test_examples_of_one_length_are_cut_too(policy):
    rows = np.arange(1, 36).reshape(5, 7)
    batches = epoch(ranks_of(bm.from_arrays({"input_ids": rows}), policy))
    assert sorted(tokens_in(batches, rows.tolist())) == list(range(1, 36))


@pytest.mark.parametrize(
    ("policy", "resized", "other"),
    [
        (bm.Chunk(16, 3), bm.Chunk(16, 2), bm.Chunk(16, 3, overlap=1)),
        (LOSSLESS["pack"], bm.Buckets(64, max_length=16, too_long="split"), bm.Pack(17, 3, too_long="split")),
        (LOSSLESS["pack"], bm.Pack(16, 1, too_long="split"), bm.Pack(40, 3)),
    ],
)
def test_a_state_loads_only_where_the_cuts_are_the_same(policy, resized, other):
    first = ranks_of(arrays(), policy)
    seen = [batch for loader in first for _, batch in zip(range(3), loader, strict=False)]
    state, rest = json.loads(json.dumps(first[0].state_dict())), ranks_of(arrays(), resized, 3)
    for loader in rest:
        loader.load_state_dict(state)
    assert sorted(tokens_in(seen + epoch(rest), DOCUMENTS)) == TOKENS
    with pytest.raises(bm.Error, match="repeated or skipped"):
        bm.Loader(arrays(), other).load_state_dict(state)


@pytest.mark.parametrize("policy", [bm.Chunk(4, 2), bm.Pack(4, 2, too_long="split")])
def test_what_cannot_be_cut_is_refused(policy):
    with pytest.raises(bm.Error, match="row 1: feature 'a' has length 5, but 'b' has 6"):
        bm.Loader(bm.from_arrays({"a": [[1], [1] * 5], "b": [[1], [1] * 6]}), policy)
    with pytest.raises(bm.Error, match=r"blend\(\)"):
        bm.Loader(bm.mix({"a": arrays()}, size=7), policy)
    with pytest.raises(bm.Error, match=r'too long, up to 40. Pass too_long="split"'):
        bm.Loader(arrays(), bm.Pack(4, 2))


def test_max_segments_is_the_width_of_the_columns():
    (loader,) = ranks_of(arrays(), bm.Pack(400, 2, max_segments=7), 1, remainder="pad")
    assert {batch["id"].shape for batch in loader} == {loader.shapes[0]["id"]} == {(2, 7)}
    assert len(loader) == 7


def test_a_budget_for_each_feature_and_a_list_of_shapes():
    rng = np.random.default_rng(0)
    lengths = rng.integers(100, 3000, 2000)
    texts = (lengths * rng.uniform(0.002, 0.02, 2000)).astype(int)
    data = bm.from_arrays({"audio": [np.ones(n, bool) for n in lengths], "text": [np.ones(n, bool) for n in texts]})
    batches = list(bm.Loader(data, bm.Buckets({"audio": 40_000, "text": 400})))
    used = np.array([[batch["audio"].size / 40_000, batch["text"].size / 400] for batch in batches])
    assert (used.max() <= 1, used.max(axis=1).mean() > 0.85, sum(len(b["text"]) for b in batches)) == (True, True, 2000)
    dropping = bm.Loader(data, bm.Buckets({"audio": 40_000, "text": 30}, too_long="drop"))
    assert dropping.stats()["dropped_too_long"] == (texts > 30).sum()
    listed = bm.Loader(arrays(), bm.Buckets(128, shapes=[64, 8, 16]))
    assert (
        {batch["labels"].shape for batch in listed}
        == {s["labels"] for s in listed.shapes}
        == {(2, 64), (8, 16), (16, 8)}
    )


def test_rows_are_shuffled_as_well_as_by_a_true_permutation():
    """Each statistic must be within four deviations of its mean over true random permutations."""
    count, rng = 20_000, np.random.default_rng(0)

    def statistics(first, second):
        batch_of = [np.argsort(order) // 50 for order in (first, second)]
        together = np.unique(batch_of[0] * count + batch_of[1], return_counts=True)[1]
        return [
            np.corrcoef(first, np.arange(count))[0, 1],
            np.corrcoef(first[1:], first[:-1])[0, 1],
            np.corrcoef(first, second)[0, 1],
            (np.diff(batch_of[0]) == 0).sum(),  # neighbours in the data that meet in a batch
            (abs(np.diff(first)) < 100).sum(),
            together @ (together - 1),  # pairs that meet again in the next epoch
        ]

    true = np.array([statistics(rng.permutation(count), rng.permutation(count)) for _ in range(60)])
    data = bm.from_arrays({"x": np.arange(2 * count).reshape(-1, 8)})
    for seed in range(5):
        loader = bm.Loader(data, bm.Chunk(2, 1000), seed=seed)
        ours = statistics(*(np.concatenate([batch["x"][:, 0] // 2 for batch in loader]) for _ in range(2)))
        assert (abs(ours - true.mean(axis=0)) < 4 * true.std(axis=0)).all()


@pytest.mark.parametrize("is_mapped", [False, True])
def test_a_piece_costs_only_its_own_bytes(tmp_path, monkeypatch, is_mapped):
    from batchmill._sources.gathering import Gathering
    from batchmill._storage.fileset import FileSet

    monkeypatch.setattr("batchmill._storage.fileset.HELD_BYTES", -1)
    monkeypatch.setattr("batchmill._storage.mappings.MAPPED_BYTES", 1 << 40 if is_mapped else -1)
    data = FORMATS["megatron"](tmp_path, [[[1] * 50_000]])(tmp_path)
    sizes = []
    read = FileSet.read
    gather = Gathering.fill
    monkeypatch.setattr(FileSet, "read", lambda *given: (sizes.append(given[-1][-1]), read(*given))[1])
    monkeypatch.setattr(Gathering, "fill", lambda *given: (sizes.append(given[0]._spans[-1, -1]), gather(*given))[1])
    assert plain(next(iter(bm.Loader(data, bm.Chunk(5, 2), threads=0)))["input_ids"]) == [[1] * 5] * 2
    assert sizes == [20]
