"""The indexes that samtools keeps beside a FASTA file. They have no checksums, so they are compared with the file.

NAME.fai has a line for each chromosome, with the fields of a `FaiEntry`. A bgzipped file is many small gzip members,
and NAME.gzi has their count and then, for each but the first, where it starts in the file and in the plain text.
"""

from __future__ import annotations

import gzip
import os
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from .._errors import Error
from .._storage.storage import File

Read = Callable[[int, int], bytes]  # the plain text from a start to a stop

_MOST_MEMBER_BYTES = 1 << 17  # The last ones may be listed as one.
_MOST_HEADER_BYTES = 1 << 20


@dataclass
class FaiEntry:
    """A chromosome of `length` bases from byte `offset` on, in lines that are all alike but the last."""

    name: str
    length: int
    offset: int
    line_bases: int = 0
    line_bytes: int = 0

    def byte_of(self, position: int) -> int:
        lines, rest = divmod(position, self.line_bases)
        return self.offset + lines * self.line_bytes + rest

    def text(self, read: Read, start: int, stop: int) -> bytes:
        """Some of its bases, at least one. Raises ValueError unless the lines end where they should."""
        lines = read(self.byte_of(start), self.byte_of(stop - 1) + 1)
        text = lines.translate(None, b"\r\n")
        line_ends = lines[self.line_bytes - 1 - start % self.line_bases :: self.line_bytes]
        is_one_line = self.length <= self.line_bases  # It may lack an end.
        if len(text) != stop - start or (line_ends.strip(b"\n") and not is_one_line):
            raise ValueError("the lines are not as the index says")
        return text


@lru_cache(maxsize=16)
def _member(file: File, start: int, stop: int) -> bytes:
    try:
        return gzip.decompress(file.read(start, stop))
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"the block at byte {start:,} cannot be decompressed: {error}") from None


class Bgzipped:
    """A ValueError means that the file and its .gzi disagree."""

    def __init__(self, file: File) -> None:
        pairs = np.frombuffer(Path(f"{file.path}.gzi").read_bytes(), "<i8")[1:].reshape(-1, 2)
        self._file = file
        self._edges = [0, *pairs[:, 0].tolist(), file.size]
        sizes = np.diff(self._edges)
        if sizes.min() < 0 or sizes.max() > _MOST_MEMBER_BYTES:
            raise ValueError("its blocks do not fill the file")
        self._plain_starts = np.concatenate([[0], pairs[:, 1]])
        self.size = int(self._plain_starts[-1]) + len(_member(file, *self._edges[-2:]))
        self._plain_sizes = np.diff(self._plain_starts, append=self.size)

    def read(self, start: int, stop: int) -> bytes:
        first = int(self._plain_starts.searchsorted(start, "right")) - 1
        parts = []
        for number in range(first, int(self._plain_starts.searchsorted(stop))):
            parts.append(_member(self._file, self._edges[number], self._edges[number + 1]))
            if len(parts[-1]) != self._plain_sizes[number]:
                raise ValueError("a block is not of the size that the index says")
        skipped = int(self._plain_starts[first])
        return b"".join(parts)[start - skipped : stop - skipped]


def indexed_beside(file: File, is_gzip: bool) -> tuple[list[FaiEntry], Read] | None:
    """None unless the indexes are there, are no older than the file, and have every chromosome where it is."""
    indexes = [f"{file.path}.fai", f"{file.path}.gzi"] if is_gzip else [f"{file.path}.fai"]
    try:
        if any(os.path.getmtime(index) < os.path.getmtime(file.path) for index in indexes):
            return None
        rows = [line.split("\t") for line in Path(indexes[0]).read_text().splitlines()]
        entries = [FaiEntry(name, *map(int, numbers)) for name, *numbers in rows]
        text = Bgzipped(file) if is_gzip else file
        return (entries, text.read) if _fit(entries, text.read, text.size) else None
    except (OSError, ValueError, TypeError, Error):
        return None


def _fit(entries: list[FaiEntry], read: Read, size: int) -> bool:
    """Whether only a chromosome's own header lies between it and the one before, and nothing after the last."""
    end = 0
    for entry in entries:
        is_possible = entry.length > 0 and 0 < entry.line_bases < entry.line_bytes
        if not is_possible or not 0 < entry.offset - end <= _MOST_HEADER_BYTES:
            return False
        last = entry.byte_of(entry.length - 1)
        if last >= size:
            return False
        header = re.fullmatch(rb"(\s*\n)?>(\S+)[^\n]*\n", read(end, entry.offset))
        if not header or header[2] != entry.name.encode() or (end and not header[1]):
            return False
        if not read(last, last + 1).isalpha():
            return False
        end = last + 1
    is_distinct = len({entry.name for entry in entries}) == len(entries) > 0
    return is_distinct and size - end <= _MOST_HEADER_BYTES and not read(end - 1, size)[1:].strip()
