"""What a thread does with a run: fill its batches and transform them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.random import default_rng  # Not on a thread: a fork in mid-import would hang the child.

from .._errors import Error, warn
from .._kernels.codes import Ints
from .._planning.draw import Draw
from .._planning.policy import Form
from .._schema import Schema, is_variable
from .._threads import Stop, call_user
from .filling import Batch, size_of
from .run_transform import RunTransform
from .runs import Run

Transform: TypeAlias = Callable[[Batch, np.random.Generator], Any]


def transform_list(transform: Transform | Sequence[Transform] | None) -> list[Transform]:
    """The `transform=` option as a list."""
    transforms = [] if transform is None else list(transform) if isinstance(transform, Sequence) else [transform]
    if not all(map(callable, transforms)):
        raise Error(f"transform must be a function of (batch, rng), or a list of them, not {transform!r:.80}.")
    return transforms


def split_transforms(transforms: list[Transform]) -> tuple[RunTransform | None, list[Transform]]:
    """The one that is applied while batches are filled, if the first can be, and the others."""
    if transforms and isinstance(transforms[0], RunTransform):
        return transforms[0], transforms[1:]
    return None, transforms


def warn_of_hidden_padding(transforms: list[Transform], schema: Schema, form: Form, extras: tuple[str, ...]) -> None:
    """A transform of ours names in `moves` the features whose padding it must be able to tell from their values."""
    moved = [name for transform in transforms for name in getattr(transform, "moves", ())]
    padded = [name for name in moved if name in schema and is_variable(schema[name])]
    if padded and not (form.packed or {"valid", "length"} & set(extras)):
        warn(
            f"Feature {padded[0]!r} varies in length, and a transform would take its padding for data. "
            'Pass extras=["valid"].',
            stacklevel=3,
        )


@dataclass
class Delivery:
    """The batches of a run, up to the first that failed. Its `error` is raised when their turn is over.

    `step_totals` has, if they were asked for, the tokens and the examples of the steps that the batches belong to.
    From a blend, `origins` has the source of each example, and `takes` their lengths, in a part for each fill.
    `skipped` says why a mapped dataset left examples out.
    """

    epoch_ends_at: int = -1
    size: int = 0
    batches: list[Batch] = field(default_factory=list)
    counts: list[list[int]] = field(default_factory=list)
    error: Exception | None = None
    step_totals: dict[int, list[int]] = field(default_factory=dict)
    origins: list[Ints] = field(default_factory=list)
    skipped: list[Error] = field(default_factory=list)
    takes: list[dict[str, Ints]] = field(default_factory=list)


def deliver(run: Run, transforms: list[Transform], lane_keys: list[int], with_totals: bool, stop: Stop) -> Delivery:
    """A transform's random numbers are keyed on the batch's step and on its lane's key."""
    draw = run.draw()
    delivery = Delivery(run.first + len(draw) if run.ends_epoch else -1)
    if with_totals:  # A step's are needed only when its last batch is handed out.
        start, end = run.first // len(lane_keys), (run.first + len(draw)) // len(lane_keys)
        delivery.step_totals = dict(enumerate(run.lineup.totals(start, end).tolist(), start)) if start < end else {}
    try:
        _fill_to_first_fault(run, draw, delivery)
    except Exception as error:
        delivery.error = error
    if transforms:
        filled, delivery.batches, delivery.size = delivery.batches, [], 0
        try:
            for number, batch in enumerate(filled, run.first):
                step, lane = divmod(number, len(lane_keys))
                if not stop.is_set():
                    delivery.batches.append(_transformed(batch, transforms, default_rng([lane_keys[lane], step])))
                    delivery.size += size_of(delivery.batches[-1]) or run.size // len(draw)
        except Exception as error:
            delivery.error = error
    return delivery


def _fill_to_first_fault(run: Run, draw: Draw, delivery: Delivery) -> None:
    """If the batches fail together, they are filled one by one, since those before the faulty one are good."""
    if len(draw) == 1:
        return _fill(run, draw, delivery)
    with suppress(Exception):
        return _fill(run, draw, delivery)
    for number in range(len(draw)):
        _fill(run, draw[number : number + 1], delivery)


def _fill(run: Run, draw: Draw, delivery: Delivery) -> None:
    filled = run.batcher.fill(draw)
    delivery.batches += filled.batches
    delivery.counts += filled.counts
    delivery.size += filled.size
    delivery.takes.append(filled.takes)
    delivery.skipped += filled.skipped
    if filled.origins is not None:
        delivery.origins.append(filled.origins)


def _transformed(batch: Batch, transforms: list[Transform], rng: np.random.Generator) -> Any:
    for transform in transforms:
        if (batch := call_user(transform, batch, rng)) is None:
            raise Error("The transform returned None. It must return the batch.")
    return batch
