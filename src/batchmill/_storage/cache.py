"""The user's cache: indexes of other people's files, and plain local copies of compressed or remote ones."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Callable, Container, Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

from .._errors import Error
from .._kernels.codes import Bytes
from .._machine import cache_folder, taking_turns
from .._threads import ProcessLock, check_stop
from .backends import failure

KINDS = ("indexes", "tables", "staged", "downloads", "kernels")  # the folders in the cache
DEFAULT_LIMIT = "100GB"
Append: TypeAlias = Callable[[Bytes], None]

_LOOKS_A_FILL = 16  # Other processes stage files too, so look again after adding this fraction of the limit,
_REST_FACTOR = 50  # or after this many times as long as the last look took.
_ABANDONED_SECONDS = 3600  # A draft that has not grown for so long was left by a process that was killed.
USE_A_WINDOW = (
    "Unless it is to be blended, mixed, selected from or converted, read it a few files at a time with window=."
)


def limit() -> int:
    """The most bytes of staged files to keep."""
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


def too_small(what: str, size: int, advice: str, at_least: bool = False) -> Error:
    """`advice` is a sentence on how to need less of the cache, or "" if there is no way."""
    needs = f"needs {'at least ' if at_least else ''}{size:,}"
    advice = f"{advice} Or raise" if advice else "Raise"
    return Error(f"{what} outgrows the cache's {limit():,} bytes: it {needs}. {advice} BATCHMILL_CACHE_LIMIT.")


class _Room:
    """How many more bytes may be staged before this process has to look at the folder again.

    Looking costs a call for each staged file, so doing it for each new one would take quadratic time.
    """

    def __init__(self) -> None:
        self.lock = ProcessLock()
        self._free, self._valid_for, self._valid_until = 0, (Path(), 0), 0.0

    def take(self, size: int, keep: Container[str], most: int) -> None:
        """Make room for `size` bytes, by deleting the oldest files that are not to be kept."""
        if size > self._free or self._valid_for != (cache_folder(), most) or time.monotonic() > self._valid_until:
            started = time.monotonic()
            self._free = min(_delete_oldest(size, keep, most), size + most // _LOOKS_A_FILL)
            self._valid_for = cache_folder(), most
            self._valid_until = time.monotonic() + _REST_FACTOR * (time.monotonic() - started)
        self._free -= size


def _delete_oldest(size: int, keep: Container[str], most: int) -> int:
    """If `size` more bytes would not fit, free that and some to spare. Return the bytes that are free then."""
    staged = entries("staged")
    free = most - sum(file_size for _, file_size, _ in staged)
    wanted = size + most // _LOOKS_A_FILL if free < size else 0
    for used, file_size, path in staged:
        is_draft = path.name.startswith(".")
        is_abandoned = is_draft and time.time() - used > _ABANDONED_SECONDS
        if is_abandoned or (free < wanted and not is_draft and path.name not in keep):
            with contextlib.suppress(OSError):
                path.unlink()
            free += file_size
    return free


_room = _Room()


class Allowance:
    """The room in the cache for files that are needed together. Other files go, oldest first, to make it."""

    def __init__(self, keep: Iterable[str] = ()) -> None:
        self._limit, self._keep, self._used = limit(), set(keep), 0
        self._sizes: dict[str, int] = {}

    @contextlib.contextmanager
    def staging(self, key: str, source: str) -> Iterator[Append]:
        """Yield a function that appends to a staged file, which appears once the block ends without error.

        The draft has a name of its own, since another machine may be staging the same file at the same time.
        """
        path = staged_path(key)
        draft = path.with_name(f".{key}.{os.urandom(4).hex()}")
        with _room.lock:  # A file that is staged again counts once.
            self._used -= self._sizes.get(key, 0)
            self._sizes[key] = 0

        def append(data: Bytes) -> None:
            check_stop()
            with _room.lock:
                self._keep.add(key)
                self._used += len(data)
                self._sizes[key] += len(data)
                if self._used > self._limit:
                    own_size = self._sizes[key]
                    if own_size > self._limit:
                        raise too_small(f"{source}: this file alone", own_size, "", at_least=True)
                    raise too_small(f"{source}: the dataset", self._used, USE_A_WINDOW, at_least=True)
                _room.take(len(data), self._keep, self._limit)
            while len(data):
                data = data[file.write(data.data) :]

        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("wb", buffering=0) as file:  # A forked child would write a buffer a second time.
                yield append
            draft.replace(path)
        except OSError as error:
            advice = "Point BATCHMILL_CACHE at a disk that can be written to and has room."
            raise Error(f"{source}: cannot stage it in {failure(str(path.parent), error)} {advice}") from error
        finally:
            with contextlib.suppress(OSError):
                draft.unlink()
