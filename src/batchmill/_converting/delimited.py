"""CSV and TSV files: their headers, the types of their columns, and their rows."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from .._errors import Error, warn
from .._storage.storage import File
from .._text import counted
from .dialect import SEPARATORS, Dialect, dialect_of
from .numbers import Evidence, in_plain_style, is_number
from .pieces import Cells, in_pieces
from .rows import ColumnType, Piece, Reading, Rows, Table

_TOTALS = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_BYTES_PER_CELL = 48
_Records = Iterator[tuple[int, list[str] | str]]


def _header(dialect: Dialect, records: _Records) -> list[str]:
    """Take the header from the records, unless the options give the names."""
    reading = dialect.reading
    if reading.names:
        return reading.names
    line, cells = next(((line, cells) for line, cells in records if any(map(str.strip, cells))), (0, []))
    where = f"{dialect.file.path}: line {line:,}"
    if isinstance(cells, str):
        raise Error(f"{where}: {cells}. If it is a title, pass --skip-rows.")
    names = [cell.strip() for cell in cells]
    while len(names) > 2 and not names[-1] and names[1]:
        names.pop()
    if not dialect.has_quotes and any(len(name) > 1 and name[0] == name[-1] == '"' for name in names):
        raise Error(f"{where}: the header is quoted, but in TSV quotes are text. Pass --format csv to remove them.")
    if len(names) == 1 and reading.skip_rows is None and (other := re.search(f"[{SEPARATORS}]", names[0])):
        raise Error(
            f"{where}: the header is one column with {other[0]!r} in it. "
            f"Pass --delimiter, or --skip-rows {line} if it is a title, or --skip-rows {line - 1} if it is right."
        )
    first_named = next((place for place, name in enumerate(names) if name), 0)  # Those before it are a frame's index.
    is_numbered = names[first_named:] == [str(number) for number in range(len(names) - first_named)]  # as by pandas
    has_numbers = any(map(is_number, names)) and not (is_numbered and (first_named or len(names) > 2))
    if (has_numbers or not all(names[first_named:])) and reading.skip_rows is None:
        raise Error(
            f"{where} does not look like a header: {cells!r:.100}. Pass --names if there is none, "
            f"--skip-rows {line} if it is a title, or --skip-rows {line - 1} if it is the header."
        )
    return [name or f"column{place}" for place, name in enumerate(names)]


def _rows(dialect: Dialect, passed_over: list[int] | None = None) -> tuple[list[str], _Records]:
    """The header, and the rows under it. The lines of empty ones that a later row follows go to `passed_over`."""
    records = dialect.records(dialect.reading.max_errors or 0)
    header = _header(dialect, records)

    def rows() -> _Records:
        empty: list[int] = []
        for line, cells in records:
            could_be_row = len(cells) == len(header) or (not cells and len(header) == 1)
            is_quoted_empty = len(header) == 1 and cells == [""]
            if any(map(str.strip, cells)) or is_quoted_empty:
                if passed_over is not None:
                    passed_over.extend(empty)
                empty.clear()
                yield line, cells
            elif could_be_row and dialect.reading.keeps_empty_rows:
                yield line, cells or [""]
            elif could_be_row:
                empty.append(line)

    return header, rows()


def _column_types(dialects: list[Dialect], reading: Reading) -> tuple[dict[str, ColumnType], dict[str, str]]:
    """Each column's type, and the decimal mark of those whose numbers are in a local style.

    It looks at every row, since a sample could take a column for numbers and then misread a later 007.
    """
    evidence: dict[str, Evidence] = {}
    for dialect in dialects:
        header, rows = _rows(dialect)
        path = dialect.file.path
        chosen = reading.chosen(header, path) if header else list(evidence)
        if evidence and (odd := evidence.keys() ^ set(chosen)):
            raise Error(f"{path} and the files before it differ in the column {min(odd)!r}. Choose with --column.")
        columns = [evidence.setdefault(name, Evidence(name, reading.types.get(name))) for name in chosen]
        unsettled = [(header.index(column.name), column) for column in columns if header]
        for line, cells in rows:
            if not (unsettled := [(place, column) for place, column in unsettled if not column.is_text]):
                break
            if not isinstance(cells, str) and len(cells) >= len(header) and not any(cells[len(header) :]):
                for place, column in unsettled:
                    column.add(cells[place], path, line)
    # Semicolons are the sign of a spreadsheet whose decimal mark is the comma. Elsewhere 1,2 may be a list.
    has_semicolons = all(dialect.delimiter == ";" for dialect in dialects)
    proven = {column.proven_mark for column in evidence.values()} - {None, "." if has_semicolons else ","}
    mark = reading.decimal or (proven.pop() if proven else None)
    decided = {name: column.decide(mark, is_told=reading.decimal is not None) for name, column in evidence.items()}
    types = {name: ColumnType(dtype, takes_any_form=True) for name, (dtype, _) in decided.items()}
    return types, {name: own for name, (_, own) in decided.items() if own}


@dataclass(frozen=True)
class _LocalNumbers(Cells):
    marks: dict[str, str]

    def read(self) -> Iterator[Rows]:
        for rows in super().read():
            for name, mark in self.marks.items():
                rows.columns[name] = [in_plain_style(cell, mark) for cell in rows.columns[name]]
            yield rows


def _pieces(dialects: list[Dialect], marks: dict[str, str]) -> Iterator[Piece]:
    for dialect in dialects:
        passed_over: list[int] = []
        header, rows = _rows(dialect, passed_over)
        path = dialect.file.path
        last = None
        sized = ((line, sum(map(len, cells)) + _BYTES_PER_CELL * len(cells), cells) for line, cells in rows)
        for piece in in_pieces(sized):
            yield _LocalNumbers(path, header, dialect.reading, piece, marks)
            last = piece[-1]
        if passed_over:
            count = counted(len(passed_over), "row")
            warn(f"{path}: line {passed_over[0]:,}: passed over {count} with no value. See --keep-empty-rows.")
        if last and _TOTALS.fullmatch(last[1][0].strip()):
            warn(f"{path}: line {last[0]:,} looks like a row of totals, but is read as an example.")


def delimited_table(files: list[File], reading: Reading, is_tsv: bool = False) -> Table:
    dialects = [dialect_of(file, reading, is_tsv) for file in files]
    types, marks = _column_types(dialects, reading)
    return Table(partial(_pieces, dialects, marks), types)
