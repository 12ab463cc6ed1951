"""The adapter for the Hugging Face Trainer. It has no hook for a loader's state, so private methods are extended."""

from __future__ import annotations

import inspect
from typing import Any

from .._errors import Error
from .._loading import seam
from .hooks import TRANSFORMERS, check_hooks
from .parallelism import Parallelism, adopt
from .trainer_evaluation import EvaluationHooks
from .trainer_trl import TrlHooks, is_ours, stand_in, trl_base

_KEY = "batchmill"  # among the callbacks' states in trainer_state.json
_HOOKS = ("_init_training_state", "_save_checkpoint", "get_batch_samples", "set_initial_training_values")


class TrainerMixin(EvaluationHooks, TrlHooks):
    """A base class for the Hugging Face Trainer, or TRL's SFTTrainer or DPOTrainer, which must come first.

    Pass loaders as `train_dataset` and `eval_dataset`, or return them from `get_train_dataloader` and
    `get_eval_dataloader`. Checkpoints then hold the loader's state, and resume on another number of devices or another
    accumulation. Evaluation sees each example once. Its methods are the Trainer's own, and are not for users to call.

    Args:
        args: Those of the trainer.
        options: Those of the trainer.

    >>> import transformers
    >>> class Trainer(bm.torch.TrainerMixin, transformers.Trainer):
    ...     def get_train_dataloader(self):
    ...         return bm.torch.Loader(bm.read("data/chats"), bm.Pack(2048, 4), transform=bm.transforms.hugging_face())
    """

    _training_loader: Any = None
    _before_fetching: tuple[int, seam.Bookmark] | None = None  # the steps learned, and where the loader was then

    def __init__(self, *args: Any, **options: Any) -> None:
        base = trl_base(self)
        signature = inspect.signature(super().__init__)
        if base is None or "train_dataset" not in signature.parameters:
            super().__init__(*args, **options)
            return
        call = signature.bind(*args, **options)
        data = call.arguments.get("train_dataset")
        if data is not None and not is_ours(data):
            super().__init__(*args, **options)
            return
        call.arguments["train_dataset"] = stand_in(base, call.arguments)
        super().__init__(*call.args, **call.kwargs)
        self.train_dataset = data

    def _get_dataloader(self, dataset: Any, *args: Any, **options: Any) -> Any:
        if isinstance(dataset, seam.FrameworkLoader):
            return dataset
        # The plain Trainer can batch a dataset of ours itself, but TRL's collators would not heed its masks.
        if seam.is_numpy_loader(dataset) or (is_ours(dataset) and trl_base(self)):
            raise Error(f"This trainer cannot take a batchmill.{type(dataset).__name__}. Use batchmill.torch.Loader.")
        return super()._get_dataloader(dataset, *args, **options)

    def _inner_training_loop(self, *args: Any, **options: Any) -> Any:
        check_hooks(super(), _HOOKS, TRANSFORMERS)
        return super()._inner_training_loop(*args, **options)

    def set_initial_training_values(self, args: Any, dataloader: Any) -> Any:
        self._training_loader = dataloader if isinstance(dataloader, seam.FrameworkLoader) else None
        self._before_fetching = None
        if self._training_loader:
            adopt(dataloader, args.gradient_accumulation_steps, Parallelism.of_trainer(self))
        return super().set_initial_training_values(args, dataloader)

    def get_batch_samples(self, *args: Any, **options: Any) -> Any:
        if not self._training_loader:
            return super().get_batch_samples(*args, **options)
        bookmark = seam.Bookmark(self._training_loader)
        batches, items = super().get_batch_samples(*args, **options)
        self._before_fetching = (self.state.global_step, bookmark) if batches else None
        return batches, items

    def _save_checkpoint(self, *args: Any, **options: Any) -> None:
        if self._training_loader:
            self.state.stateful_callbacks[_KEY] = self._learned_state()
        super()._save_checkpoint(*args, **options)

    def _learned_state(self) -> Any:
        """Pre-emption, or a callback that stops the run, may save after a step was fetched and before it is learned."""
        if self._before_fetching is not None:
            steps, bookmark = self._before_fetching
            if steps == self.state.global_step:
                return bookmark.state_dict()
        return self._training_loader.state_dict()

    def _init_training_state(self, max_steps: int, steps_per_epoch: int, *others: Any) -> tuple[int, int]:
        """The epoch and the batch to start at, which the Trainer would work out from its count of steps."""
        epoch, batch = super()._init_training_state(max_steps, steps_per_epoch, *others)
        loader = self._training_loader
        saved = self.state.stateful_callbacks.get(_KEY)
        if not loader or self.args.ignore_data_skip or not (saved or batch):
            return epoch, batch
        if not saved:
            raise Error(
                "The checkpoint was saved in the middle of an epoch without TrainerMixin, so it has no loader state. "
                "Finish that epoch without the mixin, on the same devices."
            )
        loader.load_state_dict(saved)
        epoch = loader.epoch
        batch = seam.batches_behind(loader) * Parallelism.of_trainer(self).sequence
        if self.args.max_steps <= 0:  # The run is counted in epochs, and the steps so far may have had another size.
            counted = epoch * steps_per_epoch + batch // self.args.gradient_accumulation_steps
            self.state.max_steps += self.state.global_step - counted
        return epoch, batch

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        """A loader is in place already, also inside DeepSpeed's wrapper for sequence parallelism."""
        return dataloader if self._training_loader else super().get_resumed_dataloader(dataloader, num_batches)
