"""The feed of a generator. Each buffer is planned like a dataset, and what does not fill a step joins the next."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np

from .._columns.column import Block, block_length, concatenated
from .._errors import Error
from .._kernels.codes import Ints
from .._planning.draw import Draw
from .._planning.order import Order
from .._planning.plan import Plan, count_filtered
from .._planning.stretch import Batches, Stretch
from .._sources.arrays import Arrays
from .._sources.blocks import read_block
from .._sources.generator import Stream
from .._sources.mixed import census_of
from .._sources.views import View
from .._threads import Stop, call_user
from .feed import NO_COUNTS, FeedOptions, Lineup
from .marks import CountMark, Mark
from .piecemeal import ahead, checked_mark, piecemeal_digest


class GeneratorFeed:
    def __init__(self, stream: Stream, options: FeedOptions) -> None:
        self._stream, self._options = stream, options
        self._settings = piecemeal_digest(options.settings, stream._buffer)

    def __len__(self) -> int:
        raise TypeError("A loader over a generator has no len().")

    def fingerprint(self) -> str:
        return "generator"

    def preview(self) -> None:
        return None

    def shapes(self) -> None:
        return None

    def course(self, epoch: int, step: int = 0, mark: Mark | None = None) -> _Course:
        return _Course(self._stream, self._options, epoch, checked_mark(mark, self._settings))


class _Course:
    """It learns its counts, and the fingerprint of its first buffer, as the generator runs."""

    def __init__(self, stream: Stream, options: FeedOptions, epoch: int, mark: CountMark) -> None:
        self._stream, self._options, self._epoch, self._mark = stream, options, epoch, mark
        self._counts = Counter(NO_COUNTS)

    def mark(self, step: int) -> CountMark:
        return self._mark

    def counts(self) -> dict[str, int]:
        return dict(self._counts)

    def lineups(self, step: int, lanes: range, stop: Stop) -> Iterator[Lineup]:
        self._counts, before = Counter(NO_COUNTS), 0
        with closing(ahead(_pulled(self._stream._buffers(stop)), self._options.background)) as buffers:
            for source, row_numbers, order in self._planned(buffers):
                plan = order.plan
                for first, stretch in order.stretches(min(len(order), max(0, step - before)), len(lanes)):
                    batches = stretch.batches(lanes)
                    yield Lineup(
                        source,
                        before + first,
                        plan.outlines(batches.lead, batches.used),
                        plan.widest(batches.lead),
                        partial(_draw, stretch, batches, row_numbers),
                        ends_epoch=not plan.open_ended and first + len(stretch) == len(order),
                    )
                before += len(order)
        if before < step and not stop.is_set():
            raise Error(f"The state is at step {step:,}, but this time the generator gave only {before:,}.")

    def _planned(self, buffers: Iterator[tuple[list[Block], bool]]) -> Iterator[tuple[Arrays, Ints, Order]]:
        """Each buffer with what was carried into it, its rows' numbers in the generator, and their order."""
        carried: list[Block] = []
        row_numbers, read = np.zeros(0, np.int64), 0
        for number, (blocks, is_last) in enumerate(buffers):
            if not carried and not blocks:
                return
            block, old = concatenated([*carried, *blocks]), len(row_numbers)
            fresh = block_length(block) - old
            row_numbers, read = np.concatenate([row_numbers, np.arange(read, read + fresh)]), read + fresh
            source = Arrays.of(block, partial(_describe, row_numbers))
            if number == 0:
                self._check_replay(source.fingerprint())
            plan = Plan.of(census_of(source), self._options.settings, open_ended=not is_last)
            order = Order(plan, self._options.key(self._epoch, number))
            left = np.sort(order.left_over())
            new = census_of(View(source, np.arange(old, old + fresh)))
            self._counts.update(count_filtered(new, plan.cells.grouping, plan.form.limits))
            self._counts["dropped_remainder"] += len(left) if is_last else 0
            yield source, row_numbers, order
            carried, row_numbers = [read_block(source, left)] if len(left) else [], row_numbers[left]

    def _check_replay(self, opening: str) -> None:
        if self._mark.opening not in (None, opening):
            raise Error(
                "The generator does not start with the rows it had when the state was saved, so it cannot resume."
            )
        self._mark = replace(self._mark, opening=opening)


def _draw(stretch: Stretch, batches: Batches, row_numbers: Ints, start: int, stop: int) -> Draw:
    draw = stretch.draw(batches[start:stop])
    return replace(draw, tags=draw.tags | {"index": row_numbers[draw.examples]})


def _pulled(buffers: Iterator[tuple[list[Block], bool]]) -> Iterator[tuple[list[Block], bool]]:
    while (buffer := call_user(next, buffers, None)) is not None:
        yield buffer


def _describe(row_numbers: Ints, example: int) -> str:
    return f"row {row_numbers[example]:,}"
