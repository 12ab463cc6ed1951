"""Files on this machine or behind any fsspec URL. Remote operations are retried; failures become `Error`s."""

from __future__ import annotations

import contextlib
import functools
import io
import os
import posixpath
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any, Self, TypeAlias, TypeVar

from .._errors import Error

PathLike: TypeAlias = str | os.PathLike[str]
T = TypeVar("T")

RETRY_SECONDS = (0.1, 0.3, 1.0, 3.0, 9.0)
_REQUEST_BYTES = 16 << 20
_STAMP_FIELDS = ("mtime", "ino", "created", "ETag", "etag", "generation", "LastModified", "last_modified")


@dataclass(frozen=True)
class File:
    """A file as it was when listed. `stamp` changes when it is rewritten."""

    path: str
    size: int
    stamp: str

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)


def locate(path: PathLike) -> str:
    """A URL, or an absolute local path. The other functions here expect one of those."""
    if not isinstance(path, (str, os.PathLike)):
        raise Error(f"Expected a path or URL, found {path!r:.80}.")
    text = os.fspath(path).removeprefix("file://")
    return text.rstrip("/") if is_remote(text) else os.path.abspath(os.path.expanduser(text))


def is_remote(path: str) -> bool:
    return "://" in path


@functools.cache
def _local() -> Any:
    import fsspec

    return fsspec.filesystem("file")


def _filesystem(path: str) -> tuple[Any, str]:
    import fsspec

    try:
        return fsspec.core.url_to_fs(path) if is_remote(path) else (_local(), path)
    except (ImportError, ValueError) as error:
        raise Error(f"{path}: {error}") from error


def _attempt(path: str, action: Callable[[Any, str], T]) -> T:
    """Run `action(filesystem, its name for the path)`. Only a missing file is left as an OSError."""
    filesystem, inner = _filesystem(path)
    pauses = list(RETRY_SECONDS) if is_remote(path) else []
    while True:
        try:
            return action(filesystem, inner)
        except (FileNotFoundError, NotADirectoryError) as error:
            raise FileNotFoundError(2, "No such file or directory", path) from error
        except Exception as error:  # Each backend has its own types for a dropped connection.
            if not pauses or isinstance(error, (PermissionError, NotImplementedError)):
                raise failure(path, error) from error
            time.sleep(pauses.pop(0))


def failure(path: str, error: BaseException) -> Error:
    return Error(f"{path}: {getattr(error, 'strerror', None) or str(error) or type(error).__name__}.")


def _file(path: str, info: dict[str, Any]) -> File | None:
    if info.get("islink") and not is_remote(path):
        return stat(path)
    if info["type"] != "file":
        return None
    if info["size"] is None:
        raise Error(f"{path}: the server does not say how large the file is. Download it first.")
    return File(path, info["size"], repr([str(info[name]) for name in _STAMP_FIELDS if name in info]))


def stat(path: str) -> File | None:
    """The file at `path`, or None if there is nothing there, or a folder."""

    def ask(filesystem: Any, inner: str) -> Any:
        filesystem.invalidate_cache()
        return filesystem.info(inner if is_remote(path) else os.path.realpath(inner))

    try:
        return _file(path, _attempt(path, ask))
    except FileNotFoundError:
        return None


def _listed(path: str, ask: Callable[[Any, str], list[dict[str, Any]]]) -> list[File]:
    filesystem, _ = _filesystem(path)
    filesystem.invalidate_cache()
    try:
        infos = _attempt(path, ask)
    except FileNotFoundError:
        return []
    restore = filesystem.unstrip_protocol if is_remote(path) else str
    return [file for info in infos if (file := _file(restore(info["name"]), info))]


def files_in(folder: str) -> list[File]:
    return _listed(folder, lambda filesystem, inner: filesystem.ls(inner, detail=True))


def glob(pattern: str) -> list[File]:
    return _listed(pattern, lambda filesystem, inner: list(filesystem.glob(inner, detail=True).values()))


def _read(filesystem: Any, inner: str, start: int | None = None, stop: int | None = None) -> bytes:
    if filesystem is not _local():
        return bytes(filesystem.cat_file(inner, start=start, end=stop))
    with open(inner, "rb") as file:  # Opening thousands of shards through fsspec takes seconds.
        return file.read(-1 if stop is None else stop - file.seek(start or 0))


def read_if_present(path: str) -> bytes | None:
    try:
        return _attempt(path, _read)
    except FileNotFoundError:
        return None


def read_range(path: str, start: int, stop: int) -> bytes:
    """Exactly these bytes, which the file must have."""

    def ask(filesystem: Any, inner: str) -> bytes:
        data = _read(filesystem, inner, start, stop)
        if len(data) != stop - start:
            raise OSError(f"asked for {stop - start:,} bytes at byte {start:,}, but got {len(data):,}")
        return data

    try:
        return _attempt(path, ask) if stop > start else b""
    except FileNotFoundError as error:
        raise failure(path, error) from error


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
        data = read_range(self._file.path, self._at, stop)
        memoryview(buffer).cast("B")[: len(data)] = data
        self._at += len(data)
        return len(data)


def open_file(file: File) -> io.BufferedReader:
    if is_remote(file.path):
        return io.BufferedReader(_Download(file), min(_REQUEST_BYTES, file.size + 1))
    try:
        return open(file.path, "rb")
    except OSError as error:
        raise failure(file.path, error) from error


class Draft:
    """A file being written. It appears at `path` whole, on `finish`, or not at all."""

    def __init__(self, path: str) -> None:
        self.path = path
        folder = tempfile.gettempdir() if is_remote(path) else os.path.dirname(path)
        self.local = os.path.join(folder, f".{os.urandom(8).hex()}.draft")
        with self._reporting():
            os.makedirs(folder, exist_ok=True)
            self._file: IO[bytes] = open(self.local, "xb")  # noqa: SIM115

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise failure(self.path, error) from error

    def write(self, data: Any) -> None:
        with self._reporting():
            self._file.write(data)

    def finish(self) -> None:
        with self._reporting():
            self._file.close()
            if is_remote(self.path):
                _attempt(self.path, self._upload)
            else:
                os.replace(self.local, self.path)

    def _upload(self, filesystem: Any, inner: str) -> None:
        _make_parent(filesystem, inner)
        filesystem.put_file(self.local, inner)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with contextlib.suppress(OSError):
            self._file.close()
        with contextlib.suppress(OSError):
            os.unlink(self.local)


def _make_parent(filesystem: Any, inner: str) -> None:
    if not filesystem.async_impl:  # Object stores have no folders, and would take this for making a bucket.
        filesystem.makedirs(posixpath.dirname(inner), exist_ok=True)


def write_bytes(path: str, data: bytes) -> None:
    with Draft(path) as draft:
        draft.write(data)
        draft.finish()


def move(source: str, target: str) -> None:
    def rename(filesystem: Any, inner: str) -> None:
        destination = _filesystem(target)[1]
        _make_parent(filesystem, destination)
        if is_remote(source):
            filesystem.cp_file(inner, destination)
        else:
            os.replace(inner, destination)

    _attempt(source, rename)
    remove(source)


def remove(path: str) -> None:
    """Delete a file, if it is there."""
    with contextlib.suppress(FileNotFoundError):
        _attempt(path, lambda filesystem, inner: filesystem.rm_file(inner))


def remove_folder(path: str) -> None:
    """Delete a folder and all that is in it, if it is there."""

    def delete(filesystem: Any, inner: str) -> None:
        filesystem.invalidate_cache()
        for name in filesystem.find(inner):  # `rm` would expand glob characters in the name.
            filesystem.rm_file(name)
        if not filesystem.async_impl:
            for folder, _, _ in filesystem.walk(inner, topdown=False):
                with contextlib.suppress(OSError):
                    filesystem.rmdir(folder)

    with contextlib.suppress(FileNotFoundError):
        _attempt(path, delete)
