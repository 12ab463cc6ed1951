"""What is held and read to decode Parquet and Arrow, by counts."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import batchmill as bm
from batchmill._columns.nested import leaves_of
from batchmill._formats import parquet
from batchmill._storage import storage

from support import plain, writers

ROW_BYTES = 4096


@pytest.mark.parametrize(
    "cells",
    [
        pa.array([[0] * (ROW_BYTES // 8)] * 300),
        pa.array([[]] * 40 + [[0] * (ROW_BYTES // 8)] * 260),
        pa.array([bytes(ROW_BYTES)] * 300),
    ],
    ids=["padding", "padding after short rows", "a dictionary's string"],
)
def test_what_encodes_to_almost_nothing_is_decoded_in_small_parts(tmp_path, monkeypatch, cells):
    monkeypatch.setattr(parquet, "_BATCH_BYTES", 10 * ROW_BYTES)
    pq.write_table(pa.table({"v": cells}), tmp_path / "a")
    with pq.ParquetFile(tmp_path / "a") as file:
        parts = list(parquet.group_tables(file, 0, list(leaves_of(file.schema_arrow)), use_threads=False))
    assert max(part.nbytes for part in parts) < 25 * ROW_BYTES
    assert max(len(chunk) for part in parts for chunk in part.column(0).chunks) > 5
    assert pa.concat_tables(parts).column(0).to_pylist() == cells.to_pylist()


@pytest.fixture
def reads(monkeypatch):
    """The bytes that were read through each opening of a file."""
    counts = []

    class Counting(io.FileIO):
        def readinto(self, buffer):
            size = super().readinto(buffer)
            counts[self.number] += size
            return size

    def open_file(file, buffer_bytes=0):
        raw = Counting(file.path)
        raw.number = len(counts)
        counts.append(0)
        return io.BufferedReader(raw, 512)

    monkeypatch.setattr(storage, "open_file", open_file)
    return counts


WRITERS = {
    "parquet": writers.parquet,
    "stream": lambda path, table: writers.arrow(path, table, compression="lz4"),
    "file": lambda path, table: writers.arrow(path, table, pa.ipc.new_file, compression="lz4"),
}


@pytest.mark.parametrize("form", WRITERS)
def test_a_column_that_is_not_chosen_is_not_read(tmp_path, reads, form):
    noise = [np.random.default_rng(row).bytes(100_000) for row in range(14)]
    table = pa.table({"before": noise, "parts": [[{"n": row}] for row in range(14)], "after": noise})
    data = bm.read(WRITERS[form](tmp_path / "a", table), columns="parts")
    assert plain(data) == [{"parts.n": [row]} for row in range(14)]
    assert 0 < sum(reads) < 700_000


@pytest.mark.parametrize("form", WRITERS)
def test_a_file_is_not_opened_for_each_column(tmp_path, reads, monkeypatch, form):
    monkeypatch.setattr("batchmill._storage.threads._MOST_THREADS", 2)
    table = pa.table({f"c{number}": [number, -number] for number in range(20)})
    assert plain(bm.read(WRITERS[form](tmp_path / "a", table))) == table.to_pylist()
    assert 0 < len(reads) <= 4


def test_convert_does_not_parse_the_footer_for_each_row_group(tmp_path, reads, cli):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"n": np.arange(30)}), path, row_group_size=1)
    cli("convert", path, "--out", tmp_path / "out" / "data", "--workers", 1)
    assert bm.read(tmp_path / "out").column("n").tolist() == list(range(30))
    assert 0 < sum(reads) < 8 * path.stat().st_size


@pytest.mark.parametrize("form", ["stream", "file"])
def test_an_arrow_schema_is_not_parsed_for_each_column(tmp_path, monkeypatch, form):
    monkeypatch.setattr("batchmill._storage.threads._MOST_THREADS", 1)
    kinds = [[1, None], ["a", "bc"], [[1.5], []], [{"n": 1, "s": "x"}, {"n": 2, "s": ""}], [None, None]]
    table = pa.table({f"c{number}": kinds[number % 5] for number in range(15)})
    path = WRITERS[form](tmp_path / "a", table)
    opened = []
    open_reader = getattr(pa.ipc, f"open_{form}")
    monkeypatch.setattr(pa.ipc, f"open_{form}", lambda *given, **more: opened.append(1) or open_reader(*given, **more))
    np.testing.assert_equal(plain(bm.read(path)), plain(bm.from_arrays(table)))
    assert 0 < len(opened) <= 2


@pytest.mark.parametrize("form", ["stream", "file"])
def test_a_dictionary_is_read_without_the_columns_beside_it(tmp_path, reads, form):
    noise = [np.random.default_rng(row).bytes(100_000) for row in range(14)]
    words = ["ebb", "flow"] * 7
    table = pa.table({"before": noise, "word": pa.array(words).dictionary_encode(), "after": range(14)})
    data = bm.read(WRITERS[form](tmp_path / "a", table), columns=["word", "after"])
    assert plain(data) == [{"word": word, "after": row} for row, word in enumerate(words)]
    assert 0 < sum(reads) < 700_000
