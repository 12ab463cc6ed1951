"""The schedule of a generator."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from .._columns.column import Block, block_length, concatenated
from .._errors import Error
from .._kernels.codes import Ints
from .._planning.order import Order, consumed
from .._planning.plan import Plan, count_filtered
from .._sources.arrays import Arrays
from .._sources.generator import Stream
from .._threads import Stop, call_user
from .piecewise import PiecewiseSchedule, ahead
from .schedule import NO_COUNTS, Options, Run


class StreamSchedule(PiecewiseSchedule):
    """Each buffer is planned like a dataset. What does not fill a step is carried into the next buffer."""

    def __init__(self, stream: Stream, options: Options) -> None:
        super().__init__(options, stream._buffer)
        self._stream, self._counts = stream, Counter(NO_COUNTS)
        self._opening: str | None = None  # the fingerprint of the epoch's first buffer

    def fingerprint(self) -> str:
        return "generator"

    def length(self) -> int:
        raise TypeError("A loader over a generator has no len().")

    def seek(self, epoch: int, step: int = 0, mark: dict[str, Any] | None = None) -> None:
        super().seek(epoch, step, mark)
        self._opening = mark["opening"] if mark else None

    def mark(self, step: int) -> dict[str, Any]:
        return super().mark(step) | {"opening": self._opening}

    def counts(self) -> dict[str, int]:
        return dict(self._counts)

    def runs(self, stop: Stop) -> Iterator[Run]:
        options, self._counts = self._options, Counter(NO_COUNTS)
        carried: list[Block] = []
        rows, read, step = np.zeros(0, np.int64), 0, 0
        with closing(ahead(_pulled(self._stream._buffers(stop)), options.background)) as buffers:
            for number, (blocks, last) in enumerate(buffers):
                if not carried and not blocks:
                    break
                block = concatenated([*carried, *blocks])
                fresh = block_length(block) - len(rows)
                rows, read = np.concatenate([rows, np.arange(read, read + fresh)]), read + fresh
                dataset = Arrays.of(block, partial(_describe, rows))
                if number == 0:
                    self._check_replay(dataset)
                plan = Plan.of(dataset._census(), options.settings, open_ended=not last)
                order = Order(plan, key := options.key(self._epoch, number), options.rank)
                batcher = options.make_batcher(dataset, plan)
                new = dataset[len(dataset) - fresh :]._census()
                self._counts.update(count_filtered(new, plan.cells.grouping, plan.form.limits))
                self._counts["dropped_remainder"] += order.left_over if last else 0
                for start, end, size in options.spans(order, batcher, max(0, self._step - step)):
                    ends_epoch = last and end == len(order)
                    yield Run(dataset, batcher, partial(order.draw, start, end), step + start, size, ends_epoch, rows)
                step += len(order)
                kept = plan.cells.examples(np.arange(plan.cells.edges[-1]))
                left = np.setdiff1d(kept, consumed(plan.cells, order.cursors(len(order)), key))
                carried, rows = [dataset._block(left)] if len(left) else [], rows[left]
        if step < self._step and not stop.is_set():
            raise Error(f"The state is at step {self._step:,}, but this time the generator gave only {step:,}.")

    def _check_replay(self, first: Arrays) -> None:
        if self._opening not in (None, first._fingerprint()):
            raise Error(
                "The generator does not start with the rows it had when the state was saved, so it cannot resume."
            )
        self._opening = first._fingerprint()


def _pulled(buffers: Iterator[tuple[list[Block], bool]]) -> Iterator[tuple[list[Block], bool]]:
    while (buffer := call_user(next, buffers, None)) is not None:
        yield buffer


def _describe(rows: Ints, example: int) -> str:
    return f"row {rows[example]:,}"
