import os

import numpy as np
import pytest

import batchmill as bm

from support import plain, writers

DOCUMENTS = [[1, 2], [], [3, 4, 127], [5]]


def ids(dataset):
    return [row["input_ids"] for row in plain(dataset)]


@pytest.mark.parametrize(
    ("dtype", "code"), [*((d, None) for d in writers.MEGATRON_CODES), ("uint32", 9), ("uint64", 10), ("float64", 7)]
)
def test_every_dtype_of_megatron_and_fairseq(tmp_path, dtype, code):
    dataset = bm.read(writers.megatron(tmp_path / "a", DOCUMENTS, dtype, code))
    assert (ids(dataset), dataset.schema["input_ids"].dtype) == (DOCUMENTS, dtype)


@pytest.mark.parametrize("stored", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"])
@pytest.mark.parametrize("wanted", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"])
def test_values_change_width_exactly_or_not_at_all(tmp_path, stored, wanted):
    own, other = np.iinfo(stored), np.iinfo(wanted)
    fitting = [max(own.min, other.min), min(own.max, other.max), 0, 1] * 9
    for number, extra in enumerate([0, own.min, own.max]):
        np.save(path := tmp_path / f"{number}.npy", np.array([*fitting, extra, *fitting], stored))
        loader = bm.Loader(bm.read_tokens(path), bm.Fixed(1), int_dtype=wanted)
        if other.min <= extra <= other.max:
            assert plain(loader) == [{"input_ids": [[*fitting, extra, *fitting]]}]
        else:
            with pytest.raises(bm.Error, match=f"{number}.npy: example 0: .*{extra} does not fit in {wanted}"):
                list(loader)


@pytest.mark.parametrize("path", ["a", "a.idx", "a.bin", "a.*", "*.bin", "."])
def test_a_megatron_pair_by_any_of_its_names(tmp_path, path):
    (writers.megatron(tmp_path / "a", DOCUMENTS) / "cache").mkdir(parents=True)
    np.save(tmp_path / "a" / "index.npy", [1])
    assert ids(bm.read(tmp_path / path)) == DOCUMENTS


def test_files_of_different_widths_read_as_the_wider(tmp_path, storage_mode):
    writers.megatron(tmp_path / "a", [[65_535]])
    writers.megatron(tmp_path / "b", [[-70_000, 2]], "int32")
    (batch,) = bm.Loader(bm.read(tmp_path), bm.Fixed(2), shuffle=False)
    assert (plain(batch["input_ids"]), batch["input_ids"].dtype) == ([[65_535, 0], [-70_000, 2]], "int32")


@pytest.mark.parametrize("at", [34 + 4, 34 + 16 + 16], ids=["a length", "a start"])
@pytest.mark.parametrize("is_large", [False, True])
def test_an_index_that_disagrees_with_itself(tmp_path, monkeypatch, cli, at, is_large):
    index = writers.megatron(tmp_path / "a", DOCUMENTS).with_suffix(".idx")
    index.write_bytes(index.read_bytes()[:at] + b"\2" + index.read_bytes()[at + 1 :])
    monkeypatch.setattr("batchmill._storage.tables.HELD_TABLE_BYTES", -1 if is_large else 1 << 30)
    with pytest.raises(bm.Error, match=r"a.idx: example \d: the index is damaged"):
        list(bm.Loader(bm.read(tmp_path), bm.Buckets(9)))
    assert "a.idx: example" in cli("verify", tmp_path, status=1).out


def test_what_is_wrong_with_a_pair_is_named(tmp_path):
    writers.megatron(tmp_path / "a", DOCUMENTS)
    (tmp_path / "b.bin").write_bytes(b"12")
    with pytest.raises(bm.Error, match="b.idx is missing"):
        bm.read(tmp_path)
    (tmp_path / "b.idx").write_bytes(b"TNTIDX\0\0" + bytes(40))
    with pytest.raises(bm.Error, match="older TNTIDX"):
        bm.read(tmp_path / "b")


@pytest.mark.parametrize("dtype", ["uint16", "uint32"])
def test_datatrove_with_masks_and_with_no_metadata(tmp_path, dtype):
    masks = [[token % 2 == 1 for token in document] for document in DOCUMENTS]
    os.unlink(f"{writers.datatrove(tmp_path / 'a.ds', DOCUMENTS, dtype, masks)}.metadata")
    dataset = bm.read(tmp_path)
    assert plain(dataset) == [{"input_ids": d, "loss_mask": m} for d, m in zip(DOCUMENTS, masks, strict=True)]
    assert dataset.schema["input_ids"].dtype == dtype


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [[7, 9, 8, 1, 9, 9, 2, 8]]),
        ({"end": 9}, [[7, 9], [8, 1, 9], [9], [2, 8]]),
        ({"end": 8}, [[7, 9, 8], [1, 9, 9, 2, 8]]),
        ({"begin": 8}, [[7, 9], [8, 1, 9, 9, 2], [8]]),
        ({"begin": 7}, [[7, 9, 8, 1, 9, 9, 2, 8]]),
        ({"end": 9, "begin": 8}, [[7, 9], [8, 1, 9, 9, 2, 8]]),
    ],
)
def test_where_documents_part(tmp_path, monkeypatch, options, expected):
    monkeypatch.setattr("batchmill._formats.tokens._SCANNED_BYTES", 8)
    tokens = [7, 9, 8, 1, 9, 9, 2, 8]
    (tmp_path / "bare.bin").write_bytes(writers.flat([tokens], "u2"))
    (tmp_path / "empty.bin").touch()
    np.save(tmp_path / "real.npy", np.array(tokens, "i4"))
    stated = [
        writers.llmc(tmp_path / "a.bin", tokens),
        writers.llmc(tmp_path / "b.bin", tokens, "u4"),
        tmp_path / "real.npy",
    ]
    assert ids(bm.read_tokens(stated, **options)) == expected * 3
    assert ids(bm.read_tokens([tmp_path / "empty.bin", tmp_path / "bare.bin"], dtype="uint16", **options)) == expected


def test_a_width_is_never_guessed(tmp_path):
    (path := tmp_path / "train.bin").write_bytes(np.arange(300, 901, dtype="u4").tobytes())
    for read, message in [
        (lambda: bm.read(path), "read_tokens"),
        (lambda: bm.read_tokens(path), "does not say how wide"),
        (lambda: bm.read_tokens(path, dtype="int64"), "does not hold int64"),
        (lambda: bm.read_tokens(path, dtype="uint8", end=50256), "no token of it can be end=50256"),
        (lambda: bm.read_tokens(writers.dolma(tmp_path / "a.npy", DOCUMENTS), dtype="u4"), "holds uint16"),
    ]:
        with pytest.raises(bm.Error, match=message):
            read()
    with pytest.warns(UserWarning, match="every second token"):
        bm.read_tokens(path, dtype="uint16")


def test_rows_of_an_array_are_documents_and_objects_are_never_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(6).reshape(2, 3))
    np.save(tmp_path / "b.npy", np.array([{}], object))
    assert ids(bm.read_tokens(tmp_path / "a.npy")) == [[0, 1, 2], [3, 4, 5]]
    with pytest.raises(bm.Error, match="b.npy holds object"):
        bm.read_tokens(tmp_path / "b.npy")
