"""What pandas, Polars, spreadsheets and warehouses write by default converts with no option, and keeps its values."""

import csv
import json
import math
import random
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import batchmill as bm

from support import plain

WORDS = [
    "to be",
    "a,b",
    "x;y",
    'say "hi"',
    '"quoted"',
    "two\nlines",
    "Zoë 音符 🎵",
    " padded ",
    "a\tb",
    "|",
    "it's",
    "\\",
]
CELLS = {
    "text": lambda rng: " ".join(rng.choices(WORDS, k=rng.randint(1, 3))),
    "text with gaps": lambda rng: rng.choice([None, *WORDS]),
    "code": lambda rng: f"0{rng.randrange(100)}",
    "count": lambda rng: rng.randint(-1000, 1000),
    "count with gaps": lambda rng: rng.choice([None, rng.randrange(1000), rng.randrange(1000)]),
    "id": lambda rng: rng.randrange(2**54, 10**18),
    "score": lambda rng: round(rng.uniform(-1, 1) * 10 ** rng.randint(-6, 6), 8),
}


def with_csv(path, rows, **options):
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]), **options)
        writer.writeheader()
        writer.writerows(rows)


def with_json(path, text):
    with open(path, "w", encoding="utf-8") as file:
        file.write(text)


WRITERS = {
    "csv.csv": with_csv,
    "csv-all-quoted.csv": lambda path, rows: with_csv(path, rows, quoting=csv.QUOTE_ALL),
    "csv-semicolons.csv": lambda path, rows: with_csv(path, rows, delimiter=";"),
    "csv.tsv": lambda path, rows: with_csv(path, rows, dialect="excel-tab"),
    "json.json": lambda path, rows: with_json(path, json.dumps(rows)),
    "json-indented.json": lambda path, rows: with_json(path, json.dumps(rows, indent=2, ensure_ascii=False)),
    "json.jsonl": lambda path, rows: with_json(path, "\n".join(map(json.dumps, rows))),
    "pandas.csv": lambda path, rows: pd.DataFrame(rows).to_csv(path),
    "pandas.tsv": lambda path, rows: pd.DataFrame(rows).to_csv(path, sep="\t", index=False),
    "pandas.json": lambda path, rows: pd.DataFrame(rows).to_json(path),
    "pandas.jsonl": lambda path, rows: pd.DataFrame(rows).to_json(path, orient="records", lines=True),
    "pandas.parquet": lambda path, rows: pd.DataFrame(rows).to_parquet(path),
    "polars.csv": lambda path, rows: pl.DataFrame(rows).write_csv(path),
    "polars.json": lambda path, rows: pl.DataFrame(rows).write_json(path),
    "polars.ndjson": lambda path, rows: pl.DataFrame(rows).write_ndjson(path),
    "polars.parquet": lambda path, rows: pl.DataFrame(rows).write_parquet(path),
}


def is_kept(written, read):
    if written is None:
        return read == "" or math.isnan(read)
    return read == (pytest.approx(written, abs=1e-9) if isinstance(written, float) else written)


@pytest.mark.parametrize("name", WRITERS)
def test_random_tables_keep_their_values(convert, monkeypatch, name):
    monkeypatch.setattr("batchmill._converting.pieces.PIECE_BYTES", 600)
    for seed in range(8):
        rng = random.Random(f"{name} {seed}")
        kinds = [rng.choice(["text", "count", "score"]), *rng.choices(list(CELLS), k=rng.randint(0, 4))]
        rows = [{f"c{n}": CELLS[kind](rng) for n, kind in enumerate(kinds)} for _ in range(rng.randint(8, 30))]
        WRITERS[name](name, rows)
        read = convert({name: None}, "--workers 1")
        assert len(read) == len(rows), seed
        for row, example in zip(rows, read, strict=True):
            assert all(is_kept(value, example[column]) for column, value in row.items()), (seed, row, example)


def test_a_type_is_decided_over_all_pieces_and_files(convert, monkeypatch):
    monkeypatch.setattr("batchmill._converting.pieces.PIECE_BYTES", 200)
    files = {"a.jsonl": '{"x": 1, "ids": []}\n' * 20, "b.jsonl": '{"x": 1, "ids": []}\n' * 9 + '{"x": 0.5, "ids": [3]}'}
    rows = convert(files)
    assert (len(rows), rows[-1]) == (30, {"x": 0.5, "ids": [3]})
    assert [feature.dtype for feature in bm.read("out").schema.values()] == ["float64", "int64"]


def test_skipping_passes_over_the_odd_row_even_if_it_comes_first(convert):
    assert convert({"a.jsonl": '{"a": [1]}\n{"a": "x"}\n{"a": "y"}'}, "--on-error skip") == [{"a": "x"}, {"a": "y"}]
    assert "line 1" in convert.printed.err
    rows = convert({"a.csv": 'a,b\nx,1\n"open,2\ny,3\nz,4,5\nw,6\n'}, "--on-error skip")
    assert [row["a"] for row in rows] == ["x", "y", "w"]


def test_missing_text_is_empty_and_a_number_can_be_text(convert):
    files = {"a.jsonl": '{"text": "a", "answer": "x"}\n{"text": null, "answer": 4}\n{"answer": 1.50}'}
    assert "--type answer=str" in convert(files, fails=True)
    assert convert(files, "--type answer=str") == [
        {"text": text, "answer": answer} for text, answer in (("a", "x"), ("", "4"), ("", "1.5"))
    ]
    assert "none in 2 other rows" in convert.printed.err


def test_decimal_commas_are_read_where_the_table_proves_them(convert):
    assert convert({"a.csv": "a;b\nx;1.000\ny;2,5\n"}) == [{"a": "x", "b": 1000.0}, {"a": "y", "b": 2.5}]
    files = {"a.csv": 'a,b\nx,"1,000"\n'}
    assert "--decimal" in convert(files, fails=True)
    assert [convert(files, f"--decimal {mark}")[0]["b"] for mark in ".,"] == [1000, 1.0]


def test_decimals_are_never_rounded_on_any_way_in(convert):
    ids = [2**53 + 1, 2**62 + 1]
    table = pa.table({"id": pa.array(map(Decimal, ids), pa.decimal128(38, 0)), "price": [Decimal("1.25")] * 2})
    pq.write_table(table, "a.parquet")
    expected = [{"id": number, "price": 1.25} for number in ids]
    assert convert({"a.parquet": None}) == plain(bm.read("a.parquet")) == plain(bm.from_arrays(table)) == expected
    assert str(ids[0]) in convert({"a.parquet": None}, "--type id=float64", fails=True)


def test_the_columns_in_the_names_of_folders_are_kept(convert):
    rows = [{"text": "a", "lang": "de/at", "year": 2020}, {"text": "b", "lang": "en", "year": 2021}]
    pd.DataFrame(rows).to_parquet("table", partition_cols=["lang", "year"])
    assert convert({"table": None}) == plain(bm.read("table")) == rows


def test_a_paragraph_or_a_file_can_be_one_example(convert):
    files = {"a.txt": "one\r\ntwo\r\n \r\n\r\nthree\r\n", "b.txt": "four"}
    assert [row["text"] for row in convert(files, "--per paragraph")] == ["one\ntwo", "three", "four"]
    assert [row["text"] for row in convert(files, "--per file")] == ["one\ntwo\n \n\nthree\n", "four"]


def test_a_json_array_is_read_through_a_small_window(convert, monkeypatch):
    monkeypatch.setattr("batchmill._converting.json_values._CHUNK", 7)
    rows = [{"text": "], {" * n, "x": -n * 1e-7} for n in range(40)]
    assert convert({"a.json": json.dumps(rows)}) == rows


def test_json_that_could_be_read_two_ways_gets_a_word(cli, tmp_path):
    pd.DataFrame({"text": ["x", "y"], "n": [1, 2]}, index=["a", "b"]).to_json(tmp_path / "frame.json")
    assert 'orient="records"' in cli("convert", tmp_path / "frame.json", "--out", tmp_path / "a").err
    (tmp_path / "keys.jsonl").write_text('{"a.b": 1, "a": {"b": 2}}')
    assert "both read as 'a.b'" in cli("convert", tmp_path / "keys.jsonl", "--out", tmp_path / "b", status=1).err
