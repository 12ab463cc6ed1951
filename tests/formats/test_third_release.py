"""Indexes of spans and tables of version 2, as `batchmill index --pack 16 --too-long split` wrote them."""

import shutil

import pytest

import batchmill as bm
from batchmill._formats.spans import scanning
from batchmill._planning import cells

from support import DATA, plain
from support.formats import documents

DOCUMENTS = documents(30)
SPLIT = bm.Pack(16, 2, too_long="split")


@pytest.mark.parametrize("name", ["mds", "parquet"])
def test_they_are_used_as_they_are_after_a_copy(tmp_path, monkeypatch, storage_mode, name):
    expected = plain(bm.Loader(bm.from_arrays({"input_ids": DOCUMENTS}), SPLIT, int_dtype="int64"))
    copy = shutil.copytree(DATA / "v3" / name, tmp_path / "copy", copy_function=shutil.copyfile)
    monkeypatch.setattr("batchmill._sources.table_cache._KEPT_FROM", 0)
    monkeypatch.setattr(scanning._SpansIndexing, "scan", lambda self: pytest.fail("scanned again"))
    monkeypatch.setattr(cells, "_tables", lambda *_: pytest.fail("derived again"))
    assert plain(bm.Loader(bm.read(copy), SPLIT, int_dtype="int64")) == expected
