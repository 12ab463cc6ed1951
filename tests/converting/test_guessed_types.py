"""Inputs that keep to the types of their first rows are read once. Others get the types that all their rows give."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from batchmill._converting import jsonl, pieces

ROWS = [{"text": f"row {n}", "n": n, "x": n + 0.5, "ids": [n]} for n in range(300)]


@pytest.fixture
def parsed(monkeypatch):
    """The lines that are parsed, of inputs that make many pieces."""
    monkeypatch.setattr(pieces, "PIECE_BYTES", 2000)
    lines = []
    parse = jsonl._parsed
    monkeypatch.setattr(jsonl, "_parsed", lambda text, whole: lines.append(text) or parse(text, whole))
    return lines


def files(rows):
    return {"a.jsonl": "\n".join(map(json.dumps, rows))}


def test_plain_rows_are_parsed_once(convert, parsed):
    assert convert(files(ROWS), "--workers 1") == ROWS
    assert len(ROWS) <= len(parsed) < len(ROWS) + 30  # The first piece is also read for the guess.


@pytest.mark.parametrize("place", [100, 299])
@pytest.mark.parametrize(
    "odd",
    [
        {"n": 0.5},
        {"n": None},
        {"n": 2**63},
        {"n": "7"},
        {"x": 3},
        {"text": None},
        {"ids": [0.5]},
        {"ids": []},
        {"new": 1},
    ],
    ids=str,
)
def test_a_late_row_counts_as_if_the_types_were_not_guessed(convert, parsed, monkeypatch, odd, place):
    rows = [row | odd if number == place else row for number, row in enumerate(ROWS)]
    inputs = {"a.jsonl": "{oops\n" + files(rows)["a.jsonl"]}
    options = "--workers 1 --on-error skip"
    guessed = repr(convert(inputs, options)), convert.printed
    monkeypatch.setattr("batchmill._converting.tables.guessed_types", lambda *_: None)
    assert guessed == (repr(convert(inputs, options)), convert.printed)


@pytest.mark.slow
def test_a_doubt_in_a_worker_process_starts_the_job_again(convert, parsed):
    rows = convert(files([*ROWS, ROWS[0] | {"n": 0.5}]), "--workers 2")
    assert [row["n"] for row in rows] == [*range(300), 0.5]


def test_a_column_that_an_option_names_may_come_late(convert, parsed):
    rows = convert(files([*ROWS, ROWS[0] | {"late": "a"}]), "--workers 1 --rename late=last")
    assert [row["last"] for row in rows] == [""] * 300 + ["a"]


def test_a_later_parquet_file_widens_a_type(convert):
    pq.write_table(pa.table({"n": pa.array([1, 2], pa.int8())}), "a.parquet")
    pq.write_table(pa.table({"n": pa.array([1000], pa.int16())}), "b.parquet")
    assert convert({"a.parquet": None, "b.parquet": None}) == [{"n": 1}, {"n": 2}, {"n": 1000}]
