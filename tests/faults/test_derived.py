"""What batchmill derives is checked before it is believed: copies, indexes and tables."""

import errno
import os
import pickle
import shutil

import numpy as np
import pyarrow as pa
import pytest

import batchmill as bm
from batchmill._formats.spans import scanning
from batchmill._planning import cells
from batchmill._storage import store

from support import plain, writers
from support.formats import FORMATS, documents, in_shards
from support.thresholds import lower_thresholds

DOCUMENTS = documents(60)
SPLIT = bm.Pack(16, 2, too_long="split")


def epoch(data):
    batches = bm.Loader(data, bm.Fixed(7), shuffle=False, extras=["length"])
    return [row[:n].tolist() for b in batches for row, n in zip(b["input_ids"], b["input_ids_length"], strict=True)]


def zero_the_middle(path):
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 3)
        file.write(bytes(16))


@pytest.mark.parametrize("name", ["parquet", "arrow zstd", "webdataset gzip", "mds zstd"])
@pytest.mark.parametrize("is_indexed", [True, False])
def test_a_damaged_copy_is_made_again(tmp_path, cache, storage_mode, monkeypatch, name, is_indexed):
    monkeypatch.setattr(store, "BLOCK_BYTES", 64)
    read = FORMATS[name](tmp_path, [DOCUMENTS[:30], DOCUMENTS[30:]])
    assert epoch(read(tmp_path)) == DOCUMENTS
    sound = {path: path.read_bytes() for path in cache.glob("staged/*") if path.stat().st_size > 500}
    for path in sound:
        path.write_bytes(b"\1" * (half := len(sound[path]) // 2) + sound[path][half:])
    if not is_indexed:
        shutil.rmtree(cache / "indexes")
    assert epoch(read(tmp_path)) == DOCUMENTS
    assert {path: path.read_bytes() for path in sound} == sound != {}


def test_a_large_table_is_checked_only_where_it_is_used_and_derived_again(tmp_path, cache, monkeypatch):
    prefix = writers.megatron(tmp_path / "a", documents(600))
    expected = plain(bm.Loader(bm.read(prefix), SPLIT))
    lower_thresholds(monkeypatch, keep_order=True)
    bm.Loader(bm.read(prefix), SPLIT)
    members = max(cache.glob("tables/*.0"), key=os.path.getsize)
    sound = members.read_bytes()
    zero_the_middle(members)
    loader = bm.Loader(bm.read(prefix), SPLIT)
    assert members.read_bytes() != sound
    assert plain(loader) == expected
    assert members.read_bytes() == sound


@pytest.mark.parametrize("name", ["tokens", "parquet"])
def test_every_damaged_table_is_derived_again(tmp_path, cache, monkeypatch, name):
    read = FORMATS[name](tmp_path, in_shards(documents(300)))
    expected = plain(bm.Loader(read(tmp_path), SPLIT))
    lower_thresholds(monkeypatch, keep_order=True)
    bm.Loader(read(tmp_path), SPLIT)
    assert len(list(cache.glob("tables/*"))) > 5
    for path in cache.glob("tables/*"):
        path.write_bytes(b"\7" + path.read_bytes()[1:])
        assert plain(pickle.loads(pickle.dumps(bm.Loader(read(tmp_path), SPLIT)))) == expected


def ended(folder, shards):
    np.array([token for each in shards[0] for token in (*each, 0)], "i4").tofile(folder / "a.bin")
    return lambda path: bm.read_tokens(path, dtype="int32", end=0)


def indexed_copy(tmp_path, cli, monkeypatch, name):
    """A copy of an indexed file, whose sample is so small that it misses nearly any edit."""
    monkeypatch.setattr(scanning, "_SAMPLE_BYTES", 1)
    monkeypatch.setattr(store, "BLOCK_BYTES", 64)
    monkeypatch.setattr("batchmill._storage.checking._MARGIN_BYTES", 4096 if name == "webdataset" else 8)
    make = ended if name == "ended" else FORMATS[name]
    (tmp_path / "a").mkdir()
    read = make(tmp_path / "a", [DOCUMENTS])
    cli("index", tmp_path / "a", *(["--dtype", "int32", "--end", 0] if name == "ended" else []))
    return make, read, shutil.copytree(tmp_path / "a", tmp_path / "b")


IN_PLACE = ["ended", "arrow", "arrow file", "webdataset", "mds"]


@pytest.mark.parametrize("name", [*IN_PLACE, "parquet", "webdataset gzip", "mds zstd"])
def test_an_index_survives_a_copy(tmp_path, cli, monkeypatch, storage_mode, name):
    _, read, copy = indexed_copy(tmp_path, cli, monkeypatch, name)
    monkeypatch.setattr(scanning._SpansIndexing, "scan", lambda self: pytest.fail("scanned again"))
    assert epoch(read(copy)) == [each + [0] * (name == "ended") for each in DOCUMENTS]


@pytest.mark.parametrize("name", [*IN_PLACE, "parquet", "webdataset gzip"])
def test_a_stale_index_is_an_error_whose_advice_works(tmp_path, cli, monkeypatch, storage_mode, name):
    """The tokens are the same, and in the same order. Only the edge between two documents has moved."""
    make, read, copy = indexed_copy(tmp_path, cli, monkeypatch, name)
    monkeypatch.setattr(scanning, "sample_digest", lambda file: "same")
    cli("index", copy, "--force", *(["--dtype", "int32", "--end", 0] if name == "ended" else []))
    edited = [*DOCUMENTS[:30], DOCUMENTS[30][:-1], DOCUMENTS[30][-1:] + DOCUMENTS[31], *DOCUMENTS[32:]]
    make(copy, [edited])
    with pytest.raises(bm.Error, match="has changed since it was indexed"):
        epoch(read(copy))
    if name in IN_PLACE:
        with pytest.raises(bm.Error, match="has changed since it was indexed"):
            read(copy)[31]
    cli("index", copy, *(["--dtype", "int32", "--end", 0] if name == "ended" else []))
    assert epoch(read(copy)) == [each + [0] * (name == "ended") for each in edited]


def test_values_that_only_the_index_holds_are_checked_too(tmp_path, cli, monkeypatch, storage_mode):
    monkeypatch.setattr(scanning, "_SAMPLE_BYTES", 1)
    for label in (1, 2):
        writers.tar(tmp_path / "a.tar", [("a.txt", b"x"), ("a.json", b'{"n": %d}' % label)])
        if label == 1:
            cli("index", tmp_path)
    with pytest.raises(bm.Error, match="has changed since it was indexed"):
        bm.read(tmp_path, columns=["json.n"])[0]


def test_a_compressed_file_that_is_replaced_while_it_is_open_is_an_error(tmp_path):
    read = FORMATS["webdataset gzip"](tmp_path, [DOCUMENTS])
    data = read(tmp_path, window=1)
    FORMATS["webdataset gzip"](tmp_path, [DOCUMENTS[::-1]])
    with pytest.raises(bm.Error, match="s0.tar.gz has changed"):
        epoch(data)


def test_tables_beside_the_data_go_by_the_lengths(tmp_path, cli, monkeypatch):
    edited = [*DOCUMENTS[:20], *DOCUMENTS[20:40][::-1], *DOCUMENTS[40:]]
    expected = plain(bm.Loader(bm.from_arrays({"input_ids": edited}), SPLIT))
    lower_thresholds(monkeypatch, keep_order=True)
    monkeypatch.setattr(scanning, "_SAMPLE_BYTES", 0)
    cli("index", writers.megatron(tmp_path / "a", DOCUMENTS), "--pack", 16, "--too-long", "split")
    assert plain(bm.Loader(bm.read(writers.megatron(tmp_path / "a", edited)), SPLIT)) == expected
    data = bm.read(writers.megatron(tmp_path / "a", DOCUMENTS))
    monkeypatch.setattr(cells, "_tables", lambda *_: pytest.fail("derived again"))
    bm.Loader(data, SPLIT)


@pytest.mark.parametrize("other", [{"dtype": "int16"}, {"end": 8}, {"begin": 8}])
@pytest.mark.parametrize("is_blend", [False, True])
def test_a_state_does_not_load_across_another_reading_of_the_tokens(tmp_path, other, is_blend):
    """Each reading has two documents."""
    np.array([1, 9, 8, 2], "u2").tofile(tmp_path / "a.bin")

    def loader(**options):
        data = bm.read_tokens(tmp_path / "a.bin", **{"dtype": "uint16", "end": 9} | options)
        return bm.Loader(bm.blend({"a": data}, weights={"a": 1}, tokens=9) if is_blend else data, bm.Fixed(1))

    next(iter(saving := loader()))
    loader().load_state_dict(saving.state_dict())
    with pytest.raises(bm.Error, match="other data"):
        loader(**other).load_state_dict(saving.state_dict())


@pytest.mark.parametrize("limit", [0, 3000, 20_000])
def test_the_limit_covers_indexes_and_tables_and_never_refuses_for_them(tmp_path, cache, monkeypatch, limit):
    monkeypatch.setenv("BATCHMILL_CACHE_LIMIT", str(limit))
    lower_thresholds(monkeypatch)
    for number in range(8):
        written = documents(200 + number)
        loader = bm.Loader(bm.read(writers.dolma(tmp_path / f"{number}.npy", written)), SPLIT)
        assert sum(int(batch["input_ids"].sum()) for batch in loader) == sum(map(sum, written))
    used = sum(path.stat().st_size for kind in ("indexes", "tables") for path in cache.glob(f"{kind}/*"))
    assert limit // 4 <= used <= limit


def test_indexes_do_not_push_out_the_copies_that_are_being_read(tmp_path, cache, monkeypatch):
    for number in range(6):
        writers.parquet(tmp_path / f"{number}.parquet", pa.table({"x": np.arange(1000)}))
    monkeypatch.setenv("BATCHMILL_CACHE_LIMIT", "49000")
    assert len(list(bm.Loader(bm.read(tmp_path), bm.Fixed(100)))) == 60
    assert len(list(cache.glob("staged/*"))) == 6


@pytest.mark.parametrize("name", ["parquet", "webdataset gzip", "mds zstd"])
def test_a_full_cache_is_named_and_not_the_users_file(tmp_path, cache, monkeypatch, name):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    read = FORMATS[name](tmp_path, [DOCUMENTS])
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(bm.Error, match=f"{cache}/staged cannot be written to: No space left") as refused:
        read(tmp_path)
    assert str(tmp_path) not in str(refused.value)
    assert not list(cache.glob("staged/*")) + list(cache.glob("staged/.*"))


def test_a_copy_survives_the_cache_being_cleared_while_it_is_made(tmp_path, cache, monkeypatch):
    append = store.DerivedDraft.append

    def clear_and_append(draft, data):
        shutil.rmtree(cache / "staged", ignore_errors=True)
        append(draft, data)

    read = FORMATS["webdataset gzip"](tmp_path, [DOCUMENTS])
    monkeypatch.setattr(store.DerivedDraft, "append", clear_and_append)
    assert epoch(read(tmp_path)) == DOCUMENTS


@pytest.mark.parametrize("name", ["arrow", "mds", "parquet"])
def test_no_table_outlasts_the_stale_index_that_it_was_made_from(tmp_path, cli, monkeypatch, name):
    make, read, copy = indexed_copy(tmp_path, cli, monkeypatch, name)
    lower_thresholds(monkeypatch, keep_order=True)
    monkeypatch.setattr(scanning, "sample_digest", lambda file: "same")
    cli("index", copy, "--force")
    shutil.rmtree(os.environ["BATCHMILL_CACHE"])
    edited = [*DOCUMENTS[:30], DOCUMENTS[30][:-1], DOCUMENTS[30][-1:] + DOCUMENTS[31], *DOCUMENTS[32:]]
    make(copy, [edited])
    with pytest.raises(bm.Error, match="has changed since it was indexed"):
        list(bm.Loader(read(copy), SPLIT))
    cli("index", copy)
    expected = bm.Loader(bm.from_arrays({"input_ids": edited}), SPLIT)
    assert plain(bm.Loader(read(copy), SPLIT)) == plain(expected)


def test_values_that_only_the_index_holds_can_be_read_in_windows(tmp_path):
    writers.tar(tmp_path / "a.tar.gz", [("a.txt", b"x"), ("b.txt", b"y")], "w:gz")
    (batch,) = bm.Loader(bm.read(tmp_path, window=1), bm.Fixed(2), shuffle=False)
    assert plain(batch) == {"key": ["a", "b"], "txt": ["x", "y"]}
