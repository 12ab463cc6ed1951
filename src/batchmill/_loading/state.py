"""A loader's saved state, and the one place that says how it is stored: as JSON values, with a version and a checksum.

Every state has the same keys and holds no nested values, since `torch.distributed.checkpoint` needs a fresh state to
look like a saved one. So the mark is JSON inside a string.
"""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._digest import digest
from .._errors import Error, whole_number
from .._feeds.marks import (
    BlendMark,
    CountMark,
    CursorMark,
    Delivered,
    GroupMark,
    Mark,
    PoolPlace,
    RunPoint,
    SourcePlace,
    Taken,
    described,
    settings_from,
)
from .._kernels.codes import Ints
from .._planning.census import By
from .._planning.grouping import Grouping
from .._planning.labelling import MAX_CELLS
from .._sources.source import Purpose, is_same_data

VERSION = 3  # Only balance and pools need it. Other states keep the layout of version 2, and that number.
PLANNER = 1  # A change to the order that given settings make needs a new number, and the old order for old states.


@dataclass(frozen=True)
class InsideStep:
    """Each of `world_size` ranks has had that many `batches` of a step that was made with these `settings`."""

    batches: int
    world_size: int
    settings: str


@dataclass(frozen=True)
class Change:
    """The place at which an epoch was last resumed under other settings, with the mark that was made before that."""

    step: int
    mark: Mark


@dataclass(frozen=True)
class Omissions:
    """`skip_steps` and `exclude` have had this `fingerprint` from that step of the epoch on."""

    fingerprint: str = ""
    first_step: int = 0


@dataclass(frozen=True)
class Place:
    """`step` steps of `epoch` have been delivered. `mark` is the feed's record of what they held.

    `settings` are the feed's, if the mark has only those of a feed inside it.
    """

    epoch: int
    step: int = 0
    mark: Mark | None = None
    inside: InsideStep | None = None
    settings: str | None = None
    change: Change | None = None
    omissions: Omissions = Omissions()


@dataclass(frozen=True)
class State:
    data: str
    seed: int
    shuffle: bool
    place: Place

    def check_matches(self, fingerprint: Callable[[Purpose], str], seed: int, shuffle: bool, advice: str) -> None:
        if not is_same_data(self.data, fingerprint):
            raise Error(
                f"The state was saved from other data: the examples, or their order, differ from these.{advice}"
            )
        for option, saved, current in (("seed", self.seed, seed), ("shuffle", self.shuffle, shuffle)):
            if saved != current:
                raise Error(f"The state was saved with {option}={saved!r}, but this loader has {option}={current!r}.")


def encode_state(state: State) -> dict[str, Any]:
    place = state.place
    mark = None if place.mark is None else {"planner": PLANNER, **_encode_mark(place.mark)}
    if mark and (inside := place.inside):
        mark["inside"] = {"batches": inside.batches, "world_size": inside.world_size, "settings": inside.settings}
    if mark and place.settings:
        mark["feed"] = place.settings
    if mark and place.change:
        mark["change"] = {"step": place.change.step, "mark": _encode_mark(place.change.mark)}
    if mark and place.omissions != Omissions():
        mark["omissions"] = {"fingerprint": place.omissions.fingerprint, "step": place.omissions.first_step}
    body = {
        "version": VERSION if _needs_version_3(place) else 2,
        "data": state.data,
        "seed": state.seed,
        "shuffle": state.shuffle,
        "epoch": place.epoch,
        "step": place.step,
        "mark": json.dumps(mark, separators=(",", ":")),
    }
    return {**body, "checksum": digest(body)}


def _needs_version_3(place: Place) -> bool:
    marks = [place.mark, place.change.mark if place.change else None]
    sources = [source for mark in marks if isinstance(mark, BlendMark) for source in mark.sources.values()]
    return isinstance(place.mark, GroupMark) or any(source.pool for source in sources)


def decode_state(stored: Mapping[str, Any]) -> State:
    """A state that is sound by its checksum but makes no sense raises whatever its contents cause."""
    if not isinstance(stored, Mapping) or not isinstance(stored.get("version"), int):
        raise Error(f"Expected what Loader.state_dict() returns, found {stored!r:.80}.")
    if stored["version"] > VERSION:
        raise Error(f"The loader state has version {stored['version']}. Upgrade batchmill to load it.")
    if stored.get("checksum") != digest({name: value for name, value in stored.items() if name != "checksum"}):
        raise Error("The loader state is damaged: its checksum does not match.")
    mark = _from_version_1(stored["mark"]) if stored["version"] == 1 else json.loads(stored["mark"])
    if mark and mark["planner"] > PLANNER:
        raise Error(f"The loader state is from planner {mark['planner']}. Upgrade batchmill to load it.")
    epoch, step = (whole_number(f"The state's {name}", stored[name], 0) for name in ("epoch", "step"))
    if step and not mark:
        raise ValueError("it has a step but no mark")
    place = _decode_place(epoch, step, mark) if mark else Place(epoch)
    return State(stored["data"], stored["seed"], stored["shuffle"], place)


def _decode_place(epoch: int, step: int, mark: dict[str, Any]) -> Place:
    inside = None
    if mark.get("inside"):
        own = mark["inside"]
        inside = InsideStep(int(own["batches"]), int(own["world_size"]), own["settings"])
    change = None
    if mark.get("change"):
        change = Change(int(mark["change"]["step"]), _decode_mark(mark["change"]["mark"]))
    omissions = Omissions()
    if mark.get("omissions"):
        omissions = Omissions(mark["omissions"]["fingerprint"], int(mark["omissions"]["step"]))
    return Place(epoch, step, _decode_mark(mark), inside, mark.get("feed"), change, omissions)


def _encode_mark(mark: Mark) -> dict[str, Any]:
    if isinstance(mark, CountMark):
        return {"kind": "count", "settings": mark.settings, "opening": mark.opening}
    if isinstance(mark, GroupMark):
        steps = {"first_step": mark.first_step, "next_step": mark.next_step}
        return {"kind": "group", "settings": mark.settings, **steps, "at_first_step": _encode_mark(mark.at_first_step)}
    if isinstance(mark, BlendMark):
        points = {"outset": _encode_point(mark.scheduled_at), "now": _encode_point(mark.now)}
        sources = {name: _encode_source(place) for name, place in mark.sources.items()}
        counted = {"by": mark.by} if mark.by else {}
        return {"kind": "blend", "settings": mark.settings, **points, "sources": sources, **counted}
    layers = [
        {"grouping": _encode_grouping(layer.grouping), "cells": layer.cells, "cursors": _encode_cursors(layer.cursors)}
        for layer in mark.delivered
    ]
    planned_from = {"step": mark.first_step, "cursors": _encode_cursors(mark.first_cursors)}
    return {
        "kind": "cursors",
        "layers": layers,
        "settings": mark.settings,
        "planned_from": planned_from,
        "places": mark.places,
    }


def _decode_mark(stored: dict[str, Any]) -> Mark:
    if stored["kind"] == "count":
        return CountMark(stored["settings"], stored["opening"])
    if stored["kind"] == "group":
        at_first_step = _decode_mark(stored["at_first_step"])
        return GroupMark(stored["settings"], int(stored["first_step"]), int(stored["next_step"]), at_first_step)
    if stored["kind"] == "blend":
        sources = {name: _decode_source(place) for name, place in stored["sources"].items()}
        point = _decode_point(stored["outset"])
        return BlendMark(stored["settings"], point, _decode_point(stored["now"]), sources, stored.get("by"))
    return _decode_cursor_mark(stored)


def _decode_cursor_mark(stored: dict[str, Any]) -> CursorMark:
    delivered = tuple(
        Delivered(_decode_grouping(layer["grouping"]), layer["cells"], _decode_cursors(layer["cursors"]))
        for layer in stored["layers"]
    )
    planned_from = stored["planned_from"]
    return CursorMark(
        delivered,
        stored["settings"],
        int(planned_from["step"]),
        _decode_cursors(planned_from["cursors"]),
        stored["places"],
    )


def _encode_point(point: RunPoint) -> dict[str, int]:
    return {"step": point.step, "units": point.units, "tokens": point.tokens}


def _decode_point(stored: dict[str, Any]) -> RunPoint:
    return RunPoint(step=int(stored["step"]), units=int(stored["units"]), tokens=int(stored["tokens"]))


def _encode_source(place: SourcePlace) -> dict[str, Any]:
    cursors = None if place.cursors is None else _encode_mark(place.cursors)
    pool = {} if place.pool is None else {"pool": _encode_pool(place.pool)}
    return {
        "data": place.data,
        "passes": place.passes,
        "done": place.done,
        "settings": place.settings,
        "cursors": cursors,
        **pool,
    }


def _encode_pool(place: PoolPlace) -> dict[str, Any]:
    taken = [[described(each.settings), each.units] for each in place.taken]
    return {"of": place.pools, "number": place.number, "taken": taken}


def _decode_pool(stored: dict[str, Any]) -> PoolPlace:
    taken = [Taken(settings_from(settings), whole_number("The state's units", n)) for settings, n in stored["taken"]]
    pools = whole_number("The state's pools", stored["of"])
    return PoolPlace(pools, whole_number("The state's pool", stored["number"], 0), tuple(taken))


def _decode_source(stored: dict[str, Any]) -> SourcePlace:
    cursors = None if stored["cursors"] is None else _decode_cursor_mark(stored["cursors"])
    passes, done = (whole_number(f"The state's {name}", stored[name], 0) for name in ("passes", "done"))
    pool = _decode_pool(stored["pool"]) if "pool" in stored else None
    return SourcePlace(stored["data"], passes, done, stored["settings"], cursors, pool)


def _encode_grouping(grouping: Grouping) -> dict[str, Any]:
    return {
        "by": grouping.by,
        "style": grouping.style,
        "cuts": grouping.cuts,
        "shortest": grouping.shortest,
        "limits": grouping.limits,
    }


def _decode_grouping(stored: dict[str, Any]) -> Grouping:
    def by_of(pairs: Any) -> By:
        return tuple((name, int(factor)) for name, factor in pairs)

    return Grouping(
        by=by_of(stored["by"]),
        style=stored["style"],
        cuts=tuple(map(int, stored["cuts"])),
        shortest=int(stored["shortest"]),
        limits=tuple((by_of(pairs), int(limit)) for pairs, limit in stored["limits"]),
    )


def _encode_cursors(cursors: Ints) -> str:
    """All the lowest bytes first, then the next, so that the mostly empty high ones compress away."""
    planes = cursors.astype("<i8").view(np.uint8).reshape(-1, 8).T.tobytes()
    return base64.b64encode(zlib.compress(planes)).decode()


def _decode_cursors(text: str, width: int = 8) -> Ints:
    planes = np.frombuffer(zlib.decompressobj().decompress(base64.b64decode(text), width * MAX_CELLS + 1), np.uint8)
    return planes.reshape(width, len(planes) // width).T.copy().view(f"<u{width}").ravel().astype(np.int64)


def _from_version_1(mark: dict[str, Any] | None) -> dict[str, Any] | None:
    """Version 1 had the mark as nested values, a grouping as a list, and cursors of four bytes."""

    def widened(holder: dict[str, Any]) -> dict[str, Any]:
        return holder | {"cursors": _encode_cursors(_decode_cursors(holder["cursors"], width=4))}

    if not mark:
        return None
    if "layers" not in mark:
        return {"planner": 1, "kind": "count", "opening": None, **mark}
    fields = ("by", "style", "cuts", "shortest", "limits")
    layers = [
        widened(layer) | {"grouping": dict(zip(fields, layer["grouping"], strict=True))} for layer in mark["layers"]
    ]
    return mark | {
        "planner": 1,
        "kind": "cursors",
        "places": "",
        "layers": layers,
        "planned_from": widened(mark["planned_from"]),
    }
