"""Work and memory that must grow in proportion to the job. They are counted, never timed."""

import gc
import os
import tracemalloc

import numpy as np
import pytest

import batchmill as bm
from batchmill._building import arranging, sorting
from batchmill._storage import cache as staged
from batchmill._storage import fileset, folder_names, storage, tables

from support import plain, protos, writers


def calls_of(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: (calls.append(arguments), original(*arguments))[1])
    return calls


@pytest.mark.parametrize("groups", [2, 3, 7])
def test_a_shuffle_is_the_same_in_any_number_of_passes_and_makes_fewer_reads(tmp_path, monkeypatch, groups):
    monkeypatch.setattr(arranging, "SLICE_BYTES", 2000)
    monkeypatch.setattr("batchmill._building.sink.PART_BYTES", 2000)
    monkeypatch.setattr("batchmill._columns.examples._BLOCK_ROWS", 20)
    rows, reads = [{"x": i} for i in range(3500)], calls_of(monkeypatch, storage, "read_range")
    in_one = bm.write(tmp_path / "one", rows, shards=3, shuffle=True, workers=1)
    reads_in_one = len(reads)
    monkeypatch.setattr(sorting, "_MOST_GROUPS", groups)
    in_several = bm.write(tmp_path / "several", rows, shards=3, shuffle=True, workers=1)
    assert len(reads) - reads_in_one < 0.8 * reads_in_one
    assert plain(bm.read(in_several)) == plain(bm.read(in_one)) != rows
    assert sorted(row["x"] for row in bm.read(in_several)) == list(range(3500))


def test_staging_many_files_lists_the_cache_a_few_times(tmp_path, monkeypatch):
    bm.write(tmp_path / "data", [{"x": 1}] * 200, shards=200, compression="gzip")
    monkeypatch.setattr(staged, "_REST_FACTOR", 1e9)
    listings = calls_of(monkeypatch, staged, "entries")
    assert len(list(bm.Loader(bm.read(tmp_path / "data"), bm.Fixed(100)))) == 2
    assert listings.count(("staged",)) in (1, 2)


@pytest.mark.parametrize("policy", [bm.Fixed(4), bm.Buckets(16, too_long="drop")])
def test_one_large_record_does_not_make_the_reads_small(tmp_path, monkeypatch, policy):
    monkeypatch.setattr(fileset, "HELD_BYTES", -1)
    monkeypatch.setattr("batchmill._formats.tfrecord.store._FETCH_BYTES", 1 << 20)
    bm.write(tmp_path / "data", [{"x": [1] * 4}] * 4000 + [{"x": np.ones(1 << 20, int)}])
    reads = calls_of(monkeypatch, fileset.FileSet, "read")
    assert len(list(bm.Loader(bm.read(tmp_path / "data"), policy, threads=0))) >= 1000
    assert len(reads) < 20


def rare_rows(count, keys):
    return [
        {"label": [i], f"k{i * 7 % keys}": [i] * (1 + i % 3)} | ({"late": [1]} if i > 60 else {}) for i in range(count)
    ]


def test_rare_keys_read_back_from_a_small_index(tmp_path, cache, monkeypatch):
    monkeypatch.setattr("batchmill._formats.tfrecord.indexing._LOG_ROWS", 700)
    rows = rare_rows(3000, 500)
    for name, part in (("a", rows[:2000]), ("b", rows[2000:])):
        bm.write_records(tmp_path / "set" / name, [protos.example(**row) for row in part])
    for _ in ("built", "loaded"):
        dataset = bm.read(tmp_path / "set")
        assert [{k: v for k, v in plain(dataset[i]).items() if v} for i in range(0, 3000, 97)] == rows[::97]
        monkeypatch.setattr("batchmill._formats.tfrecord.shard.Shard.scan", None)
    assert sum(path.stat().st_size for path in cache.glob("indexes/*")) < 1.5 * sum(
        map(os.path.getsize, tmp_path.glob("set/*"))
    )
    cut = bm.Loader(bm.read(tmp_path / "set", columns=["k7"]), bm.Pack(2, 9, too_long="truncate"))
    assert sorted(x for batch in cut for x in batch["k7"].flat if x) == sorted(
        x for r in rows for x in r.get("k7", [])[:2]
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda data: bm.mix({"a": data}, size=1 << 32),
        lambda data: bm.mix({"a": data.repeat(1 << 32), "b": data}, size=7),
        lambda data: data.repeat(1 << 45)[1:],
        lambda data: bm.Loader(data.repeat(1 << 45), bm.Fixed(1)),
    ],
)
def test_a_limit_is_checked_before_anything_is_allocated(make):
    tracemalloc.start()
    try:
        with pytest.raises(bm.Error, match="the limit is"):
            make(bm.from_arrays([1, 2]))
        assert tracemalloc.get_traced_memory()[1] < 1 << 24
    finally:
        tracemalloc.stop()


@pytest.fixture
def compressed(tmp_path, monkeypatch):
    """Two datasets of about 80 kB when inflated, which are read from disk."""
    monkeypatch.setattr(fileset, "HELD_BYTES", -1)
    for name in "ab":
        bm.write(tmp_path / name, [{"x": [1] * 1000}] * 80, shards=8, compression="gzip")
    return [tmp_path / name for name in "ab"]


def test_sources_that_outgrow_the_cache_together_are_refused_with_the_size(compressed, monkeypatch):
    monkeypatch.setenv("BATCHMILL_CACHE_LIMIT", "100KB")
    with pytest.raises(bm.Error, match=r"outgrows the cache's 100,000 bytes: it needs 16\d,\d\d\d"):
        list(bm.Loader(bm.mix({str(path): bm.read(path) for path in compressed}), bm.Fixed(4)))


def test_ranks_whose_windows_outgrow_the_cache_together_stage_each_file_once(compressed, monkeypatch):
    monkeypatch.setenv("BATCHMILL_CACHE_LIMIT", "25KB")
    stagings = calls_of(monkeypatch, staged.Allowance, "staging")
    options = {"world_size": 4, "threads": 0, "prefetch": 1}
    ranks = [bm.Loader(bm.read(compressed, window=2), bm.Fixed(2), rank=rank, **options) for rank in range(4)]
    assert len(list(zip(*ranks, strict=True))) == 20
    assert len(stagings) == 16


def test_a_damaged_copy_in_the_cache_is_staged_again(compressed, cache, storage_mode):
    list(bm.Loader(bm.read(compressed[0]), bm.Fixed(4)))
    for copy in cache.glob("staged/*"):
        copy.write_bytes(copy.read_bytes()[:500] + b"damage" + copy.read_bytes()[506:])
    assert sum(batch["x"].sum() for batch in bm.Loader(bm.read(compressed[0]), bm.Fixed(4))) == 80_000


@pytest.fixture
def prefixes(tmp_path, monkeypatch):
    """Forty pairs in a folder whose names may be kept at once."""
    monkeypatch.setattr(folder_names, "_FINE_TICK_SECONDS", -1)
    monkeypatch.setattr(folder_names, "_COARSE_TICK_SECONDS", -1)
    monkeypatch.setattr(folder_names, "has_timed_folders", lambda _: True)
    return [writers.megatron(tmp_path / f"part{number}", [[number]]) for number in range(40)]


def test_the_prefixes_of_a_folder_share_one_listing(prefixes, monkeypatch):
    listings = calls_of(monkeypatch, os, "listdir")
    scans = calls_of(monkeypatch, os, "scandir")
    assert [bm.read(prefix)[0]["input_ids"].tolist() for prefix in prefixes] == [[number] for number in range(40)]
    assert len(listings) == 1
    assert (str(prefixes[0].parent),) not in scans


def test_a_new_shard_is_seen_though_the_names_were_kept(prefixes, tmp_path):
    os.utime(tmp_path, (0, 0))  # so that the next change shows, however soon it comes
    bm.read(prefixes[0])
    protos.write(tmp_path / "new-00000-of-00001", [protos.example(x=[5])])
    assert plain(bm.read(tmp_path / "new")) == [{"x": [5]}]


@pytest.mark.parametrize("cause", ["within a tick of the clock", "on a mounted bucket"])
def test_names_are_not_kept_where_a_change_may_not_show(prefixes, tmp_path, monkeypatch, cause):
    if cause == "on a mounted bucket":
        monkeypatch.setattr(folder_names, "has_timed_folders", lambda _: False)
    else:
        monkeypatch.setattr(folder_names, "_FINE_TICK_SECONDS", 1e9)
        monkeypatch.setattr(folder_names, "_COARSE_TICK_SECONDS", 1e9)
    frozen = tmp_path.stat()
    with monkeypatch.context() as patch:
        patch.setattr(os, "fstat", lambda _: frozen)
        before = [folder_names.names_starting_with(str(tmp_path), "part1.") for _ in range(2)]
        (tmp_path / "part1.new").touch()
        after = folder_names.names_starting_with(str(tmp_path), "part1.")
    assert (before, after) == ([["part1.bin", "part1.idx"]] * 2, ["part1.bin", "part1.idx", "part1.new"])


def test_held_tables_stop_counting_when_they_are_gone(monkeypatch):
    gc.collect()
    monkeypatch.setattr(tables, "HELD_TABLE_BYTES", tables._held_bytes.total() + (3 << 20))
    held = [tables.hold(np.empty(1 << 20, np.uint8)) for _ in range(2)]
    assert (tables.may_hold(1 << 20), tables.may_hold(2 << 20)) == (True, False)
    held.pop()
    assert (tables.may_hold(2 << 20), tables.may_hold(3 << 20)) == (True, False)


def test_more_indexes_than_may_be_mapped_are_read(tmp_path, monkeypatch):
    bm.write(tmp_path / "data", [{"x": [number]} for number in range(12)], shards=12)
    gc.collect()
    monkeypatch.setattr(tables, "_PAGE_BYTES", 0)
    monkeypatch.setattr(tables, "_LARGEST_HELD_BYTES", 0)
    monkeypatch.setattr(tables, "_MOST_MAPPINGS", tables._mappings.total() + 5)
    mappings = calls_of(monkeypatch, tables, "mapped")
    assert plain(bm.read(tmp_path / "data")) == [{"x": [number]} for number in range(12)]
    assert len([path for (path,) in mappings if path.suffix == ".index"]) == 5
