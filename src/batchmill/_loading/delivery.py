"""What a thread does with a run: fill its batches and transform them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from numpy.random import default_rng  # Not on a thread: a fork in mid-import would hang the child.

from .._errors import Error
from .._feeds.counting import step_totals
from .._planning.keys import key_of
from .._threads import Stop
from .filling import Filled
from .run_transform import Batch
from .runs import Run
from .sizes import size_of
from .stats import SourceTokens
from .step import StepTotals
from .transforming import Transform, transformed


@dataclass
class Delivery:
    """The batches of a run, up to the first that failed.

    Attributes:
        first: The step of its first batch, and how many of the rank's come before that one in the step.
        batches_in_a_step: The rank's.
        ends_epoch: Whether no batch follows these.
        counts: For each batch, as `batch_counts` gives them.
        error: It is raised when the batches have been handed out.
        step_totals: By the number of each step that the run completes, its tokens and examples, if they were asked for.
        skipped: Why a mapped dataset left examples out.
    """

    first: tuple[int, int]
    batches_in_a_step: int
    ends_epoch: bool = False
    size: int = 0
    batches: list[Batch] = field(default_factory=list)
    counts: list[list[int]] = field(default_factory=list)
    error: Exception | None = None
    step_totals: dict[int, StepTotals] = field(default_factory=dict)
    source_tokens: list[SourceTokens] = field(default_factory=list)
    skipped: list[Error] = field(default_factory=list)

    def add(self, filled: Filled) -> None:
        self.batches += filled.batches
        self.counts += filled.counts
        self.size += filled.size
        self.skipped += filled.skipped
        if filled.source_tokens is not None:
            self.source_tokens.append(filled.source_tokens)


@dataclass(frozen=True)
class Deliverer:
    """The transforms' random numbers go by the `seed`, the `epoch`, and each batch's step and lane."""

    transforms: list[Transform]
    seed: int
    epoch: int
    with_totals: bool
    stop: Stop

    def __call__(self, run: Run) -> Delivery:
        lineup = run.portion.lineup
        delivery = Delivery(lineup.place_of(run.start), len(lineup.lanes))
        if self.with_totals:
            delivery.step_totals = self._step_totals(run)
        try:
            _fill_to_first_fault(run, delivery)
        except Exception as error:
            delivery.error = error
        if self.transforms:
            self._transform(run, delivery)
        delivery.ends_epoch = run.ends_epoch and len(delivery.batches) == run.stop - run.start
        return delivery

    def _step_totals(self, run: Run) -> dict[int, StepTotals]:
        """A step's are needed only when its last batch is handed out."""
        lineup = run.portion.lineup
        first_step, _ = lineup.place_of(run.start)
        next_step, _ = lineup.place_of(run.stop)
        steps = range(first_step, next_step)
        if not steps:
            return {}
        totals = step_totals(lineup.step_range, steps).tolist()
        step_range = replace(lineup.step_range, lease=None)
        return {step: StepTotals(step_range, *own) for step, own in zip(steps, totals, strict=True)}

    def _transform(self, run: Run, delivery: Delivery) -> None:
        lineup = run.portion.lineup
        filled = delivery.batches
        filled_size = delivery.size
        delivery.batches = []
        delivery.size = 0
        try:
            for number, batch in enumerate(filled, run.start):
                if self.stop.is_set():
                    return
                step, batches_before = lineup.place_of(number)
                lane_key = key_of(self.seed, self.epoch, lineup.lanes[batches_before])
                result = transformed(batch, self.transforms, default_rng([lane_key, step]))
                delivery.batches.append(result)
                delivery.size += size_of(result) or filled_size // len(filled)
        except Exception as error:
            delivery.error = error


def _fill_to_first_fault(run: Run, delivery: Delivery) -> None:
    """If the batches fail together, they are filled one by one, since those before the faulty one are good."""
    try:
        delivery.add(run.fill(run.start, run.stop))
        return
    except Exception:
        if run.stop - run.start == 1:
            raise
    for number in range(run.start, run.stop):
        delivery.add(run.fill(number, number + 1))
