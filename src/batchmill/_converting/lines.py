"""Plain text, and aligned text: an example on each line."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import zip_longest

from .._errors import Error
from .._storage.storage import File
from .._storage.text import lines_of
from .pieces import Cells, in_pieces
from .rows import Piece, Reading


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
            if not any(map(str.strip, cells)):
                continue
            if None in lines:
                short = files[lines.index(None)].path
                long = next(file.path for file, cell in zip(files, cells, strict=True) if cell.strip())
                raise Error(f"The aligned files differ in length: {long} has a line {number:,}, but {short} does not.")
            yield number, sum(map(len, cells)), cells

    return (Cells(path, names, columns, piece) for piece in in_pieces(rows()))
