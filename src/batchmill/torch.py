"""Batches as PyTorch tensors, for plain loops, Lightning, Accelerate and the Hugging Face Trainer."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NoReturn

from ._errors import Error, warn
from ._loading import seam
from ._planning.policy import Policy
from ._torch import parallelism, plain
from ._torch.tensors import Mover, mapped
from ._torch.trainer_mixin import TrainerMixin

__all__ = ["Loader", "TrainerMixin", "lightning_callback", "prepare"]


def lightning_callback() -> Any:
    """A callback for Lightning's Trainer, with which a run resumes the same steps on another number of devices.

    >>> import lightning
    >>> trainer = lightning.Trainer(accumulate_grad_batches=4, callbacks=[bm.torch.lightning_callback()])
    """
    from ._torch.lightning_callback import LoaderCallback

    return LoaderCallback()


def prepare(accelerator: Any, *objects: Any) -> Any:
    """`accelerator.prepare(*objects)`, for objects among which there are batchmill loaders.

    Their states are saved by `save_state`, `gather_for_metrics` gives each of their examples once, and a scheduler
    moves by one for each step of the optimizer.

    Args:
        accelerator: An `accelerate.Accelerator`.
        objects: Models, optimizers, schedulers and loaders. They are returned in the same order.

    >>> import accelerate, torch
    >>> loader = bm.torch.Loader(bm.from_arrays(np.arange(6)), bm.Fixed(2))
    >>> model, loader = bm.torch.prepare(accelerate.Accelerator(cpu=True), torch.nn.Linear(1, 1), loader)
    >>> len(loader)
    3
    """
    from ._torch import accelerating

    return accelerating.prepare(accelerator, objects)


class _Torch(seam.Framework):
    widens = True
    replaces_data_loader = True

    def __init__(self, follows_group: bool, mover: Mover) -> None:
        self._follows_group = follows_group
        self._mover = mover
        # By world. A trainer's group is kept, so that the loader's share is the same between the trainer's calls.
        self._trainer_groups: dict[parallelism.Group, parallelism.Group] = {}

    def group(self) -> tuple[int, int] | None:
        world = parallelism.world_group()
        if not self._follows_group or world is None:
            return None
        if group := parallelism.group_of_calling_trainer(world):
            self._trainer_groups[world] = group
        return self._trainer_groups.get(world) or parallelism.group_of_process(world)

    def start_epoch(self) -> None:
        if self._follows_group and not parallelism.world_group():
            seam.checked_ranks(None, None)  # Under a launcher, with no group to follow, this refuses to guess.
        self._mover.start()

    def convert(self, batch: Any) -> Any:
        return mapped(batch, self._mover.hand_over)


class Loader(seam.FrameworkLoader):
    """`batchmill.Loader`, with all its methods, yielding tensors that share the arrays' memory.

    Use it in place of a `DataLoader`, not inside one: it batches, shards and prefetches already. Strings come as
    lists, and times stay NumPy arrays.

    Args:
        dataset: As for `batchmill.Loader`.
        policy: As for `batchmill.Loader`.
        pin_memory: Pin the tensors, on the loader's threads.
        device: Move the tensors there. A CUDA device is copied to ahead of the training loop.
        options: Those of `batchmill.Loader`. The rank and world size default to those of the trainer's data-parallel
            group, or else of `torch.distributed`, even if that starts later. Unless `int_dtype` covers them, int32,
            uint16 and uint32 features come as int64, which losses need.

    >>> next(iter(bm.torch.Loader(bm.from_arrays(np.arange(6)), bm.Fixed(2), shuffle=False)))
    {'x': tensor([0, 1])}
    """

    def __init__(
        self,
        dataset: Any,
        policy: Policy | Sequence[tuple[int, Policy]],
        *,
        pin_memory: bool = False,
        device: Any = None,
        **options: Any,
    ) -> None:
        follows_group = options.get("rank") is None and options.get("world_size") is None
        mover = Mover(pin_memory, device)
        framework = _Torch(follows_group, mover)
        if follows_group:
            options["rank"], options["world_size"] = framework.group() or _announced()
        if mover.uses_threads:
            options["transform"] = [*seam.transform_list(options.get("transform")), mover]
        super().__init__(framework, dataset, policy, **options)

    def __iter__(self) -> Iterator[Any]:
        batches = super().__iter__()
        return batches if seam.is_adopted(self) else plain.watched(batches)

    def __getitem__(self, index: object) -> NoReturn:
        raise Error(f"A DataLoader would batch and shard the batches again. {_ADVICE}")

    # What trainers look for on a DataLoader. Lightning sets the epoch on `sampler`. To resume, the Trainer builds a
    # DataLoader from the rest, which asks for the remaining steps by number.

    @property
    def sampler(self) -> Any:
        return _Sampler(self)

    batch_sampler = dataset = sampler
    prefetch_factor = None

    @staticmethod
    def collate_fn(batch: Any) -> Any:
        return batch


_ADVICE = "Use batchmill.torch.Loader in its place; with the Trainer, return it from get_train_dataloader()."


class _Sampler:
    """A loader's epoch as a sampler of step numbers, and as a dataset that must be asked for them in order."""

    batch_size = 1  # Lightning's DeepSpeed strategy asks, only for its logs.

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._batches: Iterator[Any] = iter(())
        self._next = -1

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[list[int]]:
        try:
            steps: Iterable[int] = range(len(self))
        except TypeError:  # A generator's batches end the count.
            steps = itertools.count()
        return ([step] for step in steps)

    def __getitems__(self, steps: list[int]) -> Any:
        if steps[0] != self._next:
            self._go_to(steps[0])
            self._batches = iter(self._loader)
        self._next = steps[0] + 1
        return next(self._batches)

    def _go_to(self, batch: int) -> None:
        """Before 5.25 the Trainer comes this way even with the mixin, which has already loaded a state."""
        if batch and seam.is_adopted(self._loader) and batch == seam.batches_behind(self._loader):
            return
        if batch:
            warn(
                f"Resuming after {batch:,} batches, which is right only with the same devices, accumulation and "
                "policy as before. batchmill.torch.TrainerMixin and batchmill.torch.prepare() resume under any."
            )
        seam.go_to_batch(self._loader, batch)


def _announced() -> tuple[int, int]:
    """The group that torchrun says is coming, so that `len` is right before it has formed."""
    if os.environ.get("RANK") and os.environ.get("WORLD_SIZE"):
        return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    return 0, 1
