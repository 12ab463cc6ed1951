"""Oracles and helpers that share no code with batchmill."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests" / "data"
REFERENCE = DATA / "reference"


def reference(name):
    return json.loads((REFERENCE / f"{name}.json").read_text())


def plain(value):
    """Arrays, and containers of them, as Python values that compare with ==."""
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, (np.ndarray, np.generic)):
        return value.tolist()
    return value if isinstance(value, (str, bytes, int, float, type(None))) else [plain(item) for item in value]


def python(*arguments, env=None, check=True, **options):
    """Run Python in a new process."""
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | (env or {}), timeout=900, **options
    )
    assert not (check and result.returncode), result.stdout[-3000:] + result.stderr[-3000:]
    return result


def torchrun(processes, script, *arguments, **options):
    """Run a script in several processes, whose group meets on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = f"-m torch.distributed.run --nproc-per-node {processes} --master-addr 127.0.0.1 --master-port {port}"
    command = [*launcher.split(), Path(__file__).with_name("rank.py"), script, *arguments]
    return python(*command, env={"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}, **options)
