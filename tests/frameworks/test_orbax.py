"""The example for JAX with Orbax, on real processes."""

import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import batchmill as bm

from support import python

pytestmark = pytest.mark.frameworks

JOB = Path(__file__).parent / "jobs" / "with_orbax.py"


def train(folder, processes, steps):
    """The weights that each process ends with."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def run(rank):
        python(JOB, folder, port, rank, processes, steps, env={"JAX_PLATFORMS": "cpu"})
        return np.load(folder / f"table-{steps}-{rank}.npy")

    with ThreadPoolExecutor(processes) as threads:
        return list(threads.map(run, range(processes)))


def unbroken_weights(data, steps):
    """The same model's, by NumPy: a table of the next token's logits."""
    loader = bm.Loader(data, bm.Pack(32, 2), remainder="pad", batches_per_step=6, extras=["index"])
    table = np.zeros((32, 32))
    for step in [step for _ in range(2) for step in loader.steps()][:steps]:
        counts = np.zeros((32, 32))
        for index in np.concatenate([batch["index"][batch["index"] >= 0] for batch in step.batches]):
            ids = data[int(index)]["input_ids"]
            np.add.at(counts, (ids[:-1], ids[1:]), 1)
        probabilities = np.exp(table) / np.exp(table).sum(1, keepdims=True)
        table -= (probabilities * counts.sum(1, keepdims=True) - counts) / counts.sum()
    assert len(loader) == 4 * 6  # so that the stop is in the middle of an epoch, and the rest goes into the next
    return table


def test_a_run_saved_on_two_processes_goes_on_with_the_same_steps_on_three(tmp_path):
    rng = np.random.default_rng(0)
    bm.write(tmp_path / "data", [{"input_ids": rng.integers(1, 32, 2 + i % 20)} for i in range(120)])
    train(tmp_path, processes=2, steps=2)
    expected = unbroken_weights(bm.read(tmp_path / "data"), steps=6)
    for table in train(tmp_path, processes=3, steps=6):
        np.testing.assert_allclose(table, expected, atol=1e-6)
