import gzip
import os
import pickle
import shutil
import zlib

import numpy as np
import pytest

import batchmill as bm
from batchmill._formats.tfrecord import shard

from support import plain, protos


def numbers(path, values):
    return protos.write(path, [protos.example(x=[value]) for value in values])


def xs(dataset):
    return [int(example["x"].item()) for example in dataset]


@pytest.fixture
def scans(monkeypatch):
    """The files that were read to build an index."""
    scanned, scan = [], shard.Shard.scan
    monkeypatch.setattr(shard.Shard, "scan", lambda self, *a: scanned.append(self.file.name) or scan(self, *a))
    return scanned


def test_a_path_may_be_a_file_folder_glob_prefix_or_list(tmp_path):
    paths = bm.write(tmp_path / "train", ({"x": i} for i in range(7)), shards=3)
    (tmp_path / "README.md").write_text("about")
    for spelling in (tmp_path, tmp_path / "train", f"{tmp_path}/train-*", f"file://{tmp_path}/tr*", paths + paths):
        assert xs(bm.read(spelling)) == list(range(7))
    assert xs(bm.read(paths[1])) == [3, 4]
    with pytest.raises(bm.Error, match=r"No files match .*/dev-\*"):
        bm.read(tmp_path / "dev-*")


def test_files_are_in_numeric_order_and_may_have_odd_names(tmp_path):
    (folder := tmp_path / "run [1]").mkdir()
    for number in (10, 2, 1):
        numbers(folder / f"part-{number}", [number])
    assert xs(bm.read(folder)) == [1, 2, 10]
    assert xs(bm.read(folder / "part-2")) == [2]


def test_a_missing_shard_is_a_warning(tmp_path):
    os.remove(bm.write(tmp_path / "a", ({"x": i} for i in range(3)), shards=3)[1])
    with pytest.warns(UserWarning, match="1 of 3 shards are missing, the first being .*a-00001-of-00003"):
        assert xs(bm.read(tmp_path / "a-*")) == [0, 2]


def test_our_own_index_is_used_even_in_a_copy(tmp_path, scans):
    bm.write(tmp_path / "a" / "data", ({"x": i} for i in range(5)), shards=2, compression="gzip")
    shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=shutil.copy)
    assert xs(bm.read(tmp_path / "b")) == list(range(5))
    assert scans == []


def test_another_program_s_file_is_indexed_once_into_the_cache_and_again_when_it_changes(tmp_path, scans):
    path = numbers(tmp_path / "theirs", [1, 2, 3])
    assert xs(bm.read(path)) == xs(bm.read(path)) == [1, 2, 3]
    assert (scans, os.listdir(tmp_path)) == (["theirs"], ["theirs"])
    numbers(path, [4, 5, 6])
    assert xs(bm.read(path)) == [4, 5, 6]


def test_our_own_shard_is_indexed_again_when_it_changes(tmp_path):
    (path,) = bm.write(tmp_path / "data", [{"x": 1}, {"x": 2}])
    numbers(path, [7, 8000])
    assert xs(bm.read(path)) == [7, 8000]


def test_a_shard_cut_between_records_is_an_error(tmp_path):
    (path,) = bm.write(tmp_path / "data", [{"x": 1}, {"x": 2}])
    os.truncate(path, 30)
    with pytest.raises(bm.Error, match=r"record 1 \(byte 30\): the file is truncated; .* written with 2"):
        bm.read(path)


def test_a_stale_index_never_gives_a_wrong_value(tmp_path, storage_mode):
    path = numbers(tmp_path / "data", [1, 2, 3])
    dataset = bm.read(path)
    numbers(path, [1, 9, 3])
    with pytest.raises(bm.Error, match=r"record 1 \(byte 30\): the file has changed since it was indexed"):
        list(bm.Loader(dataset, bm.Fixed(3)))


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
def test_a_compressed_file_cut_at_any_byte_is_never_read_as_complete(tmp_path, compress):
    data = compress(protos.framed([protos.example(x=[i]) for i in range(8)]))
    for size in range(1, len(data)):
        (tmp_path / "cut").write_bytes(data[:size])
        with pytest.raises(bm.Error, match="truncated"):
            bm.read(tmp_path / "cut")


def test_large_compressed_files_with_many_members(tmp_path, storage_mode):
    rng = np.random.default_rng(0)
    rows = [rng.integers(0, 1 << 40, size).tolist() for size in (5, 300_000, 0, 70_000, 9)]
    data = protos.framed([protos.example(x=row) for row in rows])
    (tmp_path / "data").write_bytes(b"".join(gzip.compress(data[i : i + 4099], 1) for i in range(0, len(data), 4099)))
    batches = bm.Loader(bm.read(tmp_path / "data"), bm.Fixed(1), shuffle=False)
    assert [batch["x"][0].tolist() for batch in batches] == rows


def test_features_give_shapes_dtypes_and_defaults(tmp_path):
    raw = np.arange(6, dtype="<f2")
    records = [
        protos.example(raw=[raw.tobytes()], grid=[1, 2, 3, 4], label=[5], name=["é".encode()], score=[0.5]),
        protos.example(raw=[raw[:3].tobytes()], grid=[5, 6, 7, 8], score=[1.5]),
    ]
    features = {
        "raw": bm.Feature("float16", (None, 3), raw=True),
        "grid": bm.Feature(np.float32, (2, 2)),
        "label": bm.Feature("int8", (), default=-1),
        "name": bm.Feature("str", (), default="?"),
        "new": bm.Feature("int64", (2,), default=[8, 9]),
    }
    dataset = bm.read(protos.write(tmp_path / "data", records), features=features, columns=list(features))
    assert plain(dataset) == [
        {"raw": [[0, 1, 2], [3, 4, 5]], "grid": [[1, 2], [3, 4]], "label": 5, "name": "é", "new": [8, 9]},
        {"raw": [[0, 1, 2]], "grid": [[5, 6], [7, 8]], "label": -1, "name": "?", "new": [8, 9]},
    ]
    assert [dataset[-1][name].dtype for name in ("raw", "grid", "label")] == ["float16", "float32", "int8"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["input"]}, "Unknown column 'input'. Did you mean 'inputs'"),
        ({"features": {"input": bm.Feature("int32")}}, "Unknown feature 'input'"),
        ({"features": {"inputs": "int32"}}, "features= must map names to batchmill.Feature"),
        ({"features": {"inputs": bm.Feature("int32", (2,))}}, r"record 1 \(byte \d+\): feature 'inputs' has 3 values"),
        ({"features": {"inputs": bm.Feature("bytes")}}, "'inputs' holds int64 values"),
        ({"features": {"blob": bm.Feature("int32")}}, "need raw=True"),
        ({"features": {"blob": bm.Feature("int16", raw=True)}}, "'blob' has 3 bytes"),
        ({"features": {"blob": bm.Feature("bytes", ())}}, "record 1 .* Give it a default"),
        ({"features": {"blob": bm.Feature("str")}}, "record 0 .*'blob': the text is not UTF-8"),
    ],
)
def test_wrong_options_name_the_feature(tmp_path, options, message):
    records = [protos.example(inputs=[1, 2], blob=[b"\xff\xfe\xfd"]), protos.example(inputs=[1, 2, 3])]
    with pytest.raises(bm.Error, match=message):
        list(bm.read(protos.write(tmp_path / "data", records), **options))


def test_a_change_of_kind_between_files_matters_only_if_the_feature_is_read(tmp_path):
    protos.write(tmp_path / "a", [protos.example(x=[1], y=[1])])
    protos.write(tmp_path / "b", [protos.example(x=[2], y=[]), protos.example(x=[3], y=[b"one"])])
    with pytest.raises(bm.Error, match=r"/b: record 1 \(byte \d+\): feature 'y' is bytes here, but int64"):
        bm.read(tmp_path)
    assert xs(bm.read(tmp_path, columns=["x"])) == [1, 2, 3]


def test_records_as_messages(tmp_path):
    messages = [protos.example(x=[i]) for i in range(3)]
    assert bm.write_records(tmp_path / "r", messages, compression="GZIP") == 3
    assert list(bm.read_records(tmp_path / "r", proto=protos.Example)) == messages
    with pytest.raises(bm.Error, match="exists"):
        bm.write_records(tmp_path / "r", [])
    with pytest.raises(bm.Error, match="Record 1 is 'text', not bytes"):
        bm.write_records(tmp_path / "r", [b"", "text"], overwrite=True)
    assert (os.listdir(tmp_path), len(bm.read(tmp_path / "r"))) == (["r"], 3)
    with pytest.raises(bm.Error, match=r"record 1 \(byte 16\): not a Example"):
        list(bm.read_records(protos.write(tmp_path / "s", [b"", b"\xff"]), proto=protos.Example))


def test_an_open_dataset_can_be_sent_to_another_process(tmp_path, storage_mode):
    dataset = bm.read(numbers(tmp_path / "data", [1, 2]))
    list(bm.Loader(dataset, bm.Fixed(1)))
    copy = pickle.loads(pickle.dumps(dataset))
    del dataset
    assert xs(copy) == [1, 2]


def test_a_shard_cut_between_records_is_noticed_by_every_reader_and_its_loss_is_counted(tmp_path, cli):
    (path,) = bm.write(tmp_path / "data", [{"x": 1}] * 10)
    os.truncate(path, os.path.getsize(path) // 10 * 7)
    for read in (bm.read, lambda path: list(bm.read_records(path))):
        with pytest.raises(bm.Error, match="record 7 .* it was written with 10 records"):
            read(path)
    assert "written with 10" in cli("index", path, status=1).err
    for cut in (0, 5):
        os.truncate(path, os.path.getsize(path) - cut)
        with pytest.warns(UserWarning, match="Skipped 1 damaged"):
            salvaged = bm.read(path, on_corrupt="skip")
        assert bm.Loader(salvaged, bm.Fixed(1)).stats()["damaged_records"] == 10 - len(salvaged) == 3 + (cut > 0)
