"""All that is read from Megatron's trainer or set in it, and the iterators that it gets."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from .._errors import Error, require, warn
from .._loading import seam
from .._planning.policies import Pack
from .hooks import MEGATRON_TRAINER, module_with
from .ramping import RampedSteps
from .stepping import packed_policies, warn_of_early_end

# Megatron writes a state into "iter_N/mp_rank_00". Beside the weights, that would pass for a checkpoint of its oldest
# format, so states have a folder of their own.
_STATES = "dataloader"
_STATE_FILE = "mp_rank_00*/train_dataloader_dprank000.pt"


class MegatronRun:
    """The settings and the counters of a call of `pretrain`, which has loaded its checkpoint by now."""

    def __init__(self) -> None:
        training = module_with("megatron.training", ["get_args", "get_run_config", "get_train_state"], MEGATRON_TRAINER)
        module_with("megatron.training.checkpointing", ["maybe_save_dataloader_state"], MEGATRON_TRAINER)
        lengths = module_with(
            "megatron.training.datasets.utils", ["get_training_data_sequence_length"], MEGATRON_TRAINER
        )
        self.args = training.get_args()
        self.config = training.get_run_config()
        self.counters = training.get_train_state()
        self.rows: int = self.config.train.micro_batch_size
        self.seq_length: int = lengths.get_training_data_sequence_length(self.config)
        if self.config.data.dataloader.dataloader_type != "external":
            raise Error("Megatron would batch and shard the batches again. Run it with --dataloader-type external.")

    @property
    def switches(self) -> dict[str, bool]:
        """Those of the layout. Tensor-parallel peers wait for just the arrays that Megatron's flags promise."""
        args = self.args
        has_boundaries = args.sft or args.dataloader_inter_document_masking
        return {
            "reset_position_ids": has_boundaries or args.reset_position_ids,
            "eod_mask_loss": args.sft or args.eod_mask_loss,
            "inter_document_masking": has_boundaries,
            "create_attention_mask": args.create_attention_mask_in_dataloader,
            "reset_attention_mask": args.reset_attention_mask,
        }

    def check_segments(self, policy: Any) -> None:
        """In fine-tuning, context parallelism gives each peer two parts of every document."""
        parts = 2 * self.config.model.transformer.context_parallel_size
        if parts == 2 or not self.args.sft:
            return
        for each in packed_policies("Megatron", policy):
            if not isinstance(each, Pack) or each.segment_multiple % parts:
                raise Error(
                    f"Megatron divides each document into {parts} parts, so {each} will not do. "
                    f"Use Pack({self.seq_length}, {self.rows}, segment_multiple={parts})."
                )

    def saved_state(self) -> Any:
        """That of the checkpoint which was loaded, if there is one."""
        folder = getattr(self.args, "dataloader_save", None) or Path(self.config.checkpoint.load or "", _STATES)
        path = next(Path(folder, f"iter_{self.counters.iteration:07d}").glob(_STATE_FILE), None)
        if path is None:
            return None
        return require("torch", "torch").load(path, weights_only=True)["dataloader_state_dict"]

    def save_states(self) -> None:
        """With virtual pipeline stages Megatron has a list of loaders, and its saving would fail on that."""
        has_one_loader = self.config.model.transformer.virtual_pipeline_model_parallel_size is None
        if has_one_loader and self.config.checkpoint.save and not getattr(self.args, "dataloader_save", None):
            self.args.dataloader_save = str(Path(self.config.checkpoint.save, _STATES))

    def end_by(self, iteration: int) -> None:
        wanted = self.config.train.train_iters
        if iteration < wanted:
            warn_of_early_end(iteration, "--train-iters", wanted)
            self.config.train.train_iters = iteration


class Training:
    """The external loader. Its count of steps is Megatron's iteration."""

    is_save_state_rank_independent = True

    def __init__(self, run: MegatronRun, steps: RampedSteps) -> None:
        self._counters = run.counters
        self._steps = steps
        if run.counters.iteration:
            self._resume(run.saved_state())
        run.save_states()
        last_count = steps.last_count()
        if last_count is not None:
            run.end_by(last_count)

    def _resume(self, state: Any) -> None:
        iteration = self._counters.iteration
        if state is None:
            warn(
                f"The checkpoint of iteration {iteration:,} has no loader state in its folder {_STATES!r}, so the "
                "loader passes over that many steps. That is right only with the same data and settings as before."
            )
        else:
            self._steps.load(state)
        self._steps.catch_up(iteration)

    def __next__(self) -> Any:
        if self._steps.is_between_steps:  # Megatron may have replayed a step from batches that it saved itself.
            self._steps.catch_up(self._counters.iteration)
        return next(self._steps)

    def save_state(self) -> dict[str, Any]:
        """When a result looks wrong, Megatron saves after it has taken a step's batches, without learning them."""
        return self._steps.state(self._counters.iteration)


class Evaluation:
    """A dataset's batches, epoch after epoch."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader
        self._batches = loader.epochs()

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return next(self._batches)


def evaluation(
    run: MegatronRun, make_loader: Callable[..., Any], dataset: Any, policy: Any, is_test: bool
) -> Evaluation | None:
    """Like Megatron's own loader, one for validation goes on after the samples that were consumed."""
    settings = run.config.validation
    if dataset is None:
        if not is_test and (settings.full_validation or settings.eval_iters):
            raise Error("Megatron is going to validate, but has no data for it. Pass validation=, or --eval-iters 0.")
        return None
    policy = replace(packed_policies("Megatron", policy)[0], rows=settings.eval_micro_batch_size)
    if settings.full_validation:
        return Evaluation(make_loader(dataset, policy))
    batches_per_step = settings.eval_global_batch_size // settings.eval_micro_batch_size
    loader = make_loader(dataset, policy, batches_per_step=batches_per_step)
    steps_taken = run.counters.consumed_valid_samples // settings.eval_global_batch_size
    steps_in_epoch = len(seam.steps_ahead(loader))
    if steps_taken and steps_in_epoch and not (is_test or settings.skip_train):
        loader.set_epoch(steps_taken // steps_in_epoch)
        loader.seek(steps_taken % steps_in_epoch)
    return Evaluation(loader)
