"""Arrays with an entry for each example: held in memory while they are small, and else mapped from the cache.

A table in the cache is written once, renamed into place and never changed. So unlike a data file it is safe to map, and
the ranks of a machine share one copy. The tables of one key are the files KEY.0, KEY.1 and so on: see `store`.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._errors import warn
from .._kernels.codes import Ints
from .._machine import cache_folder, taking_turns
from .._threads import ProcessLock
from . import cache, store
from .mappings import mapped
from .tallies import Tally

Allocate: TypeAlias = Callable[[int, Any], NDArray[Any]]
Compute: TypeAlias = Callable[[Allocate], Sequence[NDArray[Any]]]

HELD_TABLE_BYTES = 128 << 20  # in all the tables of a process
_LARGEST_HELD_BYTES = 16 << 20
_ALWAYS_HELD_BYTES = 1 << 18  # A file and a mapping would cost about as much.
_PAGE_BYTES = 4096  # A mapping takes at least so much.
_MOST_MAPPINGS = 16_384  # of indexes and small tables. Linux allows a process 65,530 by default.
_LARGE = "large"  # A table that was allocated is checked as it is used,
_WHOLE = "whole"  # and any other at once.

_repairing = ProcessLock()
_held_bytes = Tally()
_mappings = Tally()


def tables_folder() -> Path:
    return cache_folder() / "tables"


def may_hold(size: int) -> bool:
    return size <= min(_ALWAYS_HELD_BYTES, HELD_TABLE_BYTES) or size + _held_bytes.total() <= HELD_TABLE_BYTES


def hold(table: NDArray[Any]) -> NDArray[Any]:
    """Count a table against what may be held, for as long as it lives."""
    _held_bytes.add(table, table.nbytes)
    return table


def held_or_mapped(path: Path) -> NDArray[np.uint8]:
    """A file of ours. There may be thousands, so each counts against what may be held, or mapped."""
    size = path.stat().st_size
    is_tiny = size <= min(_PAGE_BYTES, HELD_TABLE_BYTES)
    fits = _held_bytes.total() + size <= min(HELD_TABLE_BYTES, _LARGEST_HELD_BYTES)
    if is_tiny or fits or _mappings.total() >= _MOST_MAPPINGS:
        return hold(np.fromfile(path, np.uint8))
    data = mapped(path)
    _mappings.add(data, 1)
    return data


class _TableFile:
    """`values` are not to be used before their blocks are checked."""

    def __init__(self, path: Path) -> None:
        """Raises OSError or ValueError unless the file is there, and sealed."""
        with path.open("rb", buffering=0) as file:
            seal = store.seal_of(file.fileno(), path.name)
        if seal is None:
            raise ValueError(path)
        code, count, kind = seal.note.split()
        self.siblings = int(count)  # the tables of its key
        self.is_large = kind == _LARGE
        data = mapped(path) if self.is_large else held_or_mapped(path)
        self._bytes = data[: seal.size]
        self._sums = data[seal.size :][: store.SUM_BYTES * store.block_count(seal.size)].view("<u4")
        self._is_checked = np.zeros(store.block_count(seal.size), bool)
        self.values: NDArray[Any] = self._bytes.view(code)
        self.is_all_checked = False
        if len(self._sums) != len(self._is_checked):  # It was replaced in between.
            raise ValueError(path)
        cache.note_use(path)

    def is_sound_at(self, positions: Ints) -> bool:
        blocks = positions // (store.BLOCK_BYTES // self.values.itemsize)
        is_checked = self._is_checked.take(blocks)
        return bool(is_checked.all()) or self._are_sound(np.unique(blocks[~is_checked]))

    def is_sound(self) -> bool:
        return self._are_sound(np.flatnonzero(~self._is_checked))

    def _are_sound(self, blocks: Ints) -> bool:
        starts = blocks * store.BLOCK_BYTES
        stops = np.minimum(starts + store.BLOCK_BYTES, len(self._bytes))
        if not np.array_equal(store.sums_of_spans(self._bytes, starts, stops), self._sums[blocks]):
            return False
        self._is_checked[blocks] = True
        self.is_all_checked = bool(self._is_checked.all())
        return True


class LargeTable:
    """A flat array whose blocks are checked as they are first used. If one is damaged, it is derived `again`."""

    def __init__(self, file: _TableFile, again: Callable[[], NDArray[Any]]) -> None:
        self._file = file
        self._again = again
        self._sound: NDArray[Any] | None = None

    def __len__(self) -> int:
        return len(self._file.values)

    def __getitem__(self, positions: slice | Ints) -> NDArray[Any]:
        if isinstance(positions, slice):
            return self.whole()[positions]
        if self._sound is not None:
            return self._sound.take(positions)
        if not self._file.is_sound_at(positions):
            return self.whole().take(positions)
        if self._file.is_all_checked:
            self._sound = self._file.values
        return self._file.values.take(positions)

    def whole(self) -> NDArray[Any]:
        with _repairing:
            if self._sound is None:
                self._sound = self._file.values if self._file.is_sound() else self._again()
        return self._sound

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (self.whole(),)


def shared_table(key: str | None, dtype: Any, count: int, fill: Callable[[NDArray[Any]], object]) -> NDArray[Any]:
    """The array that `fill` makes, which `key` must sum up. With none, it is held.

    It is checked at once, as the indexes that it is made from have just been.
    """

    def compute(allocate: Allocate) -> list[NDArray[Any]]:
        fill(table := allocate(count, dtype))
        return [table]

    size = count * np.dtype(dtype).itemsize
    is_small = not size or (size <= _LARGEST_HELD_BYTES and may_hold(size))
    if is_small or not key:
        return hold(compute(np.empty)[0])
    return _whole(kept_tables(key, compute)[0])


def _whole(table: Any) -> NDArray[Any]:
    return table.whole() if isinstance(table, LargeTable) else np.asarray(table)


def _files_of(folder: Path, key: str) -> list[_TableFile] | None:
    """None unless all are there, and sound as far as they are checked at once."""
    try:
        first = _TableFile(folder / f"{key}.0")
        files = [first, *(_TableFile(folder / f"{key}.{number}") for number in range(1, first.siblings))]
    except (OSError, ValueError, TypeError):
        return None
    return files if all(file.is_large or file.is_sound() for file in files) else None


def kept_tables(key: str, compute: Compute, beside: Path | None = None, writes_beside: bool = False) -> Sequence[Any]:
    """The flat arrays that `compute` returns, from an earlier run if there was one.

    Those that it allocates, which are the large ones, may come as a `LargeTable`. They are looked for in the cache
    and in the folder `beside` the data, and kept in one of those.
    """
    home = beside if beside and writes_beside else tables_folder()
    folders = [home, beside] if beside and not writes_beside else [home]

    def found() -> list[_TableFile] | None:
        return next(filter(None, (_files_of(folder, key) for folder in folders)), None)

    def again(number: int) -> NDArray[Any]:
        with _turn(key):
            files = _files_of(home, key)  # Another process may have mended them by now.
            if files and files[number].is_sound():
                return np.asarray(files[number].values)
            return np.asarray(_derived(home, key, compute)[number])

    files = found()
    if files is None or (writes_beside and not all(file.is_sound() for file in files)):
        with _turn(key):
            files = None if files else found()
            if files is None:
                return _derived(home, key, compute)
    return [
        LargeTable(file, lambda number=number: again(number)) if file.is_large else file.values  # type: ignore[misc]
        for number, file in enumerate(files)
    ]


def _turn(key: str) -> contextlib.AbstractContextManager[None]:
    return taking_turns(cache_folder() / "locks" / f"table-{key}")


def _derived(folder: Path, key: str, compute: Compute) -> Sequence[NDArray[Any]]:
    cache.remove_abandoned(folder)
    with contextlib.ExitStack() as stack:
        drafts: dict[int, tuple[store.DerivedDraft, NDArray[Any]]] = {}  # by the table's identity

        def allocate(count: int, dtype: Any) -> NDArray[Any]:
            draft = stack.enter_context(store.DerivedDraft(folder))
            table: NDArray[Any] = draft.allocate(count * np.dtype(dtype).itemsize).view(dtype)
            drafts[id(table)] = draft, table
            return table

        tables = None
        try:
            tables = compute(allocate)
            size = sum(store.sealed_size(table.nbytes) for table in tables)
            if folder == tables_folder() and not cache.make_room(size):
                return tables  # Their mappings outlive the drafts.
            for number, table in reversed(list(enumerate(tables))):  # KEY.0 comes last, since it is looked for first.
                is_large = id(table) in drafts
                draft = drafts[id(table)][0] if is_large else stack.enter_context(store.DerivedDraft(folder))
                if not is_large:
                    draft.append(np.ascontiguousarray(table).view(np.uint8))
                draft.publish(f"{key}.{number}", f"{table.dtype.str} {len(tables)} {_LARGE if is_large else _WHOLE}")
        except store.StoreError as error:
            warn(f"The dataset's tables are held in memory, since {error}")
            return compute(np.empty) if tables is None else tables
    return tables
