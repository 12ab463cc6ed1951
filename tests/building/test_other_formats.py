"""Writing Megatron's files and Parquet, and converting between stored formats."""

import contextlib
import itertools
import json
import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import batchmill as bm
from batchmill._building.sink import Sink
from batchmill._formats import committed

from support import DATA, plain

FORMATS = ["megatron", "parquet"]
DOCUMENTS = [[(7 * n + at) % 60_000 + 1 for at in range(n % 11)] for n in range(300)]  # Some are empty.
EXAMPLES = [{"ids": document} for document in DOCUMENTS]
TEXTS = [f"text {n} " * (1 + n % 4) for n in range(200)]
TOKENS = [{"text": [byte + 2 for byte in text.encode()]} for text in TEXTS]


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr("batchmill._columns.examples._BLOCK_ROWS", 64)
    monkeypatch.setattr("batchmill._building.sink.PART_BYTES", 3000)
    monkeypatch.setattr("batchmill._building.arranging.SLICE_BYTES", 4000)
    monkeypatch.setattr("batchmill._building.ranges._TASK_EXAMPLES", 100)
    monkeypatch.setattr("batchmill._formats.megatron_writer._INDEXED_AT_ONCE", 32)
    monkeypatch.setattr("batchmill._formats.parquet_writer._DECODED_AT_ONCE", 900)
    monkeypatch.setattr("batchmill._formats.parquet_writer._GROUP_BYTES", 2000)
    monkeypatch.setattr("batchmill._formats.written._SUMMED_BYTES", 1000)


@pytest.fixture
def text(tmp_path):
    (path := tmp_path / "text.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in TEXTS))
    return path


def manifest(prefix):
    return json.loads((prefix.parent / "_batchmill" / f"{prefix.name}.json").read_text())


def in_any_order(examples):
    return sorted(map(str, plain(examples)))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("shards", [1, 3])
def test_it_reads_back_by_prefix_paths_folder_or_glob(tmp_path, format, shards):
    paths = bm.write(tmp_path / "web", iter(EXAMPLES), format=format, shards=shards)
    assert [len(bm.read(path)) for path in paths] == [300 // shards] * shards
    for name in (tmp_path / "web", paths, tmp_path, tmp_path / "web*"):
        assert plain(bm.read(name)) == EXAMPLES
    shutil.rmtree(tmp_path / "_batchmill")
    assert [list(example.values()) for example in plain(bm.read(tmp_path / "web"))] == [[ids] for ids in DOCUMENTS]


@pytest.mark.parametrize("format", FORMATS)
def test_a_shuffle_through_the_disk_keeps_each_example_and_goes_by_the_seed(tmp_path, format):
    def shuffled(name, examples, **options):
        return plain(bm.read(bm.write(tmp_path / name, examples, format=format, shuffle=True, **options)))

    first = shuffled("a", EXAMPLES, shards=3)
    assert in_any_order(first) == in_any_order(EXAMPLES)
    assert first != EXAMPLES
    assert shuffled("b", bm.from_arrays({"ids": DOCUMENTS}), shards=2, workers=2) == first
    assert shuffled("c", EXAMPLES, seed=1) != first


def test_the_index_is_as_megatron_documents_it(tmp_path):
    bm.write(tmp_path / "web", [{"ids": [1, 2]}, {"ids": []}, {"ids": [3, 4, 5]}], format="megatron")
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, 3, 4)
    assert (tmp_path / "web.idx").read_bytes() == header + struct.pack("<3i3q4q", 2, 0, 3, 0, 4, 4, 0, 1, 2, 3)
    assert (tmp_path / "web.bin").read_bytes() == struct.pack("<5H", 1, 2, 3, 4, 5)


@pytest.mark.parametrize(("largest", "dtype"), [(65_498, "uint16"), (65_499, "int32"), (2**31 - 1, "int32")])
def test_one_late_id_decides_the_dtype_of_every_shard(tmp_path, largest, dtype):
    examples = [*EXAMPLES, {"ids": [largest]}]
    paths = bm.write(tmp_path / "web", examples, format="megatron", shards=2)
    assert [bm.read(path).schema["ids"].dtype for path in paths] == [dtype] * 2
    assert plain(bm.read(paths)) == examples


@pytest.mark.parametrize(("vocabulary", "dtype"), [(65_499, "uint16"), (65_500, "int32")])
def test_with_a_tokenizer_its_vocabulary_decides(tmp_path, cli, text, vocabulary, dtype):
    from tokenizers import Tokenizer, models

    Tokenizer(models.WordLevel({str(n): n for n in range(vocabulary)}, "5")).save(str(tmp_path / "tokenizer.json"))
    cli("convert", text, "--tokenizer", tmp_path / "tokenizer.json", "--to", "megatron", "--out", tmp_path / "web")
    assert np.fromfile(tmp_path / "web.bin", dtype).tolist() == [5] * len(TEXTS)


@pytest.mark.parametrize(
    ("examples", "options", "message"),
    [
        ([*EXAMPLES, {"ids": [1, -100]}], {}, "example 300: feature 'ids': .* not -100. .*--to parquet"),
        ([*EXAMPLES, {"ids": [2**31]}], {}, "example 300: feature 'ids': .* not 2147483648"),
        ([{"ids": np.uint64([2**64 - 1])}], {}, "not 18446744073709551615"),
        ([{"ids": [1], "loss_mask": [True]}], {}, "one feature, but there are 2: ids.* loss_mask.*--column"),
        ([{"ids": [1.0]}], {}, "sequences of ids, but 'ids' is .*float"),
        ([{"ids": [True]}], {}, "sequences of ids"),
        ([{"ids": 1}], {}, "sequences of ids"),
        ([{"ids": [[1, 2]]}], {}, "sequences of ids"),
        ([{"ids": "words"}], {}, "Tokenise it with --tokenizer"),
        ([{"ids": [1]}], {"shards": 2}, "no tokens.* fewer shards"),
        ([], {}, "no tokens"),
        (EXAMPLES, {"compression": "gzip"}, "cannot be compressed"),
        (EXAMPLES, {"format": "parquet", "compression": "zlib"}, "zstd"),
        (EXAMPLES, {"format": "arrow"}, "megatron"),
    ],
)
def test_what_a_format_cannot_hold_is_refused_with_the_way_out(tmp_path, examples, options, message):
    with pytest.raises(bm.Error, match=message):
        bm.write(tmp_path / "web", examples, **{"format": "megatron", **options})
    assert not list(tmp_path.glob("web*"))


def test_a_complex_number_is_a_pair_in_parquet(tmp_path):
    (path,) = bm.write(tmp_path / "web", [{"phase": 1 + 2j}, {"phase": 3j}], format="parquet")
    assert pq.read_table(path)["phase"].to_pylist() == [[1, 2], [0, 3]]
    assert [example["phase"] for example in bm.read(path)] == [1 + 2j, 3j]


def test_pyarrow_reads_plain_columns(tmp_path):
    examples = [
        {"ids": np.int32(ids), "text": f"é{n}", "score": n / 2, "frames": np.full((n % 3, 2), n, np.float32)}
        for n, ids in enumerate(DOCUMENTS)
    ]
    (path,) = bm.write(tmp_path / "web", examples, format="parquet", compression="gzip")
    table = pq.read_table(path, page_checksum_verification=True)
    assert table.to_pylist() == plain(examples)
    assert table.schema.types == [pa.list_(pa.int32()), pa.string(), pa.float64(), pa.list_(pa.list_(pa.float32(), 2))]
    assert pq.read_metadata(path).num_row_groups > 2
    assert pq.read_metadata(path).row_group(0).column(0).compression == "GZIP"


@pytest.mark.parametrize("format", FORMATS)
def test_a_row_goes_to_the_same_split_in_every_format(tmp_path, cli, text, format):
    options = ["--tokenizer", "bytes", "--split", "held_out=0.2", "--shards", 2, "--shuffle"]
    cli("convert", text, *options, "--out", tmp_path / "records")
    assert not cli("convert", text, *options, "--to", format, "--out", tmp_path / "web").err
    for split in ("held_out", "train"):
        data = bm.read(tmp_path / "web", split=split) if format == "parquet" else bm.read(tmp_path / f"web-{split}")
        assert in_any_order(data) == in_any_order(bm.read(tmp_path / f"records-{split}"))
        assert len(data) > 20


def test_each_stored_format_becomes_each_other_and_keeps_its_tokenizer(tmp_path, cli, text):
    cli("convert", text, "--tokenizer", "bytes", "--out", tmp_path / "step0")
    recorded = manifest(tmp_path / "step0")["metadata"]["tokenizer"]
    for step, format in enumerate(["megatron", "parquet", "tfrecord", "parquet", "megatron", "tfrecord"], 1):
        prefix = tmp_path / f"step{step}"
        output = cli("convert", tmp_path / f"step{step - 1}", "--to", format, "--shards", 1 + step % 2, "--out", prefix)
        assert not output.err
        assert plain(bm.read(prefix)) == TOKENS
        assert manifest(prefix)["metadata"]["tokenizer"] == recorded
        assert manifest(prefix)["version"] == (1 if format == "tfrecord" else 2)
        assert "bytes" in str(json.loads(cli("inspect", prefix, "--json").out)["metadata"]["tokenizer"])


@pytest.mark.parametrize("format", FORMATS)
def test_a_dataset_is_not_converted_onto_itself(tmp_path, cli, format):
    bm.write(tmp_path / "web", EXAMPLES, format=format)
    assert (
        "replace the input" in cli("convert", tmp_path / "web", "--out", tmp_path / "web", "--overwrite", status=1).err
    )


def test_another_format_is_replaced_only_if_asked_and_other_people_s_files_never(tmp_path):
    bm.write(tmp_path / "web", EXAMPLES, format="megatron")
    with pytest.raises(bm.Error, match="web.bin exists"):
        bm.write(tmp_path / "web", EXAMPLES, format="parquet")
    shutil.rmtree(tmp_path / "_batchmill")
    bm.write(tmp_path / "web", EXAMPLES[:5], overwrite=True)
    assert plain(bm.read(tmp_path / "web-00000-of-00001")) == EXAMPLES[:5]
    assert len(bm.read(tmp_path / "web.idx")) == 300


@pytest.mark.parametrize(
    ("format", "ending", "at"), [("megatron", ".bin", 701), ("megatron", ".idx", -9), ("parquet", ".parquet", None)]
)
def test_verify_sees_a_flipped_bit_that_reading_does_not(tmp_path, cli, format, ending, at):
    bm.write(tmp_path / "web", EXAMPLES, format=format, shards=2)
    path = tmp_path / f"web-00001-of-00002{ending}"
    data = bytearray(path.read_bytes())
    assert manifest(tmp_path / "web")["digests"][path.name] == {"size": len(data), "crc32": zlib.crc32(data)}
    assert "flipped" not in cli("verify", tmp_path / "web").out
    data[at or data.index(b"parquet-cpp")] ^= 1
    path.write_bytes(data)
    assert len(bm.read(tmp_path / "web")) == 300
    verdict = json.loads(cli("verify", tmp_path / "web", "--json", status=1).out)
    assert [fault["file"] for fault in verdict["faults"]] == [str(path)]
    assert verdict["records"] == 150


@pytest.mark.parametrize("format", FORMATS)
def test_a_missing_or_exchanged_shard_is_an_error(tmp_path, format):
    bm.write(tmp_path / "web", EXAMPLES, format=format, shards=2)
    bm.write(tmp_path / "other" / "web", EXAMPLES[:40], format=format, shards=2)
    for path in tmp_path.glob("web-00001*"):
        path.unlink()
    with pytest.raises(bm.Error, match="1 of 2 shards are missing"):
        bm.read(tmp_path / "web")
    for path in tmp_path.glob("other/web-00001*"):
        shutil.copy(path, tmp_path)
    with pytest.raises(bm.Error, match="web-00001-of-00002.* is not as it was written"):
        bm.read(tmp_path / "web")


def test_new_files_are_not_read_by_the_manifest_of_the_old(tmp_path, monkeypatch):
    bm.write(tmp_path / "web", EXAMPLES, format="megatron", shards=2)
    files_at = committed.files_at

    def replaced_just_before(prefix, formats):
        others = [{"others": ids[::-1]} for ids in DOCUMENTS]  # The files keep their sizes.
        bm.write(prefix, others, format="megatron", shards=2, overwrite=True)
        return files_at(prefix, formats)

    monkeypatch.setattr(committed, "files_at", replaced_just_before)
    with pytest.raises(bm.Error, match="was rewritten while it was being opened"):
        bm.read(tmp_path / "web")


@pytest.mark.parametrize("format", FORMATS)
def test_a_stopped_build_resumes_with_the_unfinished_tasks(tmp_path, monkeypatch, format):
    finish = Sink.finish
    tasks = itertools.count()

    def stopping(sink):
        if next(tasks) == 2:
            raise KeyboardInterrupt
        return finish(sink)

    monkeypatch.setattr(Sink, "finish", stopping)
    data = bm.from_arrays({"ids": DOCUMENTS})
    for expectation in (pytest.raises(KeyboardInterrupt), contextlib.nullcontext()):
        with expectation:
            bm.write(tmp_path / "web", data, format=format, shards=2, workers=1)
    assert next(tasks) == 4  # three tasks, and the stopped one again
    assert plain(bm.read(tmp_path / "web")) == EXAMPLES


@pytest.mark.parametrize("format", FORMATS)
def test_an_object_store(tmp_path, cli, format):
    url = f"memory://{tmp_path.name}/web"
    bm.write(url, EXAMPLES, format=format, shards=2, shuffle=True)
    assert in_any_order(bm.read(url)) == in_any_order(EXAMPLES)
    assert "300 sound records" in cli("verify", url).out


@pytest.mark.network
@pytest.mark.filterwarnings("ignore")
def test_one_format_replaces_another_on_s3(s3, cli):
    for format, count in zip(FORMATS, (300, 100), strict=True):
        bm.write(f"{s3.url}/web", EXAMPLES[:count], format=format, shards=2, overwrite=True)
        assert plain(bm.read(f"{s3.url}/web")) == EXAMPLES[:count]
        assert f"{count} sound records" in cli("verify", s3.url).out


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_a_dask_cluster_writes_the_same_files(tmp_path, cli, text):
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster:
        for format in FORMATS:
            prefix = tmp_path / format
            options = ["--tokenizer", "bytes", "--to", format, "--shards", 3]
            cli("convert", text, *options, "--out", prefix, "--scheduler", cluster.scheduler_address)
            assert plain(bm.read(prefix)) == TOKENS


@pytest.mark.parametrize("format", FORMATS)
def test_manifest_2_as_it_was_first_written(cli, format):
    prefix = DATA / "v3" / "written" / format
    assert plain(bm.read(prefix)) == TOKENS[:5]
    assert json.loads(cli("inspect", prefix, "--json").out)["metadata"]["tokenizer"] == "bytes"
    assert "digests" in json.loads(cli("verify", prefix, "--json").out)["checked"]


def test_manifest_2_as_it_stands_while_one_format_replaces_another():
    assert plain(bm.read(DATA / "v3" / "committing" / "web")) == TOKENS[:5]


@pytest.mark.frameworks
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("largest", [60_000, 128_000])
def test_megatron_core_reads_the_files_and_would_write_the_same(tmp_path, largest):
    import torch
    from megatron.core.datasets.indexed_dataset import DType, IndexedDataset, IndexedDatasetBuilder

    documents = [*DOCUMENTS, [largest]]
    examples = [{"ids": ids} for ids in documents]
    shards = map(IndexedDataset, bm.write(tmp_path / "sharded", examples, format="megatron", shards=3))
    assert [shard[n].tolist() for shard in shards for n in range(len(shard))] == documents

    bm.write(tmp_path / "ours", examples, format="megatron")
    builder = IndexedDatasetBuilder(f"{tmp_path}/theirs.bin", DType.optimal_dtype(largest + 1))
    for ids in documents:
        builder.add_document(torch.tensor(ids), [len(ids)])
    builder.finalize(f"{tmp_path}/theirs.idx")
    for ending in (".bin", ".idx"):
        assert Path(f"{tmp_path}/ours{ending}").read_bytes() == Path(f"{tmp_path}/theirs{ending}").read_bytes()


@pytest.mark.frameworks
@pytest.mark.filterwarnings("ignore")
def test_load_dataset_finds_the_splits(tmp_path, cli, text):
    import datasets

    def loaded(folder):
        splits = datasets.load_dataset(str(folder), cache_dir=str(tmp_path / "cache"))
        return {name: split.to_list() for name, split in splits.items()}

    options = ["--tokenizer", "bytes", "--to", "parquet", "--shards", 2]
    cli("convert", text, *options, "--split", "held_out=0.2", "--out", tmp_path / "web")
    expected = {name: plain(bm.read(tmp_path / "web", split=name)) for name in ("held_out", "train")}
    assert loaded(tmp_path / "web") == expected
    assert in_any_order(expected["held_out"] + expected["train"]) == in_any_order(TOKENS)

    bm.write(tmp_path / "apart" / "train", EXAMPLES[:200], format="parquet")
    bm.write(tmp_path / "apart" / "test", EXAMPLES[200:], format="parquet")
    assert loaded(tmp_path / "apart") == {"train": EXAMPLES[:200], "test": EXAMPLES[200:]}
