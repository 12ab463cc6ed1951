"""The loader that torchtitan builds from its config, for training or for one validation."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from .._kernels.codes import IGNORED_LABEL
from .._loading import seam
from .hooks import TORCHTITAN, check_hooks, module_with
from .stepping import CountedSteps, Position, warn_of_early_end

_types = module_with("torchtitan.components.data.types", ["TokenizedTrainingMicrobatch"], TORCHTITAN)
_loaders = module_with("torchtitan.components.data.loader", ["BaseDataLoader"], TORCHTITAN)
_counting = module_with("torchtitan.models.deepseek_v3.mtp", ["get_mtp_token_counts"], TORCHTITAN)

_FIELDS = ("input", "labels", "positions", "padding_mask", "loss_token_counts", "routing_token_counts")
check_hooks(_types.TokenizedTrainingMicrobatch, _FIELDS, TORCHTITAN)  # Its fields are slots.

if TYPE_CHECKING:
    _BaseDataLoader = Any

    @dataclass(kw_only=True)
    class _BaseConfig:
        max_num_documents: int | None
        num_mtp_layers: int

else:
    _BaseDataLoader = _loaders.BaseDataLoader
    _BaseConfig = _BaseDataLoader.Config


class TitanLoader(_BaseDataLoader):  # type: ignore[misc]
    @dataclass(kw_only=True, slots=True)
    class Config(_BaseConfig):
        make_loader: Callable[..., Any]
        # torchtitan tells a loader nothing of its steps. This is a function, since it walks through nested configs.
        trainer_config: Callable[[], Any]
        is_training: bool
        balance: int | None = None
        repeat: bool = True  # The validator sets it.

    def __init__(
        self,
        config: Any,
        *,
        dp_world_size: int,
        dp_rank: int,
        max_context_length: int,
        num_tokens_per_microbatch: int,
        **others: Any,
    ) -> None:
        self.max_num_documents = config.max_num_documents
        self._config = config
        trainer = config.trainer_config()
        self._training = trainer.training
        make_loader = partial(
            config.make_loader,
            tokens=num_tokens_per_microbatch,
            context_length=max_context_length,
            most_documents=config.max_num_documents,
            rank=dp_rank,
            world_size=dp_world_size,
        )
        batches_per_step = dp_world_size
        if trainer.parallelism.pipeline_parallel_degree > 1:
            batches_per_step *= trainer.parallelism.num_pp_microbatches
        if config.is_training and trainer.training.num_tokens_per_train_step > 0:
            batches_per_step = trainer.training.num_tokens_per_train_step // num_tokens_per_microbatch
        self._steps = CountedSteps(make_loader, dp_world_size, batches_per_step, config.balance, config.repeat)

    def __iter__(self) -> Iterator[Any]:
        """The trainer has loaded its checkpoint by now."""
        steps = self._steps
        last_count = None
        if self._config.is_training and steps.is_blend:
            last_count = steps.count + steps.kept_among(seam.steps_ahead(steps.loader))
            if last_count < self._training.steps:
                warn_of_early_end(last_count, "training.steps", self._training.steps)
        for batch in steps:
            if steps.count == last_count:  # If the data merely ran out, the trainer would not save its last step.
                self._training.steps = min(self._training.steps, steps.count)
            yield self._microbatch(batch)

    def _microbatch(self, batch: dict[str, Any]) -> Any:
        depth = self._config.num_mtp_layers
        loss_counts, routing_counts = _counting.get_mtp_token_counts(
            target_mask=batch["labels"] != IGNORED_LABEL,
            positions=batch["positions"],
            padding_mask=batch["padding_mask"],
            num_mtp_layers=depth,
        )
        return _types.TokenizedTrainingMicrobatch(
            **batch, loss_token_counts=loss_counts if depth else loss_counts[0], routing_token_counts=routing_counts
        )

    def state_dict(self) -> dict[str, Any]:
        position = self._steps.position()
        return {"loader": position.state, "steps": position.steps}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        steps = self._steps
        steps.go_to(Position(state_dict["steps"], state_dict["loader"]), steps.batches_per_step, steps.balance)

    def close(self) -> None:
        self._steps.close()
