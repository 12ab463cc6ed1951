"""Which ranks share a batch, as the framework that runs them has it.

Under tensor, context or pipeline parallelism, several ranks are peers that work on one batch. The data is then divided
among the groups of peers. Lightning's and Transformers' trainers tell a loader nothing of themselves, so they are found
among its callers. That way a loader is right with or without an adapter, in training and in evaluation.
"""

from __future__ import annotations

import sys
import traceback
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from .._errors import require, warn
from .._loading import seam

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "torch")

_LIGHTNING_TRAINERS = ("lightning.pytorch.trainer.trainer", "pytorch_lightning.trainer.trainer")
_TRANSFORMERS_LOOPS = ("_inner_training_loop", "evaluation_loop", "evaluate", "predict")


class Group(NamedTuple):
    rank: int
    size: int


@dataclass(frozen=True)
class Parallelism:
    """Among how many ranks Accelerate or Transformers has split a model, in each way.

    Ranks count through the tensor's parts first, then the context's, then the data's, and last the pipeline's stages.
    DeepSpeed's `sequence` peers each load a batch of their own, and then work through all of those together.
    """

    tensor: int = 1
    context: int = 1
    sequence: int = 1
    pipeline: int = 1

    @staticmethod
    def of_accelerate(state: Any) -> Parallelism:
        """From an `AcceleratorState`."""
        config = getattr(state, "parallelism_config", None)
        tensor = getattr(config, "tp_size", 1)
        if state.deepspeed_plugin is not None:
            tensor *= state.deepspeed_plugin.get_value("tensor_parallel.autotp_size") or 1
        return Parallelism(tensor, getattr(config, "cp_size", 1), getattr(config, "sp_size", 1))

    @staticmethod
    def of_trainer(trainer: Any) -> Parallelism:
        """From a Hugging Face Trainer, whose model may have been split as it was loaded."""
        others = Parallelism.of_accelerate(trainer.accelerator.state)
        mesh = getattr(trainer.model, "_device_mesh", None)
        pipeline = 1
        if mesh is not None and "pp" in (mesh.mesh_dim_names or ()):
            pipeline = mesh["pp"].size()
        tensor = getattr(trainer.model, "_tp_size", None) or others.tensor
        return Parallelism(tensor, others.context, others.sequence, pipeline)

    @property
    def peers(self) -> int:
        """How many ranks load each batch."""
        return self.tensor * self.context * self.pipeline

    def data_group(self, world: Group) -> Group:
        size = world.size // self.peers
        return Group(world.rank // (self.tensor * self.context) % size, size)

    def has_a_peer_s_results(self, world: Group) -> bool:
        """Whether another rank reports what this one would. Context peers each have their own part of a row."""
        stage = world.rank // (world.size // self.pipeline)
        return world.rank % self.tensor != 0 or stage != self.pipeline - 1


def world_group() -> Group | None:
    """All the processes, once they have met."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return Group(torch.distributed.get_rank(), torch.distributed.get_world_size())
    return None


def group_of_calling_trainer(world: Group) -> Group | None:
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        module = frame.f_globals.get("__name__")
        if module in _LIGHTNING_TRAINERS and frame.f_code.co_name == "_run":
            sampling = frame.f_locals["self"].distributed_sampler_kwargs
            if sampling:
                return Group(sampling["rank"], sampling["num_replicas"])
        if module == "transformers.trainer" and frame.f_code.co_name in _TRANSFORMERS_LOOPS:
            return Parallelism.of_trainer(frame.f_locals["self"]).data_group(world)
    return None


def group_of_process(world: Group) -> Group:
    """Megatron and Accelerate keep their groups in one place for the whole process."""
    megatron = sys.modules.get("megatron.core.parallel_state")
    if megatron is not None and megatron.model_parallel_is_initialized():
        return Group(megatron.get_data_parallel_rank(), megatron.get_data_parallel_world_size())
    accelerate = sys.modules.get("accelerate.state")
    if accelerate is not None and accelerate.is_initialized():
        return Parallelism.of_accelerate(accelerate.AcceleratorState()).data_group(world)
    return world


def adopt(loader: seam.FrameworkLoader, accumulation: int, parallelism: Parallelism) -> None:
    """Make a step of the loader one step of an optimizer that runs so many forward passes."""
    batches, left_over = divmod(accumulation, parallelism.sequence)
    if left_over:
        batches = accumulation
        warn(
            f"DeepSpeed fetches {parallelism.sequence} batches at once for sequence parallelism, so a checkpoint "
            "may count some that were not learned. Make gradient_accumulation_steps a multiple of sp_size."
        )
    seam.adopt(loader, batches)
