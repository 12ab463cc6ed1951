"""One process of the example for Orbax. Its arguments: a folder, a port, a rank, the processes and the steps."""

import functools
import runpy
import sys
from pathlib import Path

import jax
import numpy as np
from jax._src.lib import _jax

import batchmill as bm

folder = Path(sys.argv[1])
port, rank, processes, steps = map(int, sys.argv[2:])

address = f"127.0.0.1:{port}"
# Otherwise the collectives listen at the address of the machine's name.
_jax.make_gloo_tcp_collectives = functools.partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
jax.distributed.initialize(
    address, processes, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
)

train = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "train_orbax.py"))["train"]
np.save(folder / f"table-{steps}-{rank}.npy", train(bm.read(folder / "data"), folder / "run", steps))
