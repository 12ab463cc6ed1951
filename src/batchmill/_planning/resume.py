"""Marking a place in an epoch, and planning the rest of it from there under any settings.

What has been consumed is a prefix of each cell, so one cursor for each cell says it all. If new settings need
other cells, the old grouping and its cursors are kept as a layer, and the new cells leave out what it consumed.
"""

from __future__ import annotations

import base64
import zlib
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np

from .._digest import digest
from .._errors import Error
from .._kernels.codes import Ints
from .cells import Cells, make_cells
from .census import By
from .grouping import Grouping
from .labelling import MAX_CELLS
from .order import Order, consumed
from .plan import Plan


@dataclass(frozen=True)
class Pass:
    """The rest of an epoch. `order` starts after `first_step` steps, which consumed what `layers` records."""

    order: Order
    first_step: int = 0
    layers: tuple[dict[str, Any], ...] = ()

    def mark(self, step: int) -> dict[str, Any]:
        plan = self.order.plan
        current = {
            "grouping": _grouping_to_json(plan.cells.grouping),
            "cells": digest(plan.cells.counts.tolist()),
            "cursors": _packed(self.order.cursors(step - self.first_step)),
        }
        origin = {"step": self.first_step, "cursors": _packed(plan.cursors)}
        return {"layers": [*self.layers, current], "settings": plan.settings.key(), "planned_from": origin}


def resume(plan: Plan, key: int, rank: int, step: int, mark: dict[str, Any]) -> Pass:
    """Continue after `step` steps. Under the settings that made `mark`, the batches are those that were next."""
    layers = list(mark["layers"])
    seen = None
    for layer in layers:
        cells = _cells(plan, _grouping_from_json(layer["grouping"], plan), seen)
        cursors = _unpacked(layer["cursors"], cells, layer["cells"])
        if layer is layers[-1] and cells.grouping == plan.cells.grouping:
            if mark["settings"] != plan.settings.key():
                return Pass(Order(plan.rest(cells, cursors), key, rank), step, tuple(layers[:-1]))
            origin = mark["planned_from"]
            order = Order(plan.rest(cells, _unpacked(origin["cursors"], cells, layer["cells"])), key, rank)
            done = step - origin["step"]
            if not (0 <= done <= len(order) and np.array_equal(order.cursors(done), cursors)):
                raise ValueError("the step and the cursors disagree")
            return Pass(order, origin["step"], tuple(layers[:-1]))
        seen = np.zeros(plan.census.count, bool) if seen is None else seen
        seen[consumed(cells, cursors, key)] = True
    cells = _cells(plan, plan.cells.grouping, seen)
    return Pass(Order(plan.rest(cells, np.zeros(len(cells), np.int64)), key, rank), step, tuple(layers))


def _cells(plan: Plan, grouping: Grouping, seen: Any) -> Cells:
    return plan.cells if seen is None and grouping == plan.cells.grouping else make_cells(plan.census, grouping, seen)


def _packed(cursors: Ints) -> str:
    """Low bytes first, then the next, so that the mostly empty high ones compress away."""
    planes = cursors.astype("<u4").view(np.uint8).reshape(-1, 4).T.tobytes()
    return base64.b64encode(zlib.compress(planes)).decode()


def _unpacked(text: str, cells: Cells, saved_cells: str) -> Ints:
    if saved_cells != digest(cells.counts.tolist()):
        raise Error("The state was saved with other feature lengths. Read the data with the same features=.")
    planes = zlib.decompressobj().decompress(base64.b64decode(text), 4 * MAX_CELLS + 1)
    cursors = np.frombuffer(planes, np.uint8).reshape(4, len(cells)).T.copy().view("<u4").ravel().astype(np.int64)
    if (cursors > cells.counts).any():
        raise ValueError("a cursor is past the end of its cell")
    return cursors


def _grouping_to_json(grouping: Grouping) -> list[Any]:
    def listed(value: Any) -> Any:
        return [listed(item) for item in value] if isinstance(value, tuple) else value

    return list(listed(astuple(grouping)))


def _grouping_from_json(stored: list[Any], plan: Plan) -> Grouping:
    def by_of(pairs: Any) -> By:
        for name, _ in pairs:
            if name not in plan.census.schema:
                raise Error(f"The state was saved while batching by {name!r}, which the dataset now lacks.")
        return tuple((name, int(factor)) for name, factor in pairs)

    by, style, cuts, shortest, limits = stored
    kept = tuple((by_of(pairs), int(limit)) for pairs, limit in limits)
    return Grouping(by_of(by), style, tuple(map(int, cuts)), int(shortest), kept)
