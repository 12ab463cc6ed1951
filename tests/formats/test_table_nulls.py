"""Missing values in Arrow and Parquet files, wherever they first come, and columns that are left out."""

import datetime

import numpy as np
import pyarrow as pa
import pytest

import batchmill as bm

from support import plain, writers

WRITERS = {"arrow": writers.arrow, "parquet": writers.parquet}
DAY = datetime.datetime(2020, 1, 2)
# A row with values, and one from which pyarrow infers the type null somewhere.
ROWS = {
    "text": ("a", None),
    "bytes": (b"a", None),
    "integer": (3, None),
    "bool": (True, None),
    "time": (DAY, None),
    "date": (DAY.date(), None),
    "empty texts": (["a", "b"], []),
    "missing texts": (["a", "b"], [None]),
    "empty integers": ([1, 2], []),
    "missing integers": ([1, 2], [None]),
    "missing bools": ([True], [None]),
    "empty times": ([DAY], []),
    "missing times": ([DAY], [None]),
    "empty grid": ([[1, 2]], []),
    "gap in grid": ([[1, 2]], [[3, None]]),
    "field": ({"a": "x", "b": 1}, {"a": None, "b": 2}),
    "list in field": ({"a": ["x"]}, {"a": []}),
    "struct": ({"a": "x", "b": {"c": 1}}, None),
    "inner struct": ({"a": "x", "b": {"c": "y"}}, {"a": "z", "b": None}),
}


def write_parts(folder, form, case, place, in_one_file):
    """Each part is a batch or row group. Return the table that pyarrow makes of all rows."""
    full, lacking = ROWS[case]
    parts = [[{"v": lacking if part == place else full, "n": 7 * part + i} for i in range(7)] for part in range(3)]
    rows = [row for part in parts for row in part]
    folder.mkdir()
    for number, part in enumerate([rows] if in_one_file else parts):
        WRITERS[form](folder / f"part-{number}.{form}", pa.Table.from_pylist(part))
    return pa.Table.from_pylist(rows)


@pytest.mark.parametrize("form", WRITERS)
@pytest.mark.parametrize("case", ROWS)
def test_nulls_read_as_in_the_whole_table_wherever_they_come(tmp_path, form, case):
    for place, in_one_file in [(0, False), (2, False), (0, True), (2, True)]:
        folder = tmp_path / f"{place}{in_one_file}"
        expected = bm.from_arrays(write_parts(folder, form, case, place, in_one_file))
        found = bm.read(folder)
        assert found.schema == expected.schema
        assert repr([sorted(row.items()) for row in plain(found)]) == repr([sorted(r.items()) for r in plain(expected)])


def without_none(value):
    """Shards hold a missing text as an empty one."""
    if isinstance(value, list):
        return list(map(without_none, value))
    return value or None


@pytest.mark.parametrize("form", WRITERS)
@pytest.mark.parametrize("case", ROWS)
def test_nulls_convert_as_in_the_whole_table(tmp_path, form, case, cli):
    for place, in_one_file in [(0, False), (2, True)]:
        folder = tmp_path / f"{place}{in_one_file}"
        expected = bm.from_arrays(write_parts(folder, form, case, place, in_one_file))
        command = ["convert", folder, "--out", folder.with_suffix(".out") / "data", "--workers", 1]
        warned = cli(*command).err
        if case in ("text", "bytes"):
            assert "7 " in warned
            assert "left empty" in warned
        found = bm.read(folder.with_suffix(".out") / "data")
        assert {n: f.dtype for n, f in found.schema.items()} == {n: f.dtype for n, f in expected.schema.items()}
        for name in expected.schema:
            values = [without_none([row[name] for row in plain(each)]) for each in (found, expected)]
            assert repr(values[0]) == repr(values[1])


def test_a_field_can_be_chosen_where_its_struct_is_null(tmp_path, cli):
    write_parts(tmp_path / "in", "parquet", "struct", 0, in_one_file=False)
    cli("convert", tmp_path / "in", "--out", tmp_path / "out", "--column", "v.b.c", "--workers", 1)
    for data in (bm.read(tmp_path / "in", columns="v.b.c"), bm.read(tmp_path / "out")):
        np.testing.assert_array_equal(data.column("v.b.c"), [np.nan] * 7 + [1] * 14)


def test_a_file_s_cached_nulls_take_the_type_of_its_present_company(tmp_path):
    empty = writers.parquet(tmp_path / "empty.parquet", pa.table({"v": [None]}))
    assert np.isnan(bm.read(empty)[0]["v"])
    for value in ("a", DAY):
        other = writers.parquet(tmp_path / f"{type(value).__name__}.parquet", pa.table({"v": [value]}))
        assert plain(bm.read([empty, other])) == plain(bm.from_arrays(pa.table({"v": [None, value]})))


@pytest.mark.parametrize("form", WRITERS)
def test_a_later_gap_does_not_round_an_earlier_integer(tmp_path, form):
    path = WRITERS[form](tmp_path / "a", pa.table({"v": [[2**53 + 1]] * 7 + [[None]]}))
    with pytest.raises(bm.Error, match="missing values, and others too large for float64"):
        bm.read(path)


@pytest.mark.parametrize("form", WRITERS)
def test_what_is_left_out_refuses_nothing(tmp_path, form, cli):
    not_utf8 = pa.array([b"\xff", b"a"]).view(pa.string())
    columns = [
        ("x", pa.array([1, 2])),
        ("twice", pa.array([1, 2])),
        ("twice", pa.array(["a", "b"])),
        ("s", pa.StructArray.from_arrays([pa.array([True, False]), not_utf8], ["good", "bad"])),
        ("map", pa.array([[("a", 1)], []], pa.map_(pa.string(), pa.int8()))),
    ]
    (tmp_path / "in").mkdir()
    WRITERS[form](tmp_path / "in" / f"a.{form}", pa.table([c for _, c in columns], [name for name, _ in columns]))
    WRITERS[form](tmp_path / "in" / f"b.{form}", pa.table({"x": [3], "s": [{"good": True}], "map": [0.5]}))
    found = bm.read(tmp_path / "in", columns=["x", "s.good"])
    assert (found.column("x").tolist(), found.column("s.good").tolist()) == ([1, 2, 3], [True, False, True])
    cli("convert", tmp_path / "in", "--out", tmp_path / "out", "--column", "x", "--workers", 1)
    assert bm.read(tmp_path / "out").column("x").tolist() == [1, 2, 3]
    with pytest.raises(bm.Error, match="two columns named 'twice'"):
        bm.read(tmp_path / "in", columns="twice")


def test_damage_to_an_arrow_column_refuses_only_that_column(tmp_path):
    path = writers.arrow(tmp_path / "a", pa.table({"x": [1, 2], "ids": [[1] * 77, [2] * 22]}))
    path.write_bytes(path.read_bytes().replace(np.int32([0, 77, 99]).tobytes(), np.int32([0, 99, 77]).tobytes()))
    assert bm.read(path, columns="x").column("x").tolist() == [1, 2]
    with pytest.raises(bm.Error, match="column 'ids' is damaged from row 0 on"):
        bm.read(path)
