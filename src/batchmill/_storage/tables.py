"""Arrays with an entry for each example: held in memory while they are small, and else mapped from the cache.

A table in the cache is written once, renamed into place and never changed. So unlike a data file it is safe to map, and
the ranks of a machine share one copy.
"""

from __future__ import annotations

import contextlib
import json
import os
import socket
import time
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._digest import digest
from .._errors import warn
from .._machine import cache_folder, taking_turns
from .backends import failure
from .mappings import mapped
from .writing import write_bytes

VERSION = 1
Allocate: TypeAlias = Callable[[int, Any], NDArray[Any]]

HELD_TABLE_BYTES = 128 << 20  # in all the tables of a process
_LARGEST_HELD_BYTES = 16 << 20
_ABANDONED_SECONDS = 24 * 3600
_DTYPES = {name: np.dtype(name) for name in ("uint8", "uint16", "uint32", "int64")}
_ALWAYS_HELD_BYTES = 1 << 18  # A file and a mapping would cost about as much.

_held_sizes: dict[int, int] = {}


def tables_folder() -> Path:
    return cache_folder() / "tables"


def may_hold(size: int) -> bool:
    return (
        size <= min(_ALWAYS_HELD_BYTES, HELD_TABLE_BYTES) or size + sum(_held_sizes.copy().values()) <= HELD_TABLE_BYTES
    )


def hold(table: NDArray[Any]) -> NDArray[Any]:
    """Count a table against what may be held, for as long as it lives."""
    _held_sizes[id(table)] = table.nbytes
    weakref.finalize(table, _held_sizes.pop, id(table), None).atexit = False
    return table


def held_or_mapped(path: Path) -> NDArray[np.uint8]:
    """An index of ours. There may be thousands, so each counts against what may be held."""
    if sum(_held_sizes.copy().values()) + path.stat().st_size <= min(HELD_TABLE_BYTES, _LARGEST_HELD_BYTES):
        return hold(np.fromfile(path, np.uint8))
    return mapped(path)


def shared_table(key: str | None, dtype: Any, count: int, fill: Callable[[NDArray[Any]], object]) -> NDArray[Any]:
    """The array that `fill` makes, which `key` must sum up. With none, it is held."""

    def compute(allocate: Allocate) -> list[NDArray[Any]]:
        fill(table := allocate(count, dtype))
        return [table]

    size = count * np.dtype(dtype).itemsize
    is_small = not size or (size <= _LARGEST_HELD_BYTES and may_hold(size))
    return hold(compute(np.empty)[0]) if is_small or not key else kept_tables(tables_folder(), key, compute)[0]


def found_tables(folder: Path, key: str) -> list[NDArray[Any]] | None:
    """KEY.json lists the tables, and is written last. Table n is the bare values in KEY.n."""
    try:
        listing = json.loads((folder / f"{key}.json").read_bytes())
        tables = [
            np.frombuffer(mapped(folder / f"{key}.{n}"), _DTYPES[each]) for n, each in enumerate(listing["dtypes"])
        ]
        return tables if (listing["version"], listing["counts"]) == (VERSION, list(map(len, tables))) else None
    except (OSError, ValueError, TypeError, KeyError):
        return None


def kept_tables(
    folder: Path, key: str, compute: Callable[[Allocate], Sequence[NDArray[Any]]]
) -> Sequence[NDArray[Any]]:
    """The flat arrays that `compute` returns, from an earlier run if there was one. It allocates the large ones."""
    if (tables := found_tables(folder, key)) is not None:
        return tables
    with taking_turns(cache_folder() / "locks" / f"table-{key}"):
        if (tables := found_tables(folder, key)) is not None:
            return tables
        drafts = _Drafts(folder)
        try:
            return drafts.publish(key, compute(drafts.allocate))
        except OSError as error:
            warn(f"The dataset's tables are held in memory, since they cannot be kept in {failure(str(folder), error)}")
            return compute(np.empty)
        finally:
            drafts.remove()


class _Drafts:
    """Files that are being filled. Their names say whose they are, so that those of a killed process can be removed."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._host = folder, digest(socket.gethostname())[:8]
        self._files: dict[int, tuple[Path, NDArray[Any]]] = {}  # by the table's identity
        for path in folder.glob(".*.draft"):
            with contextlib.suppress(OSError, ValueError):
                host, process, _ = path.name[1:].split("-")
                if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS or (
                    host == self._host and _is_dead(int(process))
                ):
                    path.unlink()

    def allocate(self, count: int, dtype: Any) -> NDArray[Any]:
        self._folder.mkdir(parents=True, exist_ok=True)
        path, size = (
            self._folder / f".{self._host}-{os.getpid()}-{os.urandom(4).hex()}.draft",
            count * np.dtype(dtype).itemsize,
        )
        try:
            with open(path, "xb") as file:
                if size and hasattr(
                    os, "posix_fallocate"
                ):  # Writing to a mapping on a full disk would kill the process.
                    os.posix_fallocate(file.fileno(), 0, size)
                file.truncate(size)
            table = np.frombuffer(mapped(path, writable=True), dtype)
        except OSError:
            path.unlink(missing_ok=True)
            raise
        self._files[id(table)] = path, table
        return table

    def publish(self, key: str, tables: Sequence[NDArray[Any]]) -> Sequence[NDArray[Any]]:
        for number, table in enumerate(tables):
            if id(table) not in self._files:
                table, given = self.allocate(len(table), table.dtype), table
                table[:] = given
            draft, path = self._files[id(table)][0], self._folder / f"{key}.{number}"
            with open(draft, "rb") as file:
                os.fsync(file.fileno())
            if not path.exists() or path.stat().st_size != table.nbytes:  # Another machine may have its own mapped.
                draft.replace(path)
        listing = {"version": VERSION, "dtypes": [t.dtype.name for t in tables], "counts": list(map(len, tables))}
        write_bytes(str(self._folder / f"{key}.json"), json.dumps(listing).encode(), durable=True)
        return found_tables(self._folder, key) or tables

    def remove(self) -> None:
        for path, _ in self._files.values():
            path.unlink(missing_ok=True)


def _is_dead(process: int) -> bool:
    try:
        os.kill(process, 0)  # This sends no signal.
    except ProcessLookupError:
        return True
    return False
