"""The adapter for Lightning. It has no hook between making a loader and counting it, so this uses its fit loop."""

from __future__ import annotations

import importlib
import sys
from functools import partial
from typing import Any

from .._errors import Error
from .._loading import seam

# Lightning comes under two names, and the Trainer of one refuses the callbacks of the other.
_has_only_old_name = "pytorch_lightning" in sys.modules and "lightning.pytorch" not in sys.modules
_Callback: Any = importlib.import_module("pytorch_lightning" if _has_only_old_name else "lightning.pytorch").Callback


class LoaderCallback(_Callback):  # type: ignore[misc]
    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        source = trainer.fit_loop._data_source
        source.dataloader = partial(_adopted_loader, source, trainer.accumulate_grad_batches)

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        """Put Lightning's count of batches where the loader's state says the epoch is."""
        loop, loader = trainer.fit_loop, trainer.train_dataloader
        if not loop.is_resuming:
            return
        # Lightning leaves the state unloaded if it made the loader early, or takes the epoch to be over.
        while loop._combined_loader_states_to_load:
            loader.load_state_dict(loop._combined_loader_states_to_load.pop())
        behind = seam.batches_behind(loader) if seam.is_resuming(loader) else trainer.num_training_batches
        if behind < trainer.num_training_batches:
            _reopen_epoch(loop, loader.epoch)
        counts = loop.epoch_loop.batch_progress.current
        if loop.epoch_loop.restarting and counts.processed:
            shift = behind - counts.processed
            for name in ("ready", "started", "processed", "completed"):
                setattr(counts, name, getattr(counts, name) + shift)


def _reopen_epoch(loop: Any, epoch: int) -> None:
    """Lightning counts an epoch as over even if `max_steps` or an early stop cut it short."""
    loop.epoch_loop.restarting = True
    loop.epoch_loop.update_restart_stage()
    has_begun = loop.restarted_mid_epoch or loop.restarted_on_epoch_end  # Otherwise it is about to count a beginning.
    for counts in (loop.epoch_progress.current, loop.epoch_progress.total):
        counts.ready = counts.started = epoch + has_begun
        counts.processed = counts.completed = epoch


def _adopted_loader(source: Any, accumulation: int) -> seam.FrameworkLoader:
    loader = type(source).dataloader(source)
    if not isinstance(loader, seam.FrameworkLoader):
        raise Error(f"lightning_callback() needs one batchmill.torch.Loader to train on, not {type(loader).__name__}.")
    if seam.is_generator(loader):
        raise Error("Lightning reads a batch ahead of a generator, and so would skip it on resuming. Store the rows.")
    seam.adopt(loader, accumulation)
    return loader
