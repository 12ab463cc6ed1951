"""Finding and reading files, on this machine or behind any fsspec URL."""

from __future__ import annotations

import io
import os
import posixpath
import re
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, TypeAlias
from urllib.parse import unquote

from .._errors import Error
from .access import Access, current_access
from .backends import attempt, failure, filesystem_of, has_query, is_http, is_remote, local_filesystem, without_query
from .globbing import local_matches
from .replies import RangeRequest, fetch_range
from .versions import Sample, Version, changed

PathLike: TypeAlias = str | os.PathLike[str]

_REQUEST_BYTES = 16 << 20
_STAMP_FIELDS = (
    *("mtime", "ino", "created"),  # local files, and most other backends
    *("ETag", "etag", "generation", "LastModified", "last_modified"),  # object stores
    *("Last-Modified", "blob_id"),  # HTTP, and the Hugging Face Hub
)


@dataclass(frozen=True)
class File:
    """A file as it was when listed.

    `stamp` changes when it is rewritten. If nothing would show that, it is different each time the file is listed.
    """

    path: str
    size: int
    stamp: str
    access: Access | None = field(default=None, compare=False, repr=False, kw_only=True)  # if it is remote
    version: object = field(default=None, compare=False, repr=False, kw_only=True)  # for `check_unchanged`

    def reached(self) -> AbstractContextManager[None]:
        """Inside this, the file and those beside it are reached with the options that it was found with."""
        return self.access.applied() if self.access else nullcontext()

    def read(self, start: int, stop: int) -> bytes:
        version = self.version
        with self.reached():
            if not isinstance(version, Version):
                return read_range(self.path, start, stop)
            data = _read_exactly(RangeRequest(self.path, start, stop, self.size, version))
        if data and version.sample is None:
            version.sample = Sample.of(start, data)
        return data

    @property
    def name(self) -> str:
        return name_of(self.path)


def name_of(path: str) -> str:
    name = posixpath.basename(without_query(path))
    return unquote(name) if is_http(path) else name


def locate(path: PathLike) -> str:
    """A URL, or an absolute local path. The other functions here expect one of those."""
    if not isinstance(path, (str, os.PathLike)) or path == "":
        raise Error(f"Expected a path or URL, found {path!r:.80}.")
    text = os.fspath(path)
    if text.startswith("file://"):
        text = unquote(text.removeprefix("file://"))
    if not is_remote(text):
        return os.path.abspath(os.path.expanduser(text))
    if re.search(r"://[^[]*::", without_query(text)):
        raise Error(f"{text}: a URL into an archive cannot be read. Unpack the archive first.")
    return text if has_query(text) else text.rstrip("/")


def _file(path: str, info: dict[str, Any]) -> File | None:
    is_folder_marker = path.endswith("/") and not has_query(path)  # as the consoles of object stores make
    if info["type"] != "file" or is_folder_marker or (is_http(path) and info.get("mimetype") == "text/html"):
        return None
    if info["size"] is None:
        raise Error(f"{path}: the server does not say how large the file is. Download it first.")
    marks = [str(info[name]) for name in _STAMP_FIELDS if name in info]
    if not is_remote(path):
        return File(path, info["size"], repr(marks), version=info["mtime"])
    version = Version.of(info)
    if not version.is_known:
        marks = [uuid.uuid4().hex]
    elif not any(info.get(name) for name in _STAMP_FIELDS if name != "created"):
        marks = [*version.tags.values(), *map(str, version.times.values())]
    return File(path, info["size"], repr(marks), access=current_access(), version=version)


def check_unchanged(file: File) -> None:
    """Where bytes have no checksums, this is all that tells them from those of another version of the file."""
    if is_remote(file.path):
        is_same = _is_same_remotely(file)
    else:
        try:
            status = os.stat(file.path)
        except OSError as error:
            raise failure(file.path, error) from error
        is_same = (status.st_size, status.st_mtime) == (file.size, file.version)
    if not is_same:
        raise changed(file.path)


def _is_same_remotely(file: File) -> bool:
    version = file.version if isinstance(file.version, Version) else Version.of({})
    sample = version.sample
    # A web server's reply to a read tells the size too, which saves asking for it.
    if version.is_known or sample is None or not is_http(file.path):
        with file.reached():
            now = stat(file.path)
        if now is None or now.size != file.size:
            return False
        assert isinstance(now.version, Version)
        verdict = version.matches(now.version)
        if verdict is not None:
            return verdict
    return sample is None or sample == Sample.of(sample.start, file.read(sample.start, sample.stop))


def stat(path: str) -> File | None:
    """The file at `path`, or None if there is nothing there, or a folder."""

    def ask(filesystem: Any, inner: str) -> Any:
        filesystem.invalidate_cache()
        return filesystem.info(inner if is_remote(path) else os.path.realpath(inner))

    try:
        return _file(path, attempt(path, ask))
    except FileNotFoundError:
        return None


def _listed(path: str, folder: str, ask: Callable[[Any, str], list[dict[str, Any]]]) -> list[File]:
    """The files that `ask` finds under `folder`. They keep its spelling, since a backend has names of its own."""
    filesystem, inner = filesystem_of(folder)
    filesystem.invalidate_cache()
    try:
        infos = attempt(path, ask)
    except FileNotFoundError:
        return []
    files = []
    for info in infos:
        found = info["name"]
        if is_remote(path):
            found = posixpath.join(folder, found.lstrip("/").removeprefix(inner.strip("/")).lstrip("/"))
        is_sketch = info.get("islink") or (info["type"] == "file" and info["size"] is None)
        files.append(stat(found) if is_sketch else _file(found, info))
    return [file for file in files if file]


def files_in(folder: str) -> list[File]:
    return _listed(folder, folder, lambda filesystem, inner: filesystem.ls(inner, detail=True))


def folders_in(folder: str) -> list[str]:
    """Their names."""

    def ask(filesystem: Any, inner: str) -> list[dict[str, Any]]:
        filesystem.invalidate_cache()
        return list(filesystem.ls(inner, detail=True))

    try:
        infos = attempt(folder, ask)
    except FileNotFoundError:
        return []
    folders = (i for i in infos if i["type"] == "directory" or (i.get("islink") and os.path.isdir(i["name"])))
    return [posixpath.basename(info["name"].rstrip("/")) for info in folders]


def glob(pattern: str) -> list[File]:
    if not is_remote(pattern):
        return sorted(filter(None, map(stat, local_matches(pattern))), key=lambda file: file.path)
    folder = posixpath.dirname(re.split(r"[*?[]", pattern)[0])
    return _listed(pattern, folder, lambda filesystem, inner: list(filesystem.glob(inner, detail=True).values()))


def _read_whole(filesystem: Any, inner: str) -> bytes:
    if filesystem is not local_filesystem():
        return bytes(filesystem.cat_file(inner))
    with open(inner, "rb") as file:  # Opening thousands of shards through fsspec takes seconds.
        return file.read()


def read_if_present(path: str) -> bytes | None:
    try:
        return attempt(path, _read_whole)
    except FileNotFoundError:
        return None


def read_range(path: str, start: int, stop: int) -> bytes:
    """Exactly these bytes, which the file must have."""
    return _read_exactly(RangeRequest(path, start, stop))


def _read_exactly(request: RangeRequest) -> bytes:
    def ask(filesystem: Any, inner: str) -> bytes:
        if is_remote(request.path):
            data = fetch_range(filesystem, inner, request)
        else:
            with open(inner, "rb") as file:
                file.seek(request.start)
                data = file.read(request.length)
        if len(data) < request.length:
            raise OSError(f"asked for {request.length:,} bytes at byte {request.start:,}, but got {len(data):,}")
        return data

    try:
        return attempt(request.path, ask) if request.length > 0 else b""
    except FileNotFoundError as error:
        raise failure(request.path, error) from error


class _Download(io.RawIOBase):
    """A remote file read in ranges, so that a cut connection costs one range and never looks like the end."""

    def __init__(self, file: File) -> None:
        self._file, self._at = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, self._file.size)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        stop = min(self._file.size, self._at + min(len(buffer), _REQUEST_BYTES))
        data = self._file.read(self._at, stop)
        memoryview(buffer).cast("B")[: len(data)] = data
        self._at += len(data)
        return len(data)


def open_file(file: File, buffer_bytes: int = _REQUEST_BYTES) -> io.BufferedReader:
    """A remote file is fetched at least `buffer_bytes` at a time."""
    if is_remote(file.path):
        return io.BufferedReader(_Download(file), min(buffer_bytes, file.size + 1))
    try:
        return open(file.path, "rb")
    except OSError as error:
        raise failure(file.path, error) from error
