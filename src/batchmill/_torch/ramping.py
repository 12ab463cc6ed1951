"""Steps that follow Megatron's global batch size as it ramps up."""

from __future__ import annotations

import copy
from bisect import bisect_left
from collections.abc import Callable, Mapping
from typing import Any

from .._errors import Error
from .._loading import seam
from .stepping import CountedSteps, Position

_FAR = 1 << 40  # steps


class Ramp:
    """Looks ahead in a copy of Megatron's calculator of microbatches, which goes by the samples consumed."""

    def __init__(self, calculator: Any) -> None:
        self._calculator = copy.copy(calculator)
        self.rows: int = calculator.get_micro_batch_size()

    def batches_at(self, samples: int) -> int:
        """Those of a step, over all ranks."""
        self._calculator.update(samples, False)
        return int(self._calculator.get_current_running_global_batch_size()) // self.rows

    def steps_to_change(self, samples: int) -> int | None:
        """How many steps from there on have the same size, unless all have."""
        batches = self.batches_at(samples)

        def has_changed(steps: int) -> bool:
            return self.batches_at(samples + steps * batches * self.rows) != batches

        return bisect_left(range(_FAR), True, key=has_changed) if has_changed(_FAR) else None


class RampedSteps:
    """Each change of the batch size is a resume under the new settings.

    That cannot happen inside a group of `balance`. So each size starts with `balance=1`, until the steps up to the
    next change fill whole groups: with `balance=4` and 10 steps to go, 2 come singly and 8 in groups.
    """

    def __init__(self, make_loader: Callable[..., Any], calculator: Any, world_size: int, balance: int | None) -> None:
        self._calculator = calculator
        self._ramp = Ramp(calculator)
        self._balance = balance
        self._steps = CountedSteps(make_loader, world_size, max(1, calculator.get()) * world_size, balance)
        self._samples = 0  # as Megatron counts them
        self._has_groups = False
        self._before_step: dict[str, Any] = {}

    @property
    def count(self) -> int:
        return self._steps.count

    @property
    def is_between_steps(self) -> bool:
        return self._steps.is_between_steps

    def __next__(self) -> Any:
        steps = self._steps
        if steps.is_between_steps:
            self._prepare(self._calculator.get() * steps.world_size)
            self._before_step = self._notes()
        batch = next(steps)
        if steps.is_between_steps:
            self._samples += steps.batches_per_step * self._ramp.rows
        return batch

    def _prepare(self, batches_per_step: int) -> None:
        """Take the settings of the next step."""
        steps = self._steps
        if batches_per_step != steps.batches_per_step:
            self._has_groups = False
        balance = self._balance
        if balance is not None and balance > 1:
            step = steps.position().state["step"]
            if step == 0 or not self._has_groups:  # Groups start anew with each epoch.
                to_change = self._ramp.steps_to_change(self._samples)
                self._has_groups = to_change is None or (steps.step_after(step, to_change) - step) % balance == 0
            if not self._has_groups:
                balance = 1
        if (batches_per_step, balance) != (steps.batches_per_step, steps.balance):
            steps.go_to(steps.position(), batches_per_step, balance)

    def _notes(self) -> dict[str, Any]:
        size = self._steps.batches_per_step * self._ramp.rows
        return {"samples": self._samples, "grouped_size": size if self._has_groups else 0}

    def state(self, learned_steps: int | None) -> dict[str, Any]:
        position = self._steps.position(learned_steps)
        is_current = self.is_between_steps and position.steps == self.count
        notes = self._notes() if is_current else self._before_step
        return {"loader": position.state, "steps": position.steps, **notes}

    def load(self, state: Mapping[str, Any]) -> None:
        if not isinstance(state, Mapping) or not state.keys() >= {"loader", "steps", "samples", "grouped_size"}:
            raise Error(f"Expected what save_state() returns, found {state!r:.80}.")
        batches_per_step = self._ramp.batches_at(state["samples"])
        has_groups = state["grouped_size"] == batches_per_step * self._ramp.rows
        balance = self._balance
        if balance is not None and not has_groups:
            balance = 1
        self._steps.go_to(Position(state["steps"], state["loader"]), batches_per_step, balance)
        self._samples = state["samples"]
        self._has_groups = has_groups

    def catch_up(self, count: int) -> None:
        """Pass over steps until there have been so many. Nothing is read."""
        steps = self._steps
        while steps.count < count:
            self._prepare(self._ramp.batches_at(self._samples))
            most = min(count - steps.count, self._ramp.steps_to_change(self._samples) or _FAR)
            if steps.balance != self._balance:
                most = 1
            self._samples += steps.pass_over(most) * steps.batches_per_step * self._ramp.rows

    def last_count(self) -> int | None:
        """The count at which a blend ends, before any batch is taken. With changes to come, it may be one too low."""
        steps = self._steps
        if not steps.is_blend:
            return None
        self._prepare(self._ramp.batches_at(self._samples))
        ahead = seam.steps_ahead(steps.loader)
        batches_left = (len(ahead) - 1) * steps.batches_per_step + 1  # The run's last step was rounded up.
        step = ahead.start
        samples = self._samples
        count = steps.count
        while True:
            batches = self._ramp.batches_at(samples)
            end = step - (-batches_left // batches)
            kept = steps.kept_among(range(step, end))
            to_change = self._ramp.steps_to_change(samples)
            if to_change is None or to_change >= kept:
                return count + kept
            change = steps.step_after(step, to_change)
            batches_left -= (change - step) * batches
            step = change
            samples += to_change * batches * self._ramp.rows
            count += to_change

    def close(self) -> None:
        self._steps.close()
