"""Cutting lines of text into pieces that are each worth a task."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from .._storage.text import is_garbled
from .rows import PIECE_BYTES, Piece, Rows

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
