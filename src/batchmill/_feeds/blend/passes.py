"""One source of a blend: its units in pool after pool and pass after pass, each shuffled anew."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..._errors import Error
from ..._kernels.codes import Ints
from ..._planning.draw import Draw
from ..._planning.order import Order
from ..._planning.stretch import Stretch
from ..._sources.source import corrections_of, is_same_data
from ..feed import FeedOptions
from ..marks import PoolPlace, SourcePlace, Taken, described
from ..resuming import Remaining, resume
from .pools import Pool
from .sources import PlannedSource, PoolName

_COUNTED_AT_ONCE = 256  # pools
_SEARCHED_AT_ONCE = 1 << 14  # units


@dataclass(frozen=True)
class PassPart:
    """Units in a row of one pool. They are the steps of `stretch`, and the source's units from number `first` on."""

    source: PlannedSource
    pool: Pool
    stretch: Stretch
    first: int
    chance_key: int

    @property
    def stop(self) -> int:
        return self.first + len(self.stretch)

    def draw(self, units: Ints, lanes: range) -> Draw:
        """The examples go by their positions among those of all the sources."""
        members = self.stretch.draw(self.stretch.batches(lanes, units - self.first))
        draw = self.pool.pieces(members, self.chance_key)
        return replace(draw, examples=draw.examples + self.source.first, numbers=draw.examples)


class _OrderedPool(NamedTuple):
    """A pool with the order of its units. `earlier` is what was taken from it under other settings."""

    pool: Pool
    remaining: Remaining
    earlier: tuple[Taken, ...] = ()

    @property
    def units(self) -> int:
        return self.remaining.first_step + len(self.remaining.order)


class Passes:
    """One source's units, numbered from the `place` where it stands. Its pools are numbered from there too.

    With 100 rows in a pool and a resume at row 40, unit 0 is that row, and unit 60 starts pool 1. Threads may race to
    work out the same thing, so what is kept is replaced whole.
    """

    def __init__(self, source: PlannedSource, options: FeedOptions, epoch: int, place: SourcePlace | None) -> None:
        self.source = source
        self._options = options
        self._epoch = epoch
        self._done = 0  # the units of pool 0 that came before unit 0
        self._first_name = PoolName(place.passes if place else 0, source.pools, 0)
        if place and not is_same_data(place.data, source.source.fingerprint):
            raise Error(
                f"Source {source.name!r} is other data than when the state was saved. Give it a new name."
                + corrections_of(source.source)
            )
        if place and place.pool:
            self._first_pool = self._resumed_pool(place.passes, place.pool)
        elif place and place.done:
            self._first_pool = self._resumed_stored_order(place)
        else:
            self._first_pool = self._whole_pool(self._first_name)
        if self._done > self._first_pool.units:
            raise ValueError("a source is past the end of its pass")
        self._latest_pool = (0, self._first_pool)
        self._ends = np.array([self._first_pool.units - self._done])  # the unit after each pool, as far as is known

    def _resumed_stored_order(self, place: SourcePlace) -> _OrderedPool:
        source = self.source
        self._first_name = PoolName(place.passes, None, 0)
        self._done = place.done
        if place.cursors and not source.is_by_rows:
            pool = source.pool(self._epoch, self._first_name)
            return _OrderedPool(pool, resume(pool.plan, self._key(self._first_name), place.done, place.cursors))
        if place.settings != source.settings:
            raise Error(
                f"Source {source.name!r} is in the middle of a pass under another policy, so tokens would be "
                "repeated or skipped. Only the rows in a batch, or the options of Buckets, may change. A pass that "
                "begins with pool= allows any row length."
            )
        return self._whole_pool(self._first_name)

    def _resumed_pool(self, passes: int, place: PoolPlace) -> _OrderedPool:
        """Each of the earlier settings is planned again, to find what it left for the next."""
        source = self.source
        name = PoolName(passes, place.pools, place.number)
        if not place.number < place.pools <= len(source.source):
            raise ValueError("a source has no such pool")
        self._first_name = name
        earlier = place.taken
        if earlier and described(earlier[-1].settings) == described(source.unit_settings):
            self._done = earlier[-1].units
            earlier = earlier[:-1]
        if not earlier:
            return self._whole_pool(name)
        with source.named_in_errors():
            contents = source.division(self._epoch, name).contents(name.number)
            for changes, taken in enumerate(earlier):
                pool = contents.planned(taken.settings, None)
                contents = pool.rest(Order(pool.plan, self._key(name, changes)), taken.units)
            pool = contents.planned(source.unit_settings, source.plan.form.cut or None)
        return _OrderedPool(pool, Remaining(Order(pool.plan, self._key(name, len(earlier)))), earlier)

    def _key(self, name: PoolName, changes: int = 0) -> int:
        in_pass = () if name.pools is None else (name.number, changes)
        return self._options.key(self._epoch, "blend", self.source.name, name.passes, *in_pass)

    def _whole_pool(self, name: PoolName) -> _OrderedPool:
        pool = self.source.pool(self._epoch, name)
        return _OrderedPool(pool, Remaining(Order(pool.plan, self._key(name))))

    @property
    def _pools_in_first_pass(self) -> int:
        """From pool 0 on. That pass ends as it began, and the later ones go by the blend as it is now."""
        return (self._first_name.pools or 1) - self._first_name.number

    def _name(self, index: int) -> PoolName:
        first = self._first_name
        if index < self._pools_in_first_pass:
            return first._replace(number=first.number + index)
        later_passes, number = divmod(index - self._pools_in_first_pass, self.source.pools or 1)
        return PoolName(first.passes + 1 + later_passes, self.source.pools, number)

    def _pool(self, index: int) -> _OrderedPool:
        """The latest is kept, with what its order has counted."""
        if index == 0:
            return self._first_pool
        latest = self._latest_pool
        if latest[0] != index:
            latest = (index, self._whole_pool(self._name(index)))
            self._latest_pool = latest
        return latest[1]

    def _are_alike_after(self, ends: Ints) -> bool:
        """Whether each pool after these is a whole pass. All of those have as many units."""
        return len(ends) >= self._pools_in_first_pass and (self.source.pools or 1) == 1

    def _with_more_pools(self, ends: Ints, wanted: float) -> Ints:
        """The ends of about so many further pools, but at least one, are added and kept."""
        name = self._name(len(ends))
        pools = int(np.clip(wanted, 1, min(_COUNTED_AT_ONCE, (name.pools or 1) - name.number)))
        units = self.source.units_in(self._epoch, name, pools) or [self._pool(len(ends)).units]
        ends = np.concatenate([ends, ends[-1] + np.cumsum(units)])
        if len(ends) > len(self._ends):
            self._ends = ends
        return ends

    def _pool_of(self, unit: int) -> tuple[int, int]:
        """Its pool, and the units of that pool that come before it."""
        averages = self.source.averages
        ends = self._ends
        if unit < ends[0] or not averages.units:
            return 0, self._done + unit
        while unit >= ends[-1] and not self._are_alike_after(ends):
            units_in_a_pool = averages.units / (self.source.pools or 1)
            ends = self._with_more_pools(ends, 1 + (unit - ends[-1]) / units_in_a_pool)
        if unit >= ends[-1]:
            later_pools, done = divmod(unit - int(ends[-1]), len(self.source.plan))
            return len(ends) + later_pools, done
        index = int(ends.searchsorted(unit, "right"))
        return index, unit - int(ends[index - 1])

    def _first_unit(self, index: int, limit: int) -> int:
        """That of a pool. If it is beyond the `limit`, so is the result."""
        ends = self._ends
        while index > len(ends) and ends[-1] < limit and not self._are_alike_after(ends):
            ends = self._with_more_pools(ends, index - len(ends))
        if index > len(ends):
            return int(ends[-1]) + (index - len(ends)) * len(self.source.plan)
        return int(ends[index - 1]) if index else 0

    def passes_after(self, units: int) -> float:
        """Since the run began."""
        index, done = self._pool_of(units)
        name = self._name(index)
        pools = name.pools or 1
        return name.passes + (name.number + done / max(1, self.source.averages.units / pools, done)) / pools

    def place_after(self, units: int) -> SourcePlace:
        source = self.source
        index, done = self._pool_of(units)
        name = self._name(index)
        place = SourcePlace(source.source.fingerprint(), name.passes, 0, source.settings, None)
        if name.pools is None:
            has_cursors = done and not source.is_by_rows
            return replace(place, done=done, cursors=self._pool(index).remaining.mark(done) if has_cursors else None)
        taken = () if index else self._first_pool.earlier
        if done:
            taken += (Taken(source.unit_settings, done),)
        has_begun = taken or name.number
        return replace(place, pool=PoolPlace(name.pools, name.number, taken)) if has_begun else place

    def parts(self, start: int, stop: int, before: PassPart | None) -> Iterator[PassPart]:
        """The units from `start` to `stop`. The part that came just `before` saves counting the cursors again."""
        while start < stop:
            index, done = self._pool_of(start)
            pool, remaining, _ = self._pool(index)
            first = done - remaining.first_step
            cursors = None
            if before is not None and before.stop == start and first > 0:
                cursors = before.stretch.cursors_after
            stretch = remaining.order.stretch(first, min(len(remaining.order), first + stop - start), cursors)
            chance_key = self._options.chance_key(self._epoch, self.source.name, self._name(index).passes)
            before = PassPart(self.source, pool, stretch, start, chance_key)
            yield before
            start = before.stop

    def units_with(self, example: int, limit: int) -> Iterator[int]:
        """Those below the `limit` that hold a piece of that example. Only its own pool in each pass is searched."""
        for index in self._pools_with(example):
            start = self._first_unit(index, limit)
            if start >= limit:
                return
            yield from self._search(example, start, min(limit, self._first_unit(index + 1, limit)))

    def _pools_with(self, example: int) -> Iterator[int]:
        first_of_pass = 0
        while True:
            name = self._name(first_of_pass)
            number = 0 if name.pools is None else self.source.division(self._epoch, name).pool_with(example)
            if number >= name.number:
                yield first_of_pass + number - name.number
            first_of_pass += (name.pools or 1) - name.number

    def _search(self, example: int, start: int, stop: int) -> Iterator[int]:
        lanes = range(self.source.unit_settings.lanes)
        part = None
        for first in range(start, stop, _SEARCHED_AT_ONCE):
            (part,) = self.parts(first, min(stop, first + _SEARCHED_AT_ONCE), part)
            draw = part.draw(np.arange(part.first, part.stop), lanes)
            batches = draw.bounds.searchsorted(np.flatnonzero(draw.indexes == example), "right") - 1
            yield from np.unique(first + batches // len(lanes)).tolist()
