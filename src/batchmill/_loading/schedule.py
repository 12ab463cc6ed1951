"""Schedules: which examples each step of an epoch holds."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._columns.column import offsets_of
from .._kernels.codes import Ints
from .._planning.keys import key_of
from .._planning.order import Draw, Order
from .._planning.plan import Plan, Settings
from .._sources.dataset import Dataset
from .filling import Batcher

NO_COUNTS = dict.fromkeys(
    ("dropped_too_short", "dropped_too_long", "truncated", "dropped_remainder", "damaged_records", "damaged_bytes"), 0
)


@dataclass(frozen=True)
class Run:
    """Steps in a row that are filled together, so that small batches cost little Python each."""

    dataset: Dataset
    batcher: Batcher
    draw: Callable[[], Draw]
    step: int
    size: int  # about the most bytes that the batches take
    last: bool
    positions: Ints | None = None  # of the examples of `dataset`, if it is a part of the source


@dataclass(frozen=True)
class Options:
    """What every schedule is given. `seed` is None for no shuffling."""

    settings: Settings
    seed: int | None
    rank: int
    make_batcher: Callable[[Dataset, Plan], Batcher]
    run_bytes: int
    run_steps: int
    background: bool

    def key(self, *parts: int | str) -> int:
        return 0 if self.seed is None else key_of(self.seed, *parts)

    def spans(self, order: Order, batcher: Batcher, start: int) -> Iterator[tuple[int, int, int]]:
        """Divide the steps from `start` on into runs: (start, stop, bytes). The first are short, to start soon."""
        sizes = offsets_of(order.rows * batcher.row_bytes(order.plan)[order.lead])
        changes = np.append(np.flatnonzero(np.diff(order.plan.cells.kinds[order.lead])) + 1, len(order))
        most = 1
        while start < len(order):
            fitting = int(sizes.searchsorted(sizes[start] + self.run_bytes, "right")) - 1
            stop = min(max(fitting, start + 1), start + most, int(changes[changes.searchsorted(start, "right")]))
            yield start, stop, int(sizes[stop] - sizes[start])
            start, most = stop, min(4 * most, self.run_steps)


class Schedule(ABC):
    """It has one position, which `seek` sets and `runs` starts from."""

    @abstractmethod
    def fingerprint(self) -> str: ...

    @abstractmethod
    def length(self) -> int: ...

    @abstractmethod
    def seek(self, epoch: int, step: int = 0, mark: dict[str, Any] | None = None) -> None:
        """Go to the start of an epoch, or to a place that was marked."""

    @abstractmethod
    def mark(self, step: int) -> dict[str, Any]:
        """What `seek` needs to go on after that many steps of the current epoch."""

    @abstractmethod
    def runs(self, stop: threading.Event) -> Iterator[Run]:
        """The rest of the epoch. Threads take turns at the iterator, which should give up once `stop` is set."""

    @abstractmethod
    def counts(self) -> dict[str, int]:
        """The examples that the current epoch leaves out or cuts, over all ranks, by reason."""

    def shapes(self) -> list[dict[str, tuple[int, ...]]] | None:
        return None
