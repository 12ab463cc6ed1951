"""Listing remote folders.

Some file systems, such as the Hub's, can tell of a file only by listing its folder. Asking them about each of n files
would take n listings of n entries. So while a dataset is opened, each of their folders is listed once.
"""

from __future__ import annotations

import contextlib
import contextvars
import posixpath
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from .._threads import ProcessLock
from . import hub
from .access import imported_fsspec
from .backends import attempt, filesystem_of, is_remote, is_s3

Entry: TypeAlias = dict[str, Any]  # as fsspec describes a file or a folder

_LISTING_PROTOCOLS = ("hf://", "ftp://")  # These have an `info` of their own, but it lists all the same.


def answers_by_listing(path: str) -> bool:
    """Whether asking about the file costs a listing of its folder, as it does unless a backend knows better."""
    if not is_remote(path):
        return False
    if path.startswith(_LISTING_PROTOCOLS):
        return True
    filesystem, _ = filesystem_of(path)
    return not filesystem.async_impl and type(filesystem).info is imported_fsspec().AbstractFileSystem.info


class _Remembered:
    """Each folder's entries by name. Threads that want the same folder wait for one listing."""

    def __init__(self) -> None:
        self.folders: dict[str, dict[str, Entry]] = {}
        self._locks: dict[str, ProcessLock] = {}

    def of(self, folder: str, fetch: Callable[[], list[Entry]]) -> dict[str, Entry]:
        with self._locks.setdefault(folder, ProcessLock()):
            if folder not in self.folders:
                entries = [] if self._is_known_to_lack(folder) else fetch()
                self.folders[folder] = {posixpath.basename(each["name"].rstrip("/")): each for each in entries}
            return self.folders[folder]

    def _is_known_to_lack(self, folder: str) -> bool:
        above, name = posixpath.split(folder)
        return bool(self.folders.get(above)) and name not in self.folders[above]


_remembered: contextvars.ContextVar[_Remembered | None] = contextvars.ContextVar("listings", default=None)


@contextlib.contextmanager
def listing_once(anew: bool = False) -> Iterator[None]:
    """Inside this, such a folder is as it was first listed. Unless `anew`, that may have been in an outer block."""
    outer = None if anew else _remembered.get()
    token = _remembered.set(outer or _Remembered())
    try:
        yield
    finally:
        _remembered.reset(token)


def _fresh_entries(path: str, of_parent: bool = False) -> list[Entry]:
    def ask(filesystem: Any, inner: str) -> list[Entry]:
        folder = filesystem._parent(inner) if of_parent else inner
        if hub.is_on_hub(path):  # Emptying its cache would also cost a request to find the repository again.
            hub.resolved(filesystem, folder)
            return list(filesystem.ls(folder, detail=True, refresh=True))
        filesystem.invalidate_cache()
        return list(filesystem.ls(folder, detail=True))

    try:
        return attempt(path, ask)
    except FileNotFoundError:
        return []


def entries_in(folder: str) -> list[Entry]:
    """A folder that is not there has none."""
    remembered = _remembered.get()
    if remembered is None or not answers_by_listing(folder):
        return _fresh_entries(folder)
    return list(remembered.of(folder, lambda: _fresh_entries(folder)).values())


def note_tree(top: str, entries: dict[str, Entry]) -> None:
    """`entries` has everything below the folder `top`, by path. None of those folders need then be listed again."""
    remembered = _remembered.get()
    if remembered is None or not answers_by_listing(top):
        return
    folders: dict[str, dict[str, Entry]] = {}
    for path, entry in entries.items():
        folder, name = posixpath.split(path)
        if name and path != top:
            folders.setdefault(folder, {})[name] = entry
    for folder, own in folders.items():
        remembered.folders.setdefault(folder, own)


def entry_by_listing(path: str) -> Entry | None:
    """For a file system that `answers_by_listing`."""
    if hub.is_on_hub(path) and not _is_inside_repository(path):
        return None
    folder, name = posixpath.split(path)
    remembered = _remembered.get() or _Remembered()
    return remembered.of(folder, lambda: _fresh_entries(path, of_parent=True)).get(name)


def _is_inside_repository(path: str) -> bool:
    """Nothing above that can be listed."""
    try:
        return attempt(path, hub.is_inside_repository)
    except FileNotFoundError:
        return False


def entries_starting_with(folder: str, start: str) -> list[Entry]:
    """S3 can be asked for just those."""
    filesystem, _ = filesystem_of(folder)
    if not is_s3(filesystem):
        return [each for each in entries_in(folder) if posixpath.basename(each["name"]).startswith(start)]

    async def listed(filesystem: Any, inner: str) -> list[Entry]:
        bucket, key, _ = filesystem.split_path(inner)
        return [each async for each in filesystem._iterdir(bucket, prefix=posixpath.join(key, start))]

    from fsspec.asyn import sync

    try:
        return attempt(folder, lambda filesystem, inner: list(sync(filesystem.loop, listed, filesystem, inner)))
    except FileNotFoundError:
        return []
