"""Planning each source of a blend by itself."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ... import _kernels as kernels
from ..._columns.lengths import lengths_at
from ..._errors import Error
from ..._planning.buckets import Buckets
from ..._planning.census import Census
from ..._planning.cutting.chunker import rows_of
from ..._planning.keys import key_of
from ..._planning.measuring import filtered, planned_tokens
from ..._planning.plan import Plan
from ..._planning.policies import Chunk, Pack
from ..._planning.policy import Settings
from ..._schema import is_variable
from ..._sources.table_cache import cached_census
from ..._threads import cached_property, check_stop
from ..feed import FeedOptions
from ..marks import settings_digest
from .pools import MOST_POOLS, Division, Pool
from .recipe import Blend

_LEAST_UNITS = 128  # in a pool, so that its one short unit matters little
_LEAST_EXAMPLES = 32
# A source's averages are taken from a sample that goes by its share of the run, since that is how much they matter.
_SAMPLE_OF_ALL_SOURCES = 1 << 16  # examples
_MOST_SAMPLED_POOLS = 32
_SAMPLED_LENGTHS = (256, 4096)  # the least and the most, for the size of a pool


class UnitSettings(NamedTuple):
    """The `settings` under which a source's plan has a unit for each step, and whether those units `are_rows`."""

    settings: Settings
    are_rows: bool


class PoolName(NamedTuple):
    """Pool `number` of the `pools` in a pass, after so many whole `passes`. With None, the pass is the stored order."""

    passes: int
    pools: int | None
    number: int


class Averages(NamedTuple):
    """The tokens in a source's unit, and the units and the losses in a pass. With several pools, they are estimates."""

    unit_tokens: float
    units: float
    losses: Counter[str]


class PlannedSource:
    """A source under the settings of a blend's units.

    Attributes:
        origin: Its number in the order in which the user gave the sources.
        first: Where its examples start among those of all the sources.
        is_by_rows: Whether a unit is a row, and not a batch or a step.
        pools: How many there are in a pass that begins under these settings, if the blend has `pool`.
        first_pool: That of the first pass. It decides what is cut, and stands for the others' shapes.
    """

    def __init__(
        self,
        blend: Blend,
        name: str,
        origin: int,
        first: int,
        joined: Census,
        units: UnitSettings,
        options: FeedOptions,
    ) -> None:
        self.name = name
        self.source = blend._sources[name]
        self.origin = origin
        self.first = first
        self.is_by_rows = units.are_rows
        self.unit_settings = units.settings
        self.settings = settings_digest(units.settings)
        self._options = options
        self._share = max(stage.shares.get(name, 0) for stage in blend._stages)
        # It has its own lengths, but the features of all the sources, so that its units fit together with theirs.
        # The concatenated ones stay, since a pool may have been begun under settings that batched by them.
        self._whole = replace(
            cached_census(self.source),
            schema=joined.schema,
            is_computed=joined.is_computed,
            unbounded=joined.unbounded,
            alike=joined.alike,
            counted=joined.counted,
        )
        self.pools = None if blend._pool is None else self._pools_of_about(blend._pool * self._share)
        self._first_name = PoolName(0, self.pools, 0)
        self._alike = joined.alike
        self.first_pool = self._planned(0, self._first_name)
        self._alike = self.plan.form.cut or None

    @property
    def plan(self) -> Plan:
        return self.first_pool.plan

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except Error as error:
            raise Error(f"Source {self.name!r}: {error}") from None

    def _pools_of_about(self, tokens: float) -> int:
        examples = self._whole.count
        mean_length = self._mean_length()
        tokens = max(tokens, _LEAST_UNITS * _room_in_a_unit(self.unit_settings, mean_length), 1)
        pools = int(examples * mean_length // tokens)
        return max(1, min(pools, examples // _LEAST_EXAMPLES, MOST_POOLS))

    def _mean_length(self) -> float:
        with self.named_in_errors():
            counted = self.unit_settings.policy._counted(self._whole.without(self.unit_settings.concatenated))
        if counted is None:
            return 1
        size = int(np.clip(self._share * _SAMPLE_OF_ALL_SOURCES, *_SAMPLED_LENGTHS))
        sample = np.arange(min(size, self._whole.count))
        kernels.permute(sample, self._whole.count, key_of("sample"))
        return float(lengths_at(self._whole.lengths(counted), np.sort(sample)).mean())

    def division(self, epoch: int, name: PoolName) -> Division:
        assert name.pools is not None
        return Division(self._whole, name.pools, self._options.key(epoch, "pools", self.name, name.passes))

    def pool(self, epoch: int, name: PoolName) -> Pool:
        is_first = (epoch, name) == (0, self._first_name)
        if is_first or (name.pools is None and self.pools is None):
            return self.first_pool
        return self._planned(epoch, name)

    def _planned(self, epoch: int, name: PoolName) -> Pool:
        check_stop()
        with self.named_in_errors():
            if name.pools is None:
                return self._stored_order
            return self.division(epoch, name).contents(name.number).planned(self.unit_settings, self._alike)

    @cached_property
    def _stored_order(self) -> Pool:
        return Pool(Plan.of(self._whole, self.unit_settings, always_cuts=True))

    def units_in(self, epoch: int, name: PoolName, count: int) -> list[int] | None:
        """Those of that pool and the next ones, `count` in all, if they can be told without planning them."""
        policy = self.unit_settings.policy
        if name.pools is None or not isinstance(policy, Chunk) or self._alike is None:
            return None
        tokens = self.division(epoch, name).tokens(self._alike[0], range(name.number, name.number + count))
        return [rows_of(each, policy.length, policy.overlap) for each in tokens]

    @cached_property
    def averages(self) -> Averages:
        """From the first pools of the first pass, so that they do not depend on where a run stands."""
        pools = self.pools or 1
        tokens = 0
        units = 0
        examples = 0
        losses: Counter[str] = Counter()
        sampled = 0
        while sampled < pools:
            plan = self.pool(0, self._first_name._replace(number=sampled)).plan
            own_losses = filtered(plan.whole, plan.settings.policy, plan.cutter)
            tokens += planned_tokens(plan, own_losses)
            units += len(plan)
            examples += plan.whole.count
            losses.update(own_losses)
            sampled += 1
            has_enough = examples >= self._share * _SAMPLE_OF_ALL_SOURCES or sampled >= _MOST_SAMPLED_POOLS
            if has_enough and (tokens or not self._share):
                break
        in_a_pass = Counter({reason: count * pools // sampled for reason, count in losses.items()})
        return Averages(tokens / max(1, units), units * pools / sampled, in_a_pass)

    @property
    def unit_tokens(self) -> float:
        return self.averages.unit_tokens


def _room_in_a_unit(settings: Settings, mean_length: float) -> float:
    """About how many tokens it holds."""
    policy = settings.policy
    if isinstance(policy, (Pack, Chunk)):
        room = policy.length
    elif isinstance(policy, Buckets):
        room = policy.max_tokens
    else:
        return mean_length
    return settings.lanes * (room if isinstance(room, int) else max(room.values()))


def planned_sources(blend: Blend, joined: Census, units: UnitSettings, options: FeedOptions) -> list[PlannedSource]:
    """They are sorted by name, so that the order in which they are given changes nothing."""
    policy = units.settings.policy
    if blend._pool is not None and isinstance(policy, Buckets) and isinstance(policy.shapes, int):
        raise Error("A number of shapes needs one plan for all of a source, which pool= avoids. List the lengths.")
    sources = _planned(blend, joined, units, options)
    cut_in_all = _cut_in_all(sources)
    if cut_in_all is not None:
        sources = _planned(blend, replace(joined, alike=cut_in_all), units, options)
    _check(sources, blend)
    return sources


def _planned(blend: Blend, joined: Census, units: UnitSettings, options: FeedOptions) -> list[PlannedSource]:
    sources = []
    first = 0
    for origin, (name, source) in enumerate(blend._sources.items()):
        sources.append(PlannedSource(blend, name, origin, first, joined, units, options))
        first += len(source)
    return sorted(sources, key=lambda each: each.name)


def _cut_in_all(sources: list[PlannedSource]) -> tuple[str, ...] | None:
    """The features that all sources cut, if some also cut one of a fixed length, which their own equal by chance."""
    cuts = [each.plan.form.cut for each in sources]
    shared = tuple(name for name in cuts[0] if all(name in cut for cut in cuts))
    others = {name for cut in cuts for name in cut if name not in shared}
    schema = sources[0].plan.whole.schema
    if others and not any(is_variable(schema[name]) for name in others):
        return shared
    return None


def _check(sources: list[PlannedSource], blend: Blend) -> None:
    used = [each for each in sources if blend._has_weight(each.name)]
    for each in used:
        if not each.unit_tokens:
            raise Error(f"Source {each.name!r} has a weight, but no tokens that the policy keeps.")
    usual_cut = used[0].plan.form.cut
    for each in sources:
        if len(each.plan) and each.plan.form.cut != usual_cut:
            raise Error(
                f"Source {each.name!r} has {list(each.plan.form.cut)} of equal length, but {used[0].name!r} has "
                f"{list(usual_cut)}, so they cannot be cut alike."
            )
