"""Noticing a trainer that iterates a loader without its adapter, in a way that would go wrong.

The trainers tell a loader nothing of themselves, so the only sign of one is its frame among the callers.
"""

from __future__ import annotations

import sys
import traceback
from collections.abc import Iterator
from typing import Any

from .._errors import Error, warn
from .tensors import rows_of


def watched(batches: Iterator[Any]) -> Iterator[Any]:
    """The batches of a loader that no adapter has taken on."""
    callers = {
        (frame.f_globals.get("__name__", "").partition(".")[0], frame.f_code.co_name): frame
        for frame, _ in traceback.walk_stack(sys._getframe(1))  # Holding its own frame would keep `batches` alive.
    }
    packages = {package for package, _ in callers}
    for package in ("lightning", "pytorch_lightning"):
        if (frame := callers.get((package, "estimated_stepping_batches"))) and frame.f_locals["self"].ckpt_path:
            warn(
                "Reading estimated_stepping_batches makes Lightning start the loader before it loads the checkpoint, "
                "so the epoch starts over. Add batchmill.torch.lightning_callback() to the Trainer's callbacks."
            )
    if frame := callers.get(("transformers", "evaluation_loop")):
        trainer, loss_only = frame.f_locals["self"], frame.f_locals["prediction_loss_only"]
        if trainer.accelerator.num_processes > 1 and not loss_only:
            return _of_even_rows(batches)
    if _accelerate_processes() > 1 and not packages & {"transformers", "torch"}:
        warn(
            "accelerator.prepare() does not know this loader: a scheduler will run ahead by the number of processes, "
            "and gather_for_metrics() will not give each example once. Call batchmill.torch.prepare(accelerator, ...)."
        )
    return batches


def _accelerate_processes() -> int:
    module = sys.modules.get("accelerate.state")
    return module.PartialState().num_processes if module and module.is_initialized() else 1


def _of_even_rows(batches: Iterator[Any]) -> Iterator[Any]:
    """The Trainer gathers predictions in a way that aborts the process if ranks differ in their rows."""
    from accelerate.utils import gather_object

    for batch in batches:
        if len(set(rows := gather_object([rows_of(batch)]))) > 1:
            raise Error(
                f"The ranks have {rows} rows in this step, which the Trainer cannot gather. Put "
                'batchmill.torch.TrainerMixin before Trainer among the bases, or use Fixed with remainder="pad".'
            )
        yield batch
