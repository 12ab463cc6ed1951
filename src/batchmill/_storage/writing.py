"""Writing files whole or not at all, and moving and deleting them."""

from __future__ import annotations

import contextlib
import os
import posixpath
import socket
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from .._digest import digest
from .._errors import Error
from .._threads import check_stop
from .backends import attempt, failure, filesystem_of, is_remote

_ABANDONED_SECONDS = 24 * 3600


class Draft:
    """A file being written. It appears at `path` whole, on `finish`, or not at all.

    If it is `durable`, that also holds across a power cut. Until then its name says whose it is, so that a killed
    process's can be removed.
    """

    def __init__(self, path: str, durable: bool = False) -> None:
        self.path = path
        self._durable = durable and not is_remote(path)
        folder = tempfile.gettempdir() if is_remote(path) else os.path.dirname(path)
        self.local = os.path.join(folder, f"{draft_prefix()}{os.urandom(8).hex()}.draft")
        with self._reporting():
            os.makedirs(folder, exist_ok=True)
            # A forked child would write a buffer a second time.
            self._file = open(self.local, "x+b", buffering=0)  # noqa: SIM115

    def _failure(self, error: OSError) -> Error:
        return failure(self.path, error)

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self._failure(error) from error

    def write(self, data: Any) -> None:
        check_stop()
        rest = memoryview(data)
        with self._reporting():
            while rest.nbytes:
                rest = rest.cast("B")[self._file.write(rest) :]

    def finish(self) -> None:
        check_stop()
        with self._reporting():
            if self._durable:
                os.fsync(self._file.fileno())
            self._put_in_place()

    def _put_in_place(self) -> None:
        self._file.close()
        if is_remote(self.path):
            attempt(self.path, self._upload)
        else:
            os.replace(self.local, self.path)
        if self._durable:
            sync_folder(os.path.dirname(self.path))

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


def is_abandoned(draft: Path, changed_at: float) -> bool:
    """Whether the process that wrote a draft is gone."""
    if time.time() - changed_at > _ABANDONED_SECONDS:
        return True
    host, _, rest = draft.name[1:].partition("-")
    process = rest.partition("-")[0]
    if host != _host() or not process.isdecimal():
        return False
    try:
        os.kill(int(process), 0)  # This sends no signal.
    except ProcessLookupError:
        return True
    except (OSError, OverflowError):
        pass
    return False


def draft_prefix() -> str:
    return f".{_host()}-{os.getpid()}-"


def _host() -> str:
    return digest(socket.gethostname())[:8]


def _make_parent(filesystem: Any, inner: str) -> None:
    if not filesystem.async_impl:  # Object stores have no folders, and would take this for making a bucket.
        filesystem.makedirs(posixpath.dirname(inner), exist_ok=True)


def sync_folder(path: str) -> None:
    """Make the names in a local folder outlast a power cut, on file systems that can."""
    if not is_remote(path):
        with contextlib.suppress(OSError):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def write_bytes(path: str, data: bytes, durable: bool = False) -> None:
    with Draft(path, durable) as draft:
        draft.write(data)
        draft.finish()


def move(source: str, target: str) -> None:
    """Replace `target` in one step. The file is never in neither place."""

    def rename(filesystem: Any, inner: str) -> None:
        destination = filesystem_of(target)[1]
        _make_parent(filesystem, destination)
        if is_remote(source):
            filesystem.cp_file(inner, destination)
        else:
            os.replace(inner, destination)

    attempt(source, rename)
    remove(source)


def remove(path: str) -> None:
    """Delete a file, if it is there."""
    with contextlib.suppress(FileNotFoundError):
        attempt(path, lambda filesystem, inner: filesystem.rm_file(inner))


def remove_folder(path: str) -> None:
    """Delete a folder and all that is in it, if it is there."""

    def delete(filesystem: Any, inner: str) -> None:
        filesystem.invalidate_cache()
        for name in filesystem.find(inner):  # `rm` would expand glob characters in the name.
            with contextlib.suppress(FileNotFoundError):
                filesystem.rm_file(name)
        if not filesystem.async_impl:
            for folder, _, _ in filesystem.walk(inner, topdown=False):
                with contextlib.suppress(OSError):
                    filesystem.rmdir(folder)

    with contextlib.suppress(FileNotFoundError):
        attempt(path, delete)


def remove_if_empty(folder: str) -> None:
    filesystem, inner = filesystem_of(folder)
    if not filesystem.async_impl:
        with contextlib.suppress(OSError):
            filesystem.rmdir(inner)
