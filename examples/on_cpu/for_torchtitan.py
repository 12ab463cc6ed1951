"""Import this before torchtitan 0.4, which is written for GPUs and PyTorch 2.15."""

import sys
from types import SimpleNamespace
from unittest.mock import MagicMock, Mock

import torch
import torch.distributed.pipelining

from . import start_group


def fill_in_pytorch():
    """torchtitan imports the first two for pipelines, and calls the last to shorten its timeouts."""
    torch.distributed.pipelining.analyze_pipeline_activation_liveness = None
    torch.distributed.pipelining.PipelineStageInfo = None
    torch.distributed.set_timeout = Mock()


def leave_out_unused_packages():
    """They serve chat templates and TensorBoard."""
    for name in ("renderers", "renderers.configs", "torch.utils.tensorboard"):
        sys.modules[name] = MagicMock()


def use_cpu():
    from torchtitan.tools import utils

    utils.device_type = "cpu"
    utils.device_module = Mock(
        device_count=lambda: 1,
        current_device=lambda: 0,
        get_device_name=lambda device: "CPU",
        get_device_properties=lambda device: SimpleNamespace(total_memory=1 << 30),
        memory_stats=lambda device: {},
    )


def attend(self, q_THK, k_THK, v_THV, *, attention_metadata, scale=None, **others):
    """PyTorch's plain attention, within the document boundaries that torchtitan worked out."""
    documents = torch.bucketize(torch.arange(len(q_THK)), attention_metadata.cu_seq_q, right=True)
    mask = (documents[:, None] == documents).tril()
    by_head = [each.transpose(0, 1) for each in (q_THK, k_THK, v_THV)]
    return torch.nn.functional.scaled_dot_product_attention(*by_head, mask, scale=scale).transpose(0, 1)


def replace_gpu_parts():
    """In place of FSDP, every rank has the whole model, and the gradients are summed."""
    from torchtitan.models.common.attention.attention import VarlenInnerAttention
    from torchtitan.models.common.decoder import Decoder
    from torchtitan.training_engine import TrainingEngine

    optim_step = TrainingEngine.optim_step

    def sum_gradients_and_step(engine):
        for parameter in engine.model_parts[0].parameters():
            torch.distributed.all_reduce(parameter.grad)
        return optim_step(engine)

    VarlenInnerAttention.forward = attend
    Decoder._apply_fsdp = Mock()
    TrainingEngine.optim_step = sum_gradients_and_step


start_group()
fill_in_pytorch()
leave_out_unused_packages()
use_cpu()
replace_gpu_parts()
