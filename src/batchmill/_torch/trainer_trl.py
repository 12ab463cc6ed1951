"""The part of `TrainerMixin` that makes TRL's SFTTrainer and DPOTrainer do without a `datasets.Dataset`."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

from .._errors import Error, warn
from .hooks import TRL, check_hooks

if TYPE_CHECKING:
    _Trainer = Any
else:
    _Trainer = object

_HOOKS = {"SFTTrainer": ("_prepare_dataset",), "DPOTrainer": ("_prepare_dataset", "_compute_loss")}
# These act only while TRL prepares and collates a dataset of its own.
_DATA_ARGUMENTS = ("data_collator", "formatting_func")
_DATA_SETTINGS = ("packing", "padding_free", "max_length", "truncation_mode", "completion_only_loss", "shuffle_dataset")
_REFERENCE_KEYS = ("ref_chosen_logps", "ref_rejected_logps")
_STAND_IN_COLUMN = "batchmill_stand_in"


def trl_base(trainer: object) -> type | None:
    """TRL's class among the trainer's bases, if it is one of the two that take a loader."""
    for base in type(trainer).__mro__:
        if base.__module__.startswith("trl.") and base.__name__ in _HOOKS:
            return base
    return None


def is_ours(data: object) -> bool:
    """Whether it is a loader, a dataset of batchmill's or the stand-in, none of which TRL can prepare."""
    if any(base.__module__.partition(".")[0] == "batchmill" for base in type(data).__mro__):
        return True
    return getattr(data, "column_names", None) == [_STAND_IN_COLUMN]


def stand_in(base: type, arguments: dict[str, Any]) -> Any:
    """A dataset for TRL's constructor, which insists on one and looks at its first row. Nothing else reads it."""
    import datasets

    check_hooks(base, _HOOKS[base.__name__], TRL)
    config = arguments.get("args")
    if getattr(config, "assistant_only_loss", False):
        raise Error("Leave out assistant_only_loss: the loader's labels and masks already say what is learned.")
    unused = [name for name in _DATA_ARGUMENTS if arguments.get(name) is not None]
    for field in dataclasses.fields(config) if config else ():
        if field.name in _DATA_SETTINGS and getattr(config, field.name) not in (field.default, None, False):
            unused.append(field.name)
    if unused:
        warn(
            f"TRL's {', '.join(unused)} will not act on a batchmill loader, whose policy and transform make the "
            "batches. Leave that out, and limit or pack the rows with the policy.",
            stacklevel=3,
        )
    return datasets.Dataset.from_dict({_STAND_IN_COLUMN: [0]})


class TrlHooks(_Trainer):  # type: ignore[misc]
    """Only TRL's trainers call these. Their own datasets pass through as ever."""

    def _prepare_dataset(self, dataset: Any, *args: Any, **options: Any) -> Any:
        return dataset if is_ours(dataset) else super()._prepare_dataset(dataset, *args, **options)

    def _precompute_ref_logps(self, dataset: Any, *args: Any, **options: Any) -> Any:
        return dataset if is_ours(dataset) else super()._precompute_ref_logps(dataset, *args, **options)

    def _reject_skip_prepare_without_labels(self, by_name: dict[str, Any], *args: Any, **options: Any) -> None:
        own = {name: dataset for name, dataset in by_name.items() if not is_ours(dataset)}
        super()._reject_skip_prepare_without_labels(own, *args, **options)

    def _compute_loss(self, model: Any, inputs: Any, *args: Any, **options: Any) -> Any:
        """DPO gathers a reward for each pair, in a way that hangs or aborts if ranks have unlike numbers of them."""
        base = trl_base(self)
        if base is None or base.__name__ != "DPOTrainer":
            return super()._compute_loss(model, inputs, *args, **options)
        from .prepared import gather_rows

        _check_pairs(inputs, needs_reference=self.args.precompute_ref_log_probs)
        self.accelerator.gather = gather_rows
        try:
            return super()._compute_loss(model, _without_filler_pairs(inputs), *args, **options)
        finally:
            del self.accelerator.gather


def _check_pairs(inputs: Any, needs_reference: bool) -> None:
    if "completion_mask" not in inputs:
        raise Error("DPOTrainer's batch has no completion_mask. Give the loader transform=bm.transforms.preference().")
    if needs_reference and not all(key in inputs for key in _REFERENCE_KEYS):
        raise Error(
            "precompute_ref_log_probs cannot add to a loader's data. Leave it out, or store those numbers as features "
            f"and pass them on with preference(keep={list(_REFERENCE_KEYS)})."
        )


def _without_filler_pairs(inputs: Any) -> Any:
    """Filler has no gradient, but would count in the mean. A batch of nothing else stays, to keep the ranks in step."""
    from .prepared import select_rows

    rows = len(inputs["attention_mask"])
    is_real = inputs["attention_mask"].any(1).view(2, -1).any(0)
    if is_real.all() or not is_real.any():
        return inputs
    by_pair = {key: inputs[key][is_real] for key in _REFERENCE_KEYS if key in inputs}
    return {**select_rows(inputs, rows, is_real.repeat(2)), **by_pair}
