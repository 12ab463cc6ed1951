"""A step, as `Loader.steps` gives it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._errors import Error
from .._feeds.feed import StepRange
from .._threads import cached_property

_COUNTER = "_count_targets"  # It is no field, so that a step compares, prints and pickles as its values.


@dataclass(frozen=True)
class Step:
    """This rank's `batches` of the step with that `number` in its epoch. `tokens` and `examples` are over all ranks.

    >>> step = next(bm.Loader(bm.from_arrays({"input_ids": [[1, 2, 3]] * 8}), bm.Fixed(2)).steps())
    >>> step.number, len(step.batches), step.tokens, step.examples, step.targets
    (0, 1, 6, 2, 4)
    """

    number: int
    batches: list[Any]
    tokens: int
    examples: int

    @cached_property
    def targets(self) -> int:
        """The tokens that a causal model learns under `hugging_face()`, over all ranks, with no communication.

        If the data has labels or masks, asking for it reads those of the whole step.
        """
        if _COUNTER not in vars(self):
            raise Error("This step is a copy, which cannot reach the data. Ask for its targets before copying it.")
        return int(vars(self)[_COUNTER]())

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != _COUNTER}


def with_targets(step: Step, count: Callable[[], int]) -> Step:
    vars(step)[_COUNTER] = count
    return step


class StepTotals(NamedTuple):
    """The counts of a step over all lanes, and the range that it is in."""

    step_range: StepRange
    tokens: int
    examples: int
