"""Applying the user's function to examples of a source, with errors that name the example."""

from __future__ import annotations

from typing import Any

from .._errors import Error
from .._kernels.codes import Ints
from .blocks import outcomes_of
from .calling import Call, Caller, WorkerDiedError
from .source import Source

_KEY_STEP = 0x1E3779B97F4A7C15  # A map under another gets other keys, and so other random numbers.


def applied(caller: Caller, base: Source, examples: Ints, keys: Ints) -> list[Any]:
    """For each example, what the function returned, a `Failure`, or the `Error` for which the base skips it."""
    outcomes: list[Any] = outcomes_of(base, examples, keys + _KEY_STEP)
    places = []  # of the calls, among the examples
    calls = []
    for place, (outcome, example, key) in enumerate(zip(outcomes, examples.tolist(), keys.tolist(), strict=True)):
        if not isinstance(outcome, Error):
            seed = [key % (1 << 64), example]
            places.append(place)
            calls.append(Call(outcome, seed))
    try:
        results = caller(calls)
    except WorkerDiedError as died:
        first = int(examples[places[died.start]])
        others = died.stop - died.start - 1
        where = f"this example or one of the {others:,} sent with it" if others else "this example"
        raise Error(
            f"{base.describe(first)}: a worker died at {where}. It may have run out of memory, or crashed in a "
            "library. With processes=0 the function runs in this process."
        ) from died.__cause__
    for place, result in zip(places, results, strict=True):
        outcomes[place] = result
    return outcomes
