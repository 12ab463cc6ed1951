"""The user's cache, and the room in it. It has indexes, tables, and plain copies of compressed or remote files."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Callable, Container, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from .._errors import Error
from .._kernels.codes import Bytes
from .._machine import cache_folder, taking_turns
from .._threads import ProcessLock
from . import store, writing
from .later_checks import note_derived

KINDS = ("indexes", "tables", "staged", "downloads", "kernels")  # the folders in the cache
_LIMITED_KINDS = ("indexes", "tables", "staged")
DEFAULT_LIMIT = "100GB"
Append: TypeAlias = Callable[[Bytes], None]

_LOOKS_A_FILL = 16  # Other processes stage files too, so look again after adding this fraction of the limit,
_REST_FACTOR = 50  # or after this many times as long as the last look took.
USE_A_WINDOW = (
    "Unless it is to be blended, mixed, selected from or converted, read it a few files at a time with window=."
)


def limit() -> int:
    """The most bytes of copies, indexes and tables to keep."""
    text = os.environ.get("BATCHMILL_CACHE_LIMIT") or DEFAULT_LIMIT
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *([KMGT]?)(I?)B?", text.strip().upper())
    if not match:
        raise Error(f"BATCHMILL_CACHE_LIMIT must be a size such as 500GB, not {text!r}.")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** " KMGT".index(match[2] or " "))


def index_path(key: str) -> Path:
    return cache_folder() / "indexes" / key


def staged_path(key: str) -> Path:
    return cache_folder() / "staged" / key


def entries(kind: str) -> list[tuple[float, int, Path]]:
    """When each file of one of the `KINDS` was last used, with its size and path, oldest first."""
    found = []
    for path in (cache_folder() / kind).glob("*"):
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            found.append((status.st_mtime, status.st_size, path))
    return sorted(found)


def clear() -> None:
    for kind in KINDS:
        for _, _, path in entries(kind):
            path.unlink(missing_ok=True)


def taking_turns_at(key: str, work: str = "") -> contextlib.AbstractContextManager[None]:
    """Keys share locks, to bound their number. So `work` that takes another turn inside its own needs a name."""
    return taking_turns(cache_folder() / "locks" / f"{work}{key[:3]}")


def _too_small(what: str, size: int, advice: str, at_least: bool = False) -> Error:
    """`advice` is a sentence on how to need less of the cache, or "" if there is no way."""
    needs = f"needs {'at least ' if at_least else ''}{size:,}"
    advice = f"{advice} Or raise" if advice else "Raise"
    return Error(f"{what} outgrows the cache's {limit():,} bytes: it {needs}. {advice} BATCHMILL_CACHE_LIMIT.")


def note_use(path: Path) -> None:
    """What was used last is kept longest."""
    if path.parent.parent == cache_folder():
        with contextlib.suppress(OSError):
            os.utime(path)


def remove_abandoned(folder: Path) -> None:
    for path in folder.glob(".*"):
        with contextlib.suppress(OSError):
            if writing.is_abandoned(path, path.stat().st_mtime):
                path.unlink()


class _Room:
    """How many more bytes may be written before this process has to look at the cache again.

    Looking costs a call for each file, so doing it for each new one would take quadratic time.
    """

    def __init__(self) -> None:
        self.lock = ProcessLock()
        self.needed_copies: set[str] = set()  # all that this process has asked for
        self._free = 0
        self._is_full = False
        self._valid_for = (Path(), 0)
        self._valid_until = 0.0

    def take(self, size: int, keep: Container[str], most: int, can_do_without: bool = False) -> bool:
        """Make room for `size` bytes by deleting the oldest files that are not to be kept. Return whether they fit."""
        is_recent = self._valid_for == (cache_folder(), most) and time.monotonic() <= self._valid_until
        if not is_recent or (size > self._free and not (self._is_full and can_do_without)):
            started = time.monotonic()
            self._free = min(_delete_oldest(size, keep, most), size + most // _LOOKS_A_FILL)
            self._is_full = size > self._free
            self._valid_for = (cache_folder(), most)
            self._valid_until = time.monotonic() + _REST_FACTOR * (time.monotonic() - started)
        fits = size <= self._free
        if fits or not can_do_without:
            self._free -= size
        return fits


def _delete_oldest(size: int, keep: Container[str], most: int) -> int:
    """If `size` more bytes would not fit, free that and some to spare. Return the bytes that are free then."""
    files = sorted(entry for kind in _LIMITED_KINDS for entry in entries(kind))
    own_drafts = writing.draft_prefix()  # Those of tables are what the room is asked for.
    files = [
        entry for entry in files if not (entry[2].name.startswith(own_drafts) and entry[2].parent.name == "tables")
    ]
    free = most - sum(file_size for _, file_size, _ in files)
    wanted = size + most // _LOOKS_A_FILL if free < size else 0
    for used, file_size, path in files:
        if path.name.startswith("."):
            goes = writing.is_abandoned(path, used)
        else:
            is_kept = path.parent.name == "staged" and path.name in keep
            goes = free < wanted and not is_kept
        if goes:
            with contextlib.suppress(OSError):
                path.unlink()
            free += file_size
    return free


_room = _Room()


def make_room(size: int) -> bool:
    """For an index or tables, which never push out the copies that this process reads. Return whether they fit."""
    most = limit()
    with _room.lock:
        return size <= most and _room.take(size, _room.needed_copies, most, can_do_without=True)


def keep_index(key: str, data: bytes) -> None:
    """If the cache has no room, or cannot be written to, the index is built again next time."""
    if make_room(len(data)):
        with contextlib.suppress(store.StoreError), store.DerivedDraft(index_path(key).parent) as draft:
            draft.append(np.frombuffer(data, np.uint8))
            draft.publish(key, note=None)
            note_derived(index_path(key))


class Allowance:
    """The room in the cache for copies that are needed together. Other files go, oldest first, to make it."""

    def __init__(self, keep: Iterable[str] = ()) -> None:
        self._limit = limit()
        self._keep = set(keep)
        self._sizes: dict[str, int] = {}
        self._used = 0
        _room.needed_copies.update(self._keep)

    def _count(self, key: str, source: str, size: int) -> None:
        with _room.lock:
            self._keep.add(key)
            _room.needed_copies.add(key)
            self._used += size
            self._sizes[key] += size
            if self._sizes[key] > self._limit:
                raise _too_small(f"{source}: this file alone", self._sizes[key], "", at_least=True)
            if self._used > self._limit:
                raise _too_small(f"{source}: the dataset", self._used, USE_A_WINDOW, at_least=True)
            _room.take(size, self._keep, self._limit)

    @contextlib.contextmanager
    def staging(self, key: str, source: str) -> Iterator[Copy]:
        """Yield a copy to append to. It appears in the cache once the block ends without error."""
        with _room.lock:  # A file that is staged again counts once.
            self._used -= self._sizes.get(key, 0)
            self._sizes[key] = 0
        try:
            with store.DerivedDraft(staged_path(key).parent) as draft:

                def append(data: Bytes) -> None:
                    self._count(key, source, len(data))
                    draft.append(data)

                yield Copy(append, draft.summing)
                draft.publish(key)
                note_derived(staged_path(key))
        except store.StoreError as error:
            raise Error(
                f"The cache has to hold a plain copy of the data, but {error} Point BATCHMILL_CACHE at a disk that "
                "can be written to and has room."
            ) from None


def allowance_for(copies: dict[str, int], what: str, advice: str) -> Allowance:
    """For copies whose sizes are known ahead, by key. `what` and `advice` are for the error if they cannot fit."""
    needed = sum(copies.values())
    if needed > limit():
        raise _too_small(what, needed, advice)
    return Allowance(copies)


class Copy(NamedTuple):
    """`summing` has the checksums of what was appended."""

    append: Append
    summing: store.Summing


@contextlib.contextmanager
def copying(allowance: Allowance | None, key: str, source: str) -> Iterator[Copy]:
    """As `Allowance.staging`. With no allowance the bytes are only summed."""
    if allowance is None:
        summing = store.Summing()
        yield Copy(summing.add, summing)
    else:
        with allowance.staging(key, source) as copy:
            yield copy
