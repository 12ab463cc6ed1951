"""One source of a blend: its plan, and its units in pass after pass, each shuffled anew."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ..._errors import Error
from ..._kernels.codes import Ints
from ..._planning.draw import Draw
from ..._planning.measuring import planned_tokens
from ..._planning.order import Order
from ..._planning.plan import Plan
from ..._planning.stretch import Stretch
from ..._sources.source import Source, corrections_of, is_same_data
from ..feed import FeedOptions
from ..marks import SourcePlace, settings_digest
from ..resuming import Remaining, resume


class Ingredient:
    """A planned source. Its examples start at `first` among those of all, and it is number `origin` for the user."""

    def __init__(self, name: str, source: Source, origin: int, first: int, plan: Plan, is_by_rows: bool) -> None:
        self.name, self.source, self.origin, self.first, self.plan = name, source, origin, first, plan
        self.is_by_rows, self.settings = is_by_rows, settings_digest(plan.settings)
        self.unit_tokens = planned_tokens(plan) / max(1, len(plan))


@dataclass(frozen=True)
class Supply:
    """Units in a row of one pass. They are the steps of `stretch`, and the source's numbers from `first` on."""

    ingredient: Ingredient
    stretch: Stretch
    first: int
    chance_key: int

    def draw(self, numbers: Ints, lanes: range) -> Draw:
        own = self.ingredient
        draw = self.stretch.plan.pieces(
            self.stretch.draw(self.stretch.batches(lanes, numbers - self.first)), self.chance_key
        )
        tags = {"index": draw.examples, "origin": draw.examples * 0 + own.origin}
        return replace(draw, examples=draw.examples + own.first, tags=draw.tags | tags)


class Passes:
    """A source's units, numbered from the `place` where it stands."""

    def __init__(self, ingredient: Ingredient, options: FeedOptions, epoch: int, place: SourcePlace | None) -> None:
        self.ingredient, self._options, self._epoch = ingredient, options, epoch
        self._first_pass, self._done = (place.passes, place.done) if place else (0, 0)
        self._first = self._fresh(self._first_pass)
        self._latest: tuple[int, Remaining] | None = None
        if place and not is_same_data(place.data, ingredient.source.fingerprint):
            raise Error(
                f"Source {ingredient.name!r} is other data than when the state was saved. Give it a new name."
                + corrections_of(ingredient.source)
            )
        if place and place.done and place.cursors and not ingredient.is_by_rows:
            self._first = resume(ingredient.plan, self._first.order.key, place.done, place.cursors)
        elif place and place.done and place.settings != ingredient.settings:
            raise Error(
                f"Source {ingredient.name!r} is in the middle of a pass under another policy, so tokens would be "
                "repeated or skipped. Only the rows in a batch, or the options of Buckets, may change."
            )
        self._left = self._first.first_step + len(self._first.order) - self._done
        if self._left < 0:
            raise ValueError("a source is past the end of its pass")

    def _fresh(self, number: int) -> Remaining:
        return Remaining(
            Order(self.ingredient.plan, self._options.key(self._epoch, "blend", self.ingredient.name, number))
        )

    def _locate(self, unit: int) -> tuple[int, int]:
        """A unit's pass, and the units before it there."""
        if unit < self._left or not len(self.ingredient.plan):
            return self._first_pass, self._done + unit
        passes, done = divmod(unit - self._left, len(self.ingredient.plan))
        return self._first_pass + 1 + passes, done

    def _pass(self, number: int) -> Remaining:
        """The latest is kept, for what its order has counted."""
        if number == self._first_pass:
            return self._first
        if (latest := self._latest) is None or latest[0] != number:
            latest = self._latest = number, self._fresh(number)
        return latest[1]

    def passes_after(self, units: int) -> float:
        number, done = self._locate(units)
        return number + done / max(1, len(self.ingredient.plan), done)

    def place_after(self, units: int) -> SourcePlace:
        own, (number, done) = self.ingredient, self._locate(units)
        cursors = self._pass(number).mark(done) if done and not own.is_by_rows else None
        return SourcePlace(own.source.fingerprint(), number, done, own.settings, cursors)

    def supplies(self, start: int, stop: int, before: Supply | None) -> Iterator[Supply]:
        """The units from `start` to `stop`. The supply that came just `before` saves counting the cursors again."""
        while start < stop:
            number, done = self._locate(start)
            remaining = self._pass(number)
            first = done - remaining.first_step
            goes_on = before is not None and first > 0 and before.first + len(before.stretch) == start
            cursors = before.stretch.cursors_after if before and goes_on else None
            stretch = remaining.order.stretch(first, min(len(remaining.order), first + stop - start), cursors)
            yield Supply(
                self.ingredient, stretch, start, self._options.chance_key(self._epoch, self.ingredient.name, number)
            )
            start += len(stretch)
