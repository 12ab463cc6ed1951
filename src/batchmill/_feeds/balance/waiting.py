"""How long ranks would wait for each other, with and without balance, by a model of the cost."""

from __future__ import annotations

from contextlib import closing
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..._threads import Stop
from ..feed import Feed, FeedOptions
from .dealing import Rows
from .feed import MOST_GROUP_ROWS, BalancedFeed, rows_in_a_step

# In a layer of width w, a position takes 24 w² operations outside attention, and a pair of them 4 w inside it.
POSITION_COST_BY_WIDTH = 6
_TRIED = (1, 4, 16, 64)
_SAMPLE_ROWS = 1 << 15


@dataclass(frozen=True)
class Waiting:
    """The `costs` of a sample's batches under one value of `balance`, by round and rank."""

    balance: int | None
    costs: NDArray[np.float64]

    @property
    def imbalance(self) -> float:
        """The time that the rounds take, over what they would take if no rank waited."""
        return float(self.costs.max(axis=1).sum() / self.costs.mean(axis=1).sum())

    @property
    def time_lost(self) -> float:
        return 1 - 1 / self.imbalance


def waiting_under(plain: Feed, options: FeedOptions, epoch: int, ranks: int, width: int) -> list[Waiting]:
    """Without balance, and then with a few values and the one in `options`. Each is of the epoch's first steps."""
    step_rows = rows_in_a_step(options)
    values = sorted({*_TRIED, options.balance or 1})
    values = [value for value in values if value * step_rows <= MOST_GROUP_ROWS]
    longest = max(values, default=1)
    steps = longest * max(1, _SAMPLE_ROWS // (longest * step_rows))

    costs = _batch_costs(plain, epoch, steps, options.settings.lanes, width)
    by_rank = costs.reshape(len(costs), ranks, -1)  # Without balance, a rank takes a run of the lanes.
    found = [Waiting(None, by_rank.transpose(0, 2, 1).reshape(-1, ranks))]
    for value in values:
        costs = _batch_costs(BalancedFeed(plain, options, value), epoch, steps, options.settings.lanes, width)
        found.append(Waiting(value, costs.reshape(-1, ranks)))
    return found


def _batch_costs(feed: Feed, epoch: int, steps: int, lanes: int, width: int) -> NDArray[np.float64]:
    """By step and lane, for that many steps or the whole epoch."""
    costs = []
    with closing(feed.course(epoch).ranges(0, range(lanes), Stop())) as ranges:
        for step_range in ranges:
            wanted = range(step_range.steps.start, min(steps, step_range.steps.stop))
            draw = step_range.draw(wanted, range(lanes))
            row_cost = POSITION_COST_BY_WIDTH * width * sum(draw.shapes.form.limits.values())
            row_costs = row_cost + Rows(step_range.source, draw).attention_costs().astype(np.float64)
            costs.append(np.add.reduceat(row_costs, np.cumsum(draw.shapes.rows) - draw.shapes.rows))
            if wanted.stop == steps:
                break
    return np.concatenate(costs).reshape(-1, lanes)
