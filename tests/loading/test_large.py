"""Datasets too large for any rank to hold an array as long."""

import itertools
import json
import os
import shutil
import signal
import tracemalloc

import numpy as np
import pytest

import batchmill as bm
from batchmill._planning import cells

from support import plain, python, writers
from support.formats import documents
from support.thresholds import lower_thresholds

DOCUMENTS = documents(300)
SPLIT = bm.Pack(16, 2, too_long="split")


@pytest.fixture
def prefix(tmp_path):
    (tmp_path / "set").mkdir()
    return writers.megatron(tmp_path / "set" / "a", DOCUMENTS)


def test_tables_are_derived_once_and_serve_any_seed_world_size_and_blend(prefix, cache, monkeypatch):
    expected = plain(bm.Loader(bm.read(prefix), SPLIT, seed=4, rank=1, world_size=3))
    lower_thresholds(monkeypatch, keep_order=True)
    list(bm.Loader(bm.read(prefix), bm.Chunk(16, 2)))
    assert not list(cache.glob("tables/*"))
    bm.Loader(bm.read(prefix), SPLIT)
    made = sorted(cache.glob("tables/*"))
    monkeypatch.setattr(cells, "_tables", lambda *_: pytest.fail("derived again"))
    assert plain(bm.Loader(bm.read(prefix), SPLIT, seed=4, rank=1, world_size=3)) == expected
    list(bm.Loader(bm.blend({"a": bm.read(prefix)}, weights={"a": 1}, tokens=99), bm.Pack(16, 5, too_long="split")))
    assert sorted(cache.glob("tables/*")) == made != []


def test_tables_that_are_cut_or_of_other_data_are_not_used(prefix, cache, monkeypatch):
    lower_thresholds(monkeypatch, keep_order=True)
    expected = plain(bm.Loader(bm.read(prefix), SPLIT))
    for path in cache.glob("tables/*.0"):
        path.write_bytes(path.read_bytes()[:8])
    assert plain(bm.Loader(bm.read(prefix), SPLIT)) == expected
    writers.megatron(prefix, DOCUMENTS[::-1])
    assert plain(bm.Loader(bm.read(prefix), SPLIT)) == plain(
        bm.Loader(bm.from_arrays({"input_ids": DOCUMENTS[::-1]}), SPLIT)
    )


def test_the_index_command_makes_tables_that_outlast_a_copy(prefix, tmp_path, cache, cli, monkeypatch):
    lower_thresholds(monkeypatch, keep_order=True)
    cli("index", prefix, "--pack", 16, "--too-long", "split")
    loader = bm.Loader(bm.read(shutil.copytree(prefix.parent, tmp_path / "copy")), SPLIT)
    assert (sum(np.count_nonzero(b["input_ids"]) for b in loader), list(cache.glob("tables/*"))) == (
        sum(map(len, DOCUMENTS)),
        [],
    )


KILLED = """
import os, signal, sys, batchmill as bm
from batchmill._sources import table_cache
table_cache._KEPT_FROM = 0
bm._kernels.group = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
bm.Loader(bm.read(sys.argv[1]), bm.Buckets(64))
"""


def test_a_process_that_is_killed_while_building_leaves_nothing_stale(prefix, cache, monkeypatch):
    expected = plain(bm.Loader(bm.read(prefix), bm.Buckets(64)))
    assert python("-c", KILLED, prefix, check=False).returncode == -signal.SIGKILL
    assert list(cache.glob("tables/.*"))
    lower_thresholds(monkeypatch, keep_order=True)
    assert (plain(bm.Loader(bm.read(prefix), bm.Buckets(64))), list(cache.glob("tables/.*"))) == (expected, [])


def test_without_a_cache_the_tables_are_held(prefix, cache, monkeypatch):
    expected = plain(bm.Loader(bm.read(prefix), SPLIT))
    lower_thresholds(monkeypatch, keep_order=True)
    (cache / "tables").touch()
    with pytest.warns(UserWarning, match="held in memory"):
        assert plain(bm.Loader(bm.read(prefix), SPLIT)) == expected


@pytest.mark.parametrize("policy", [bm.Fixed(3), bm.Buckets(12), bm.Chunk(6, 2)])
def test_a_trillion_examples_take_no_memory(policy):
    data = bm.from_arrays(np.arange(32).reshape(8, 4)).repeat(1 << 37)
    tracemalloc.start()
    try:
        loader, resumed = (bm.Loader(data, policy, extras=["index"], threads=0, prefetch=1) for _ in range(2))
        loader.seek(len(loader) - 9)
        first, second = itertools.islice(loader, 2)
        loader.seek(len(loader) - 8)
        resumed.load_state_dict(json.loads(json.dumps(loader.state_dict())))
        assert plain(next(iter(resumed))) == plain(second)
        assert (len(data[5:-5]), first["index"].max() > 1 << 32) == ((1 << 40) - 10, True)
        assert tracemalloc.get_traced_memory()[1] < 64 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.network
@pytest.mark.filterwarnings("ignore")
def test_reading_by_range_through_faults_and_an_object_that_changes(s3, prefix, cache, monkeypatch):
    import s3fs

    monkeypatch.setattr("batchmill._storage.backends.RETRY_SECONDS", (0,) * 5)
    monkeypatch.setenv("BATCHMILL_CACHE_LIMIT", "1KB")
    for ending in (".bin", ".idx"):
        s3fs.S3FileSystem().put_file(f"{prefix}{ending}", f"{s3.url}/a-of-b{ending}")
    s3.faults = [None, "503", "cut"]
    loader = bm.Loader(bm.read(f"{s3.url}/a-of-b"), bm.Chunk(64, 8))
    assert plain(loader) == plain(bm.Loader(bm.read(prefix), bm.Chunk(64, 8)))
    assert (s3.injected["503"] > 0, s3.injected["cut"] > 0, list(cache.glob("staged/*"))) == (True, True, [])
    s3.faults = [None]
    s3fs.S3FileSystem().pipe(f"{s3.url}/a-of-b.bin", bytes(os.path.getsize(f"{prefix}.bin")))
    with pytest.raises(bm.Error, match="a-of-b.bin has changed since it was opened"):
        next(iter(loader))
