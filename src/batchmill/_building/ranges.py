"""Tasks that write ranges of a dataset."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from .._columns.column import Block
from .._sources.dataset import Dataset
from .arranging import even_edges
from .job import Task
from .sink import Sink

_TASK_EXAMPLES = 1 << 18


@dataclass(frozen=True)
class _WriteRange(Task):
    dataset: Dataset
    start: int
    stop: int
    write: Callable[[Block, Sink], None]

    def run(self, sink: Sink) -> None:
        sink.describe = lambda output, number: self.dataset._describe(self.start + number)
        for examples in self.dataset._spans(self.start, self.stop):
            self.write(self.dataset._block(examples), sink)


def range_tasks(dataset: Dataset, write: Callable[[Block, Sink], None], count: int | None = None) -> list[Task]:
    """Tasks of equal size, `count` of them if that is given, that hand each block of the dataset to `write`."""
    edges = even_edges(len(dataset), count or -(-len(dataset) // _TASK_EXAMPLES) or 1)
    return [_WriteRange(dataset, start, stop, write) for start, stop in pairwise(edges.tolist())]
