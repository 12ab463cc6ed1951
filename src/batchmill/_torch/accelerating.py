"""The adapter for Accelerate: what its `prepare` does for a DataLoader, done for a loader."""

from __future__ import annotations

import copy
from collections.abc import Generator
from contextlib import closing
from functools import partial
from typing import Any

import torch
from accelerate.scheduler import AcceleratedScheduler
from accelerate.utils import gather_object, is_torch_tensor, recursively_apply
from accelerate.utils.deepspeed import DummyScheduler

from .._loading import seam
from .hooks import ACCELERATE, check_hooks
from .learned import LearnedPosition
from .parallelism import Parallelism, adopt
from .prepared import PreparedLoader, gather_rows
from .tensors import leaves_of

_MICRO_BATCH = "train_micro_batch_size_per_gpu"


def prepare(accelerator: Any, objects: tuple[Any, ...]) -> Any:
    check_hooks(accelerator.gradient_state, ("_add_dataloader", "_remove_dataloader"), ACCELERATE)
    check_hooks(accelerator, ("_optimizers", "step"), ACCELERATE)
    loaders = [each for each in objects if isinstance(each, seam.FrameworkLoader)]
    has_data_loader = any(isinstance(each, torch.utils.data.DataLoader) for each in objects)
    is_for_data_loader = has_data_loader and not loaders
    if loaders and not has_data_loader:
        _set_micro_batch(accelerator, loaders[0])
    if not is_for_data_loader:
        objects = tuple(_with_steps_of_all_processes(accelerator, each) for each in objects)
    prepared = accelerator.prepare(*objects)
    if len(objects) == 1:
        prepared = [prepared]
    models = [each for each in prepared if isinstance(each, torch.nn.Module)]
    results = []
    for each in prepared:
        if isinstance(each, seam.FrameworkLoader):
            each = _prepared_loader(accelerator, each, models)
        elif isinstance(each, AcceleratedScheduler) and not is_for_data_loader:
            each.split_batches = True  # Otherwise it steps once for each process, as if `len` counted all ranks.
        results.append(each)
    accelerator.gather_for_metrics = partial(_gather_for_metrics, accelerator)
    return results[0] if len(objects) == 1 else tuple(results)


def _set_micro_batch(accelerator: Any, loader: seam.FrameworkLoader) -> None:
    """DeepSpeed insists on a batch size, which Accelerate would take only from a DataLoader."""
    plugin = accelerator.state.deepspeed_plugin
    if plugin is not None and plugin.is_auto(_MICRO_BATCH):
        plugin.deepspeed_config[_MICRO_BATCH] = seam.nominal_rows(loader)


def _with_steps_of_all_processes(accelerator: Any, value: Any) -> Any:
    """Accelerate divides the steps of DeepSpeed's own scheduler by the processes, as if `len` counted all ranks."""
    if not isinstance(value, DummyScheduler) or value.total_num_steps is None or accelerator.split_batches:
        return value
    scheduler = copy.copy(value)
    scheduler.total_num_steps *= accelerator.num_processes
    return scheduler


def _prepared_loader(accelerator: Any, loader: seam.FrameworkLoader, models: list[Any]) -> Any:
    parallelism = Parallelism.of_accelerate(accelerator.state)
    adopt(loader, accelerator.gradient_accumulation_steps, parallelism)
    prepared = _TrainingLoader(accelerator, loader, parallelism)
    accelerator.register_for_checkpointing(prepared.learned)
    if models and parallelism.sequence > 1:
        return accelerator.deepspeed_ulysses_dl_adapter(prepared, models[0])
    return prepared


class _TrainingLoader(PreparedLoader):
    """A prepared loader that keeps the accelerator's count of batches, and its checkpoints, true."""

    def __init__(self, accelerator: Any, loader: seam.FrameworkLoader, parallelism: Parallelism) -> None:
        super().__init__(accelerator, loader, parallelism)
        self.learned = LearnedPosition(accelerator, loader)

    def __iter__(self) -> Generator[Any, None, None]:
        if resumed_at := seam.batches_behind(self._loader):
            self._accelerator.step = resumed_at * self._parallelism.sequence
        with closing(super().__iter__()) as batches:
            self.learned.before_fetching()
            for batch in batches:
                yield batch
                self.learned.before_fetching()
        self.learned.forget()  # A loader for evaluation gets to its end with no step at all.


def _gather_for_metrics(accelerator: Any, input_data: Any, use_gather_object: bool = False) -> Any:
    loader = accelerator.gradient_state.active_dataloader
    if not isinstance(loader, PreparedLoader):
        return type(accelerator).gather_for_metrics(accelerator, input_data, use_gather_object)
    if use_gather_object or not all(map(is_torch_tensor, leaves_of(input_data))):
        return gather_object(loader.rows_to_report(input_data) if isinstance(input_data, list) else input_data)
    return gather_rows(recursively_apply(loader.rows_to_report, input_data))
