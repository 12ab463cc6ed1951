"""The files of a set that are kept open, in the form that the kernels read them by."""

from __future__ import annotations

import os
import resource
import weakref
from collections.abc import Iterable, Sequence

import numpy as np

from .._kernels.codes import Table
from .._threads import ProcessLock

_CLOSED = -1

_all_open: set[int] = set()  # of all sets, which together leave half the process's limit free
lock = ProcessLock()


def has_room() -> bool:
    """For one more."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return len(_all_open) < limit // 2


class Descriptors:
    """Row f of `table` has the descriptor of file f, and where its path starts in `paths`.

    A kernel opens any file that is not kept by its path, for the one read.
    """

    def __init__(self, paths: Sequence[str]) -> None:
        encoded = [os.fsencode(path) + b"\0" for path in paths]
        self.paths = np.frombuffer(b"".join(encoded), np.uint8)
        self.table: Table = np.full((len(paths), 2), _CLOSED)
        self.table[:, 1] = np.cumsum([0, *map(len, encoded)])[:-1]
        weakref.finalize(self, _close, self.table, range(len(paths))).atexit = False

    def are_kept(self, numbers: list[int]) -> bool:
        return bool((self.table[numbers, 0] != _CLOSED).all())

    def duplicate(self, number: int) -> int | None:
        """Of the file's descriptor, if one is kept."""
        kept = int(self.table[number, 0])
        return None if kept == _CLOSED else os.dup(kept)

    def keep(self, number: int, descriptor: int) -> None:
        """Take the descriptor over."""
        with lock:
            kept = int(self.table[number, 0])
            if kept == _CLOSED:
                self.table[number, 0] = descriptor
                _all_open.add(descriptor)
            else:  # Other threads may be reading, so the number must stay good.
                os.dup2(descriptor, kept, inheritable=False)
                os.close(descriptor)

    def close(self, numbers: Iterable[int]) -> None:
        """The caller holds the `lock`."""
        _close(self.table, numbers)


def _close(table: Table, numbers: Iterable[int]) -> None:
    for number in numbers:
        descriptor = int(table[number, 0])
        if descriptor != _CLOSED:
            table[number, 0] = _CLOSED
            _all_open.discard(descriptor)
            os.close(descriptor)
