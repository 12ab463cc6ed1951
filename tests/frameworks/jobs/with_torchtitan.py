"""The example for torchtitan, watched. Its arguments are a folder, a name, and the step to resume from."""

import os
import sys
from collections import defaultdict
from unittest.mock import Mock

import train_torchtitan

import batchmill as bm

from support import pretraining

folder, name, resume_step = sys.argv[1:]
config = train_torchtitan.tiny_llama()
config.dump_folder = folder
config.checkpointer.load_step = int(resume_step)
config.checkpointer.load_only = name == "resumed"
config.debug.seed = 0
config.debug.distinct_seed_mesh_axes = []
config.metrics.log_freq = 1
config.dataloader.max_num_documents = 4  # as in torchtitan's recipes, whose own loader pads to keep to it
bm.torchtitan.configure(config, pretraining.blend(), validation=pretraining.held_out(), **pretraining.OPTIONS)
config.training.steps = 50
config.validator.steps = 8 // int(os.environ["WORLD_SIZE"])
trainer = config.build()
inputs = defaultdict(list)


def watch(model, arguments):
    if model.training:
        inputs[trainer.engine.num_completed_steps].append(arguments[0].tolist())


trainer.engine.model_parts[0].register_forward_pre_hook(watch)
log = trainer.metrics_processor.log = Mock()
log_validation = trainer.metrics_processor.log_validation = Mock()
trainer.train()
trainer.close()
losses = [call.args[1] for call in log.call_args_list]
validation = [call.kwargs["loss"] for call in log_validation.call_args_list]
pretraining.report(folder, name, inputs=inputs, losses=losses, validation=validation)
