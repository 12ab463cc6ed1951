"""Keeping count of what a whole process holds or maps."""

from __future__ import annotations

import weakref

from .._threads import ProcessLock


class Tally:
    """The sum of some amounts, each of which counts for as long as its owner lives.

    An owner may be collected at any moment, even while the lock is held. So that only notes the amount.
    """

    def __init__(self) -> None:
        self._lock = ProcessLock()
        self._total = 0
        self._released: list[int] = []

    def add(self, owner: object, amount: int) -> None:
        with self._lock:
            self._total += amount
        weakref.finalize(owner, self._released.append, amount).atexit = False

    def total(self) -> int:
        with self._lock:
            while self._released:
                self._total -= self._released.pop()
            return self._total
