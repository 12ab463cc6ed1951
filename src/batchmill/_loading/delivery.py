"""What a thread does with a run: fill its batches and transform them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.random import default_rng  # Not on a thread: a fork in mid-import would hang the child.

from .._errors import Error
from .._kernels.codes import Ints
from .._planning.draw import Draw
from .._threads import Stop, call_user
from .filling import Batch
from .runs import Run

Transform: TypeAlias = Callable[[Batch, np.random.Generator], Any]


def transform_list(transform: Transform | Sequence[Transform] | None) -> list[Transform]:
    """The `transform=` option as a list."""
    transforms = [] if transform is None else list(transform) if isinstance(transform, Sequence) else [transform]
    if not all(map(callable, transforms)):
        raise Error(f"transform must be a function of (batch, rng), or a list of them, not {transform!r:.80}.")
    return transforms


@dataclass
class Delivery:
    """The batches of a run, up to the first that failed. Its `error` is raised when their turn is over.

    `step_totals` has, if they were asked for, the tokens and the examples of the steps that the batches belong to.
    From a blend, `origins` has the source of each example, and `takes` their lengths, in a part for each fill.
    """

    epoch_ends_at: int = -1
    size: int = 0
    batches: list[Batch] = field(default_factory=list)
    counts: list[list[int]] = field(default_factory=list)
    error: Exception | None = None
    step_totals: dict[int, list[int]] = field(default_factory=dict)
    origins: Ints | None = None
    takes: list[dict[str, Ints]] = field(default_factory=list)


def deliver(run: Run, transforms: list[Transform], lane_keys: list[int], with_totals: bool, stop: Stop) -> Delivery:
    """A transform's random numbers are keyed on the batch's step and on its lane's key."""
    draw = run.draw()
    delivery = Delivery(run.first + len(draw) if run.ends_epoch else -1, origins=draw.tags.get("origin"))
    if with_totals:  # A step's are needed only when its last batch is handed out.
        start, end = run.first // len(lane_keys), (run.first + len(draw)) // len(lane_keys)
        delivery.step_totals = dict(enumerate(run.lineup.totals(start, end).tolist(), start)) if start < end else {}
    try:
        _fill(run, draw, delivery)
    except Exception:  # Find the batch at fault: the ones before it are good.
        try:
            for number in range(len(draw)):
                _fill(run, draw[number : number + 1], delivery)
        except Exception as error:
            delivery.error = error
    if transforms:
        filled, delivery.batches, delivery.size = delivery.batches, [], 0
        try:
            for number, batch in enumerate(filled, run.first):
                step, lane = divmod(number, len(lane_keys))
                if not stop.is_set():
                    delivery.batches.append(_transformed(batch, transforms, default_rng([lane_keys[lane], step])))
                    delivery.size += _size(delivery.batches[-1]) or run.size // len(draw)
        except Exception as error:
            delivery.error = error
    return delivery


def _fill(run: Run, draw: Draw, delivery: Delivery) -> None:
    filled = run.batcher.fill(draw)
    delivery.batches += filled.batches
    delivery.counts += filled.counts
    delivery.size += filled.size
    delivery.takes.append(filled.takes)


def _transformed(batch: Batch, transforms: list[Transform], rng: np.random.Generator) -> Any:
    for transform in transforms:
        if (batch := call_user(transform, batch, rng)) is None:
            raise Error("The transform returned None. It must return the batch.")
    return batch


def _size(batch: Any) -> int:
    values = batch.values() if isinstance(batch, dict) else batch if isinstance(batch, (tuple, list)) else [batch]
    return sum(getattr(value, "nbytes", 0) for value in values)
