"""Pools: the parts of a source that are shuffled and planned together, one after another, in a pass.

A source is cut into equal *regions*, and each region into a block for every pool. A pool has one block of each region,
so it is a fair sample even of sorted data. With 3 pools and 2 regions, one pass might deal them like this:

    block   0 1 2   3 4 5
    pool    2 0 1   0 1 2
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from ... import _kernels as kernels
from ..._columns.column import Array, concatenated_ranges, constant, offsets_of, ranges_of
from ..._columns.lengths import DerivedLengths, Lengths, SummedLengths, common_length, lengths_at
from ..._errors import Error
from ..._kernels.codes import Ints, Table
from ..._planning.census import Census
from ..._planning.draw import Draw
from ..._planning.keys import key_of, permutation
from ..._planning.order import Order
from ..._planning.plan import Plan
from ..._planning.policies import Chunk
from ..._planning.policy import Policy, Settings
from ..._threads import cached_property, check_stop

MOST_POOLS = 1 << 20  # in a pass
_REGIONS = 512
_SLICED_FROM = 64  # examples. The lengths of a block that large are read faster as a slice.


def cuts_into_pieces(policy: Policy) -> bool:
    return isinstance(policy, Chunk) or policy._too_long == "split"


@dataclass(frozen=True)
class Division:
    """The examples of `whole`, divided among so many `pools`. With a `key` of 0, they stay in their stored order."""

    whole: Census
    pools: int
    key: int

    @property
    def _regions(self) -> int:
        return min(_REGIONS, self.whole.count // self.pools) if self.key else 1

    @cached_property
    def _shifts(self) -> Ints:
        """For each region, how far its blocks are turned against the pools."""
        shifts = np.arange(self._regions)
        if self.key:
            kernels.permute(shifts, 1 << 62, key_of(self.key, "shifts"))
        return shifts % self.pools

    @cached_property
    def _turns(self) -> Ints:
        """Each pool's block in a region that is not turned."""
        return permutation(self.pools, key_of(self.key, "turns")) if self.key else np.arange(self.pools)

    def _blocks(self, numbers: range) -> tuple[Table, Table]:
        """Where the blocks of these pools start and stop, with a line for each pool."""
        in_region = (self._turns[numbers.start : numbers.stop, None] + self._shifts) % self.pools
        blocks = np.arange(self._regions) * self.pools + in_region
        block_count = self._regions * self.pools
        size, rest = divmod(self.whole.count, block_count)
        starts = blocks * size + blocks * rest // block_count
        stops = (blocks + 1) * size + (blocks + 1) * rest // block_count
        return starts, stops

    def pool_with(self, example: int) -> int:
        block = ((example + 1) * self._regions * self.pools - 1) // self.whole.count
        region, in_region = divmod(block, self.pools)
        turn = (in_region - self._shifts[region]) % self.pools
        return int(np.flatnonzero(self._turns == turn)[0])

    def tokens(self, name: str, numbers: range) -> list[int]:
        """The sum of a feature's lengths in each of these pools."""
        lengths = self.whole.lengths(name)
        starts, stops = self._blocks(numbers)
        if not isinstance(lengths, SummedLengths):
            return [int(_gathered(lengths, *blocks).sum(dtype=np.int64)) for blocks in zip(starts, stops, strict=True)]
        edges = np.stack([starts, stops])
        _, known_totals = lengths.known_totals()
        totals = np.full(edges.shape, known_totals[-1])
        is_inside = edges < len(lengths)
        totals[is_inside] = lengths.before(edges[is_inside])
        return list((totals[1] - totals[0]).sum(axis=1).tolist())

    def contents(self, number: int) -> PoolContents:
        """That pool's examples, shuffled."""
        (starts,), (stops,) = self._blocks(range(number, number + 1))
        edges = offsets_of(stops - starts)
        count = int(edges[-1])

        def shuffled(items: Ints) -> Ints:
            """Their places among the blocks' examples, end to end."""
            places = items.copy()
            if self.key:
                kernels.permute(places, count, key_of(self.key, number))
            return places

        def examples(items: Ints) -> Ints:
            places = shuffled(items)
            blocks = ranges_of(edges, places)
            found: Ints = starts[blocks] + places - edges[blocks]
            return found

        order = shuffled(np.arange(count))
        lengths: dict[str, Array] = {}
        gathered: dict[int, Array] = {}  # Features that are cut alike often share their lengths.
        for name in self.whole.schema:
            own = self.whole.lengths(name)
            length = common_length(own)
            if id(own) not in gathered:
                is_known = length is not None
                gathered[id(own)] = constant(length, len(order)) if is_known else _gathered(own, starts, stops)[order]
            lengths[name] = gathered[id(own)]
        return PoolContents(self.whole, DerivedLengths(count, examples), None, lengths)


def _gathered(lengths: Lengths, starts: Ints, stops: Ints) -> Array:
    check_stop()
    if stops[0] - starts[0] < _SLICED_FROM:
        return lengths[concatenated_ranges(starts, stops - starts)]
    return np.concatenate([lengths[start:stop] for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)])


@dataclass(frozen=True)
class PoolContents:
    """Some `examples` of `whole`. If they have `offsets`, they are pieces that start there and have these `lengths`."""

    whole: Census
    examples: Lengths  # They need not be held as an array.
    offsets: Ints | None
    lengths: dict[str, Array]

    def planned(self, settings: Settings, alike: tuple[str, ...] | None) -> Pool:
        """`alike` are the features to cut, if that has been decided."""
        if self.offsets is not None and not cuts_into_pieces(settings.policy):
            raise Error(
                "It is in the middle of a pool whose examples have been cut into pieces. Only Chunk or "
                'too_long="split" can go on with those.'
            )
        self._check_equal(alike or ())

        @cache
        def bounds(name: str) -> tuple[Lengths, Lengths]:
            return self.lengths[name], self.lengths[name]

        whole = self.whole
        census = Census(
            whole.schema,
            len(self.examples),
            bounds,
            self._describe,
            inexact=whole.inexact,
            is_computed=whole.is_computed,
            unbounded=whole.unbounded,
            alike=alike,
            within=" in its pool",
            counted=whole.counted,
        )
        return Pool(Plan.of(census, settings, always_cuts=True), self)

    def _describe(self, item: int) -> str:
        return self.whole.describe(int(self.examples[item : item + 1][0]))

    def _check_equal(self, names: tuple[str, ...]) -> None:
        for name in names[1:]:
            differs = self.lengths[name] != self.lengths[names[0]]
            if differs.any():
                raise Error(
                    f"{self._describe(int(differs.argmax()))}: features {names[0]!r} and {name!r} differ in length, "
                    "but are cut alike. Leave one out with columns=."
                )


@dataclass(frozen=True)
class Pool:
    """A step of its `plan` is one unit. With no `contents`, it is the whole source in its stored order."""

    plan: Plan
    contents: PoolContents | None = None

    def pieces(self, members: Draw, chance_key: int) -> Draw:
        """A draw of the plan's members as one of the source's examples, or of pieces of them."""
        contents = self.contents
        if contents is None:
            return self.plan.pieces(members, chance_key)
        draw = self.plan.pieces(members, chance_key, numbers=contents.examples)
        skips = draw.skips
        if contents.offsets is not None:
            skips = draw.offsets + contents.offsets[draw.examples]
        return replace(draw, examples=contents.examples[draw.examples], skips=skips)

    def rest(self, order: Order, done: int) -> PoolContents:
        """What the units of `order` hold after the first so many. Pieces that touch are joined again."""
        contents = self.contents
        assert contents is not None
        lanes = range(self.plan.settings.lanes)
        members = [stretch.draw(stretch.batches(lanes)) for _, stretch in order.stretches(done, len(lanes))]
        if not members:
            raise ValueError("a source is past the end of its pool")
        draw = self.plan.pieces(Draw.concatenated(members), key=1)
        if draw.lengths is None:
            items = np.sort(draw.examples)
            return PoolContents(contents.whole, contents.examples[items], None, _taken(contents.lengths, items))

        items, offsets, piece_lengths = _joined(draw.examples, draw.offsets, draw.lengths)
        examples = contents.examples[items]
        if contents.offsets is not None:
            offsets += contents.offsets[items]
        cut = self.plan.form.cut
        lengths = _taken(contents.lengths, items) | dict.fromkeys(cut, piece_lengths)
        are_whole = np.array_equal(piece_lengths, lengths_at(contents.whole.lengths(cut[0]), examples))
        return PoolContents(contents.whole, examples, None if are_whole else offsets, lengths)


def _taken(lengths: dict[str, Array], items: Ints) -> dict[str, Array]:
    return {name: own[items] for name, own in lengths.items()}


def _joined(items: Ints, offsets: Ints, lengths: Ints) -> tuple[Ints, Ints, Ints]:
    """The same pieces in order, with those of one item that touch or overlap made into one."""
    order = np.lexsort((offsets + lengths, offsets, items))
    items = items[order]
    offsets = offsets[order]
    ends = offsets + lengths[order]
    is_first = np.ones(len(items), bool)
    is_first[1:] = (items[1:] != items[:-1]) | (offsets[1:] > ends[:-1])
    firsts = np.flatnonzero(is_first)
    return items[firsts], offsets[firsts], np.maximum.reduceat(ends, firsts) - offsets[firsts]
