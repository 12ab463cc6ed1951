"""Which files a path stands for, and whether they are all that was written."""

import os
from pathlib import Path

import pytest

import batchmill as bm

from support import plain

ROWS = [{"x": i} for i in range(10)]


@pytest.mark.parametrize("folder", ["run[1]", "a b*", "_batchmill"])
def test_the_name_of_the_working_folder_is_no_pattern(tmp_path, monkeypatch, cli, folder):
    bm.write(tmp_path / "run1/data/train", [{"x": -1}])
    bm.write(tmp_path / folder / "data/train", ROWS, shards=2)
    monkeypatch.chdir(tmp_path / folder)
    for path in ("data/train-*", "data/*", "d*/train-0000[01]*", Path("data").absolute().as_uri()):
        assert plain(bm.read(path)) == ROWS
    Path("texts").mkdir()
    Path("texts/a.txt").write_text("line\n")
    cli("convert", "texts", "--out", "out")
    assert plain(bm.read("out")) == [{"text": "line"}]


def test_an_empty_path_is_not_the_working_folder():
    with pytest.raises(bm.Error, match="Expected a path or URL, found ''"):
        bm.read("")


@pytest.mark.parametrize("url", ["memory://train", "memory://folder//train"])
def test_a_url_that_could_not_be_read_back_is_not_written(url):
    with pytest.raises(bm.Error, match="apart by single slashes"):
        bm.write(url, ROWS)


def test_a_missing_shard_is_an_error_unless_part_of_the_data_was_asked_for(tmp_path):
    os.remove(bm.write(tmp_path / "data", ROWS, shards=2)[1])
    for path in (tmp_path, tmp_path / "data"):
        with pytest.raises(bm.Error, match="1 of 2 shards are missing.*with a glob"):
            bm.read(path)
    for path, on_corrupt in ((tmp_path / "data-*", "raise"), (tmp_path, "skip")):
        with pytest.warns(UserWarning, match="1 of 2 shards are missing"):
            assert plain(bm.read(path, on_corrupt=on_corrupt)) == ROWS[:5]


def test_a_shard_that_has_grown_is_an_error(tmp_path, cli):
    shard = Path(bm.write(tmp_path / "data", ROWS, shards=2)[0])
    shard.write_bytes(shard.read_bytes() * 2)
    with pytest.raises(bm.Error, match="has grown; .* written with 5 records"):
        bm.read(tmp_path)
    assert "has grown" in cli("verify", tmp_path, status=1).out


def test_a_shard_of_zeros_can_be_skipped(tmp_path):
    shard = Path(bm.write(tmp_path / "data", ROWS, shards=2)[0])
    shard.write_bytes(bytes(shard.stat().st_size))
    with pytest.warns(UserWarning, match="Skipped 1 damaged place"):
        salvaged = bm.read(tmp_path, on_corrupt="skip")
    assert (plain(salvaged), bm.Loader(salvaged, bm.Fixed(1)).stats()["damaged_records"]) == (ROWS[5:], 5)
