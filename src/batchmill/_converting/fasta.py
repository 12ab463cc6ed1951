"""FASTA files of DNA or proteins. Each record is an example."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from .._errors import Error
from .._storage.storage import File
from .._storage.text import MAX_LINE, is_garbled, opened_text
from .pieces import NOT_TEXT, Cells, in_pieces
from .rows import ColumnType, Piece, Reading, Rows, Table

EXTENSIONS = ("fasta", "fa", "fas", "fsa", "fna", "ffn", "frn", "faa", "mpfa", "pep", "afa", "a2m", "a3m")
INDEX_ENDINGS = (".fai", ".gzi", ".dict")  # samtools' and Picard's

_CHUNK = 1 << 20  # characters
_RECORD_START = re.compile(r"\n[ \t\ufeff]*>")  # Files that were joined keep their byte order marks.
_COMMENT = re.compile(r"^[ \t]*[;#].*", re.MULTILINE)
_POSITION = re.compile(r"^[ \t]*\d+[ \t]+(?=[A-Za-z])|(?<=[A-Za-z])[ \t]+\d+[ \t]*$", re.MULTILINE)  # as in GenBank
_NOT_A_SYMBOL = re.compile(r"[^!-=?-~]")


def _texts(file: File, encoding: str) -> Iterator[tuple[int, str]]:
    """The text before the first record, as line 0, and then each record's first line and its text after the >."""
    first_line = 0
    parts: list[str] = []
    size = 0
    with opened_text(file, encoding) as text:
        while chunk := text.read(_CHUNK) + text.readline(MAX_LINE):
            rest, *records = _RECORD_START.split("\n" + chunk.removesuffix("\n"))
            parts.append(rest)
            size += len(rest)
            if size > MAX_LINE or max(map(len, records), default=0) > MAX_LINE:
                raise Error(f"{file.path}: a record from line {first_line:,} on is over {MAX_LINE:,} characters long.")
            if not first_line:
                _check_is_blank(rest, file.path)
            for record in records:
                finished = "".join(parts)
                yield first_line, finished
                first_line += finished.count("\n") + 1
                parts = [record]
                size = len(record)
    yield first_line, "".join(parts)


def _check_is_blank(text: str, path: str) -> None:
    found = _COMMENT.sub("", text).strip()
    if is_garbled(found):
        raise Error(f"{path}: {NOT_TEXT}.")
    if found:
        line = found.partition("\n")[0]
        raise Error(f"{path} cannot be read as FASTA: it has {line!r:.60} before any header, which starts with >.")


def _cells(record: str) -> list[str] | str:
    """Its header and its sequence, or why it is a bad row."""
    header, _, lines = record.partition("\n")
    sequence = lines.replace("\n", "")
    if sequence.isascii() and sequence.isalpha():
        return [header.strip(), sequence]
    sequence = "".join(_POSITION.sub("", _COMMENT.sub("", lines)).split())
    odd = _NOT_A_SYMBOL.search(sequence)
    if odd is None or is_garbled(sequence):
        return [header.strip(), sequence]
    if odd[0] == ">":
        return "its sequence has a >, as when a file with no last line break is joined to another. Put a break there"
    return f"its sequence has the character {odd[0]!r}, after {odd.start():,} others"


@dataclass(frozen=True)
class _Records(Piece):
    path: str
    names: list[str]
    reading: Reading
    texts: list[tuple[int, str]]

    def read(self) -> Iterator[Rows]:
        rows = [(line, _cells(text)) for line, text in self.texts]
        return Cells(self.path, self.names, self.reading, rows).read()


def _pieces(files: list[File], names: list[str], reading: Reading) -> Iterator[Piece]:
    for file in files:
        records = ((line, len(text), text) for line, text in _texts(file, reading.encoding) if line)
        for piece in in_pieces(records):
            yield _Records(file.path, names, reading, piece)


def column_names(reading: Reading) -> list[str]:
    names = reading.names or ["header", "sequence"]
    if len(names) != 2:
        raise Error("FASTA takes two --names, for the header and the sequence.")
    return names


def fasta_table(files: list[File], reading: Reading) -> Table:
    names = column_names(reading)
    chosen = reading.chosen(names, files[0].path)
    types = {name: ColumnType(reading.types.get(name, "str"), takes_any_form=True) for name in chosen}
    return Table(partial(_pieces, files, names, reading), types)
