"""A loader as Accelerate expects a prepared one to be, and gathering what ranks make of its batches."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping
from typing import Any

import torch
from accelerate.utils import gather, recursively_apply, send_to_device

from .._loading import seam
from .parallelism import Group, Parallelism
from .tensors import rows_of


class PreparedLoader:
    """The loader's batches on the accelerator's device. Its other members are the loader's."""

    remainder = 0  # Accelerate has no repeated examples to cut from the last step.

    def __init__(self, accelerator: Any, loader: seam.FrameworkLoader, parallelism: Parallelism) -> None:
        self._accelerator = accelerator
        self._loader = loader
        self._parallelism = parallelism
        world = Group(accelerator.process_index, accelerator.num_processes)
        self.has_a_peer_s_results = parallelism.has_a_peer_s_results(world)
        self.end_of_dataloader = False
        # Of the latest batch
        self.examples = 0
        self._rows = 0
        self._attention_mask: Any = None

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Generator[Any, None, None]:
        return self._placed(seam.batches_and_examples(self._loader))

    def _placed(self, batches: Iterator[tuple[Any, int]]) -> Generator[Any, None, None]:
        accelerator = self._accelerator
        epoch = self._loader.epoch
        accelerator.gradient_state._add_dataloader(self)
        try:
            for batch, self.examples in batches:
                self._note(batch)
                self.end_of_dataloader = self._loader.epoch != epoch
                yield send_to_device(batch, accelerator.device) if accelerator.device_placement else batch
        finally:
            accelerator.gradient_state._remove_dataloader(self)

    def _note(self, batch: Any) -> None:
        self._rows = rows_of(batch)
        self._attention_mask = batch.get("attention_mask") if isinstance(batch, Mapping) else None

    def _real_rows(self) -> list[int]:
        """Filler comes after the examples. Where each has two rows, as a preference pair does, the mask shows both."""
        if self._rows <= self.examples:
            return list(range(self._rows))
        rows = set(range(self.examples))
        mask = self._attention_mask
        if self.examples and isinstance(mask, torch.Tensor) and mask.ndim == 2 and len(mask) == self._rows:
            rows.update((mask == 1).any(1).nonzero().flatten().tolist())
        return sorted(rows)

    def without_filler(self, batch: Any) -> Any:
        """The latest batch without filler rows, which would count in a loss. One that has nothing else stays whole."""
        kept = self._real_rows()
        if len(kept) in (0, self._rows) or seam.is_packed(self._loader):
            return batch
        batch = select_rows(batch, self._rows, kept)
        self._note(batch)
        return batch

    def rows_to_report(self, values: Any) -> Any:
        """If there is one value for each row of the latest batch, those that are neither filler nor a peer's too."""
        is_by_row = getattr(values, "ndim", 1) and len(values) == self._rows
        if not is_by_row:
            return values
        kept = [] if self.has_a_peer_s_results else self._real_rows()
        if len(kept) == self._rows:
            return values
        if isinstance(values, list):
            return [values[row] for row in kept]
        return values[kept]


def select_rows(batch: Any, rows: int, kept: Any) -> Any:
    """The `kept` rows of each tensor that has so many `rows`."""
    return recursively_apply(lambda tensor: tensor[kept] if tensor.shape[:1] == (rows,) else tensor, batch)


def gather_rows(tensors: Any) -> Any:
    """Each tensor joined to those of the other processes, which may have more or fewer rows."""
    return recursively_apply(_gather_uneven, tensors)


def _gather_uneven(tensor: torch.Tensor) -> torch.Tensor:
    tensor = torch.atleast_1d(tensor)  # type: ignore[no-untyped-call]
    counts = gather(torch.tensor([len(tensor)], device=tensor.device)).tolist()
    padding = tensor.new_zeros((max(counts) - len(tensor), *tensor.shape[1:]))
    shares = gather(torch.cat([tensor, padding])).tensor_split(len(counts))
    return torch.cat([share[:count] for share, count in zip(shares, counts, strict=True)])
