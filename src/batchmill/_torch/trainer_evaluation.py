"""The part of `TrainerMixin` that evaluates: each example counts once, and the loss does not depend on the batching."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from .._kernels.codes import IGNORED_LABEL
from .._loading import seam
from .parallelism import Parallelism

if TYPE_CHECKING:
    _Trainer = Any
else:
    _Trainer = object


class EvaluationHooks(_Trainer):  # type: ignore[misc]
    _evaluation_loader: Any = None
    _evaluated_labels: int | None = None  # those of the batch that is being evaluated, if it has any

    def evaluation_loop(self, dataloader: Any, *args: Any, **options: Any) -> Any:
        if not isinstance(dataloader, seam.FrameworkLoader):
            return super().evaluation_loop(dataloader, *args, **options)
        from accelerate.utils import gather_object

        from .prepared import PreparedLoader, gather_rows

        parallelism = Parallelism.of_trainer(self)
        loader = PreparedLoader(self.accelerator, dataloader, parallelism)
        self._evaluation_loader = loader
        self._losses: list[tuple[float, int]] = []  # each batch's, with what it is the mean over
        self.gather_function = gather_rows
        before = dataloader.stats()["examples"]
        try:
            output = super().evaluation_loop(loader, *args, **options)
        finally:
            self._evaluation_loader = None
        # The Trainer weighs all batches alike, however little they hold.
        losses = gather_object(self._losses)
        if self.args.logging_nan_inf_filter:
            losses = [(loss, weight) for loss, weight in losses if math.isfinite(loss)]
        if total := sum(weight for _, weight in losses):
            name = f"{options.get('metric_key_prefix', 'eval')}_loss"
            output.metrics[name] = sum(loss * weight for loss, weight in losses) / total
        examples = sum(gather_object([dataloader.stats()["examples"] - before]))
        return output._replace(num_samples=examples // parallelism.peers)

    def prediction_step(self, model: Any, inputs: Any, *args: Any, **options: Any) -> Any:
        if (loader := self._evaluation_loader) is None:
            return super().prediction_step(model, inputs, *args, **options)
        from accelerate.utils import recursively_apply

        inputs.update(loader.without_filler(inputs))
        labels = _counted_labels(self.model, inputs)
        weight = loader.examples
        if labels is not None:
            self._evaluated_labels = int((labels != IGNORED_LABEL).sum())
            if _is_mean_over_tokens(self.model, labels):
                weight = self._evaluated_labels
        # Otherwise a rank's loss is its share of the step's, and not the mean over its own batch.
        averages_across_devices = self.args.average_tokens_across_devices
        self.args.average_tokens_across_devices = False
        try:
            loss, *by_row = super().prediction_step(model, inputs, *args, **options)
        finally:
            self.args.average_tokens_across_devices = averages_across_devices
            self._evaluated_labels = None
        if loss is not None and loader.examples and weight:
            self._losses.append((float(loss), weight))
        name = getattr(self.model, "main_input_name", "input_ids")  # The loop may gather this input too.
        *by_row, kept = recursively_apply(loader.rows_to_report, [*by_row, inputs.get(name)])
        if kept is not None:
            inputs[name] = kept
        return loss, *by_row

    def _get_num_items_in_batch(self, *args: Any, **options: Any) -> Any:
        """What a batch's summed loss is divided by. The Trainer would share that out among peers that all have it."""
        count = super()._get_num_items_in_batch(*args, **options)
        if count is None or self._evaluated_labels is None or self.args.n_gpu > 1:
            return count
        return count.new_full((), self._evaluated_labels) / Parallelism.of_trainer(self).context


def _counted_labels(model: Any, inputs: Any) -> Any:
    """The labels that the model's loss is of, as a tensor, or None. A causal model never predicts a row's first."""
    labels = inputs.get("shift_labels", inputs.get("labels"))
    if not hasattr(labels, "is_floating_point"):
        return None
    is_causal = hasattr(model, "can_generate") and model.can_generate()
    is_causal = is_causal and not getattr(model.config, "is_encoder_decoder", False)
    if is_causal and "shift_labels" not in inputs:
        return labels[..., 1:]
    return labels


def _is_mean_over_tokens(model: Any, labels: Any) -> bool:
    """Rows of ids are a language model's or a tagger's labels. Only CTC has one loss for a whole row of them."""
    is_ctc = hasattr(getattr(model, "config", None), "ctc_loss_reduction")
    return bool(labels.ndim == 2 and not labels.is_floating_point() and not is_ctc)
