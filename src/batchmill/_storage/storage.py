"""Finding and reading files, on this machine or behind any fsspec URL."""

from __future__ import annotations

import io
import os
import posixpath
import re
import uuid
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias
from urllib.parse import unquote

from .._errors import Error
from . import later_checks, listings
from .access import Access, current_access
from .backends import attempt, failure, filesystem_of, has_query, is_http, is_remote, local_filesystem, without_query
from .folder_names import names_starting_with
from .globbing import local_matches
from .replies import RangeRequest, read_requested
from .streams import OffsetStream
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
            data = read_requested(RangeRequest(self.path, start, stop, self.size, version))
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
    """Where bytes have no checksums, this is all that tells them from those of another version of the file.

    If it would cost a listing, it waits for the end of any `for_each_file` that it is in.
    """
    if not check_later(file):
        check_unchanged_now(file)


def check_later(file: File) -> bool:
    """Put the check off if it would cost a listing, and can wait. Return whether it was."""
    with file.reached():
        return listings.answers_by_listing(file.path) and later_checks.put_off(file)


def check_all_unchanged(files: Iterable[File]) -> None:
    """Each folder is listed at most once."""
    with listings.listing_once(anew=True):
        for file in {id(file): file for file in files}.values():  # Equal files may have had different replies.
            _check(file)


def check_unchanged_now(file: File) -> None:
    if is_remote(file.path):
        check_all_unchanged([file])
    else:
        _check(file)


def _check(file: File) -> None:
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
    if version.is_confirmed:
        return True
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
    if listings.answers_by_listing(path):
        entry = listings.entry_by_listing(path)
        if entry is None or not _is_sketch(entry):
            return None if entry is None else _file(path, entry)

    def ask(filesystem: Any, inner: str) -> Any:
        filesystem.invalidate_cache()
        return filesystem.info(inner if is_remote(path) else _without_link(inner))

    try:
        return _file(path, attempt(path, ask))
    except FileNotFoundError:
        return None


def _without_link(path: str) -> str:
    """`realpath` takes a call for each folder on the way, and only a link at the end matters."""
    return os.path.realpath(path) if os.path.islink(path) else path


def _is_sketch(entry: listings.Entry) -> bool:
    """Whether the file has to be asked about by itself."""
    return bool(entry.get("islink")) or (entry["type"] == "file" and entry.get("size") is None)


def _by_path(entries: Iterable[listings.Entry], folder: str) -> dict[str, listings.Entry]:
    """They lie under `folder`. Their paths keep its spelling, since a backend has names of its own."""
    if not is_remote(folder):
        return {entry["name"]: entry for entry in entries}
    entries = sorted(entries, key=lambda entry: entry["type"] == "file")  # A file wins over a folder of its name.
    own_name = filesystem_of(folder)[1].strip("/")
    return {
        posixpath.join(folder, each["name"].lstrip("/").removeprefix(own_name).lstrip("/")): each for each in entries
    }


def _files_among(entries: dict[str, listings.Entry]) -> list[File]:
    files = (stat(path) if _is_sketch(entry) else _file(path, entry) for path, entry in entries.items())
    return [file for file in files if file]


def files_in(folder: str) -> list[File]:
    return _files_among(_by_path(listings.entries_in(folder), folder))


def files_starting_with(folder: str, start: str) -> list[File]:
    """Those in the folder whose names do. As far as its file system allows, the others cost nothing."""
    if is_http(folder):  # Its entries are quoted.
        return [file for file in files_in(folder) if file.name.startswith(start)]
    if is_remote(folder):
        return _files_among(_by_path(listings.entries_starting_with(folder, start), folder))
    try:
        names = names_starting_with(folder, start)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise failure(folder, error) from None
    return [file for name in names if (file := stat(os.path.join(folder, name)))]


def folders_in(folder: str) -> list[str]:
    """Their names."""
    entries = listings.entries_in(folder)
    folders = (i for i in entries if i["type"] == "directory" or (i.get("islink") and os.path.isdir(i["name"])))
    return [posixpath.basename(entry["name"].rstrip("/")) for entry in folders]


def glob(pattern: str) -> list[File]:
    if not is_remote(pattern):
        return sorted(filter(None, map(stat, local_matches(pattern))), key=lambda file: file.path)

    def ask(filesystem: Any, inner: str) -> list[listings.Entry]:
        filesystem.invalidate_cache()
        return list(filesystem.glob(inner, detail=True).values())

    folder = posixpath.dirname(re.split(r"[*?[]", pattern)[0])
    try:
        entries = _by_path(attempt(pattern, ask), folder)
    except FileNotFoundError:
        return []
    if pattern == f"{folder}/**":
        listings.note_tree(folder, entries)
    return _files_among(entries)


def _read_whole(filesystem: Any, inner: str) -> bytes:
    if filesystem is not local_filesystem():
        return bytes(filesystem.cat_file(inner))
    with open(inner, "rb") as file:  # Opening thousands of shards through fsspec takes seconds.
        return file.read()


def read_if_present(path: str, as_listed: bool = False) -> bytes | None:
    """`as_listed` may save a listing, but gives only a part of a file that has just been replaced by a longer one."""
    if listings.answers_by_listing(path):
        file = stat(path)
        if file is None:
            return None
        if as_listed:
            return file.read(0, file.size)
    try:
        return attempt(path, _read_whole)
    except FileNotFoundError:
        return None


def read_range(path: str, start: int, stop: int) -> bytes:
    """Exactly these bytes, which the file must have."""
    return read_requested(RangeRequest(path, start, stop))


def _fetch_into(file: File, offset: int, room: memoryview) -> int:
    """By ranges, so that a cut connection costs one range and never looks like the end."""
    data = file.read(offset, offset + min(len(room), _REQUEST_BYTES))
    room[: len(data)] = data
    return len(data)


def open_file(file: File, buffer_bytes: int = _REQUEST_BYTES) -> io.BufferedReader:
    """A remote file is fetched at least `buffer_bytes` at a time."""
    if is_remote(file.path):
        stream = OffsetStream(file.size, partial(_fetch_into, file))
        return io.BufferedReader(stream, min(buffer_bytes, file.size + 1))
    try:
        return open(file.path, "rb")
    except OSError as error:
        raise failure(file.path, error) from error
