"""WebDataset: tar files in which members in a row that share a key make an example.

The key is a member's path up to the first dot of its last part, and the rest names the feature.
"""

from __future__ import annotations

import io
import json
import os
import posixpath
import re
import tarfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._columns.column import UnfitValueError, constant
from .._columns.foreign import held_column
from .._errors import Error
from .._schema import is_text
from .._storage import cache
from .._storage.decompressing import DECOMPRESSORS, append_decompressed
from .._storage.paths import Listing
from .._storage.staging import PlainFile, Staging, key_of_file
from .._storage.storage import File
from .._threads import check_stop
from .folders.archives import TAR_NAME, TARS
from .format import Format
from .glance import Glance
from .request import Request
from .spans.index import FileIndex, Spans
from .spans.joining import source_of
from .spans.scanning import UNKNOWN_SIZE, indexes_of, opened_for_scan, read_exactly
from .spans.source import SpanSource

_MEMBER_NAME = re.compile(r"(?!__[^/]*__(?:$|/))((?:.*/)?[^./]+)\.([^/]*)", re.DOTALL)
_BLOCK = 512
_MOST_FEATURES = 4096
_NO_CLASS = -1
_TOPIC = "webdataset"


def _recognises(glance: Glance) -> bool:
    first = glance.first_file
    return glance.first_bytes[257:262] == b"ustar" or (first is not None and TAR_NAME.search(first.name) is not None)


def _plain(file: File, stage: bool) -> PlainFile:
    extension = posixpath.splitext(file.name.lower())[1].replace(".tgz", ".gz")
    if extension not in DECOMPRESSORS:
        return PlainFile.of(file, stage)
    return PlainFile(file, UNKNOWN_SIZE, Staging(key_of_file(file), partial(append_decompressed, file, extension)))


class _Bounded:
    """A file that is never asked for more than it has, whatever a damaged header says."""

    def __init__(self, stream: io.BufferedReader, size: int) -> None:
        self._stream, self._size, self.seek, self.tell = stream, size, stream.seek, stream.tell

    def read(self, size: int) -> bytes:
        return self._stream.read(max(0, min(size, self._size - self.tell())))


def _members(stream: io.BufferedReader, size: int, path: str) -> Iterator[tarfile.TarInfo]:
    """The regular files. `tarfile` takes a damaged header for the end, so that end is checked here."""
    end = 0
    try:
        archive: Any = tarfile.open(fileobj=_Bounded(stream, size), mode="r:", errors="backslashreplace")  # type: ignore[call-overload]  # noqa: SIM115
        while (member := archive.next()) is not None:
            check_stop()
            if not end < archive.offset <= size or member.size < 0 or member.offset_data + member.size > size:
                break
            if member.issparse():
                raise Error(f"{path}: {member.name} is stored as a sparse file, which cannot be read in place.")
            end = archive.offset
            archive.members.clear()
            if member.isreg():
                yield member
    except (tarfile.TarError, ValueError, OverflowError, IndexError, RecursionError) as error:
        raise Error(f"{path} is cut short or damaged at byte {end:,}: {error}.") from None
    stream.seek(end)
    if size - end < 2 * _BLOCK or any(block.strip(b"\0") for block in iter(partial(stream.read, 1 << 20), b"")):
        raise Error(f"{path} is cut short or damaged at byte {end:,}: there is neither a member nor the archive's end.")


class _Scan:
    """Gathers the examples of one tar. `spans` and `values` have, for each feature, those of the examples with it."""

    def __init__(self, path: str) -> None:
        self._path, self._keys, self._fields = path, list[str](), set[str]()
        self._spans: dict[str, list[tuple[int, int, int]]] = {}
        self._values: dict[str, dict[int, Any]] = {}

    def add(self, member: tarfile.TarInfo, read: Any) -> None:
        if not (match := _MEMBER_NAME.fullmatch(member.name)):
            return
        key, field = match[1], "key_" if match[2].lower() == "key" else match[2].lower()
        if not self._keys or self._keys[-1] != key:
            self._keys.append(key)
            self._fields.clear()
        if field in self._fields:
            raise Error(f"{self._path}: the example {key!r} has two members for {field!r}.")
        self._fields.add(field)
        example, extension = len(self._keys) - 1, field.rpartition(".")[2]
        try:
            if extension == "cls":
                self._values.setdefault(field, {})[example] = np.int64(int(read(member.offset_data, member.size)))
            else:
                self._spans.setdefault(field, []).append((example, member.offset_data, member.size))
            content = json.loads(read(member.offset_data, member.size)) if field == "json" else None
        except (ValueError, OverflowError, RecursionError) as error:
            raise Error(
                f"{self._path}: {member.name} is not {'JSON' if field == 'json' else 'an integer'}: {error}."
            ) from None
        for name, value in content.items() if isinstance(content, dict) else ():
            if isinstance(value, (str, int, float)):
                self._values.setdefault(f"json.{name}".encode(errors="replace").decode(), {})[example] = value
        if len(self._spans) + len(self._values) > _MOST_FEATURES:
            raise Error(f"{self._path} has more than {_MOST_FEATURES:,} features, which is the limit.")

    def index(self, size: int) -> FileIndex:
        count, unfit = len(self._keys), {}
        columns = {"key": Spans.inlined(held_column(self._keys))} if count else {}
        for name, found in self._spans.items():
            examples, *places = np.array(found).T
            starts, sizes = np.zeros((2, count), np.int64)
            starts[examples], sizes[examples] = places
            columns[name] = Spans.of_strings("str" if name.rpartition(".")[2] == "txt" else "bytes", starts, sizes)
        for name, values in self._values.items():
            absent = None if name.startswith("json.") else _NO_CLASS
            try:
                columns[name] = Spans.inlined(held_column([values.get(example, absent) for example in range(count)]))
            except UnfitValueError as error:
                unfit[name] = f"{self._path}: the example {self._keys[error.position]!r}: {name}: {error.cause}"
        return FileIndex(count, size, columns, unfit)


def _completed(indexes: list[FileIndex]) -> list[FileIndex]:
    """With a stand-in for each feature that no example of a tar has: empty, or None, NaN or -1."""
    known = {name: spans for index in indexes for name, spans in index.columns.items()}

    def absent(name: str, count: int) -> Spans:
        like = known[name]
        if like.inline is None:
            return replace(like, starts=constant(0, count), lengths=constant(1, count), sizes=constant(0, count))
        one = ["", None] if is_text(like.feature) else [0, np.nan if name.startswith("json.") else _NO_CLASS]
        pair = Spans.inlined(held_column(one))
        sizes = None if pair.sizes is None else constant(pair.sizes[1], count)
        return replace(pair, starts=constant(pair.starts[1], count), lengths=constant(1, count), sizes=sizes)

    return [
        replace(index, columns={name: index.columns.get(name) or absent(name, index.count) for name in known})
        for index in indexes
    ]


def _open(listing: Listing, request: Request) -> SpanSource:
    files = listing.files()
    stage, allowance = request.stages(files), cache.Allowance()
    plains = [_plain(file, stage) for file in files]

    def scan(number: int) -> FileIndex:
        path, found = files[number].path, _Scan(files[number].path)
        with opened_for_scan(plains[number], request, allowance) as stream:
            size = stream.seek(0, os.SEEK_END)
            stream.seek(0)
            for member in _members(stream, size, path):
                found.add(member, partial(read_exactly, stream, file_size=size, path=path))
        return found.index(size)

    return source_of(plains, _completed(indexes_of(files, [_TOPIC] * len(files), scan, request)), request, _TOPIC)


WEBDATASET = Format("webdataset", _recognises, _open, TARS)
