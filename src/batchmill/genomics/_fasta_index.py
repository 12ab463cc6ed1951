"""Making a FASTA file ready for random access: with its own index, with one in the cache, or as a tidy copy there.

An index can describe only a plain or bgzipped file whose lines are of one length.
"""

from __future__ import annotations

import io
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from functools import partial

import numpy as np

from .._errors import Error
from .._formats.container import Data, Packer, Unpacker, unpacked
from .._formats.indexing import Indexing, indexes_from
from .._formats.request import Request
from .._progress import progress
from .._storage import cache
from .._storage.decompressing import opened_plain
from .._storage.fileset import FileSet, ShrunkError
from .._storage.staging import PlainFile, Staging, key_of_file
from .._storage.storage import File, check_unchanged
from .._threads import check_stop
from ._fasta_beside import FaiEntry, Read, indexed_beside

_MAGIC = b"batchmill fasta\n"
_VERSION = 1
_COMPRESSIONS = {b"\x1f\x8b": ".gz", b"BZh": ".bz2", b"\xfd7zXZ": ".xz", b"\x28\xb5\x2f\xfd": ".zst"}
_LINES_AT_ONCE_BYTES = 1 << 22
_MARK_OF_UTF8 = b"\xef\xbb\xbf"


@dataclass(frozen=True)
class _FastaIndex:
    """Of `size` bytes: the file's own or, if there is a `digest` of them, those of a tidy copy."""

    entries: list[FaiEntry]
    size: int
    digest: int | None = None


class _UntidyError(Exception):
    """No index can describe the file."""


class _FastaIndexing(Indexing[_FastaIndex]):
    def __init__(self, file: File, compression: str) -> None:
        super().__init__(file, key_of_file(file, "fasta"), ending=None)
        self._compression = compression

    def scan(self) -> _FastaIndex:
        try:
            if self._compression:
                raise _UntidyError
            index = _FastaIndex(_entries_in_place(self.file), self.file.size)
            check_unchanged(self.file)
        except _UntidyError:
            with cache.Allowance().staging(self.key, self.file.path) as copy:
                entries = _entries_of_copy(self.file, self._compression, copy.append)
                check_unchanged(self.file)
            index = _FastaIndex(entries, copy.summing.size, copy.summing.digest())
        return index

    def dump(self, index: _FastaIndex, is_beside: bool) -> bytes:
        entries = list(map(astuple, index.entries))
        header = {"file": self.key, "entries": entries, "size": index.size, "digest": index.digest}
        return Packer().packed(_MAGIC, _VERSION, header)

    def load(self, data: Data, is_beside: bool) -> _FastaIndex | None:
        def parse(unpacker: Unpacker) -> _FastaIndex | None:
            header = unpacker.header
            index = _FastaIndex([FaiEntry(*fields) for fields in header["entries"]], header["size"], header["digest"])
            return index if header["file"] == self.key else None

        return unpacked(data, _MAGIC, (_VERSION,), parse)

    def agrees(self, beside: _FastaIndex, scanned: _FastaIndex) -> bool:
        return beside == scanned


def indexed(file: File) -> tuple[list[FaiEntry], Read]:
    """The file's chromosomes, and how to read the text that they lie in."""
    start = file.read(0, min(file.size, 8))
    compression = next((ending for magic, ending in _COMPRESSIONS.items() if start.startswith(magic)), "")
    beside = indexed_beside(file, is_gzip=compression == ".gz")
    if beside is not None:
        return beside
    indexing = _FastaIndexing(file, compression)
    (index,) = indexes_from([indexing], Request())
    staging = None
    if index.digest is not None:
        staging = Staging(indexing.key, partial(_entries_of_copy, file, compression), digest=index.digest)
    return index.entries, partial(_read, FileSet([PlainFile(file, index.size, staging)]))


def _read(files: FileSet, start: int, stop: int) -> bytes:
    try:
        return files.read(np.zeros(1, np.int64), np.array([start]), np.array([0, stop - start])).tobytes()
    except ShrunkError:
        raise Error("the file was truncated after it was opened.") from None


def _lines(file: File, compression: str) -> Iterator[bytes]:
    with opened_plain(file, compression) as plain, progress(f"indexing {file.name}", None) as advance:
        stream = io.BufferedReader(plain) if compression == ".zst" else plain
        while lines := stream.readlines(_LINES_AT_ONCE_BYTES):
            check_stop()
            advance(1)
            yield from lines


def _add(entries: dict[str, FaiEntry], header: bytes, offset: int, where: str) -> FaiEntry:
    name = b"".join(header[1:].split()[:1]).decode(errors="replace")
    if not name:
        raise Error(f"{where}: a sequence has no name.")
    if name in entries:
        raise Error(f"{where}: there are two sequences named {name!r}.")
    entries[name] = FaiEntry(name, 0, offset)
    return entries[name]


def _entries_in_place(file: File) -> list[FaiEntry]:
    entries: dict[str, FaiEntry] = {}
    entry = None
    offset = 0
    has_ended = False  # A short or empty line must be the last of its chromosome.
    for number, line in enumerate(_lines(file, ""), 1):
        offset += len(line)
        text = line.rstrip(b"\r\n")
        if text.startswith(b">") and b"\r" not in text:
            entry = _add(entries, text, offset, f"{file.path}: line {number:,}")
            has_ended = False
        elif not text:
            has_ended = True
        elif entry is None or has_ended or not text.isalpha() or len(text) > (entry.line_bases or len(text)):
            raise _UntidyError
        else:
            if not entry.length:
                entry.line_bases = len(text)
                entry.line_bytes = len(line)
            entry.length += len(text)
            has_ended = len(text) != entry.line_bases or len(line) != entry.line_bytes
    if not entries:
        raise _UntidyError
    return list(entries.values())


def _entries_of_copy(file: File, compression: str, append: cache.Append) -> list[FaiEntry]:
    """The copy has each chromosome on one line, without white space and comments."""
    entries: dict[str, FaiEntry] = {}
    entry = None
    pending = bytearray()
    appended = 0
    lines = (line for whole in _lines(file, compression) for line in whole.splitlines())  # Old Macs end them in \r.
    for number, line in enumerate(lines, 1):
        if entry is None or not line.isalpha():
            line = line.removeprefix(_MARK_OF_UTF8).strip()
            if line.startswith(b">"):
                pending += b"\n" * bool(entries) + line + b"\n"
                entry = _add(entries, line, appended + len(pending), f"{file.path}: line {number:,}")
                continue
            if not line or line.startswith((b";", b"#")):
                continue
            if entry is None:
                raise Error(
                    f"{file.path} cannot be read as FASTA: line {number:,} must start with >, but is {line!r:.40}."
                )
            line = b"".join(line.split())
        entry.length += len(line)
        pending += line
        if len(pending) >= _LINES_AT_ONCE_BYTES:
            append(np.frombuffer(pending, np.uint8))
            appended += len(pending)
            pending = bytearray()
    if not entries:
        raise Error(f"{file.path} cannot be read as FASTA: it has no sequences.")
    append(np.frombuffer(pending + b"\n", np.uint8))
    return [FaiEntry(each.name, each.length, each.offset, each.length, each.length + 1) for each in entries.values()]
