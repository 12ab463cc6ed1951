"""A loader for trainers that take one batch after another, know no epochs, and count the steps themselves."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from .._errors import Error, warn
from .._loading import seam
from .._planning.policies import Chunk, Pack

_NO_END = 1 << 62


def packed_policies(trainer: str, policy: Any) -> list[Pack | Chunk]:
    """The policy, or each one of a schedule."""
    found: list[Pack | Chunk] = []
    for each in seam.policies_in(policy):
        if not isinstance(each, (Pack, Chunk)):
            raise Error(f"{trainer} takes batches of one shape, so the policy must be Pack or Chunk, not {each}.")
        found.append(each)
    return found


def loader_options(trainer: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """The user's options, such that a loader can be made with them again and again. `transform` is a list."""
    for name in ("rank", "world_size", "batches_per_step"):
        if name in options:
            raise Error(f"{trainer} decides {name}, and the loader follows it. Leave {name}= out.")
    if options.get("remainder") == "keep":
        raise Error(f'{trainer} takes no short batch, so remainder must be "pad" or "drop".')
    result = {"remainder": "pad", "pin_memory": True, **options}
    if isinstance(result.get("skip_steps"), Iterator):
        result["skip_steps"] = list(result["skip_steps"])
    return result | {"transform": seam.transform_list(options.get("transform"))}


def evaluation_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those for training, without the ones that move or leave out examples."""
    kept = {name: value for name, value in options.items() if name not in ("balance", "skip_steps", "exclude")}
    return kept | {"remainder": "pad"}


def warn_of_early_end(last_step: int, setting: str, wanted: int) -> None:
    warn(
        f"The blend ends with the trainer's step {last_step:,}, so training stops there, though {setting} is "
        f"{wanted:,} and the learning rate goes by that. Raise the blend's tokens, or lower {setting}."
    )


@dataclass(frozen=True)
class Position:
    """The trainer has had so many `steps`, and the loader then had that `state`."""

    steps: int
    state: dict[str, Any]


class CountedSteps:
    """This rank's batches of a blend's run, or of a dataset's epochs for ever, if it `repeats`.

    `make_loader` takes `batches_per_step` and `balance`. `count` is the number of whole steps handed out, also before
    a resume, so it leaves out those that are skipped.
    """

    def __init__(
        self,
        make_loader: Callable[..., Any],
        world_size: int,
        batches_per_step: int,
        balance: int | None,
        repeats: bool = True,
    ) -> None:
        self.loader = make_loader(batches_per_step=batches_per_step, balance=balance)
        self.world_size = world_size
        self.batches_per_step = batches_per_step
        self.balance = balance
        self.count = 0
        self.is_blend = seam.is_blend(self.loader)
        self._epochs = None if repeats and not self.is_blend else 1
        self._make_loader = make_loader
        self._batches: Generator[Any, None, None] | None = None
        self._batches_into_step = 0
        self._before_step: Position | None = None

    @property
    def is_between_steps(self) -> bool:
        return self._batches_into_step == 0

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self.is_between_steps:
            self._before_step = self.position()
        if self._batches is None:
            self._batches = self.loader.epochs(self._epochs)
        batch = next(self._batches)
        self._batches_into_step += 1
        if self._batches_into_step * self.world_size == self.batches_per_step:
            self._batches_into_step = 0
            self.count += 1
        return batch

    def position(self, learned_steps: int | None = None) -> Position:
        """After the last whole step, or before it if the trainer says that it has learned fewer."""
        is_ahead = learned_steps is not None and learned_steps < self.count
        if self._before_step and (is_ahead or not self.is_between_steps):
            return self._before_step
        return Position(self.count, self.loader.state_dict())

    def go_to(self, position: Position, batches_per_step: int, balance: int | None) -> None:
        """Go on from there under these settings. If they are refused, nothing has changed."""
        loader = self.loader
        if (batches_per_step, balance) != (self.batches_per_step, self.balance):
            loader = self._make_loader(batches_per_step=batches_per_step, balance=balance)
        loader.load_state_dict(position.state)
        self.close()
        self.loader = loader
        self.batches_per_step = batches_per_step
        self.balance = balance
        self.count = position.steps
        self._batches_into_step = 0
        self._before_step = None

    def pass_over(self, most: int) -> int:
        """Count up to so many steps as handed out, but none beyond the epoch's end. It returns their number."""
        self.go_to(self.position(), self.batches_per_step, self.balance)
        ahead = seam.steps_ahead(self.loader)
        left = self.kept_among(ahead)
        if not left:
            raise Error(f"The trainer has taken {self.count + most:,} steps, but the data has only {self.count:,}.")
        if most >= left and not self.is_blend:
            self.loader.set_epoch(self.loader.epoch + 1)
        else:
            self.loader.seek(self.step_after(ahead.start, min(most, left)))
        self.count += min(most, left)
        return min(most, left)

    def kept_among(self, steps: range) -> int:
        return seam.skipped_steps(self.loader).count_kept(steps)

    def step_after(self, step: int, count: int) -> int:
        """Where the loader stands when it has delivered so many steps from that one on."""
        for kept in seam.skipped_steps(self.loader).kept(range(step, _NO_END)):
            if count <= len(kept):
                break
            count -= len(kept)
        return kept.start + count

    def close(self) -> None:
        """Stop the threads."""
        if self._batches is not None:
            self._batches.close()
            self._batches = None
