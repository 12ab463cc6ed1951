"""The schedule of a dataset whose lengths are all known, and whose examples can be read in any order."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from .._files.fileset import open_together
from .._planning.order import Draw, Order
from .._planning.plan import Plan, count_filtered
from .._planning.resume import Pass, resume
from .._sources.dataset import Dataset
from .._threads import Stop, cached_property
from .schedule import Options, Run, Schedule


class WholeSchedule(Schedule):
    """One plan serves every epoch."""

    def __init__(self, dataset: Dataset, options: Options) -> None:
        self._dataset, self._options = dataset, options
        self._plan = Plan.of(dataset._census(), options.settings)
        self._batcher = options.make_batcher(dataset, self._plan)
        self._epoch = self._step = 0
        self._resumed: Pass | None = None

    def fingerprint(self) -> str:
        return self._dataset._fingerprint()

    def length(self) -> int:
        return len(self._plan)

    def shapes(self) -> list[dict[str, tuple[int, ...]]] | None:
        return self._batcher.shapes(self._plan)

    def seek(self, epoch: int, step: int = 0, mark: dict[str, Any] | None = None) -> None:
        self._resumed = resume(self._plan, self._options.key(epoch), self._options.rank, step, mark) if mark else None
        self._epoch, self._step = epoch, step
        vars(self).pop("_pass", None)

    @cached_property
    def _pass(self) -> Pass:
        return self._resumed or Pass(Order(self._plan, self._options.key(self._epoch), self._options.rank))

    def mark(self, step: int) -> dict[str, Any]:
        return self._pass.mark(step)

    def counts(self) -> dict[str, int]:
        dataset = self._dataset._in_epoch(self._epoch)
        counts = self._filtered if dataset is self._dataset else self._count(dataset)
        return {**counts, "dropped_remainder": self._pass.order.left_over, **dataset._damage()}

    @cached_property
    def _filtered(self) -> dict[str, int]:
        return self._count(self._dataset)

    def _count(self, dataset: Dataset) -> dict[str, int]:
        return count_filtered(dataset._census(any_epoch=False), self._plan.cells.grouping, self._plan.form.limits)

    def runs(self, stop: Stop) -> Iterator[Run]:
        open_together(self._dataset._files())
        dataset, order, first = self._dataset._in_epoch(self._epoch), self._pass.order, self._pass.first_step
        grouping = self._plan.cells.grouping
        # A position in a mixture holds another example in each epoch, and only some of those may pass the filters.
        census = dataset._census(any_epoch=False) if grouping.filters and dataset is not self._dataset else None

        def draw(start: int, end: int) -> Draw:
            drawn = order.draw(start, end)
            return drawn.only(~np.logical_or(*grouping.drops(census, drawn.examples))) if census else drawn

        return (
            Run(dataset, self._batcher, partial(draw, start, end), first + start, size, end == len(order))
            for start, end, size in self._options.spans(order, self._batcher, self._step - first)
        )
