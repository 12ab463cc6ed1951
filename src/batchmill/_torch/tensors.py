"""Turning a batch, in whatever container a transform left it, into tensors on their device."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from .._errors import Error, require

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "torch")


def mapped(value: Any, action: Callable[[Any], Any]) -> Any:
    """Make a tensor of each array, and apply `action` to all that is no container. Containers keep their type."""
    if isinstance(value, (np.ndarray, np.number, np.bool_)):
        array = np.asarray(value)
        if array.dtype.kind not in "biufc":
            return array.tolist() if array.dtype.hasobject else value
        shareable = array.flags.writeable and min(array.strides, default=0) >= 0
        return action(torch.from_numpy(array if shareable else array.copy()))
    if isinstance(value, Mapping):
        items = {name: mapped(item, action) for name, item in value.items()}
        if isinstance(value, MutableMapping) and type(value) is not dict:
            with suppress(TypeError):
                (clone := copy.copy(value)).update(items)
                return clone
        return _of_type(value, items)
    if isinstance(value, Sequence) and not isinstance(value, (str, bytes, bytearray, range)):
        parts = [mapped(item, action) for item in value]
        return type(value)(*parts) if hasattr(value, "_fields") else _of_type(value, parts)
    return action(value)


def _of_type(container: Any, items: Any) -> Any:
    try:
        return type(container)(items)
    except TypeError:
        return items


def leaves_of(value: Any) -> list[Any]:
    leaves: list[Any] = []
    mapped(value, leaves.append)
    return leaves


def rows_of(batch: Any) -> int:
    """The length of the batch's first tensor."""
    return next((len(leaf) for leaf in leaves_of(batch) if isinstance(leaf, torch.Tensor) and leaf.ndim), 0)


class Mover:
    """Pins and moves batches. Pinning and copies to CUDA run as the last transform, on the loader's threads.

    Other devices are moved to by the loop's thread, since not all of them can be used from several.
    """

    def __init__(self, pin_memory: bool, device: Any) -> None:
        try:
            self._device = None if device is None else torch.device(device)
        except (RuntimeError, TypeError) as error:
            raise Error(f"device={device!r}: {error}") from None
        self._to_cuda = self._device is not None and self._device.type == "cuda"
        # Asking whether a device is there would start CUDA, after which a process that forks cannot use it.
        if self._to_cuda and not torch.backends.cuda.is_built():  # type: ignore[no-untyped-call]
            raise self._no_cuda()
        self.uses_threads = pin_memory or self._to_cuda
        self._home: int | None = None  # the CUDA device to pin for; threads do not inherit the current one
        self._stream: Any = None

    def start(self) -> None:
        """CUDA is first touched here, as an epoch starts: by then a trainer has given the rank its device."""
        if not self.uses_threads:
            return
        if not torch.cuda.is_available():
            if self._to_cuda:
                raise self._no_cuda()
            return
        named = self._device.index if self._device and self._to_cuda else None
        home = torch.cuda.current_device() if named is None else named
        # The allocator keeps freed memory for the stream that had it, so a new stream would strand an epoch's blocks.
        if self._to_cuda and (self._stream is None or home != self._home):
            self._stream = torch.cuda.Stream(home)  # type: ignore[no-untyped-call]
        self._home = home

    def _no_cuda(self) -> Error:
        return Error(f"device={str(self._device)!r} was asked for, but PyTorch finds no CUDA device.")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_stream": None}

    def __call__(self, batch: Any, rng: Any) -> Any:
        if self._home is None:
            return batch
        with torch.cuda.device(self._home):
            batch = mapped(batch, _pinned)
            if self._stream:
                with torch.cuda.stream(self._stream):
                    batch = mapped(batch, self._copied)
                self._stream.synchronize()
        return batch

    def _copied(self, value: Any) -> Any:
        return value.to(self._stream.device, non_blocking=True) if isinstance(value, torch.Tensor) else value

    def hand_over(self, value: Any) -> Any:
        """The loop's own share of the work on one value of a batch."""
        if self._stream and isinstance(value, torch.Tensor):
            # This keeps the allocator from reusing its memory for a later copy while the model still reads it.
            value.record_stream(torch.cuda.current_stream(value.device))
            return value
        return value.to(self._device) if self._device and hasattr(value, "to") else value


def _pinned(value: Any) -> Any:
    return value.pin_memory() if hasattr(value, "pin_memory") and getattr(value, "is_cpu", True) else value
