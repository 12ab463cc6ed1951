"""Stand-ins that let trainers run on the CPU which are written for GPUs. None of them touches a loader."""

import os
import socket

import torch


def start_group():
    """Gloo in place of NCCL, on loopback. Without torchrun there is one process."""
    os.environ.setdefault("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))
    if "RANK" in os.environ:
        torch.distributed.init_process_group("gloo")
    else:
        os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")
        torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
