"""Files with an example on each line: JSONL, plain text, and aligned text."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, TypeVar

from .._errors import Error
from .._records import storage
from .._records.storage import File
from .rows import PIECE_BYTES, Piece, Reading, Rows

T = TypeVar("T")
_UNDECODED = re.compile("[\0\udc80-\udcff]")
NOT_TEXT = "the bytes are not text in this encoding. Name the right one with --encoding, as in utf-16 or cp1252"


def lines_of(file: File, encoding: str, newline: str | None) -> Iterator[str]:
    """Bytes that cannot be decoded are escaped, so that `is_garbled` can tell which line has them."""
    from fsspec.compression import compr
    from fsspec.utils import infer_compression

    try:
        with storage.open_file(file) as source, compr[infer_compression(file.name.lower())](source, mode="rb") as plain:
            encoding = "utf-8-sig" if encoding == "utf-8" else encoding
            with io.TextIOWrapper(plain, encoding, "surrogateescape", newline) as text:
                yield from text
    except Error:
        raise
    except Exception as error:  # Each decompressor has its own.
        raise storage.failure(file.path, error) from error


def is_garbled(text: str) -> bool:
    return "\0" in text if text.isascii() else _UNDECODED.search(text) is not None


def in_pieces(rows: Iterable[tuple[int, int, T]]) -> Iterator[list[tuple[int, T]]]:
    """From (line, size, row), lists of (line, row) that are each worth a task."""
    piece, total = [], 0
    for number, size, row in rows:
        piece.append((number, row))
        if (total := total + size + 64) >= PIECE_BYTES:
            yield piece
            piece, total = [], 0
    if piece:
        yield piece


@dataclass(frozen=True)
class Cells(Piece):
    """Rows of strings, each with its line."""

    path: str
    header: list[str]
    columns: list[str]
    rows: list[tuple[int, list[str]]]

    def read(self) -> Iterator[Rows]:
        good, bad = [], []
        for number, cells in self.rows:
            if any(map(is_garbled, cells)):
                bad.append((number, NOT_TEXT))
            elif len(cells) < len(self.header) or any(cells[len(self.header) :]):
                bad.append((number, f"it has {len(cells):,} cells, but the header has {len(self.header):,}"))
            else:
                good.append((number, cells))
        places = {name: self.header.index(name) for name in self.columns}
        columns = {name: [cells[place] for _, cells in good] for name, place in places.items()}
        yield Rows(self.path, "line", [number for number, _ in good], columns, bad)


def text_pieces(files: list[File], reading: Reading) -> Iterator[Piece]:
    for file in files:
        yield from aligned_pieces([file], reading)


def aligned_pieces(files: list[File], reading: Reading) -> Iterator[Piece]:
    """Line n of each file is one column of example n. Lines that are blank in all files are passed over."""
    names = reading.names or {1: ["text"], 2: ["inputs", "targets"]}.get(len(files), [])
    if len(names) != len(files):
        raise Error(f"{len(files)} aligned files need {len(files)} --names, apart by commas.")
    path = " and ".join(file.path for file in files)
    columns = reading.chosen(names, path)

    def rows() -> Iterator[tuple[int, int, list[str]]]:
        # In aligned files a stray carriage return must not end a line, or all that follows would slip.
        sources = [lines_of(file, reading.encoding, None if len(files) == 1 else "\n") for file in files]
        for number, lines in enumerate(zip_longest(*sources), 1):
            cells = [(line or "").rstrip("\r\n") for line in lines]
            if any(map(str.strip, cells)):
                if None in lines:
                    short, long = (
                        files[lines.index(None)],
                        next(f for f, c in zip(files, cells, strict=True) if c.strip()),
                    )
                    raise Error(
                        f"The aligned files differ in length: {long.path} has a line {number:,}, "
                        f"but {short.path} does not."
                    )
                yield number, sum(map(len, cells)), cells

    return (Cells(path, names, columns, piece) for piece in in_pieces(rows()))


def _flat(row: dict[str, Any]) -> dict[str, Any]:
    """The keys of nested objects are joined with dots."""
    if dict not in map(type, row.values()):
        return row
    nested = (
        {f"{k}.{n}": v for n, v in _flat(value).items()} if type(value) is dict else {k: value}
        for k, value in row.items()
    )
    return {name: value for part in nested for name, value in part.items()}


def _parsed(line: str) -> dict[str, Any] | str:
    """The row, or what is wrong with it."""
    if is_garbled(line):
        return NOT_TEXT
    try:
        row = json.loads(line)
        return (
            _flat(row)
            if isinstance(row, dict)
            else f"it is a JSON {type(row).__name__}, but JSONL has an object on each line"
        )
    except (ValueError, RecursionError) as error:
        detail = f"{error.msg} at column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
        return f"it is not JSON ({detail}); JSONL has a whole object on each line"


@dataclass(frozen=True)
class _JsonLines(Piece):
    path: str
    columns: list[str]
    allows_others: bool
    lines: list[tuple[int, str]]

    def read(self) -> Iterator[Rows]:
        rows, wanted = Rows(self.path, "line", [], {name: [] for name in self.columns}), set(self.columns)
        for number, line in self.lines:
            row = _parsed(line)
            if isinstance(row, str):
                rows.bad.append((number, row))
            elif not row.keys() >= wanted:
                rows.bad.append((number, f"it lacks the key {min(wanted - row.keys())!r}; it has {list(row)!r:.100}"))
            elif len(row) > len(wanted) and not self.allows_others:
                rows.bad.append(
                    (
                        number,
                        f"it has the key {min(row.keys() - wanted)!r}, which the first row lacks. Choose with --column",
                    )
                )
            else:
                rows.numbers.append(number)
                for name, cells in rows.columns.items():
                    cells.append(row[name])
        yield rows


def jsonl_pieces(files: list[File], reading: Reading) -> Iterator[Piece]:
    columns = reading.columns and reading.chosen(reading.columns, "the --column list")
    for file in files:
        lines = enumerate(lines_of(file, reading.encoding, None), 1)
        for piece in in_pieces((number, len(line), line) for number, line in lines if not line.isspace()):
            if not columns and (first := next((r for _, line in piece if isinstance(r := _parsed(line), dict)), None)):
                columns = reading.chosen(list(first), file.path)
            yield _JsonLines(file.path, columns, bool(reading.columns), piece)
