import datetime
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import batchmill as bm

from support import plain, reference

FEEDING = reference("feeding")


def whole(data, **options):
    dataset = bm.from_arrays(data)
    (batch,) = bm.Loader(dataset, bm.Fixed(len(dataset)), shuffle=False, **options)
    return batch


def test_repeating_gives_the_sequences_of_tensorflow_s_feeders():
    cases = [case for case in FEEDING["sequences"] if case["start"] == 0]
    assert len(cases) == 45
    for case in cases:
        rows = np.arange(case["length"])
        for data in (rows, {"x": rows, "y": rows}, pd.DataFrame({"x": rows})):
            dataset = bm.from_arrays(data).repeat(200 if case["num_epochs"] is None else case["num_epochs"])
            batches = [
                b["x"].tolist() for b in bm.Loader(dataset, bm.Fixed(case["batch_size"]), shuffle=False, threads=0)
            ]
            assert (batches if case["exhausted"] else batches[: len(case["batches"])]) == case["batches"]


def test_a_data_frame_s_labels_reach_the_batch():
    case = FEEDING["pandas_example"]
    frame = pd.DataFrame({"a": case["a"], "b": case["b"]}, case["index"])
    assert plain(bm.Loader(bm.from_arrays(frame.rename_axis("index")), bm.Fixed(2), shuffle=False)) == case["batches"]
    assert plain(whole(frame)["index_label"]) == case["index"]
    dated = pd.DataFrame({0: [1]}, pd.MultiIndex.from_tuples([(pd.Timestamp("2020-01-02"), "u")], names=["day", None]))
    assert whole(dated) == {"0": 1, "day": np.datetime64("2020-01-02"), "index_label_1": "u"}


COLUMNS = {
    "count": [1, None, 3],
    "flag": [True, None, False],
    "text": ["é", None, ""],
    "kind": ["b", None, "a"],
    "time": [datetime.datetime(2020, 1, 2, 3), None, datetime.datetime(1969, 1, 1)],
    "ids": [[1, 2], [], [3]],
    "grid": [[[1.0, 2.0]], [[3.0, 4.0], [5.0, 6.0]], []],
}
TABLES = {
    "mapping": lambda: COLUMNS,
    "pandas": lambda: pd.DataFrame(COLUMNS).astype({"count": "Int8", "flag": "boolean", "kind": "category"}),
    "pandas objects": lambda: pd.DataFrame(COLUMNS, dtype=object).astype({"time": "datetime64[us, UTC]"}),
    "pandas on arrow": lambda: pa.table(COLUMNS).to_pandas(types_mapper=pd.ArrowDtype),
    "arrow": lambda: pa.table(COLUMNS | {"kind": pa.array(COLUMNS["kind"]).dictionary_encode()}),
    "arrow chunks": lambda: pa.concat_tables([pa.table(COLUMNS).slice(0, 1), pa.table(COLUMNS).slice(1)]),
    "arrow slice": lambda: pa.table({name: values[::-1] + values for name, values in COLUMNS.items()}).slice(3),
    "polars": lambda: pl.DataFrame(COLUMNS).cast({"kind": pl.Categorical}),
}


@pytest.mark.parametrize("make", TABLES.values(), ids=TABLES)
def test_every_kind_of_table_gives_the_same_batch_and_no_gap_becomes_a_number(make):
    batch = whole(make(), pad={"ids": -1})
    np.testing.assert_array_equal(batch["count"], [1, np.nan, 3])
    np.testing.assert_array_equal(batch["flag"], [1, np.nan, 0])
    for name in ("text", "kind", "time"):
        assert plain(batch[name]) == COLUMNS[name]
    assert plain(batch["ids"]) == [[1, 2], [-1, -1], [3, -1]]
    assert plain(batch["grid"]) == [[[1, 2], [0, 0]], [[3, 4], [5, 6]], [[0, 0], [0, 0]]]


def test_other_layouts():
    grid = np.arange(12).reshape(2, 3, 2)
    for data in (grid, np.asfortranarray(grid), grid.astype(">i2"), grid.tolist(), list(grid), grid.astype(object)):
        assert plain(whole(data)) == {"x": grid.tolist()}
    assert plain(whole(np.array([(1, "ab")], [("n", "i1"), ("s", "U2")]))) == {"n": [1], "s": ["ab"]}
    assert plain(whole(pa.table({"s": [{"a": 1, "b": {"c": [2]}}]}))) == {"s.a": [1], "s.b.c": [[2]]}
    assert plain(whole(pd.Series(pd.Categorical([30, 10]), name="n"))["n"]) == [30, 10]
    np.testing.assert_array_equal(whole(np.ma.masked_equal([1, 2], 2))["x"], [1, np.nan])
    assert list(bm.Loader(bm.from_arrays(pd.DataFrame({"x": []})), bm.Buckets(8))) == []


def test_large_columns_are_not_copied(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(4_000_000.0).reshape(-1, 100))
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    lists = pa.table({"x": pa.ListArray.from_arrays(np.arange(0, mapped.size + 1, 100, "i4"), mapped.ravel())})
    frame, before = (
        pd.DataFrame({"x": mapped.ravel()}, pd.Index(mapped.ravel(), copy=False)),
        pa.total_allocated_bytes(),
    )
    tracemalloc.start()
    datasets = [bm.from_arrays(data) for data in (mapped, lists, frame)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak + pa.total_allocated_bytes() - before < mapped.nbytes / 10
    assert [np.max(dataset[-1]["x"]) for dataset in datasets] == [3_999_999] * 3


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"a": [1, 2], "b": [1]}, "'a' has 2, 'b' has 1"),
        ({"a": 5}, "column 'a': expected an array"),
        ({"a": [1, None, "x"]}, "row 2: column 'a'"),
        ({"a": [[1], None]}, "row 1: column 'a': the list is missing"),
        ({"a": [None, 2**60 + 1]}, "row 1: column 'a': .*cannot hold 1152921504606846977"),
        ({"a": pa.array([[[1]], [], [[2, 3]]])}, "row 2: column 'a': only the first axis may vary"),
        ({"a": [np.ones((1, 2)), np.ones((1, 3))]}, "row 1: column 'a': .*only the first axis may vary"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "two columns named 'a'"),
        ([{"a": 1}], "from_generator"),
    ],
)
def test_what_cannot_be_a_column_is_named(data, message):
    with pytest.raises(bm.Error, match=message):
        bm.from_arrays(data)


def test_narrowing_is_checked():
    assert whole({"x": [[1], [2, 127]]}, int_dtype="int8")["x"].dtype == "int8"
    with pytest.raises(bm.Error, match="row 1: feature 'x': 128 does not fit in int8"):
        whole({"x": [[1], [2, 128]]}, int_dtype="int8")


def test_a_state_from_other_values_is_refused():
    loaders = [bm.Loader(bm.from_arrays({"x": [1, 2], "s": ["a", last]}), bm.Fixed(1)) for last in "bbc"]
    loaders[1].load_state_dict(loaders[0].state_dict())
    with pytest.raises(bm.Error, match="other data"):
        loaders[2].load_state_dict(loaders[0].state_dict())
