"""Trains a tiny Llama from a blend with torchtitan 0.4, alone or under torchrun. Run it again, and it resumes."""

import numpy as np
import torch

import batchmill as bm

if not torch.cuda.is_available():
    import on_cpu.for_torchtitan  # noqa: F401

from torchtitan.components.checkpointer import CheckpointManager
from torchtitan.components.loss import CrossEntropyLoss
from torchtitan.components.optim import AdamW, LRSchedulersContainer, Optim, OptimizersContainer
from torchtitan.components.validator import Validator
from torchtitan.config import Configurable, TrainingConfig
from torchtitan.config.parallelism import ParallelismConfig
from torchtitan.models.llama3 import build_model_config
from torchtitan.trainer import Trainer


class NoTokenizer(Configurable.Config):
    """The data is tokens already."""

    def build(self, **others):
        return None


def tiny_llama():
    parallelism = ParallelismConfig()
    model = build_model_config("debugmodel", seq_len=16, parallelism=parallelism)
    model.layers = model.layers[:1]
    model.local_compile_regions = []
    return Trainer.Config(
        model=model,
        parallelism=parallelism,
        tokenizer=NoTokenizer(),
        loss=CrossEntropyLoss.Config(global_vocab_size=model.vocab_size),
        optim=Optim.Config(
            optimizer=OptimizersContainer.Config(optimizers=[AdamW.Config(pattern=".*", lr=1e-3)]),
            lr_scheduler=LRSchedulersContainer.Config(warmup_steps=1),
        ),
        training=TrainingConfig(
            num_tokens_per_microbatch_per_dp_rank=32,
            num_tokens_per_train_step=128,
            max_context_length=16,
            steps=8,
            disable_cuda_graphs=True,
        ),
        activation_remat=None,
        checkpointer=CheckpointManager.Config(interval=4, last_save_model_only=False),
        validator=Validator.Config(freq=5, steps=2),
    )


def documents(count, longest):
    return bm.from_arrays({"input_ids": [np.arange(1, 3 + number % longest) for number in range(count)]})


if __name__ == "__main__":
    run = bm.blend({"web": documents(300, 40), "code": documents(200, 9)}, weights={"web": 3, "code": 1}, tokens=2000)
    trainer = bm.torchtitan.configure(tiny_llama(), run, validation=documents(20, 12), balance=4).build()
    trainer.train()
    trainer.close()
    print(f"Trained for {trainer.engine.num_completed_steps} steps.")
