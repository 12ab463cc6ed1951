"""Trains a tiny GPT from a blend with Megatron-Core 0.21, alone or under torchrun. It takes Megatron's flags."""

import sys

import numpy as np
import torch

import batchmill as bm

if not torch.cuda.is_available():
    import on_cpu.for_megatron  # noqa: F401

from megatron.core.enums import ModelType
from megatron.training import pretrain
from megatron.training.argument_utils import gpt_config_from_args, pretrain_cfg_container_from_args
from megatron.training.arguments import parse_and_validate_args
from megatron.training.global_vars import set_run_config

FLAGS = """
    --dataloader-type external --seq-length 16 --micro-batch-size 2 --train-iters 8
    --eod-mask-loss --reset-position-ids --reset-attention-mask --calculate-per-token-loss
    --eval-interval 4 --eval-iters 1 --eval-global-batch-size 4 --no-one-logger
    --num-layers 1 --hidden-size 16 --num-attention-heads 2 --max-position-embeddings 16
    --hidden-dropout 0 --attention-dropout 0 --lr 0.01 --tokenizer-type NullTokenizer --vocab-size 100
    --transformer-impl local --use-cpu-initialization --ckpt-format torch --no-persist-layer-norm
    --no-masked-softmax-fusion --no-bias-gelu-fusion --no-bias-dropout-fusion --no-gradient-accumulation-fusion
"""


def tiny_gpt(flags):
    sys.argv[1:] = [*FLAGS.split(), *flags]
    args = parse_and_validate_args()
    config = pretrain_cfg_container_from_args(args, gpt_config_from_args(args))
    set_run_config(config)
    return config


def forward_step(batches, model):
    batch = {name: tensor.cuda(non_blocking=True) for name, tensor in next(batches).items()}

    def loss_of(losses):
        loss = (losses * batch["loss_mask"]).sum()
        count = batch["loss_mask"].sum().int()
        return loss, count, {"lm loss": torch.stack([loss.detach(), count])}

    return model(batch["tokens"], batch["position_ids"], batch["attention_mask"], labels=batch["labels"]), loss_of


def documents(count, longest):
    return bm.from_arrays({"input_ids": [np.arange(1, 3 + number % longest) for number in range(count)]})


if __name__ == "__main__":
    run = bm.blend({"web": documents(300, 40), "code": documents(200, 9)}, weights={"web": 3, "code": 1}, tokens=2000)
    provider = bm.megatron.provider(run, validation=documents(20, 12), balance=4)
    pretrain(tiny_gpt(sys.argv[1:]), provider, ModelType.encoder_or_decoder, forward_step)
