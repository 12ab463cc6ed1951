"""Plain text, and aligned text."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import groupby, zip_longest

from .._errors import Error
from .._storage.storage import File
from .._storage.text import MAX_LINE, lines_of
from .pieces import Cells, in_pieces
from .rows import ColumnType, Piece, Reading, Table

TEXT_UNITS = ("line", "paragraph", "file")
_Row = tuple[int, int, list[str]]  # a line's number, the size of its cells, and the cells


def _aligned_rows(files: list[File], reading: Reading) -> Iterator[_Row]:
    """Line n of each file is one column of example n. Lines that are blank in all files are passed over."""
    # In aligned files a stray carriage return must not end a line, or all that follows would slip.
    sources = [lines_of(file, reading.encoding, None if len(files) == 1 else "\n") for file in files]
    for number, lines in enumerate(zip_longest(*sources), 1):
        cells = [(line or "").rstrip("\r\n") for line in lines]
        if not any(map(str.strip, cells)) and not (reading.keeps_empty_rows and None not in lines):
            continue
        if None in lines:
            short = files[lines.index(None)].path
            long = next(file.path for file, cell in zip(files, cells, strict=True) if cell.strip())
            raise Error(f"The aligned files differ in length: {long} has a line {number:,}, but {short} does not.")
        yield number, sum(map(len, cells)), cells


def _passages(file: File, reading: Reading) -> Iterator[_Row]:
    """The file's paragraphs, which blank lines divide, or all its text as it is."""
    is_whole = reading.text_unit == "file"
    lines = enumerate(lines_of(file, reading.encoding), 1)
    for _, passage in groupby(lines, key=lambda numbered: is_whole or numbered[1].isspace()):
        first, parts, size = 0, [], 0
        for number, line in passage:
            first = first or number
            size += len(line)
            if size > MAX_LINE:
                raise Error(
                    f"{file.path}: line {first:,}: the {reading.text_unit} has more than {MAX_LINE:,} characters, "
                    "the limit. Choose a smaller --per."
                )
            parts.append(line)
        if not (text := "".join(parts)).isspace():
            yield first, size, [text if is_whole else text.removesuffix("\n")]


def _pieces(groups: list[list[File]], names: list[str], reading: Reading) -> Iterator[Piece]:
    for files in groups:
        rows = _aligned_rows(files, reading) if reading.text_unit == "line" else _passages(files[0], reading)
        for piece in in_pieces(rows):
            yield Cells(" and ".join(file.path for file in files), names, reading, piece)


def _table(groups: list[list[File]], reading: Reading) -> Table:
    """The files of a group are read side by side."""
    count = len(groups[0])
    names = reading.names or {1: ["text"], 2: ["inputs", "targets"]}.get(count, [])
    if len(names) != count:
        raise Error(f"{count} aligned files need {count} --names, apart by commas.")
    chosen = reading.chosen(names, " and ".join(file.path for file in groups[0]))
    types = {name: ColumnType(reading.types.get(name, "str"), takes_any_form=True) for name in chosen}
    return Table(partial(_pieces, groups, names, reading), types)


def text_table(files: list[File], reading: Reading) -> Table:
    return _table([[file] for file in files], reading)


def aligned_table(files: list[File], reading: Reading) -> Table:
    return _table([files], reading)
