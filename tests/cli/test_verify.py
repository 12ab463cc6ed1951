"""`verify` finds every bad file and index, and says what it did not check."""

import json
import os
import shutil

import pyarrow as pa
import pytest

from support import DATA, writers
from support.damaging import END, MAKERS
from support.formats import documents

DOCUMENTS = documents(80)
SHARDS = [DOCUMENTS[first : first + 20] for first in range(0, 80, 20)]
TOKENS = ["--dtype", "uint16", "--end", END]
FLAGS = {"tfds": ["--split", "train"], "ended": TOKENS, "masked": TOKENS}
NAMES = [name for name in MAKERS if name != "masked"]


def verdict(cli, folder, name="", status=1):
    return json.loads(cli("verify", folder, *FLAGS.get(name, []), "--json", status=status).out)


def data_files(folder):
    sides = (".json", ".idx", ".index", ".metadata", ".csv.gz", "_batchmill")
    return sorted(path for path in folder.iterdir() if not path.name.endswith(sides))


@pytest.mark.parametrize("name", NAMES)
def test_it_goes_on_past_a_bad_file(tmp_path, cli, name):
    MAKERS[name](tmp_path, SHARDS)
    shown = cli("verify", tmp_path, *FLAGS.get(name, [])).out
    assert "80 sound records in 4 files" in shown
    assert ("no damage" in shown) == name.startswith("tf") == ("Not checked: values" not in shown)
    files = data_files(tmp_path)
    for path in (files[0], files[2]):
        os.truncate(path, 101)
    found = verdict(cli, tmp_path, name)
    messages = " ".join(fault["message"] for fault in found["faults"])
    assert [path.name in messages for path in files] == [True, False, True, False]
    assert 40 <= found["records"] < 50


def test_it_goes_on_among_the_shards_of_a_saved_folder(tmp_path, cli):
    MAKERS["arrow"](tmp_path, SHARDS)
    listed = [{"filename": f"s{number}.arrow"} for number in range(4)]
    (tmp_path / "state.json").write_text(json.dumps({"_data_files": listed}))
    (tmp_path / "s0.arrow").unlink()
    os.truncate(tmp_path / "s2.arrow", 500)
    found = verdict(cli, tmp_path)
    assert [os.path.basename(fault["file"]) for fault in found["faults"]] == ["s0.arrow", "s2.arrow"]
    assert found["records"] == 40


@pytest.mark.parametrize("name", [name for name in NAMES if name not in ("megatron", "datatrove")])
def test_it_reports_each_damaged_index_beside_the_data(tmp_path, cli, name):
    MAKERS[name](tmp_path, SHARDS)
    cli("index", tmp_path, *FLAGS.get(name, []))
    assert verdict(cli, tmp_path, name, status=0)["faults"] == []
    indexes = sorted(tmp_path.glob("_batchmill/*"))
    for path in (indexes[0], indexes[-1]):
        path.write_bytes(path.read_bytes()[:-1])
    first, last = (fault["message"] for fault in verdict(cli, tmp_path, name)["faults"])
    assert first.startswith(f"{indexes[0]} is damaged")
    assert last.startswith(f"{indexes[-1]} is damaged")
    cli("index", tmp_path, "--force", *FLAGS.get(name, []))
    assert verdict(cli, tmp_path, name, status=0)["records"] == 80


@pytest.mark.parametrize("name", ["ended", "arrow", "webdataset", "mds", "parquet", "webdataset gzip", "tfrecord"])
def test_it_reports_a_stale_index_beside_the_data(tmp_path, cli, monkeypatch, name):
    monkeypatch.setattr("batchmill._formats.spans.scanning.sample_digest", lambda file: "same")
    MAKERS[name](tmp_path, [DOCUMENTS])
    cli("index", tmp_path, *FLAGS.get(name, []))
    MAKERS[name](tmp_path, [[*DOCUMENTS[:42], DOCUMENTS[42][::-1], *DOCUMENTS[43:]]])
    (fault,) = verdict(cli, tmp_path, name)["faults"]
    assert "has changed since it was indexed" in fault["message"]


def test_an_index_of_an_earlier_release_is_no_fault(tmp_path, cli):
    assert verdict(cli, shutil.copytree(DATA / "v2" / "spans", tmp_path / "set"), status=0)["faults"] == []


def test_it_names_masks_and_unexplained_files(tmp_path, cli):
    MAKERS["masked"](tmp_path, SHARDS[:1])
    assert f"masks and other attachments: {tmp_path}/s0_mask.bin" in verdict(cli, tmp_path, "masked", 0)["unchecked"]
    writers.parquet(tmp_path / "table" / "a.parquet", pa.table({"x": [1]}))
    (tmp_path / "table" / "b.part").write_bytes(b"half")
    assert f"Not checked: unexplained files: {tmp_path}/table/b.part" in cli("verify", tmp_path / "table").out


def test_it_names_a_column_that_it_left_out(tmp_path, cli):
    writers.mds(tmp_path, [[{"id": 1, "object": b"x"}]], {"id": "int", "object": "pkl"})
    assert "Not checked: the column 'object'" in cli("verify", tmp_path).out


def test_a_cut_mask_a_missing_shard_and_files_that_disagree_are_faults(tmp_path, cli):
    writers.datatrove(tmp_path / "a.ds", [[1, 2]], masks=[[True]])
    assert "a.ds.loss is cut short" in cli("verify", tmp_path, status=1).out
    writers.parquet(tmp_path / "b" / "train-00000-of-00002.parquet", pa.table({"x": [1]}))
    assert "1 of 2 shards are missing" in cli("verify", tmp_path / "b", status=1).out
    writers.parquet(tmp_path / "b" / "train-00001-of-00002.parquet", pa.table({"x": ["one"]}))
    assert "but earlier files have it as" in cli("verify", tmp_path / "b", status=1).out
