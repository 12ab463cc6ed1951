"""CSV and TSV files. DuckDB finds the separator and any title, and the csv module reads the rows with their lines."""

from __future__ import annotations

import csv
import re
import tempfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import Any

from .._errors import Error, require, warn
from .._formats.tfrecord.stream import MAX_RECORD_BYTES
from .._storage.storage import File
from .._storage.text import is_garbled, lines_of
from .numbers import Evidence, is_number, value_of
from .pieces import NOT_TEXT, Cells, in_pieces
from .rows import Piece, Reading, Rows

_SAMPLE_LINES = 200
_TOTALS = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)


@dataclass(frozen=True)
class _Table:
    file: File
    reading: Reading
    dialect: dict[str, Any]
    skip: int

    @staticmethod
    def of(file: File, reading: Reading, is_tsv: bool) -> _Table:
        with closing(lines_of(file, reading.encoding)) as lines:
            sample = list(islice(lines, _SAMPLE_LINES))
        if sample and is_garbled(sample[0]):
            raise Error(f"{file.path}: line 1: {NOT_TEXT}.")
        csv.field_size_limit(MAX_RECORD_BYTES)
        given = "\t" if is_tsv and not reading.delimiter else reading.delimiter
        delimiter, skip = _sniffed(sample, given, is_tsv) if given is None or reading.skip_rows is None else (given, 0)
        dialect: dict[str, Any] = {"delimiter": delimiter, "quoting": csv.QUOTE_NONE if is_tsv else csv.QUOTE_MINIMAL}
        if reading.names or reading.skip_rows is not None:
            return _Table(file, reading, dialect, reading.skip_rows or 0)
        # A title fills the first cell only. If a spreadsheet pads it with separators, DuckDB takes it for the header.
        rows = [next(csv.reader([line], **dialect), []) for line in sample]
        titles = list(takewhile(lambda row: not any(row[1:]), rows))
        if not (skip or any(len(row) > 1 for row in titles)) or len(titles) == len(rows):
            titles = []
        for row in filter(any, titles):
            warn(f"{file.path}: {max(row)!r:.60} is taken for a title. See --skip-rows.")
        later_names = rows[len(titles)][1:] if rows else []
        dialect["skipinitialspace"] = bool(later_names) and all(name.startswith(" ") for name in later_names)
        return _Table(file, reading, dialect, len(titles))

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """The header and the rows, each with the line that it starts on."""
        lines = islice(lines_of(self.file, self.reading.encoding, ""), self.skip, None)
        reader, line = csv.reader(lines, strict=True, **self.dialect), self.skip + 1
        if self.reading.names:
            yield 0, self.reading.names
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    yield line, cells
                line = self.skip + reader.line_num + 1
        except csv.Error as error:
            raise Error(f"{self.file.path}: line {line:,}: a quote is not closed, or not doubled ({error}).") from None

    def header(self, rows: Iterator[tuple[int, list[str]]]) -> list[str]:
        line, cells = next(rows, (0, []))
        names, where = [cell.strip() for cell in cells], f"{self.file.path}: line {line:,}"
        while len(names) > 2 and not names[-1] and names[1]:
            names.pop()
        if any(len(name) > 1 and name[0] == name[-1] == '"' for name in names):
            raise Error(f"{where}: the header is quoted, but in TSV quotes are text. Pass --format csv to remove them.")
        if len(names) == 1 and (other := re.search("[,;\t|]", names[0])):
            raise Error(
                f"{where}: the header is one column with {other[0]!r} in it. "
                "Pass --delimiter, or --skip-rows if it is a title."
            )
        if not all(names[1:]) or any(is_number(name) for name in names if line):
            raise Error(
                f"{where} does not look like a header: {cells!r:.100}. "
                "Pass --skip-rows to pass a title, or --names if there is none."
            )
        return [name or "column0" for name in names]


def _sniffed(sample: list[str], delimiter: str | None, is_tsv: bool) -> tuple[str, int]:
    duckdb = require("duckdb", "convert")
    options = {"quote": "" if is_tsv else '"'} | ({"delim": delimiter} if delimiter else {})
    settings = ", ".join(["all_varchar=true", "comment=''", *(f"{option}=${option}" for option in options)])
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", errors="replace") as copy, duckdb.connect() as database:
        copy.writelines(sample)
        copy.flush()
        for leniency in ("", ", ignore_errors=true"):
            try:
                query = f"select Delimiter, SkipRows from sniff_csv($path, {settings}{leniency})"
                found, skip = database.execute(query, options | {"path": copy.name}).fetchone()
            except duckdb.Error:
                continue
            if found in "".join(sample[skip : skip + 1]):
                return found, skip
    return delimiter or ",", 0


def _column_types(tables: list[_Table], reading: Reading) -> dict[str, str]:
    """Look at every row, since a sample could take a column for numbers and then misread a later 007."""
    evidence: dict[str, Evidence] = {}
    for table in tables:
        header = table.header(rows := table.rows())
        chosen = reading.chosen(header, table.file.path) if header else []
        unsettled = [(header.index(n), evidence.setdefault(n, Evidence(n))) for n in chosen if n not in reading.types]
        for line, cells in rows:
            if not (unsettled := [(place, column) for place, column in unsettled if not column.is_text]):
                break
            if len(cells) >= len(header):
                for place, column in unsettled:
                    column.add(cells[place], table.file.path, line)
    return {name: column.dtype() for name, column in evidence.items()} | reading.types


@dataclass(frozen=True)
class _Typed(Piece):
    cells: Cells
    types: dict[str, str]

    def read(self) -> Iterator[Rows]:
        for rows in self.cells.read():
            for name in rows.columns.keys() & self.types.keys():
                rows.columns[name] = [value_of(cell, self.types[name]) for cell in rows.columns[name]]
            yield rows


def delimited_pieces(files: list[File], reading: Reading, is_tsv: bool = False) -> Iterator[Piece]:
    tables = [_Table.of(file, reading, is_tsv) for file in files]
    types = _column_types(tables, reading)
    for table in tables:
        header, last = table.header(rows := table.rows()), None
        for piece in in_pieces((line, sum(map(len, cells)) + 48 * len(cells), cells) for line, cells in rows):
            yield _Typed(Cells(table.file.path, header, reading.chosen(header, table.file.path), piece), types)
            last = piece[-1]
        if last and _TOTALS.fullmatch(last[1][0].strip()):
            where = f"{table.file.path}: line {last[0]:,}"
            warn(f"{where} looks like a row of totals, but is read as an example.")
