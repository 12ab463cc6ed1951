"""Schedules: which examples each step of an epoch holds."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._kernels.codes import Ints
from .._planning.keys import key_of
from .._planning.order import Draw, Order
from .._planning.plan import Plan, Settings
from .._sources.dataset import Dataset
from .._threads import Stop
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
        row_bytes, uneven = batcher.row_bytes(order.plan)
        step_bytes = order.rows * row_bytes[order.lead]
        changes = np.append(np.flatnonzero(np.diff(order.plan.cells.kinds[order.lead])) + 1, len(order))
        most = 1
        while start < len(order):
            stop = min(start + most, int(changes[changes.searchsorted(start, "right")]))
            sizes = step_bytes[start:stop]
            if uneven:
                sizes = sizes[: self._fitting(sizes)]
                sizes = sizes + _measured(order.draw(start, start + len(sizes)), uneven)
            count = self._fitting(sizes)
            yield start, start + count, int(sizes[:count].sum())
            start, most = start + count, min(4 * count, self.run_steps)

    def _fitting(self, sizes: Ints) -> int:
        return max(1, int(sizes.cumsum().searchsorted(self.run_bytes, "right")))


def _measured(draw: Draw, position_bytes: dict[str, int]) -> Ints:
    """The bytes of these features in each batch."""
    census, sizes = draw.plan.census, np.zeros(len(draw), np.int64)
    for name, size in position_bytes.items():
        lengths = census.lengths(name)[draw.examples].astype(np.int64)
        sizes += draw.place(name, census.schema[name], lengths)[1] * draw.rows * size
    return sizes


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
    def runs(self, stop: Stop) -> Iterator[Run]:
        """The rest of the epoch. Threads take turns at the iterator, which should give up once `stop` is set."""

    @abstractmethod
    def counts(self) -> dict[str, int]:
        """The examples that the current epoch leaves out or cuts, over all ranks, by reason."""

    def shapes(self) -> list[dict[str, tuple[int, ...]]] | None:
        return None
