"""The part of `plan` that says whether `balance=` is worth it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from .._errors import Error, whole_number
from .._feeds.balance.waiting import POSITION_COST_BY_WIDTH, Waiting, waiting_under
from .._feeds.choosing import feed_of
from .._loading.loader import Loader
from .plotting import plot_waiting
from .rendering import say, show_json, show_table

_NEARLY_AS_GOOD = 1.01


def show_waiting(loader: Loader, model_width: int, picture: str | None, as_json: bool) -> None:
    core = loader._core
    ranks = core.share.world_size
    width = whole_number("--model-width", model_width)
    if ranks == 1:
        raise Error("One rank waits for no other. Pass --world-size with --model-width.")
    if not len(loader):
        raise Error("The epoch has no steps.")
    if core.options.later:
        raise Error("--model-width is for one policy and size of step. Ask for each stage of the schedule by itself.")
    unbalanced = feed_of(core.data, replace(core.options, balance=None))
    found = waiting_under(unbalanced, core.options, core.epoch, ranks, width)
    plain = found[0]  # with no balance
    steps = len(plain.costs) // (core.options.settings.lanes // ranks)
    position_cost = POSITION_COST_BY_WIDTH * width
    if picture:
        plot_waiting(picture, plain, _chosen(found, core.options.balance))
    rows = [_figures(each, plain) for each in found]
    if as_json:
        show_json({"ranks": ranks, "steps": steps, "position_cost": position_cost, "waiting": rows})
        return
    say(f"Waiting for the slowest of {ranks:,} ranks, in the first {steps:,} steps:")
    say()
    cells = [[row["balance"] or "none", f"{row['time_lost']:.1%}", f"{row['speed_up']:.2f}x"] for row in rows]
    show_table(["balance", "time lost", "speed-up"], cells)
    say()
    say(f"This is a model: a row costs {position_cost:,} for each position, plus the square of each segment's length.")
    say("A causal kernel does half of that attention, so it gains less. Attention across segments gains nothing.")
    print(f"\n{loader.summary()}")


def _figures(waiting: Waiting, plain: Waiting) -> dict[str, Any]:
    return {
        "balance": waiting.balance,
        "imbalance": waiting.imbalance,
        "time_lost": waiting.time_lost,
        "speed_up": plain.imbalance / waiting.imbalance,
    }


def _chosen(found: list[Waiting], given: int | None) -> Waiting:
    """The user's value, or else the least that is nearly as good as any."""
    if given is not None:
        return next(each for each in found if each.balance == given)
    balanced = found[1:] or found
    best = min(each.imbalance for each in balanced)
    return next(each for each in balanced if each.imbalance <= _NEARLY_AS_GOOD * best)
