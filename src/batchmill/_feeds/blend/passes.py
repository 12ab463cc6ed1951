"""One source of a blend: its units in pass after pass, each shuffled anew."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..._errors import Error
from ..._kernels.codes import Ints
from ..._planning.draw import Draw
from ..._planning.order import Order
from ..._planning.stretch import Stretch
from ..._sources.source import corrections_of, is_same_data
from ..feed import FeedOptions
from ..marks import SourcePlace
from ..resuming import Remaining, resume
from .sources import PlannedSource


@dataclass(frozen=True)
class PassPart:
    """Units in a row of one pass. They are the steps of `stretch`, and the source's units from number `first` on."""

    source: PlannedSource
    stretch: Stretch
    first: int
    chance_key: int

    @property
    def stop(self) -> int:
        return self.first + len(self.stretch)

    def draw(self, units: Ints, lanes: range) -> Draw:
        """The examples go by their positions among those of all the sources."""
        members = self.stretch.draw(self.stretch.batches(lanes, units - self.first))
        draw = self.stretch.plan.pieces(members, self.chance_key)
        return replace(draw, examples=draw.examples + self.source.first, numbers=draw.examples)


class _InPass(NamedTuple):
    """A unit is in the pass with that `number`, after so many units that are `done`."""

    number: int
    done: int


class Passes:
    """One source's units, numbered from the `place` where it stands.

    With 100 rows in a pass and a resume at row 40, unit 0 is that row, and unit 60 starts the next, reshuffled pass.
    """

    def __init__(self, source: PlannedSource, options: FeedOptions, epoch: int, place: SourcePlace | None) -> None:
        self.source = source
        self._options = options
        self._epoch = epoch
        self._start = _InPass(place.passes, place.done) if place else _InPass(0, 0)
        self._first_pass = self._whole_pass(self._start.number)
        self._latest_pass: tuple[int, Remaining] | None = None
        if place:
            self._resume(place)
        units_in_first_pass = self._first_pass.first_step + len(self._first_pass.order)
        self._left_in_first_pass = units_in_first_pass - self._start.done
        if self._left_in_first_pass < 0:
            raise ValueError("a source is past the end of its pass")

    def _resume(self, place: SourcePlace) -> None:
        source = self.source
        if not is_same_data(place.data, source.source.fingerprint):
            raise Error(
                f"Source {source.name!r} is other data than when the state was saved. Give it a new name."
                + corrections_of(source.source)
            )
        if not place.done:
            return
        if place.cursors and not source.is_by_rows:
            self._first_pass = resume(source.plan, self._first_pass.order.key, place.done, place.cursors)
        elif place.settings != source.settings:
            raise Error(
                f"Source {source.name!r} is in the middle of a pass under another policy, so tokens would be "
                "repeated or skipped. Only the rows in a batch, or the options of Buckets, may change."
            )

    def _whole_pass(self, number: int) -> Remaining:
        key = self._options.key(self._epoch, "blend", self.source.name, number)
        return Remaining(Order(self.source.plan, key))

    def _pass(self, number: int) -> Remaining:
        """The latest is kept, for what its order has counted."""
        if number == self._start.number:
            return self._first_pass
        latest = self._latest_pass
        if latest is None or latest[0] != number:
            latest = (number, self._whole_pass(number))
            self._latest_pass = latest
        return latest[1]

    def _pass_of(self, unit: int) -> _InPass:
        units_in_a_pass = len(self.source.plan)
        if unit < self._left_in_first_pass or not units_in_a_pass:
            return _InPass(self._start.number, self._start.done + unit)
        later_passes, done = divmod(unit - self._left_in_first_pass, units_in_a_pass)
        return _InPass(self._start.number + 1 + later_passes, done)

    def passes_after(self, units: int) -> float:
        """Since the run began."""
        number, done = self._pass_of(units)
        return number + done / max(1, len(self.source.plan), done)

    def place_after(self, units: int) -> SourcePlace:
        number, done = self._pass_of(units)
        cursors = None
        if done and not self.source.is_by_rows:
            cursors = self._pass(number).mark(done)
        return SourcePlace(self.source.source.fingerprint(), number, done, self.source.settings, cursors)

    def parts(self, start: int, stop: int, before: PassPart | None) -> Iterator[PassPart]:
        """The units from `start` to `stop`. The part that came just `before` saves counting the cursors again."""
        while start < stop:
            number, done = self._pass_of(start)
            remaining = self._pass(number)
            first = done - remaining.first_step
            cursors = None
            if before is not None and before.stop == start and first > 0:
                cursors = before.stretch.cursors_after
            stretch = remaining.order.stretch(first, min(len(remaining.order), first + stop - start), cursors)
            chance_key = self._options.chance_key(self._epoch, self.source.name, number)
            yield PassPart(self.source, stretch, start, chance_key)
            start += len(stretch)
