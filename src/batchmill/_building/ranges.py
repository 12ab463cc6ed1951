"""Tasks that write ranges of a dataset."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from .._columns.column import Block, block_length
from .._sources.blocks import block_ranges, read_block
from .._sources.source import Source
from .arranging import even_edges
from .job import Task
from .sink import Sink

_TASK_EXAMPLES = 1 << 18
_Write = Callable[[Block, Sink], Counter[str] | None]


@dataclass(frozen=True)
class _WriteRange(Task):
    """Its report adds up what `write` counted."""

    source: Source
    start: int
    stop: int
    write: _Write

    def run(self, sink: Sink) -> dict[str, Counter[str]]:
        counts: Counter[str] = Counter()
        sink.describe = lambda output, number: self.source.describe(self.start + number)
        for examples in block_ranges(self.source, self.start, self.stop):
            if block_length(block := read_block(self.source, examples, may_skip=True)):
                counts.update(self.write(block, sink))
        return {"counts": counts}


def range_tasks(source: Source, write: _Write, count: int | None = None) -> list[Task]:
    """Tasks of equal size, `count` of them if that is given, that hand each block of the dataset to `write`."""
    edges = even_edges(len(source), count or -(-len(source) // _TASK_EXAMPLES) or 1)
    return [_WriteRange(source, start, stop, write) for start, stop in pairwise(edges.tolist())]
