"""The example for Megatron, watched. Its arguments are a folder, a name, and further flags."""

import sys
from collections import defaultdict

import train_megatron

# isort: split
from megatron.training import checkpointing, get_args, get_train_state

import batchmill as bm

from support import pretraining

folder, name, *flags = sys.argv[1:]
inputs = defaultdict(list)
losses = defaultdict(float)
validated = defaultdict(list)


def forward_step(batches, model):
    iteration = get_train_state().iteration
    batch = next(batches)
    token_losses, loss_of = train_megatron.forward_step(iter([batch]), model)
    if model.training:
        inputs[iteration].append(batch["tokens"].ravel().tolist())
        losses[iteration] += loss_of(token_losses)[0].item()
        # Megatron saves like this when it doubts a result: with the step's batches taken, but not learned.
        checkpointing.maybe_save_dataloader_state(batches, iteration, f"{get_args().save}-doubted")
    else:
        validated[iteration].append(batch["tokens"].ravel().tolist())
    return token_losses, loss_of


schedule = ["--step-batch-size-schedule", "0:4 256:8", "--train-iters", "50"]
config = train_megatron.tiny_gpt([*schedule, "--save", f"{folder}/{name}", "--save-interval", "5", *flags])
provider = bm.megatron.provider(pretraining.blend(), validation=pretraining.held_out(), **pretraining.OPTIONS)
model_type = train_megatron.ModelType.encoder_or_decoder
train_megatron.pretrain(config, provider, model_type, forward_step, suppress_microbatch_rampup_handling=True)
pretraining.report(folder, name, inputs=inputs, losses=losses, validated=validated)
