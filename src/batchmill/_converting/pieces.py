"""Cutting lines of text into pieces that are each worth a task."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from .._storage.text import is_garbled
from .rows import PIECE_BYTES, Piece, Reading, Rows

T = TypeVar("T")
NOT_TEXT = "the bytes are not text in this encoding. Name the right one with --encoding, as in utf-16 or cp1252"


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
    """Rows of strings, each with its line. A row that could not be cut into cells is the cause of that."""

    path: str
    header: list[str]
    reading: Reading
    rows: Sequence[tuple[int, list[str] | str]]

    def read(self) -> Iterator[Rows]:
        good, bad = [], []
        for number, cells in self.rows:
            if isinstance(cells, str):
                bad.append((number, cells))
            elif any(map(is_garbled, cells)):
                bad.append((number, NOT_TEXT))
            elif len(cells) < len(self.header) or any(cells[len(self.header) :]):
                count = f"it has {len(cells):,} cells, but the header has {len(self.header):,}"
                bad.append((number, f"{count}. If the header was misread, see --delimiter and --skip-rows"))
            else:
                good.append((number, cells))

        def columns(names: Iterable[str]) -> dict[str, list[str]]:
            places = {name: place for place, name in enumerate(self.header)}
            return {name: [cells[places[name]] for _, cells in good] for name in names if name in places}

        chosen = columns(self.header if self.reading.takes_all else self.reading.columns)
        yield Rows(self.path, "line", [number for number, _ in good], chosen, bad, columns(self.reading.untyped))
