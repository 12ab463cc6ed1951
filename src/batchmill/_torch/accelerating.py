"""A loader as Accelerate expects a prepared one to be."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from accelerate.scheduler import AcceleratedScheduler
from accelerate.utils import gather_object, is_torch_tensor, recursively_apply, send_to_device

from .._loading import seam
from .tensors import leaves_of, rows_of


class PreparedLoader:
    """The loader's batches on the accelerator's device. Its other members are the loader's."""

    remainder = 0  # Accelerate has no repeated examples to cut from the last step.

    def __init__(self, accelerator: Any, loader: seam.FrameworkLoader) -> None:
        self._accelerator, self._loader = accelerator, loader
        self.end_of_dataloader, self._rows, self.examples = False, 0, 0

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        accelerator, loader, epoch = self._accelerator, self._loader, self._loader.epoch
        if resumed_at := seam.batches_behind(loader):
            accelerator.step = resumed_at  # It saved a count of batches, which may be for another accumulation.
        accelerator.gradient_state._add_dataloader(self)
        try:
            for batch, self.examples in seam.batches_and_examples(loader):
                self._rows, self.end_of_dataloader = rows_of(batch), loader.epoch != epoch
                yield send_to_device(batch, accelerator.device) if accelerator.device_placement else batch
        finally:
            accelerator.gradient_state._remove_dataloader(self)

    def real_rows(self, batch: Any) -> Any:
        """The latest batch without filler, which would count in a loss. One row always stays, and all packed ones."""
        rows, kept = self._rows, max(1, self.examples)
        if kept >= rows or seam.is_packed(self._loader):
            return batch
        self._rows = kept
        return recursively_apply(lambda tensor: tensor[:kept] if tensor.shape[:1] == (rows,) else tensor, batch)

    def without_filler(self, values: Any) -> Any:
        """If there is one value for each row of the latest batch, those of its filler rows are cut."""
        is_by_row = getattr(values, "ndim", 1) and len(values) == self._rows
        return values[: self.examples] if is_by_row else values


def prepare(accelerator: Any, objects: tuple[Any, ...]) -> Any:
    prepared = accelerator.prepare(*objects)
    has_own = any(isinstance(each, seam.FrameworkLoader) for each in objects)
    is_for_data_loader = not has_own and any(isinstance(each, torch.utils.data.DataLoader) for each in objects)
    results = []
    for each in [prepared] if len(objects) == 1 else prepared:
        if isinstance(each, seam.FrameworkLoader):
            seam.adopt(each, accelerator.gradient_accumulation_steps)
            accelerator.register_for_checkpointing(each)
            each = PreparedLoader(accelerator, each)
        elif isinstance(each, AcceleratedScheduler) and not is_for_data_loader:
            each.split_batches = True  # Otherwise it steps once for each process, as if `len` counted all ranks.
        results.append(each)
    accelerator.gather_for_metrics = partial(_gather_for_metrics, accelerator)
    return results[0] if len(objects) == 1 else tuple(results)


def _gather_for_metrics(accelerator: Any, input_data: Any, use_gather_object: bool = False) -> Any:
    loader = accelerator.gradient_state.active_dataloader
    if not isinstance(loader, PreparedLoader):
        return type(accelerator).gather_for_metrics(accelerator, input_data, use_gather_object)
    if use_gather_object or not all(map(is_torch_tensor, leaves_of(input_data))):
        return gather_object(loader.without_filler(input_data) if isinstance(input_data, list) else input_data)
    return gather_rows(accelerator, recursively_apply(loader.without_filler, input_data))


def gather_rows(accelerator: Any, tensors: Any) -> Any:
    """Each tensor joined to those of the other processes, which may have more or fewer rows."""

    def gather(tensor: torch.Tensor) -> torch.Tensor:
        tensor = torch.atleast_1d(tensor)  # type: ignore[no-untyped-call]
        counts = accelerator.gather(torch.tensor([len(tensor)], device=tensor.device)).tolist()
        padding = tensor.new_zeros((max(counts) - len(tensor), *tensor.shape[1:]))
        shares = accelerator.gather(torch.cat([tensor, padding])).tensor_split(len(counts))
        return torch.cat([share[:count] for share, count in zip(shares, counts, strict=True)])

    return recursively_apply(gather, tensors)
