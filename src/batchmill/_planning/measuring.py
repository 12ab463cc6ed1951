"""Counting what a plan delivers and what it loses, from lengths alone."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from .._columns.column import offsets_of
from .._kernels.codes import Ints
from .._schema import Feature
from .census import Census, chunks
from .cutting import Chunker, Cutter, Splitter
from .draw import Draw
from .order import Order
from .plan import Plan
from .policy import Policy

LOSSES = ("dropped_too_short", "dropped_too_long", "truncated", "dropped_remainder", "lost_tokens")
_BATCHES_AT_ONCE = 512


@dataclass(frozen=True)
class Measure:
    """Counts tokens: the elements of one feature, or examples if there is none but scalars."""

    census: Census
    name: str | None

    @staticmethod
    def of(census: Census, policy: Policy) -> Measure:
        return Measure(census, policy._counted(census))

    def whole_lengths(self, examples: slice | Ints) -> Ints:
        return self.census.longest(((self.name, 1),) if self.name else (), examples)

    def tokens(self, draw: Draw) -> Ints:
        """Of each example or piece in a draw."""
        return draw.takes(self.name or "", self.whole_lengths)

    def by_batch(self, draw: Draw) -> Ints:
        return np.diff(offsets_of(self.tokens(draw))[draw.bounds])

    def positions(self, draw: Draw) -> Ints:
        """The room for tokens in each batch, padding included."""
        feature = self.census.schema[self.name] if self.name else Feature("int64", ())
        return draw.place(self.name, feature, self.tokens(draw))[1] * draw.outlines.rows


def filtered(whole: Census, policy: Policy, cutter: Cutter | None) -> Counter[str]:
    """The examples that are too short or too long to be used, those that are cut short, and the tokens lost to both."""
    counts = Counter(dict.fromkeys(LOSSES, 0))
    if isinstance(cutter, Chunker):
        return counts
    census = cutter.census if isinstance(cutter, Splitter) else whole
    grouping, measure = policy._grouping(census).reduced(census), Measure.of(census, policy)
    limits = policy._limits(census) if getattr(policy, "too_long", None) in ("truncate", "crop") else {}
    limits = {name: limit for name, limit in limits.items() if census.greatest(name) > limit}
    limits |= dict.fromkeys(cutter.names, min(limits.values())) if cutter and limits else {}

    def count() -> Ints:
        sums = np.zeros(4, np.int64)
        for part in chunks(census.count):
            (short, long), tokens = grouping.drops(census, part), measure.whole_lengths(part)
            over = np.zeros_like(short)
            for name, limit in limits.items():
                over |= census.lengths(name)[part] > np.int64(limit)
            kept = np.where(short | long, 0, np.minimum(tokens, limits.get(measure.name or "", tokens)))
            sums += [short.sum(), long.sum(), (over & ~short & ~long).sum(), (tokens - kept).sum()]
        return sums

    if grouping.filters or limits:
        topic = ["filtered", grouping.by, grouping.shortest, grouping.limits, limits, measure.name]
        (sums,) = census.kept(topic, lambda _: [count()])
        counts.update(
            dict(zip(("dropped_too_short", "dropped_too_long", "truncated", "lost_tokens"), sums.tolist(), strict=True))
        )
    return counts


def left_out(plan: Plan, members: Ints, whole: Census | None = None) -> Counter[str]:
    """What is lost if these members of the plan's cells are in no step."""
    if not len(members):
        return Counter()
    if isinstance(plan.cutter, Chunker):
        count, tokens = plan.cutter.losses(members)
    else:
        measure = Measure.of(whole or plan.census, plan.settings.policy)
        lengths = measure.whole_lengths(members)
        count, tokens = len(members), int(np.minimum(lengths, plan.form.limits.get(measure.name or "", lengths)).sum())
    return Counter(dropped_remainder=count, lost_tokens=tokens)


def planned_tokens(plan: Plan) -> int:
    """The tokens in all the cells of a plan of a whole epoch."""
    if isinstance(plan.cutter, Chunker):
        return plan.cutter.tokens
    name = Measure.of(plan.census, plan.settings.policy).name
    lengths, counts = plan.census.histogram(((name, 1),) if name else ())
    return int(lengths @ counts) - filtered(plan.whole, plan.settings.policy, plan.cutter)["lost_tokens"]


def draws_of(order: Order) -> Iterator[Draw]:
    """Every batch of an epoch, as the cells' members."""
    lanes = order.plan.settings.lanes
    for _, stretch in order.stretches(0, lanes):
        batches = stretch.batches(range(lanes))
        for start in range(0, len(batches), _BATCHES_AT_ONCE):
            yield stretch.draw(batches[start : start + _BATCHES_AT_ONCE])


def planned_positions(order: Order) -> int:
    """The room for tokens in an epoch. Unless widths are fixed, that takes a look at every batch."""
    plan = order.plan
    measure, steps, lanes = Measure.of(plan.whole, plan.settings.policy), plan.steps, plan.settings.lanes
    if measure.name not in plan.form.widths:
        return measured(measure, (plan.pieces(draw, key=1) for draw in draws_of(order)))[1]
    rows_for, (share, rest) = partial(plan.form.rows_for, plan.form.rows[steps.lead]), np.divmod(steps.used, lanes)
    rows = rest * rows_for(share + 1) + (lanes - rest) * rows_for(share)
    counts = np.diff(steps.firsts) * ~np.isin(steps.firsts[:-1], plan.omitted_steps)
    return int((counts * rows) @ plan.form.widths[measure.name or ""][steps.lead])


def omitted_tokens(order: Order) -> int:
    """The tokens in the steps that are not delivered, with an overlap counted in each of its rows."""
    plan, members = order.plan, order.left_over()
    if isinstance(plan.cutter, Chunker):
        return plan.cutter.tokens_in(members)
    return left_out(plan, members)["lost_tokens"]


def measured(measure: Measure, draws: Iterable[Draw]) -> tuple[int, int]:
    """The tokens in some draws, and the room for them."""
    tokens = positions = 0
    for draw in draws:
        tokens, positions = tokens + int(measure.tokens(draw).sum()), positions + int(measure.positions(draw).sum())
    return tokens, positions
