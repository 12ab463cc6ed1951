import gzip
import os
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import batchmill as bm

from support import plain, protos


def numbered(count):
    return ({"x": i, "filler": [i] * (i % 9)} for i in range(count))


def xs(paths):
    return [int(example["x"]) for example in bm.read(paths)]


@pytest.fixture
def small_pieces(monkeypatch):
    """Makes a few hundred records take the path of a few hundred gigabytes."""
    monkeypatch.setattr("batchmill._columns.examples._BLOCK_ROWS", 16)
    monkeypatch.setattr("batchmill._building.sink.PART_BYTES", 1500)
    monkeypatch.setattr("batchmill._building.arranging.SLICE_BYTES", 4000)


@pytest.mark.parametrize(
    ("format", "compression"), [("tfrecord", None), ("tfrecord", "gzip"), ("tfrecord", "zlib"), ("parquet", None)]
)
def test_values_come_back_as_they_went_in(tmp_path, format, compression, storage_mode):
    rng = np.random.default_rng(0)
    dtypes = [
        "bool",
        "int8",
        "uint16",
        "int32",
        "uint64",
        "float16",
        "float32",
        "float64",
        "complex64",
        "datetime64[s]",
        "datetime64[D]",
        "datetime64[h]",
        "timedelta64[s]",
    ]

    def example(i):
        arrays = {dtype: (rng.random((i % 3, 2, 3)) * 100).astype(int).astype(dtype) for dtype in dtypes}
        scalars = {"third": i / 3, "flag": i == 1, "text": f"音 {i}\0", "blob": b"\0" * i, "half": np.float16(i)}
        scalars |= {"hour": np.datetime64(i, "h"), "never": np.datetime64("NaT", "s")}
        return {**arrays, **scalars, "huge": np.uint64([2**64 - 1 - i]), "words": ["a", "é"] * i, "nested": [[i, 1]]}

    examples = [example(i) for i in range(7)]
    bm.write(tmp_path / "data", examples, format=format, shards=2, compression=compression)
    dataset = bm.read(tmp_path / "data")
    list(bm.Loader(dataset, bm.Fixed(7)))
    assert plain(dataset) == plain(examples)
    for name in (*dtypes, "third", "flag", "half", "huge"):
        assert (dataset[3][name].dtype, dataset[3][name].shape) == (
            np.asarray(examples[3][name]).dtype,
            np.shape(examples[3][name]),
        )
    assert dataset.schema["nested"] == bm.Feature("int64", (1, 2))
    assert plain(bm.read(bm.write(tmp_path / "copy", dataset, shards=3))) == plain(examples)


def test_shards_are_even_in_order_and_alone_under_their_name(tmp_path, small_pieces):
    paths = bm.write(tmp_path / "train", numbered(503), shards=4, compression="gzip")
    assert (
        sorted(map(str, tmp_path.glob("train*"))) == paths == [f"{tmp_path}/train-0000{i}-of-00004" for i in range(4)]
    )
    assert [len(list(protos.payloads(gzip.decompress(Path(p).read_bytes())))) for p in paths] == [126, 126, 126, 125]
    assert xs(paths) == list(range(503))


@pytest.mark.parametrize("count", [0, 2])
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("format", ["tfrecord", "parquet"])
def test_fewer_examples_than_shards(tmp_path, count, shuffle, format):
    paths = bm.write(tmp_path / "data", numbered(count), format=format, shards=3, shuffle=shuffle)
    assert sorted(xs(paths)) == sorted(xs(bm.write(tmp_path / "copy", bm.read(paths), shards=4))) == list(range(count))


def test_a_shuffle_through_the_disk_is_uniform_and_the_same_from_any_source(tmp_path, small_pieces):
    order = xs(bm.write(tmp_path / "a", numbered(2000), shards=7, shuffle=True, seed=1))
    assert sorted(order) == list(range(2000))
    cells = Counter((position // 400, value // 400) for position, value in enumerate(order))
    assert sum((count - 80) ** 2 / 80 for count in cells.values()) < 40  # chi-squared, 16 degrees: p = 0.001
    assert 940 < np.count_nonzero(np.diff(order) > 0) < 1060
    source = bm.read(bm.write(tmp_path / "plain", numbered(2000)))
    assert xs(bm.write(tmp_path / "b", source, shards=3, shuffle=True, seed=1, workers=2)) == order
    assert xs(bm.write(tmp_path / "c", source, shuffle=True, seed=2)) != order


def test_nothing_is_overwritten_unless_asked_and_then_nothing_old_remains(tmp_path):
    bm.write(tmp_path / "data", numbered(4), shards=2)
    with pytest.raises(bm.Error, match="data-00000-of-00002 exists. Pass overwrite=True"):
        bm.write(tmp_path / "data", numbered(3), shards=3)
    bm.write(tmp_path / "data", bm.read(tmp_path / "data")[::-1], shards=3, overwrite=True)
    assert xs(tmp_path / "data-*") == [3, 2, 1, 0]


def test_a_failed_write_leaves_the_old_dataset_and_no_litter(tmp_path, small_pieces):
    def failing():
        yield from numbered(100)
        raise KeyError("upstream")

    bm.write(tmp_path / "data", numbered(3))
    before = [names for _, _, names in os.walk(tmp_path) if names]
    with pytest.raises(KeyError, match="upstream"):
        bm.write(tmp_path / "data", failing(), shards=2, overwrite=True)
    assert [names for _, _, names in os.walk(tmp_path) if names] == before
    assert xs(tmp_path / "data") == [0, 1, 2]


def test_a_generator_may_reuse_its_buffers(tmp_path):
    def reusing():
        example = {"array": np.zeros(1, int), "list": [[0]]}
        for i in range(3):
            example["array"][0] = example["list"][0][0] = i
            yield example

    assert plain(bm.read(bm.write(tmp_path / "data", reusing()))) == [{"array": [i], "list": [[i]]} for i in range(3)]


@pytest.mark.parametrize("format", ["tfrecord", "parquet"])
def test_types_settle_across_blocks(tmp_path, small_pieces, format):
    examples = [{"late": [], "number": 0.5, "wider": np.int8(1)}] * 20
    examples += [{"late": ["word"], "number": 2, "wider": np.int32(70_000)}] * 30
    assert plain(bm.read(bm.write(tmp_path / "data", examples, format=format, shards=2))) == plain(examples)


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        ({"x": [1], "y": 2}, "example 40 has the key 'y'"),
        ({}, "example 40: expected a dict"),
        ([1], "example 40: expected a dict"),
        ({"x": None}, "example 40: feature 'x': found None"),
        ({"x": [1, None]}, "example 40: feature 'x'"),
        ({"x": 1}, "example 40: feature 'x': .*scalars and arrays"),
        ({"x": ["a"]}, "example 40: feature 'x'"),
        ({"x": [[1], [2, 3]]}, "example 40: feature 'x'"),
        ({"x": np.ones((2, 2), int)}, "example 40: feature 'x'"),
        ({"x": [2**64]}, "example 40: feature 'x'"),
        ({"x": [0.5]}, "example 40: feature 'x': .*Declare it with features="),
    ],
)
def test_an_example_that_does_not_fit_is_named(tmp_path, small_pieces, odd, message):
    with pytest.raises(bm.Error, match=message):
        bm.write(tmp_path / "data", [{"x": [1, 2]}] * 40 + [odd, {"x": [3]}])
    assert not list(tmp_path.glob("data*"))


def test_declared_features_convert_with_a_check(tmp_path):
    features = {"x": bm.Feature("uint8", (None, 2), raw=True), "w": bm.Feature("float32", (), default=1)}
    paths = bm.write(tmp_path / "a", [{"x": [1, 2, 3, 4]}, {"x": [5, 6], "w": 0.5}], features=features)
    assert protos.parsed(*paths) == [{"x": [b"\1\2\3\4"], "w": [1.0]}, {"x": [b"\5\6"], "w": [0.5]}]
    with pytest.raises(bm.Error, match="example 1: feature 'x': 256 does not fit in uint8"):
        bm.write(tmp_path / "b", [{"x": [1, 2]}, {"x": [3, 256]}], features=features)
