"""The adapter for the Hugging Face Trainer. It has no hook for a loader's state, so private methods are extended."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, Any

from .._errors import Error
from .._loading import seam

_KEY = "batchmill"  # among the callbacks' states in trainer_state.json

if TYPE_CHECKING:
    _Trainer = Any
else:
    _Trainer = object


class TrainerMixin(_Trainer):  # type: ignore[misc]
    """A base class for the Hugging Face Trainer, which must come first.

    Checkpoints then hold the loader's state, and resume on another number of devices or another accumulation.
    Evaluation sees each example once. Its methods are the Trainer's own, and are not for users to call.

    >>> import transformers
    >>> class Trainer(bm.torch.TrainerMixin, transformers.Trainer):
    ...     def get_train_dataloader(self):
    ...         return bm.torch.Loader(bm.read("data/chats"), bm.Pack(2048, 4), transform=bm.transforms.hugging_face())
    """

    _training_loader: Any = None
    _evaluation_loader: Any = None

    def set_initial_training_values(self, args: Any, dataloader: Any) -> Any:
        self._training_loader = dataloader if isinstance(dataloader, seam.FrameworkLoader) else None
        if self._training_loader:
            seam.adopt(dataloader, args.gradient_accumulation_steps)
        return super().set_initial_training_values(args, dataloader)

    def _save_checkpoint(self, *args: Any, **options: Any) -> None:
        if self._training_loader:
            self.state.stateful_callbacks[_KEY] = self._training_loader.state_dict()
        super()._save_checkpoint(*args, **options)

    def _init_training_state(self, max_steps: int, steps_per_epoch: int, *others: Any) -> tuple[int, int]:
        """The epoch and the batch to start at, which the Trainer would work out from its count of steps."""
        epoch, batch = super()._init_training_state(max_steps, steps_per_epoch, *others)
        loader, saved = self._training_loader, self.state.stateful_callbacks.get(_KEY)
        if not loader or self.args.ignore_data_skip or not (saved or batch):
            return epoch, batch
        if not saved:
            raise Error(
                "The checkpoint was saved in the middle of an epoch without TrainerMixin, so it has no loader state. "
                "Finish that epoch without the mixin, on the same devices."
            )
        loader.load_state_dict(saved)
        epoch, batch = loader.epoch, seam.batches_behind(loader)
        if self.args.max_steps <= 0:  # The run is counted in epochs, and the steps so far may have had another size.
            counted = epoch * steps_per_epoch + batch // self.args.gradient_accumulation_steps
            self.state.max_steps += self.state.global_step - counted
        return epoch, batch

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        is_in_place = dataloader is self._training_loader
        return dataloader if is_in_place else super().get_resumed_dataloader(dataloader, num_batches)

    def evaluation_loop(self, dataloader: Any, *args: Any, **options: Any) -> Any:
        if not isinstance(dataloader, seam.FrameworkLoader):
            return super().evaluation_loop(dataloader, *args, **options)
        from accelerate.utils import gather_object

        from .accelerating import PreparedLoader, gather_rows

        self._evaluation_loader = PreparedLoader(self.accelerator, dataloader)
        self._losses: list[tuple[float, int]] = []  # each batch's, with its examples
        self.gather_function = partial(gather_rows, self.accelerator)
        before = dataloader.stats()["examples"]
        try:
            output = super().evaluation_loop(self._evaluation_loader, *args, **options)
        finally:
            self._evaluation_loader = None
        # The Trainer weighs all batches alike, however few examples they have.
        losses = [
            each
            for each in gather_object(self._losses)
            if math.isfinite(each[0]) or not self.args.logging_nan_inf_filter
        ]
        if examples := sum(count for _, count in losses):
            name = f"{options.get('metric_key_prefix', 'eval')}_loss"
            output.metrics[name] = sum(loss * count for loss, count in losses) / examples
        return output._replace(num_samples=sum(gather_object([dataloader.stats()["examples"] - before])))

    def prediction_step(self, model: Any, inputs: Any, *args: Any, **options: Any) -> Any:
        if (loader := self._evaluation_loader) is None:
            return super().prediction_step(model, inputs, *args, **options)
        from accelerate.utils import recursively_apply

        inputs.update(loader.real_rows(inputs))
        loss, *by_row = super().prediction_step(model, inputs, *args, **options)
        if loss is not None and loader.examples:
            self._losses.append((float(loss), loader.examples))
        name = getattr(self.model, "main_input_name", "input_ids")  # The loop may gather this input too.
        *by_row, kept = recursively_apply(loader.without_filler, [*by_row, inputs.get(name)])
        if kept is not None:
            inputs[name] = kept
        return loss, *by_row
