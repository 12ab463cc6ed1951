"""Counting what a plan delivers and what it loses, from lengths alone and without drawing its batches.

Tokens are the elements of the feature that the policy counts, or examples if there are only scalars.
"""

from __future__ import annotations

from collections import Counter

import numpy as np

from .._kernels.codes import Ints
from .census import By, Census, by_feature
from .cutting.cutter import Cutter
from .order import Order
from .plan import Plan
from .policy import Policy
from .slices import slices_of

LOSSES = ("dropped_too_short", "dropped_too_long", "truncated", "dropped_remainder", "lost_tokens")


def _by(name: str | None) -> By:
    """With no feature to count, each example counts as 1."""
    return by_feature(name) if name else ()


def filtered(whole: Census, policy: Policy, cutter: Cutter) -> Counter[str]:
    """The examples that are too short or too long to be used, those that are cut short, and the tokens lost to both."""
    census = cutter.items_in_epoch(whole)
    grouping = policy._grouping(census).reduced(census)
    counted = policy._counted(census)
    limits = _limits_that_shorten(census, policy, cutter)

    def count() -> Ints:
        sums = np.zeros(4, np.int64)
        for part in slices_of(census.count):
            is_short, is_long = grouping.drops(census, part)
            is_dropped = is_short | is_long
            is_over = np.zeros_like(is_dropped)
            for name, limit in limits.items():
                is_over |= census.lengths(name)[part] > np.int64(limit)
            tokens = census.longest(_by(counted), part)
            kept = np.where(is_dropped, 0, tokens)
            if counted in limits:
                kept = np.minimum(kept, limits[counted])
            sums += [is_short.sum(), is_long.sum(), (is_over & ~is_dropped).sum(), (tokens - kept).sum()]
        return sums

    counts = Counter(dict.fromkeys(LOSSES, 0))
    if grouping.filters or limits:
        topic = ["filtered", grouping.by, grouping.shortest, grouping.limits, limits, counted]
        (sums,) = census.cached(topic, lambda _: [count()])
        too_short, too_long, truncated, tokens = sums.tolist()
        counts.update(dropped_too_short=too_short, dropped_too_long=too_long, truncated=truncated, lost_tokens=tokens)
    return counts


def _limits_that_shorten(census: Census, policy: Policy, cutter: Cutter) -> dict[str, int]:
    """Those to which some example is truncated or cropped."""
    if policy._too_long not in ("truncate", "crop"):
        return {}
    limits = {name: limit for name, limit in policy._limits(census).items() if census.greatest(name) > limit}
    if limits:
        limits |= dict.fromkeys(cutter.names, min(limits.values()))
    return limits


def _planned_lengths(plan: Plan, members: Ints, whole: Census) -> Ints:
    """The tokens that the plan counts for each of these members of its cells."""
    counted = plan.form.counted
    lengths = plan.cutter.items_in_epoch(whole).longest(_by(counted), members)
    if counted in plan.form.limits:
        lengths = np.minimum(lengths, plan.form.limits[counted])
    return lengths


def left_out(plan: Plan, members: Ints, whole: Census | None = None) -> Counter[str]:
    """What is lost if these members of the plan's cells are in no step. `whole` is that of the epoch, if it differs."""
    if not len(members):
        return Counter()
    count, tokens = plan.cutter.lost_without(members, _planned_lengths(plan, members, whole or plan.whole))
    return Counter(dropped_remainder=count, lost_tokens=tokens)


def planned_tokens(plan: Plan, losses: Counter[str]) -> int:
    """The tokens in all the cells of a plan of a whole epoch. `losses` are those that `filtered` counts for it."""
    lengths, counts = plan.census.histogram(_by(plan.form.counted))
    return int(lengths @ counts) - plan.cutter.unfilled - losses["lost_tokens"]


def omitted_tokens(order: Order) -> int:
    """The tokens in the steps that are not delivered."""
    plan = order.plan
    members = order.left_over()
    return plan.cutter.tokens_in(members, _planned_lengths(plan, members, plan.whole))


def planned_positions(plan: Plan) -> int | None:
    """The room for tokens in an epoch, padding included. None if that depends on the examples in each batch."""
    form = plan.form
    if form.counted not in form.widths:
        return None
    steps = plan.steps
    lanes = plan.settings.lanes
    full_rows = form.rows[steps.lead]
    rows_each, lanes_with_one_more = np.divmod(steps.used, lanes)
    rows = lanes_with_one_more * form.rows_for(full_rows, rows_each + 1)
    rows += (lanes - lanes_with_one_more) * form.rows_for(full_rows, rows_each)
    is_omitted = np.isin(steps.firsts[:-1], plan.omitted_steps)
    delivered_steps = np.diff(steps.firsts) * ~is_omitted
    return int((delivered_steps * rows) @ form.widths[form.counted][steps.lead])
