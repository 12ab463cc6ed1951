"""Batches as PyTorch tensors, for plain loops, Lightning, Accelerate and the Hugging Face Trainer."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from ._errors import Error, require
from ._loading import seam
from ._planning.policy import Policy

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "torch")

__all__ = ["Loader"]


class _Torch(seam.Framework):
    widens = True

    def __init__(self, follows_group: bool, stream: Any) -> None:
        self._follows_group, self._stream = follows_group, stream

    def group(self) -> tuple[int, int] | None:
        return _group() if self._follows_group else None

    def check_iterating(self) -> None:
        if self._follows_group and not _group():
            seam.checked_ranks(None, None)  # Under a launcher, with no group to follow, this refuses to guess.
        worker = torch.utils.data.get_worker_info()
        if worker is not None and worker.num_workers > 1:
            raise Error(f"Each of the DataLoader's {worker.num_workers} workers would repeat all the data. {_ADVICE}")

    def convert(self, batch: Any) -> Any:
        return _mapped(batch, _claim if self._stream else _unchanged)


class Loader(seam.FrameworkLoader):
    """`batchmill.Loader`, with the same options, yielding tensors that share the arrays' memory.

    The rank and world size default to those of `torch.distributed`, even if it starts later, as under Lightning.
    Unless `int_dtype` covers them, int32, uint16 and uint32 features come as int64, which losses need. Strings come as
    lists, and times stay NumPy arrays.
    `pin_memory` and `device` are applied on the loader's threads, ahead of the training loop.

    Use it in place of a `DataLoader`, not inside one: it batches, shards and prefetches already.
    """

    def __init__(
        self, dataset: Any, policy: Policy, *, pin_memory: bool = False, device: Any = None, **options: Any
    ) -> None:
        follows_group = options.get("rank") is None and options.get("world_size") is None
        if follows_group:
            options["rank"], options["world_size"] = _group() or _announced()
        stream = None
        try:
            device = None if device is None else torch.device(device)
        except (RuntimeError, TypeError) as error:
            raise Error(f"device={device!r}: {error}") from None
        if device is not None and device.type == "cuda":
            if not torch.cuda.is_available():
                raise Error(f"device={str(device)!r} was asked for, but PyTorch finds no CUDA device.")
            stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
            device = stream.device  # Threads do not inherit the current device.
        pin = stream is not None or (pin_memory and torch.cuda.is_available())
        if pin or device is not None:
            home = torch.cuda.current_device() if pin and device is None else None
            options["transform"] = [
                *seam.transform_list(options.get("transform")),
                partial(_moved, pin, device, stream, home),
            ]
        super().__init__(_Torch(follows_group, stream), dataset, policy, **options)

    def __getitem__(self, index: object) -> NoReturn:
        raise Error(f"A DataLoader would batch and shard the batches again. {_ADVICE}")

    # What trainers look for on a DataLoader. Lightning sets the epoch on `sampler`. To resume, the Trainer builds a
    # DataLoader from the rest, which asks for the remaining steps by number.

    @property
    def sampler(self) -> Any:
        return _Steps(self)

    batch_sampler = dataset = sampler
    prefetch_factor = None

    @staticmethod
    def collate_fn(batch: Any) -> Any:
        return batch


_ADVICE = "Use batchmill.torch.Loader in its place; with the Trainer, return it from get_train_dataloader()."


class _Steps:
    """A loader's epoch as a sampler of step numbers, and as a dataset that must be asked for them in order."""

    def __init__(self, loader: Loader) -> None:
        self._loader, self._batches, self._next = loader, iter(list[Any]()), -1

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
            seam.go_to_batch(self._loader, steps[0])
            self._batches = iter(self._loader)
        self._next = steps[0] + 1
        return next(self._batches)


def _group() -> tuple[int, int] | None:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return None


def _announced() -> tuple[int, int]:
    """The group that torchrun says is coming, so that `len` is right before it has formed."""
    if os.environ.get("RANK") and os.environ.get("WORLD_SIZE"):
        return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    return 0, 1


def _claim(tensor: torch.Tensor) -> torch.Tensor:
    """Keep the allocator from reusing a tensor's memory for a later copy while the model still reads it."""
    tensor.record_stream(torch.cuda.current_stream(tensor.device))
    return tensor


def _unchanged(tensor: torch.Tensor) -> torch.Tensor:
    return tensor


def _mapped(value: Any, action: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """Make a tensor of each array in a batch, and apply `action` to each tensor."""
    if isinstance(value, np.ndarray):
        if value.dtype.kind not in "biufc":
            return value.tolist() if value.dtype.hasobject else value
        shareable = value.flags.writeable and min(value.strides, default=0) >= 0
        return action(torch.from_numpy(value if shareable else value.copy()))
    if isinstance(value, dict):
        return {name: _mapped(item, action) for name, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)(_mapped(item, action) for item in value)
    return action(value) if isinstance(value, torch.Tensor) else value


def _moved(pin: bool, device: Any, stream: Any, home: int | None, batch: Any, rng: Any) -> Any:
    def move(tensor: torch.Tensor) -> torch.Tensor:
        tensor = tensor.pin_memory() if pin and tensor.is_cpu else tensor
        return tensor if device is None else tensor.to(device, non_blocking=stream is not None)

    with torch.cuda.stream(stream) if stream else nullcontext() if home is None else torch.cuda.device(home):
        batch = _mapped(batch, move)
    if stream:
        stream.synchronize()
    return batch
