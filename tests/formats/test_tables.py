"""Arrow and Parquet. They must give what `from_arrays` gives for the table that was written."""

import datetime
import json
import struct
from itertools import pairwise

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import batchmill as bm

from support import plain, writers

COUNT = 20
NUMBERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float16", "float32", "float64"]
TABLE = pa.table(
    {
        **{dtype: np.arange(COUNT).astype(dtype) for dtype in NUMBERS},
        "flag": [i % 3 == 0 for i in range(COUNT)],
        "text": ["é" * (i % 4) for i in range(COUNT)],
        "blob": pa.array([bytes(i) for i in range(COUNT)], pa.large_binary()),
        "ids": [[] if i < 8 else list(range(i)) for i in range(COUNT)],
        "wide": pa.array([[0.5] * (i % 3) for i in range(COUNT)], pa.large_list(pa.float32())),
        "pair": pa.array([[i, -i] for i in range(COUNT)], pa.list_(pa.int16(), 2)),
        "frames": pa.array([[[i, 1]] * (i % 3) for i in range(COUNT)], pa.list_(pa.list_(pa.int8(), 2))),
        "grid": [[] if i < 8 else [[i, 1, 2]] * 2 for i in range(COUNT)],
        "words": [["a", "", "bc"][: i % 4] for i in range(COUNT)],
        "kind": pa.array(["x", "y"] * (COUNT // 2)).dictionary_encode(),
        "nothing": pa.nulls(COUNT),
        "audio": [{"bytes": bytes([i]), "path": None if i % 2 else "p", "at": {"s": i}} for i in range(COUNT)],
        "gaps": [None if i == 17 else i for i in range(COUNT)],
        "time": [datetime.datetime(2020, 1, 1 + i) for i in range(COUNT)],
        "day": [datetime.date(2020, 1, 1 + i) for i in range(COUNT)],
    }
)
WRITERS = {
    "stream": writers.arrow,
    "file": lambda path, table: writers.arrow(path, table, pa.ipc.new_file),
    "compressed": lambda path, table: writers.arrow(path, table, compression="lz4"),
    "parquet": writers.parquet,
    "polars ipc": lambda path, table: pl.from_arrow(table).write_ipc(path),
    "polars stream": lambda path, table: pl.from_arrow(table).write_ipc_stream(path),
    "polars parquet": lambda path, table: pl.from_arrow(table).write_parquet(path),
}


def comparable(dataset):
    return repr(plain(dataset)), dict(dataset.schema)


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("cuts", [[0, 20], [0, 5, 5, 12, 20]])
def test_every_type_reads_back(tmp_path, writer, cuts, storage_mode):
    for number, (start, stop) in enumerate(pairwise(cuts)):
        WRITERS[writer](tmp_path / f"part{number}", TABLE[start:stop])
    dataset = bm.read(tmp_path)
    assert comparable(dataset) == comparable(bm.from_arrays(TABLE))
    options = {"policy": bm.Fixed(6), "extras": ["length"]}
    assert repr(plain(bm.Loader(dataset, **options))) == repr(plain(bm.Loader(bm.from_arrays(TABLE), **options)))


def test_plain_arrow_columns_are_not_copied_and_parquet_s_are_staged_once(tmp_path, cache, monkeypatch):
    columns = ["ids", "text", "frames", "audio.bytes", "time"]
    list(bm.read(writers.arrow(tmp_path / "a", TABLE), columns=columns))
    assert not list(cache.glob("staged/*"))
    first = plain(bm.read(writers.parquet(tmp_path / "p", TABLE), columns=columns))
    assert len(list(cache.glob("staged/*"))) == 5
    with monkeypatch.context() as patch:
        patch.delattr("batchmill._formats.parquet.group_tables")
        assert plain(bm.read(tmp_path / "p", columns=columns)) == first
    dataset = bm.read(tmp_path / "p", columns=["gaps", *columns])
    for copy in cache.glob("staged/*"):
        copy.unlink()
    assert np.isnan(dataset.column("gaps")).nonzero()[0].tolist() == [17]


@pytest.mark.parametrize("write", [writers.arrow, writers.parquet])
def test_a_column_that_cannot_be_a_feature_is_named_and_can_be_left_out(tmp_path, write, cli):
    messages = pa.array([[("role", "user")]], pa.map_(pa.string(), pa.string()))
    path = write(tmp_path / "a", pa.table({"messages": messages, "ids": [[1]], "s": [{"a": 1, "b": 2}]}))
    with pytest.raises(bm.Error, match="column 'messages'.*columns="):
        bm.read(path)
    assert plain(bm.read(path, columns=["s", "ids"])) == [{"s.a": 1, "s.b": 2, "ids": [1]}]
    assert "messages" in cli("inspect", path).err


def test_partitions_become_columns(tmp_path):
    rows = [{"x": i, "lang": ["de", "e/n", None][i // 4], "year": 2020 + i // 2 % 2} for i in range(12)]
    pq.write_to_dataset(pa.Table.from_pylist(rows), tmp_path, ["lang", "year"])
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / "README.md").write_text("About")
    assert sorted(plain(bm.read(tmp_path)), key=lambda row: row["x"]) == rows


def test_the_splits_of_a_hub_folder_are_not_mixed(tmp_path):
    for number, split in enumerate(["train", "test"]):
        writers.parquet(tmp_path / "data" / f"{split}-00000-of-00001.parquet", pa.table({"x": [number]}))
    with pytest.raises(bm.Error, match="'test', 'train'. Choose one with split="):
        bm.read(tmp_path)
    assert plain(bm.read(tmp_path, split="test")) == plain(bm.read(tmp_path / "data" / "test-*")) == [{"x": 1}]


def test_files_that_disagree_are_named(tmp_path):
    writers.parquet(tmp_path / "a.parquet", pa.table({"x": [1], "y": [1], "z": [1]}))
    writers.parquet(tmp_path / "b.parquet", pa.table({"x": [1.5], "y": ["a"]}))
    assert bm.read(tmp_path, columns="x").column("x").tolist() == [1, 1.5]
    for column, message in (("y", "b.parquet has feature 'y' as"), ("z", "b.parquet lacks the column 'z'")):
        with pytest.raises(bm.Error, match=message):
            bm.read(tmp_path, columns=column)


@pytest.mark.parametrize("name", ["../a.arrow", "/a.arrow", "x/../../a.arrow"])
def test_no_name_leads_out_of_the_folder(tmp_path, name):
    writers.arrow(tmp_path / "a.arrow", TABLE)
    (tmp_path / "set").mkdir()
    (tmp_path / "set" / "state.json").write_text(json.dumps({"_data_files": [{"filename": name}]}))
    with pytest.raises(bm.Error, match="not a file inside its folder"):
        bm.read(tmp_path / "set")


def test_lengths_and_columns_filter_any_dataset(tmp_path):
    stored = bm.read(bm.write(tmp_path / "data", bm.from_arrays(TABLE.select(["ids", "int8", "text"]))))
    for dataset in (stored, bm.read(writers.arrow(tmp_path / "a", TABLE)), bm.mix({"a": stored[:9], "b": stored[9:]})):
        chosen = dataset.select((dataset.lengths("ids") > 16) & (dataset.column("int8") != 18))
        assert (chosen.lengths("ids").tolist(), chosen.column("text").tolist()) == ([17, 19], ["é", "ééé"])
        assert dataset.column("int8") is dataset.column("int8")
    for ask, message in ((lambda: stored.lengths("int8"), "is a scalar"), (lambda: stored.column("ids"), "one value")):
        with pytest.raises(bm.Error, match=message):
            ask()


@pytest.mark.parametrize("compression", [None, "lz4"])
def test_a_big_endian_stream_has_its_bytes_swapped(tmp_path, compression):
    swapped = np.array([1, 2, 300], ">i4").view("<i4")
    path = writers.arrow(tmp_path / "a", pa.table({"n": swapped}), compression=compression)
    data = bytearray(path.read_bytes())

    def vtable_of(table):
        return table - struct.unpack_from("<i", data, table)[0]

    message = 8 + struct.unpack_from("<I", data, 8)[0]
    header = message + struct.unpack_from("<H", data, vtable_of(message) + 8)[0]
    slots = vtable_of(header + struct.unpack_from("<I", data, header)[0]) + 4
    data[slots : slots + 2] = data[slots + 2 : slots + 4]  # The schema's byte order now reads a field that is not 0.
    path.write_bytes(data)
    assert pa.ipc.open_stream(path).read_all()["n"].to_pylist() == [1, 2, 300]
    assert bm.read(path).column("n").tolist() == [1, 2, 300]


@pytest.mark.parametrize("name", [b"outer", b"inner"])
def test_a_damaged_name_of_a_column_is_refused_with_its_file(tmp_path, name):
    path = writers.arrow(tmp_path / "a.arrow", pa.table({"outer": [{"inner": 1}]}))
    path.write_bytes(path.read_bytes().replace(name, b"\xf1" * 5))
    with pytest.raises(bm.Error, match=r"a\.arrow is damaged: the name of a column is not UTF-8"):
        bm.read(path)
