"""Making a FASTA file ready for random access: with its own index, with one in the cache, or as a tidy copy there.

An index (.fai) has a line for each chromosome: its name, its length, the byte where it starts, and the bases and the
bytes in each line. So it can describe only a plain or bgzipped file whose lines are of one length.
"""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import IO

from .._errors import Error
from .._progress import progress
from .._storage import cache
from .._storage.decompressing import opened_plain
from .._storage.storage import File
from .._threads import check_stop

_COMPRESSIONS = {b"\x1f\x8b": ".gz", b"BZh": ".bz2", b"\xfd7zXZ": ".xz", b"\x28\xb5\x2f\xfd": ".zst"}
_LINES_AT_ONCE_BYTES = 1 << 22
_MARK_OF_UTF8 = b"\xef\xbb\xbf"


@dataclass
class _Entry:
    name: str
    length: int
    offset: int
    line_bases: int = 0
    line_bytes: int = 0


class _UntidyError(Exception):
    """No index can describe the file."""


def indexed(file: File, key: str) -> dict[str, str]:
    """pyfaidx's arguments for the file: its name or that of a copy, and those of the indexes."""
    with open(file.path, "rb") as stream:
        start = stream.read(8)
    compression = next((ending for magic, ending in _COMPRESSIONS.items() if start.startswith(magic)), "")
    beside = {"indexname": f"{file.path}.fai"} | ({"gzi_indexname": f"{file.path}.gzi"} if compression else {})
    is_named_rightly = bool(compression) == file.path.endswith((".gz", ".bgz"))  # pyfaidx goes by the name.
    if is_named_rightly and _are_current(file, list(beside.values()), is_plain=not compression):
        return {"filename": file.path, **beside}
    index, copy = cache.index_path(f"{key}.fai"), cache.index_path(f"{key}.fa")
    with cache.taking_turns_at(key):
        if not index.exists():
            try:
                if compression or not is_named_rightly:
                    raise _UntidyError
                entries = _entries_in_place(file)
            except _UntidyError:
                with _draft_of(copy) as out:
                    entries = _entries_of_copy(file, compression, out)
            with _draft_of(index) as out:
                out.writelines("\t".join(map(str, astuple(entry))).encode() + b"\n" for entry in entries)
    return {"filename": str(copy) if copy.exists() else file.path, "indexname": str(index)}


def _are_current(file: File, indexes: list[str], is_plain: bool) -> bool:
    if not all(os.path.exists(name) and os.path.getmtime(name) >= os.path.getmtime(file.path) for name in indexes):
        return False
    try:  # Copying resets the times, so the last chromosome must also end where the file does.
        length, offset, line_bases, line_bytes = map(
            int, Path(indexes[0]).read_text().splitlines()[-1].split("\t")[1:5]
        )
        end = offset + length // line_bases * line_bytes + length % line_bases
    except (ValueError, IndexError, ZeroDivisionError):
        return False
    return not is_plain or abs(file.size - end) <= 2


@contextmanager
def _draft_of(path: Path) -> Iterator[IO[bytes]]:
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with draft.open("wb") as out:
            yield out
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _lines(file: File, compression: str) -> Iterator[bytes]:
    with opened_plain(file, compression) as plain, progress(f"indexing {file.name}", None) as advance:
        stream = io.BufferedReader(plain) if compression == ".zst" else plain
        while lines := stream.readlines(_LINES_AT_ONCE_BYTES):
            check_stop()
            advance(1)
            yield from lines


def _add(entries: dict[str, _Entry], header: bytes, offset: int, where: str) -> _Entry:
    name = b"".join(header[1:].split()[:1]).decode(errors="replace")
    if not name or name in entries:
        raise Error(f"{where}: " + (f"there are two sequences named {name!r}." if name else "a sequence has no name."))
    entries[name] = _Entry(name, 0, offset)
    return entries[name]


def _entries_in_place(file: File) -> list[_Entry]:
    entries: dict[str, _Entry] = {}
    entry, offset, has_ended = None, 0, False
    for number, line in enumerate(_lines(file, ""), 1):
        offset += len(line)
        text = line.rstrip(b"\r\n")
        if text.startswith(b">") and b"\r" not in text:
            entry, has_ended = _add(entries, text, offset, f"{file.path}: line {number:,}"), False
        elif not text:
            has_ended = True
        elif entry is None or has_ended or not text.isalpha() or len(text) > (entry.line_bases or len(text)):
            raise _UntidyError
        else:
            if not entry.length:
                entry.line_bases, entry.line_bytes = len(text), len(line)
            entry.length += len(text)
            has_ended = len(text) != entry.line_bases or len(line) != entry.line_bytes
    if not entries:
        raise _UntidyError
    return list(entries.values())


def _entries_of_copy(file: File, compression: str, out: IO[bytes]) -> list[_Entry]:
    """The copy has each chromosome on one line, without white space and comments."""
    entries: dict[str, _Entry] = {}
    entry = None
    lines = (line for whole in _lines(file, compression) for line in whole.splitlines())  # Old Macs end them in \r.
    for number, line in enumerate(lines, 1):
        if entry is None or not line.isalpha():
            line = line.removeprefix(_MARK_OF_UTF8).strip()
            if line.startswith(b">"):
                out.write(b"\n" * bool(entries) + line + b"\n")
                entry = _add(entries, line, out.tell(), f"{file.path}: line {number:,}")
                continue
            if not line or line.startswith((b";", b"#")):
                continue
            if entry is None:
                raise Error(
                    f"{file.path} cannot be read as FASTA: line {number:,} must start with >, but is {line!r:.40}."
                )
            line = b"".join(line.split())
        entry.length += out.write(line)
    if not entries:
        raise Error(f"{file.path} cannot be read as FASTA: it has no sequences.")
    out.write(b"\n")
    return [_Entry(each.name, each.length, each.offset, each.length, each.length + 1) for each in entries.values()]
