"""The adapter for Lightning. It has no hook between making a loader and counting it, so this uses its fit loop."""

from __future__ import annotations

import importlib
import sys
from dataclasses import dataclass
from functools import partial
from typing import Any

from .._errors import Error
from .._loading import seam
from .hooks import LIGHTNING, check_hooks

# Lightning comes under two names, and the Trainer of one refuses the callbacks of the other.
_has_only_old_name = "pytorch_lightning" in sys.modules and "lightning.pytorch" not in sys.modules
_Callback: Any = importlib.import_module("pytorch_lightning" if _has_only_old_name else "lightning.pytorch").Callback


_FIT_LOOP_HOOKS = ("_data_source", "_combined_loader_states_to_load", "is_resuming", "restarted_mid_epoch")
_STAGES = ("ready", "started", "processed", "completed")  # Lightning counts the batches and epochs that reached each.


@dataclass(frozen=True)
class _Learned:
    """A moment at which the weights had learned all that was fetched: so many `batches` of an `epoch`."""

    bookmark: seam.Bookmark
    global_step: int
    epoch: int
    batches: int


class LoaderCallback(_Callback):  # type: ignore[misc]
    _loader: Any = None  # The trainer may have it inside a strategy's wrapper.
    _learned: _Learned | None = None

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        check_hooks(trainer.fit_loop, _FIT_LOOP_HOOKS, LIGHTNING)
        source = trainer.fit_loop._data_source
        source.dataloader = partial(self._adopt, source, trainer.accumulate_grad_batches)
        if stage == "fit":
            self._learned = None

    def _adopt(self, source: Any, accumulation: int) -> Any:
        self._loader = _adopted_loader(source, accumulation)
        return self._loader

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        if trainer.fit_loop.is_resuming:
            _resume(trainer)
        self.on_train_epoch_start(trainer, pl_module)  # Lightning does not call that in the middle of an epoch.

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        # Just after a resume, either of the two may already be in the next epoch.
        epoch = max(self._loader.epoch, _epochs_processed(trainer))
        batches = seam.batches_behind(self._loader) if self._loader.epoch == epoch else 0
        self._learned = _Learned(seam.Bookmark(self._loader), trainer.global_step, epoch, batches)

    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if not trainer.fit_loop._should_accumulate():
            bookmark = seam.Bookmark(self._loader)
            self._learned = _Learned(bookmark, trainer.global_step, _epochs_processed(trainer), batch_idx + 1)

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        """An exception, a signal or a validation may save between a batch and the step that would have learned it."""
        learned = self._learned
        if learned is None or learned.global_step != trainer.global_step:
            return
        loop = checkpoint["loops"]["fit_loop"]
        states = [learned.bookmark.state_dict()]
        has_unlearned_batches = loop["state_dict"].get("combined_loader", states) != states
        # Lightning counts an epoch that was cut short as over, and would not even start if that was the last.
        is_cut_short = _epochs_processed(trainer) > learned.epoch and learned.batches < trainer.num_training_batches
        if has_unlearned_batches or is_cut_short:
            loop["state_dict"]["combined_loader"] = states
            _rewind_counts(loop, learned)

    def __getstate__(self) -> dict[str, Any]:
        """A bookmark holds a running iterator, and is of no use to another process."""
        return vars(self) | {"_learned": None}


def _epochs_processed(trainer: Any) -> int:
    return int(trainer.fit_loop.epoch_progress.current.processed)


def _rewind_counts(loop: dict[str, Any], learned: _Learned) -> None:
    """Make the saved counts of a fit loop those of the moment after the last batch that was learned."""
    batches = loop["epoch_loop.batch_progress"]
    unlearned = batches["current"]["completed"] - learned.batches
    batches["total"] = dict.fromkeys(_STAGES, batches["total"]["completed"] - unlearned)
    batches["current"] = dict.fromkeys(_STAGES, learned.batches)
    batches["is_last_batch"] = False
    for counts in loop["epoch_progress"].values():
        counts.update(ready=learned.epoch + 1, started=learned.epoch + 1)
        counts.update(processed=learned.epoch, completed=learned.epoch)


def _resume(trainer: Any) -> None:
    """Put Lightning's count of batches where the loader's state says the epoch is."""
    loop = trainer.fit_loop
    loader = trainer.train_dataloader
    # Lightning leaves the state unloaded if it made the loader early, or takes the epoch to be over.
    while loop._combined_loader_states_to_load:
        loader.load_state_dict(loop._combined_loader_states_to_load.pop())
    behind = seam.batches_behind(loader) if seam.is_resuming(loader) else trainer.num_training_batches
    if behind < trainer.num_training_batches:
        _reopen_epoch(loop, loader.epoch)
    counts = loop.epoch_loop.batch_progress.current
    if loop.epoch_loop.restarting and counts.processed:
        shift = behind - counts.processed
        for name in _STAGES:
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
