"""CSV and TSV files. DuckDB finds the separator and any title, and the csv module reads the rows with their lines."""

from __future__ import annotations

import csv
import re
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import Any

from .._errors import Error, require
from .._records.storage import File
from .._records.stream import MAX_RECORD_BYTES
from .lines import NOT_TEXT, Cells, in_pieces, is_garbled, lines_of
from .rows import Piece, Reading, Rows

_SAMPLE_LINES = 200
# A column has numbers only if all its cells are written as numbers are. So 007, +49 and 20-digit ids stay text.
_DIGITS = r"-?(?:0|[1-9][0-9]{0,17})"
_KINDS = {
    "int64": re.compile(_DIGITS),
    "float64": re.compile(
        rf"(?:{_DIGITS}(?:\.[0-9]*)?|-?\.[0-9]+)(?:[eE][-+]?[0-9]+)?|-?inf|nan|NaN|NA|N/A|#N/A|null|NULL|"
    ),
    "local": re.compile(r"[-+(\u2212]?[$€£]? ?[0-9][0-9.,'\s]*(?:[eE][-+]?[0-9]+)? ?[%$€£)-]?|"),
}
_MISSING = ("", "NA", "N/A", "#N/A", "null", "NULL")


@dataclass(frozen=True)
class _Table:
    file: File
    reading: Reading
    dialect: dict[str, Any]
    skip: int

    @staticmethod
    def of(file: File, reading: Reading, is_tsv: bool) -> _Table:
        with closing(lines_of(file, reading.encoding, None)) as lines:  # type: ignore[type-var]
            sample = list(islice(lines, _SAMPLE_LINES))
        if sample and is_garbled(sample[0]):
            raise Error(f"{file.path}: line 1: {NOT_TEXT}.")
        csv.field_size_limit(MAX_RECORD_BYTES)
        given = "\t" if is_tsv and not reading.delimiter else reading.delimiter
        delimiter, skip = _sniffed(sample, given, is_tsv) if given is None or reading.skip_rows is None else (given, 0)
        dialect: dict[str, Any] = {"delimiter": delimiter, "quoting": csv.QUOTE_NONE if is_tsv else csv.QUOTE_MINIMAL}
        if reading.names or reading.skip_rows is not None:
            return _Table(file, reading, dialect, reading.skip_rows or 0)
        # A title fills one cell. A spreadsheet pads it to the table's width, and DuckDB then takes it for the header.
        rows = [next(csv.reader([line], **dialect), []) for line in sample]
        titles = list(takewhile(lambda row: sum(map(bool, row)) <= 1, rows))
        if not (skip or any(len(row) > 1 for row in titles)) or len(titles) == len(rows):
            titles = []
        for row in filter(any, titles):
            warnings.warn(f"{file.path}: {max(row)!r:.60} is taken for a title. See --skip-rows.", stacklevel=1)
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
        if len(names) == 1 and (other := re.search("[,;\t|]", names[0])):
            raise Error(
                f"{where}: the header is one column with {other[0]!r} in it. "
                "Pass --delimiter, or --skip-rows if it is a title."
            )
        if not all(names[1:]) or any(_KINDS["int64"].fullmatch(name) for name in names if line):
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
    possible: dict[str, list[str]] = {}
    doubts: dict[str, str] = {}
    filled = set()
    for table in tables:
        header = table.header(rows := table.rows())
        chosen = [
            name for name in (reading.chosen(header, table.file.path) if header else ()) if name not in reading.types
        ]
        open_columns = {name: header.index(name) for name in chosen if possible.setdefault(name, list(_KINDS))}
        for line, cells in rows:
            if not open_columns:
                break
            for name, place in list(open_columns.items()) if len(cells) >= len(header) else ():
                kinds, cell = possible[name], cells[place].strip()
                while kinds and not _KINDS[kinds[0]].fullmatch(cell):
                    kinds.pop(0)
                if cell not in _MISSING:
                    filled.add(name)
                if (
                    kinds == ["local"]
                    and not _KINDS["float64"].fullmatch(cell)
                    and not re.fullmatch(r"\+?[0-9]+", cell)
                ):
                    doubts.setdefault(name, f"{table.file.path}: line {line:,}: column {name!r} has {cell!r}")
                if not kinds:
                    del open_columns[name]
    for name in (name for name in doubts if possible[name]):
        raise Error(
            f"{doubts[name]}, which may be a number in a local style. "
            f"Write numbers as 1234.5, or pass --type {name}=str."
        )
    inferred = {
        name: kinds[0] for name, kinds in possible.items() if name in filled and kinds[:1] in (["int64"], ["float64"])
    }
    return inferred | reading.types


@dataclass(frozen=True)
class _Typed(Piece):
    cells: Cells
    types: dict[str, str]

    def read(self) -> Iterator[Rows]:
        for rows in self.cells.read():
            for name in rows.columns.keys() & self.types.keys():
                rows.columns[name] = [_value(cell, self.types[name]) for cell in rows.columns[name]]
            yield rows


def _value(cell: str, dtype: str) -> Any:
    """A cell that cannot be read stays a string, which makes its row a bad one."""
    try:
        if dtype.startswith("float"):
            return float("nan" if cell.strip() in _MISSING else cell)
        if dtype == "bool":
            return {"true": True, "false": False, "1": True, "0": False}.get(cell.strip().lower(), cell)
        return int(cell) if "int" in dtype else cell
    except ValueError:
        return cell


def delimited_pieces(files: list[File], reading: Reading, is_tsv: bool = False) -> Iterator[Piece]:
    tables = [_Table.of(file, reading, is_tsv) for file in files]
    types = _column_types(tables, reading)
    for table in tables:
        header = table.header(rows := table.rows())
        for piece in in_pieces((line, sum(map(len, cells)) + 48 * len(cells), cells) for line, cells in rows):
            yield _Typed(Cells(table.file.path, header, reading.chosen(header, table.file.path), piece), types)
