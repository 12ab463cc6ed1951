"""What the manual promises of a loader, for the formats and sources that no other test tries it on."""

import shutil

import numpy as np
import pytest

import batchmill as bm
from batchmill._sources.gathering import Gathering
from batchmill._storage.fileset import FileSet

from support import plain
from support.formats import FORMATS, documents, in_shards

DOCUMENTS = documents(60)
EXAMPLES = [{"input_ids": np.array(document, int)} for document in DOCUMENTS]


def written(prefix, examples=EXAMPLES, shards=4):
    return bm.write(prefix, examples, shards=shards, compression="gzip", workers=1)


@pytest.mark.parametrize("name", [name for name in FORMATS if name != "tfds"])
def test_a_piece_costs_only_its_own_bytes(tmp_path, monkeypatch, name):
    """TFRecords are the exception, since a checksum is of a whole record."""
    monkeypatch.setattr("batchmill._storage.fileset.HELD_BYTES", -1)
    monkeypatch.setattr("batchmill._storage.mappings.MAPPED_BYTES", -1)
    data = FORMATS[name](tmp_path, [[[7] * 5000]])(tmp_path)
    batches = iter(bm.Loader(data, bm.Chunk(5, 2), threads=0, prefetch=1))
    next(batches)  # A copy is checked when it is first used.
    sizes = []
    read = FileSet.read
    gather = Gathering.fill
    monkeypatch.setattr(FileSet, "read", lambda *given: (sizes.append(given[-1][-1]), read(*given))[1])
    monkeypatch.setattr(Gathering, "fill", lambda *given: (sizes.append(given[0]._spans[-1, -1]), gather(*given))[1])
    tokens = sum(batch["input_ids"].size for batch in batches)
    assert 0 < sum(sizes) <= tokens * np.dtype(data.schema["input_ids"].dtype).itemsize


@pytest.mark.parametrize("name", FORMATS)
def test_writing_into_a_batch_changes_no_other(tmp_path, name):
    loader = bm.Loader(FORMATS[name](tmp_path, in_shards(DOCUMENTS))(tmp_path), bm.Chunk(16, 2), threads=0)
    expected = plain(loader)
    for _ in range(2):
        loader.set_epoch(0)
        for batch, untouched in zip(loader, expected, strict=True):
            assert plain(batch) == untouched
            for array in batch.values():
                array[...] = 1


@pytest.mark.parametrize("policy", [bm.Fixed(4), bm.Buckets(80), bm.Pack(40, 2), bm.Chunk(16, 2)], ids=str)
def test_looking_at_steps_stages_no_window_and_maps_no_example(tmp_path, cache, policy):
    calls = []
    windows = bm.read(written(tmp_path / "data"), window=1)
    mapped = bm.from_arrays({"input_ids": DOCUMENTS}).map(
        lambda example, rng: (calls.append(1), example)[1],
        lengths={"input_ids": list(map(len, DOCUMENTS))},
        features={"input_ids": bm.Feature("int64")},
        exact=True,
    )
    for data in (windows, mapped):
        loader = bm.Loader(data, policy, threads=0)
        loader.seek(5)
        assert {"step": 5} in [{"step": piece["step"]} for piece in loader.find(loader.locate(5)[0]["index"])]
        assert f"{sum(map(len, DOCUMENTS)):,} tokens" in loader.summary()
    assert (calls, list(cache.glob("staged/*"))) == ([], [])


def test_with_windows_a_state_fits_copied_files_but_not_resharded_ones(tmp_path):
    loader = bm.Loader(bm.read(written(tmp_path / "first" / "data"), window=2), bm.Fixed(4), threads=0)
    batches = iter(loader)
    next(batches)
    state = loader.state_dict()

    copied = bm.Loader(bm.read(shutil.copytree(tmp_path / "first", tmp_path / "copy"), window=2), bm.Fixed(4))
    copied.load_state_dict(state)
    assert plain(copied) == plain(batches)

    resharded = bm.Loader(bm.read(written(tmp_path / "other" / "data", shards=3), window=2), bm.Fixed(4))
    with pytest.raises(bm.Error, match="other data"):
        resharded.load_state_dict(state)


def test_an_example_that_is_too_long_is_refused_at_once_unless_a_generator_has_it(tmp_path):
    examples = [*EXAMPLES, {"input_ids": np.ones(41, int)}]
    paths = written(tmp_path / "data", examples)
    for data in (bm.read(paths, window=1), bm.blend({"a": bm.read(paths)}, weights={"a": 1}, tokens=80)):
        with pytest.raises(bm.Error, match="has length 41"):
            bm.Loader(data, bm.Pack(40, 2))

    batches = iter(bm.Loader(bm.from_generator(lambda: examples, buffer=16), bm.Pack(40, 2), threads=0))
    next(batches)
    with pytest.raises(bm.Error, match="has length 41"):
        list(batches)


@pytest.mark.parametrize("policy", [bm.Buckets(80), bm.Buckets(80, max_length=20, too_long="drop"), bm.Pack(40, 2)])
def test_a_mixture_that_changes_by_epoch_keeps_its_len(policy):
    loader = bm.Loader(bm.mix({"a": bm.from_arrays({"input_ids": DOCUMENTS})}, size=25), policy, threads=0)
    promised = len(loader)
    epochs = [list(loader) for _ in range(4)]
    assert len({sum(int(batch["input_ids"].sum()) for batch in batches) for batches in epochs}) > 1
    assert list(map(len, epochs)) == [promised] * 4


@pytest.mark.parametrize("policy", [bm.Fixed(7), bm.Chunk(16, 2)], ids=str)
def test_without_shuffling_one_rank_gets_windows_in_their_order(tmp_path, policy):
    loader = bm.Loader(bm.read(written(tmp_path / "data"), window=1), policy, shuffle=False, threads=0)
    tokens = np.concatenate([batch["input_ids"].ravel() for batch in loader])
    assert tokens[tokens > 0].tolist() == [token for document in DOCUMENTS for token in document]


EVERY_WAY = [
    (bm.Fixed(4), {"exclude": [3, 50], "remainder": "pad"}),
    (bm.Buckets(80, shapes=[8, 24], too_long="crop"), {"skip_steps": [1]}),
    (bm.batching_scheme(80), {"shuffle": False}),
    (bm.Pack(24, 2, too_long="split", segment_multiple=4), {"balance": 2}),
    (bm.Chunk(16, 2, overlap=1, segments=False), {"batches_per_step": 4}),
]


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_batches_that_arrays_do(tmp_path, name):
    """So what the other tests show of the order, on arrays, holds for each format."""
    stored = FORMATS[name](tmp_path, in_shards(DOCUMENTS))(tmp_path)
    arrays = bm.from_arrays({"input_ids": DOCUMENTS})
    common = {"rank": 1, "world_size": 2, "extras": ["index", "valid"]}
    for policy, options in EVERY_WAY:
        kept = list(bm.Loader(stored, policy, threads=2, **common, **options))
        assert plain(kept) == plain(bm.Loader(arrays, policy, threads=0, **common, **options))


@pytest.mark.parametrize(("shapes", "pool"), [(2, None), ([16, 40], None), ([16, 40], 300)])
def test_the_ranks_of_a_blend_have_one_shape_in_a_step(shapes, pool):
    short = [document[:9] for document in DOCUMENTS]
    sources = {"long": bm.from_arrays({"input_ids": DOCUMENTS}), "short": bm.from_arrays({"input_ids": short})}
    run = bm.blend(sources, weights={"long": 1, "short": 1}, tokens=6000, pool=pool)
    loaders = [bm.Loader(run, bm.Buckets(80, shapes=shapes), rank=rank, world_size=3, threads=0) for rank in range(3)]
    first, *others = ([batch["input_ids"].shape for batch in loader] for loader in loaders)
    assert len(set(first)) > 1
    assert others == [first, first]
