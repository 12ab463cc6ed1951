"""The stored formats that the third release added or changed. They are in `data/v3`, and must never change."""

import json
import shutil

import pytest

import batchmill as bm
from batchmill._formats.spans import scanning
from batchmill._planning import cells

from support import DATA, plain, recorded, third_release
from support.formats import documents

DOCUMENTS = documents(30)
SPLIT = bm.Pack(16, 2, too_long="split")


@pytest.mark.parametrize("name", ["mds", "parquet"])
def test_indexes_and_tables_are_used_as_they_are_after_a_copy(tmp_path, monkeypatch, storage_mode, name):
    """Both are of version 2, as `batchmill index --pack 16 --too-long split` wrote them."""
    expected = plain(bm.Loader(bm.from_arrays({"input_ids": DOCUMENTS}), SPLIT, int_dtype="int64"))
    copy = shutil.copytree(DATA / "v3" / name, tmp_path / "copy", copy_function=shutil.copyfile)
    monkeypatch.setattr("batchmill._sources.table_cache._KEPT_FROM", 0)
    monkeypatch.setattr(scanning._SpansIndexing, "scan", lambda self: pytest.fail("scanned again"))
    monkeypatch.setattr(cells, "_tables", lambda *_: pytest.fail("derived again"))
    assert plain(bm.Loader(bm.read(copy), SPLIT, int_dtype="int64")) == expected


def test_a_version_3_index_of_spans_lists_a_rare_feature(monkeypatch):
    monkeypatch.setattr(scanning._SpansIndexing, "scan", lambda self: pytest.fail("scanned again"))
    expected = [{"key": str(number), "txt": f"t{number}", "png": b"", "cls": -1} for number in range(40)]
    expected[3] |= {"png": b"picture", "cls": 7}
    assert plain(bm.read(DATA / "v3" / "rare")) == expected


def test_a_genomes_index_and_copy_are_used_as_they_are(cache, monkeypatch):
    shutil.copytree(DATA / "v3" / "cache", cache, dirs_exist_ok=True)
    monkeypatch.setattr("batchmill.genomics._fasta_index._lines", lambda *_: pytest.fail("read again"))
    windows = third_release.genome_windows(monkeypatch)
    assert ["".join("ACGT"[base] for base in window["sequence"]) for window in windows] == ["CCGG", "TGCA"]


def test_measured_lengths_are_used_as_they_are(cache, monkeypatch):
    shutil.copytree(DATA / "v3" / "cache", cache, dirs_exist_ok=True)
    data = third_release.measured(monkeypatch, lambda example: 1 / 0)
    assert data.lengths("input_ids").tolist() == [len(document) + 1 for document in documents(60)]


@pytest.mark.parametrize("name", third_release.RUNS)
def test_a_state_of_a_run_that_changed_resumes_on_the_same_batches(name):
    saved = json.loads((DATA / "v3" / "states.json").read_text())[name]
    loader = third_release.loader_for(*third_release.RUNS[name][-1])
    loader.load_state_dict(saved["state"])
    assert recorded.digest(loader) == saved["rest"]
