"""The feed of a generator. Each buffer is planned like a dataset, and what does not fill a step joins the next."""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._columns.column import Block, block_length, concatenated
from .._errors import Error, Warnings
from .._kernels.codes import Ints
from .._planning.cutting.choosing import cutter_for
from .._planning.draw import Draw
from .._planning.measuring import filtered, left_out
from .._planning.order import Order
from .._planning.plan import Plan
from .._sources.arrays import Arrays
from .._sources.blocks import read_block, read_pieces
from .._sources.census import census_of
from .._sources.generator import Stream
from .._sources.source import Purpose
from .._sources.views import View
from .._threads import Stop, call_user
from .ahead import ahead
from .feed import Course, Feed, FeedOptions, StepRange
from .in_parts import checked_mark, digest_in_parts, padded_to_longest, with_widths
from .marks import CountMark, Mark
from .ordered import OrderedSteps


class GeneratorFeed(Feed):
    def __init__(self, stream: Stream, options: FeedOptions) -> None:
        self.settings = digest_in_parts(options.settings, stream._buffer)
        self._stream = stream
        self._options = options
        self._warnings = Warnings()

    @property
    def steps(self) -> None:
        return None

    def fingerprint(self, purpose: Purpose = "state") -> str:
        return "generator"  # Its first buffer has one of its own, in the mark.

    def preview(self) -> None:
        return None

    def shapes(self) -> None:
        return None

    def course(self, epoch: int, step: int = 0, mark: Mark | None = None) -> Course:
        return _GeneratorCourse(self._stream, self._options, epoch, checked_mark(mark, self.settings), self._warnings)


@dataclass(frozen=True)
class _Rows:
    """Each has its number in the generator. If it is the rest of a longer row, `offsets` says where it starts there."""

    blocks: list[Block]
    numbers: Ints
    offsets: Ints

    def __len__(self) -> int:
        return len(self.numbers)

    def followed_by(self, blocks: list[Block], first_number: int) -> _Rows:
        count = sum(map(block_length, blocks))
        numbers = np.concatenate([self.numbers, first_number + np.arange(count)])
        offsets = np.concatenate([self.offsets, np.zeros(count, np.int64)])
        return _Rows([*self.blocks, *blocks], numbers, offsets)


@dataclass(frozen=True)
class _Buffer:
    """Rows that are planned together. `widths` has the features that are padded to their longest example so far."""

    source: Arrays
    numbers: Ints
    offsets: Ints
    order: Order
    chance_key: int
    widths: dict[str, int]

    def finished(self, draw: Draw) -> Draw:
        """A crop goes by the row's number, in whichever buffer that is."""
        draw = self.order.plan.pieces(draw, self.chance_key, numbers=self.numbers)
        return replace(
            draw,
            shapes=with_widths(draw.shapes, self.widths),
            numbers=self.numbers[draw.examples],
            carried=self.offsets[draw.examples],
        )

    def left_over(self) -> _Rows:
        """What is carried into the next buffer."""
        cutter = self.order.plan.cutter
        examples, skips, lengths = cutter.unplanned(self.order.left_over())
        if not len(examples):
            blocks = []
        elif lengths is None:
            blocks = [read_block(self.source, examples)]
        else:
            blocks = [read_pieces(self.source, examples, cutter.names, skips, lengths)]
        return _Rows(blocks, self.numbers[examples], self.offsets[examples] + skips)


class _GeneratorCourse(Course):
    """It learns its losses, and the fingerprint of its first buffer, as the generator runs."""

    is_streamed = True

    def __init__(self, stream: Stream, options: FeedOptions, epoch: int, mark: CountMark, warnings: Warnings) -> None:
        self._stream = stream
        self._options = options
        self._epoch = epoch
        self._mark = mark
        self._warnings = warnings
        self._losses: Counter[str] = Counter()

    @property
    def end(self) -> None:
        return None

    def mark(self, step: int) -> CountMark:
        return self._mark

    def losses(self) -> Counter[str]:
        return self._losses

    def ranges(self, step: int, read_lanes: range, stop: Stop) -> Generator[StepRange, None, None]:
        """The generator runs from its start. If no lane is read, that is only a look, and leaves the losses alone."""
        losses: Counter[str] = Counter()
        if read_lanes:
            self._losses = losses
        is_in_background = self._options.background and bool(read_lanes)
        steps_so_far = 0
        with closing(ahead(_pulled(self._stream._buffers(stop)), is_in_background)) as arrivals:
            for buffer in self._buffers(arrivals, losses):
                ordered = OrderedSteps(buffer.source, buffer.order, steps_so_far, buffer.finished)
                yield from ordered.ranges(step, read_lanes)
                steps_so_far = ordered.end
        if not read_lanes and steps_so_far <= step:
            raise Error(f"There is no step {step:,}: the generator gave only {steps_so_far:,}.")
        if steps_so_far < step and not stop.is_set():
            raise Error(f"The state is at step {step:,}, but this time the generator gave only {steps_so_far:,}.")

    def _buffers(self, arrivals: Iterator[tuple[list[Block], bool]], losses: Counter[str]) -> Iterator[_Buffer]:
        """Each buffer, with what was carried into it. What it loses is added to `losses`."""
        settings = self._options.settings
        carried = _Rows([], np.zeros(0, np.int64), np.zeros(0, np.int64))
        widths: dict[str, int] = {}
        rows_read = 0
        has_begun = False
        for number, (blocks, is_last) in enumerate(arrivals):
            rows = carried.followed_by(blocks, rows_read)
            if not rows.blocks:
                return
            source = Arrays.of(concatenated(rows.blocks), partial(_describe, rows.numbers))
            if number == 0:
                self._check_replay(source.fingerprint())
            census = replace(census_of(source), within=" in its buffer")
            plan = Plan.of(census, settings, open_ended=not is_last, has_begun=has_begun)
            order = Order(plan, self._options.key(self._epoch, number))

            new_rows = census_of(View(source, np.arange(len(carried), len(rows)))).without(settings.concatenated)
            losses.update(filtered(new_rows, settings.policy, cutter_for(new_rows, settings)))
            if is_last:
                losses.update(left_out(plan, order.left_over()))

            own_widths = self._widened(widths, padded_to_longest(plan, plan.whole), has_begun)
            widths |= own_widths
            chance_key = self._options.chance_key(self._epoch)
            buffer = _Buffer(source, rows.numbers, rows.offsets, order, chance_key, own_widths)
            yield buffer

            rows_read += new_rows.count
            has_begun = has_begun or len(order) > 0
            if not is_last:
                carried = buffer.left_over()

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
    """Pulling runs the user's code."""
    while (buffer := call_user(next, buffers, None)) is not None:
        yield buffer


def _describe(row_numbers: Ints, example: int) -> str:
    return f"row {row_numbers[example]:,}"
