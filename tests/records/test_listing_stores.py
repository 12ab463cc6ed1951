"""The Hub, and any backend that lists a folder to tell of one file, or that reads ahead."""

import numpy as np
import pytest

import batchmill as bm

from support import listing_stores, plain
from support.formats import FORMATS

SHARDS = [[[number + 1, 2], [3]] for number in range(30)]
HUB = pytest.param("hub", marks=pytest.mark.slow)


@pytest.fixture(params=["plain_backend", HUB])
def store(request, tmp_path, monkeypatch):
    with getattr(listing_stores, request.param)(tmp_path, monkeypatch) as served:
        yield served


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with listing_stores.hub(tmp_path, monkeypatch) as served:
        served.names_hashes = True
        yield served


def epoch(data):
    return [batch["input_ids"][0].tolist() for batch in bm.Loader(data, bm.Fixed(1), shuffle=False)]


def listings_for(store, name, count, **options):
    folder = store.folder / f"set{count}"
    folder.mkdir()
    read = FORMATS[name](folder, SHARDS[:count])
    store.counts.clear()
    data = read(f"{store.url}/{folder.name}", **options)
    (batch,) = bm.Loader(data, bm.Fixed(2 * count), shuffle=False)
    assert batch["input_ids"].tolist() == [row for number in range(count) for row in ([number + 1, 2], [3, 0])]
    return store.counts["listings"]


@pytest.mark.parametrize("stage", [True, pytest.param(False, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ["megatron", "datatrove", "tokens", "arrow", "parquet", "webdataset", "mds", "tfds"])
def test_more_files_take_no_more_listings(store, name, stage):
    assert listings_for(store, name, 2, stage=stage) >= listings_for(store, name, 9, stage=stage)


def test_files_that_are_named_one_by_one_with_indexes_beside_them_take_few_listings(store, monkeypatch):
    paths = bm.write(store.folder / "data", [{"input_ids": [number]} for number in range(30)], shards=30)
    monkeypatch.setattr("batchmill._formats.tfrecord.shard.Shard.scan", None)
    data = bm.read([path.replace(str(store.folder), store.url) for path in paths])
    assert epoch(data) == [[number] for number in range(30)]
    assert store.counts["listings"] < 15


@pytest.mark.slow
def test_the_subfolders_on_the_hub_are_listed_together(hub, cli, monkeypatch):
    for number in range(12):
        (hub.folder / "set" / f"train{number}").mkdir(parents=True)
        FORMATS["mds"](hub.folder / "set" / f"train{number}", SHARDS[number : number + 1])
    assert len(epoch(bm.read(f"{hub.url}/set"))) == 24
    assert hub.counts["listings"] < 12

    cli("index", hub.folder / "set")
    monkeypatch.setenv("BATCHMILL_CACHE", str(hub.folder / "cache"))
    monkeypatch.setattr("batchmill._formats.mds._scan", None)
    assert epoch(bm.read(f"{hub.url}/set")) == [row for shard in SHARDS[:12] for row in shard]


def test_reading_by_range_fetches_only_the_examples(store):
    rows = np.arange(1 << 19, dtype=np.int32).reshape(-1, 64)
    np.save(store.folder / "tokens.npy", rows)
    data = bm.read(f"{store.url}/tokens.npy", stage=False)[::1024]
    store.counts.clear()
    assert epoch(data) == rows[::1024].tolist()
    assert store.counts["bytes"] == rows[::1024].nbytes


def three_files(store):
    for number in range(3):
        np.save(store.folder / f"s{number}.npy", np.full((2, 4), number, np.int32))


def rewrite(store):
    np.save(store.folder / "s1.npy", np.full((2, 4), 9, np.int32))


@pytest.mark.parametrize("names_hashes", [False, True])
@pytest.mark.parametrize("stage", [True, False])
def test_a_file_that_is_rewritten_at_its_size_is_noticed_and_leaves_no_copy(store, storage_mode, stage, names_hashes):
    store.names_hashes = names_hashes
    three_files(store)
    data = bm.read(store.url, stage=stage)
    store.before_read = lambda name: name == "s1.npy" and rewrite(store)
    for _ in ("first", "again"):
        with pytest.raises(bm.Error, match="s1.npy has changed since it was opened"):
            epoch(data)
        with pytest.raises(bm.Error, match="s1.npy has changed since it was opened"):
            data[2]
    store.before_read = lambda name: None
    three_files(store)  # It has its old hash again, and so its old name in the cache.
    assert epoch(bm.read(store.url, stage=stage)) == [[number] * 4 for number in (0, 0, 1, 1, 2, 2)]


def test_no_index_outlasts_a_change_during_its_scan(store):
    np.array([1, 0, 2, 2, 0], np.uint16).tofile(store.folder / "a.bin")
    store.before_read = lambda name: np.array([1, 1, 1, 0, 0], np.uint16).tofile(store.folder / name)
    options = {"dtype": "uint16", "end": 0, "stage": False}
    with pytest.raises(bm.Error, match="a.bin has changed"):
        bm.read_tokens(store.url, **options)
    store.before_read = lambda name: None
    np.array([1, 0, 2, 2, 0], np.uint16).tofile(store.folder / "a.bin")
    assert bm.read_tokens(store.url, **options).lengths("input_ids").tolist() == [2, 3]


def test_each_opening_sees_the_folder_as_it_is_then(store):
    three_files(store)
    assert len(bm.read(store.url)) == 6
    (store.folder / "s0.npy").unlink()
    rewrite(store)
    assert plain(bm.read(store.url))[0] == {"input_ids": [9] * 4}


def test_replies_that_name_the_hash_save_all_requests_to_the_api(hub):
    three_files(hub)
    data = bm.read(hub.url, stage=False)
    hub.counts.clear()
    assert [data[number]["input_ids"][0] for number in range(6)] == [0, 0, 1, 1, 2, 2]
    assert hub.counts["listings"] == 0
