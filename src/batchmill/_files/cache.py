"""The user's cache: indexes of other people's files, and plain local copies of compressed or remote ones."""

from __future__ import annotations

import contextlib
import os
import re
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from .._errors import Error
from .._kernels.codes import Bytes
from .._machine import cache_folder, exclusively
from .backends import failure

KINDS = ("indexes", "staged", "downloads", "kernels")  # the folders in the cache
DEFAULT_LIMIT = "100GB"
_OPTIONS = (
    "Read it a few files at a time with window=, raise BATCHMILL_CACHE_LIMIT, point BATCHMILL_CACHE at a larger "
    'disk, or make plain local shards with "batchmill convert"'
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


def exclusive(key: str) -> contextlib.AbstractContextManager[None]:
    return exclusively(cache_folder() / "locks" / key[:3])  # so that the lock files are bounded in number


class Allowance:
    """The room in the cache for files that are needed together. Other files go, oldest first, to make it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._limit = limit()
        self._keys: set[str] = set()
        self._used = self._free = 0

    def claim(self, key: str, size: int, source: str) -> None:
        """Count `size` more bytes of the staged copy of `source`."""
        with self._lock:
            self._keys.add(key)
            self._used += size
            self._free -= size
            if self._used > self._limit:
                raise Error(f"{source}: the dataset outgrows the cache's {self._limit:,} bytes. {_OPTIONS}.")
            if self._free < 0:
                others = [entry for entry in entries("staged") if entry[2].name not in self._keys]
                others = [entry for entry in others if not entry[2].name.startswith(".")]
                self._free = self._limit - self._used - sum(size for _, size, _ in others)
                for _, size, path in others:
                    if self._free < self._limit // 16:
                        path.unlink(missing_ok=True)
                        self._free += size

    @contextlib.contextmanager
    def staging(self, key: str, source: str) -> Iterator[Callable[[Bytes], None]]:
        """Yield a function that appends to a staged file, which appears once the block ends without error.

        The caller holds `exclusive(key)`, so the draft has a fixed name and a killed process leaves only one.
        """
        path = staged_path(key)
        draft = path.with_name(f".{key}")

        def append(data: Bytes) -> None:
            self.claim(key, len(data), source)
            file.write(data.data)

        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as file:
                yield append
            draft.replace(path)
        except OSError as error:
            raise Error(f"{source}: cannot stage it in {failure(str(path.parent), error)} {_OPTIONS}.") from error
        finally:
            with contextlib.suppress(OSError):
                draft.unlink()
