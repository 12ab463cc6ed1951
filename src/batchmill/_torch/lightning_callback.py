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
        loop = trainer.fit_loop
        loop._load_combined_loader_states()  # Lightning leaves this out if it made the loader before it resumed.
        counts = loop.epoch_loop.batch_progress.current
        if loop.restarting and counts.processed:
            loader = trainer.train_dataloader
            behind = seam.batches_behind(loader) if seam.is_resuming(loader) else trainer.num_training_batches
            shift = behind - counts.processed
            for name in ("ready", "started", "processed", "completed"):
                setattr(counts, name, getattr(counts, name) + shift)


def _adopted_loader(source: Any, accumulation: int) -> seam.FrameworkLoader:
    loader = type(source).dataloader(source)
    if not isinstance(loader, seam.FrameworkLoader):
        raise Error(f"lightning_callback() needs one batchmill.torch.Loader to train on, not {type(loader).__name__}.")
    if seam.is_generator(loader):
        raise Error("Lightning reads a batch ahead of a generator, and so would skip it on resuming. Store the rows.")
    seam.adopt(loader, accumulation)
    return loader
