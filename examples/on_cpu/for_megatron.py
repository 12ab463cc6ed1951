"""Import this before Megatron-Core 0.21, which is written for GPUs and Python 3.12."""

import os
import sys
import typing
from contextlib import nullcontext
from functools import partial
from unittest.mock import MagicMock, Mock

import torch
import torch._dynamo  # It looks for Triton, and must not find the stand-in.
import typing_extensions

from . import start_group


def import_megatron():
    """It imports Triton for kernels that are not used here, and one name that Python 3.11 lacks."""
    for name in ("triton", "triton.language"):
        sys.modules[name] = MagicMock(__version__="3.0", __spec__=None)
    typing.override = typing_extensions.override
    import megatron.training  # noqa: F401


class CudaIsCpu(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        options = dict(options or {})
        if str(options.get("device")).startswith("cuda"):
            options["device"] = "cpu"
        return function(*arguments, **options)


def use_cpu():
    CudaIsCpu().__enter__()
    torch.Tensor.cuda = lambda tensor, *arguments, **options: tensor
    torch.nn.Module.cuda = lambda module, *arguments: module
    torch.cuda.current_device = lambda: "cpu"
    torch.cuda.device_count = lambda: 1
    torch.cuda.get_rng_state = lambda *arguments: torch.get_rng_state()
    for name in ("set_rng_state", "synchronize", "Stream", "stream", "current_stream", "default_stream", "Event"):
        setattr(torch.cuda, name, MagicMock())


def leave_out_gpu_work():
    """Checking for a GPU, compiling and warming up kernels, and its memory reports and random numbers."""
    from megatron.core.tensor_parallel import random
    from megatron.training import initialize, training

    training.initialize_megatron = partial(
        initialize.initialize_megatron, allow_no_cuda=True, skip_dependency_compilation=True
    )
    for name in ("set_jit_fusion_options", "warmup_training_kernels", "report_memory"):
        setattr(training, name, Mock())
    random._set_cuda_rng_state = Mock()
    random.CudaRNGStatesTracker.fork = lambda *arguments: nullcontext()


os.environ["TORCHDYNAMO_DISABLE"] = "1"
start_group()
import_megatron()
use_cpu()
leave_out_gpu_work()
