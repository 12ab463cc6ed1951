"""The feed of a generator. Each buffer is planned like a dataset, and what does not fill a step joins the next."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._columns.column import Block, block_length, concatenated
from .._errors import Error, Warnings
from .._kernels.codes import Ints
from .._planning.cutting import Chunker, Cropper, Splitter
from .._planning.draw import Draw
from .._planning.measuring import Measure, filtered, left_out
from .._planning.order import Order
from .._planning.plan import Plan, cutter_for
from .._sources.arrays import Arrays
from .._sources.blocks import read_block, read_pieces
from .._sources.generator import Stream
from .._sources.mixed import census_of
from .._sources.source import Purpose
from .._sources.views import View
from .._threads import Stop, call_user
from .feed import NO_COUNTS, FeedOptions, Lineup, lineup_of
from .marks import CountMark, Mark
from .piecemeal import ahead, checked_mark, padded_to_longest, piecemeal_digest, with_widths
from .summary import Summary


class GeneratorFeed:
    is_one_run = False

    def __init__(self, stream: Stream, options: FeedOptions) -> None:
        self._stream, self._options = stream, options
        self.settings = piecemeal_digest(options.settings, stream._buffer)
        self._warnings = Warnings()

    def __len__(self) -> int:
        raise TypeError("A loader over a generator has no len().")

    def fingerprint(self, purpose: Purpose = "state") -> str:
        return "generator"

    def preview(self) -> None:
        return None

    def shapes(self) -> None:
        return None

    def course(self, epoch: int, step: int = 0, mark: Mark | None = None) -> _Course:
        return _Course(self._stream, self._options, epoch, checked_mark(mark, self.settings), self._warnings)


@dataclass(frozen=True)
class _Buffer:
    """Rows that are planned together. Each has a number in the generator, and an offset if it is only a piece.

    `widths` has the features that are padded to their longest example so far.
    """

    source: Arrays
    numbers: Ints
    offsets: Ints
    order: Order
    chance_key: int
    widths: dict[str, int]

    def finished(self, draw: Draw) -> Draw:
        plan = self.order.plan
        if isinstance(plan.cutter, Cropper):  # Its places go by the row, in whichever buffer that is.
            draw = replace(draw, tags={"index": self.numbers[draw.examples]})
        draw = plan.pieces(draw, self.chance_key)
        tags = {"index": self.numbers[draw.examples], "offset": draw.offsets() + self.offsets[draw.examples]}
        return replace(draw, outlines=with_widths(draw.outlines, self.widths), tags=draw.tags | tags)

    def carried(self) -> tuple[list[Block], Ints, Ints]:
        """What is left for the next buffer, with its numbers and offsets."""
        cutter = self.order.plan.cutter
        if isinstance(cutter, (Chunker, Splitter)):
            left, skips, lengths = (
                cutter.tail() if isinstance(cutter, Chunker) else cutter.spans(np.sort(self.order.left_over()))
            )
            blocks = [read_pieces(self.source, left, cutter.names, skips, lengths)] if len(left) else []
            return blocks, self.numbers[left], self.offsets[left] + skips
        left = np.sort(self.order.left_over())
        return [read_block(self.source, left)] if len(left) else [], self.numbers[left], self.offsets[left]


class _Course:
    """It learns its counts, and the fingerprint of its first buffer, as the generator runs."""

    first_step = 0

    def __init__(self, stream: Stream, options: FeedOptions, epoch: int, mark: CountMark, warnings: Warnings) -> None:
        self._stream, self._options, self._epoch, self._mark = stream, options, epoch, mark
        self._counts = Counter(NO_COUNTS)
        self._warnings = warnings

    def __len__(self) -> int:
        raise TypeError("A loader over a generator has no len().")

    def mark(self, step: int) -> CountMark:
        return self._mark

    def counts(self) -> dict[str, int]:
        return dict(self._counts)

    def summary(self) -> Summary:
        raise Error("A generator's steps and tokens are known only once it has run. See stats() after an epoch.")

    def locate(self, step: int) -> tuple[Measure, Draw]:
        before = 0
        for buffer in self._planned(self._stream._buffers(Stop()), Counter()):
            if step < before + len(buffer.order):
                stretch = buffer.order.stretch(step - before, step - before + 1)
                draw = buffer.finished(stretch.draw(stretch.batches(range(self._options.settings.lanes))))
                return Measure.of(stretch.plan.whole, self._options.settings.policy), draw
            before += len(buffer.order)
        raise Error(f"There is no step {step:,}: the generator gave only {before:,}.")

    def lineups(self, step: int, lanes: range, stop: Stop) -> Iterator[Lineup]:
        self._counts, before = Counter(NO_COUNTS), 0
        with closing(ahead(_pulled(self._stream._buffers(stop)), self._options.background)) as buffers:
            for buffer in self._planned(buffers, self._counts):
                order, measure = buffer.order, Measure.of(buffer.order.plan.whole, self._options.settings.policy)
                for first, stretch in order.stretches(min(len(order), max(0, step - before)), len(lanes)):
                    is_last = not order.plan.open_ended and first + len(stretch) == len(order)
                    lineup = lineup_of(buffer.source, stretch, before + first, lanes, buffer.finished, measure, is_last)
                    outlines = with_widths(lineup.outlines, buffer.widths)
                    yield replace(lineup, outlines=outlines, widest=lineup.widest | outlines.widths)
                before += len(order)
        if before < step and not stop.is_set():
            raise Error(f"The state is at step {step:,}, but this time the generator gave only {before:,}.")

    def _planned(self, buffers: Iterator[tuple[list[Block], bool]], counts: Counter[str]) -> Iterator[_Buffer]:
        """Each buffer, with what was carried into it. Its losses are added to `counts`."""
        carried: list[Block] = []
        widths: dict[str, int] = {}
        numbers = offsets = np.zeros(0, np.int64)
        settings, read, has_begun = self._options.settings, 0, False
        for number, (blocks, is_last) in enumerate(buffers):
            if not carried and not blocks:
                return
            block, old = concatenated([*carried, *blocks]), len(numbers)
            fresh = np.arange(block_length(block) - old)
            numbers, offsets = np.concatenate([numbers, read + fresh]), np.concatenate([offsets, np.zeros_like(fresh)])
            source = Arrays.of(block, partial(_describe, numbers))
            if number == 0:
                self._check_replay(source.fingerprint())
            plan = Plan.of(census_of(source), settings, open_ended=not is_last, has_begun=has_begun)
            order, new = Order(plan, self._options.key(self._epoch, number)), census_of(View(source, old + fresh))
            counts.update(filtered(new, settings.policy, cutter_for(new, settings)))
            counts.update(left_out(plan, order.left_over()) if is_last else {})
            own_widths = self._widened(widths, padded_to_longest(plan, plan.whole), has_begun)
            widths |= own_widths
            buffer = _Buffer(source, numbers, offsets, order, self._options.chance_key(self._epoch), own_widths)
            yield buffer
            if not is_last:
                carried, numbers, offsets = buffer.carried()
            read, has_begun = read + len(fresh), has_begun or len(order) > 0

    def _widened(self, earlier: dict[str, int], needed: dict[str, int], has_begun: bool) -> dict[str, int]:
        """The `needed` widths, but none below that of an earlier buffer. So shapes change only when they must."""
        for name, width in needed.items():
            if has_begun and width > earlier.get(name, width):
                self._warnings.give(
                    "new shapes",
                    f"The padded length of {name!r} grows from {earlier[name]:,} to {width:,}, which makes new shapes: "
                    "a generator's longest example is not known ahead. Add the feature to by=, so that it is padded "
                    "to the listed shapes.",
                )
        return {name: max(width, earlier.get(name, 0)) for name, width in needed.items()}

    def _check_replay(self, opening: str) -> None:
        if self._mark.opening not in (None, opening):
            raise Error(
                "The generator does not start with the rows it had when the state was saved, so it cannot resume."
            )
        self._mark = replace(self._mark, opening=opening)


def _pulled(buffers: Iterator[tuple[list[Block], bool]]) -> Iterator[tuple[list[Block], bool]]:
    while (buffer := call_user(next, buffers, None)) is not None:
        yield buffer


def _describe(row_numbers: Ints, example: int) -> str:
    return f"row {row_numbers[example]:,}"
