"""Train a tiny JAX model on batches of a few static shapes, so that XLA compiles once for each."""

import sys

import jax
import jax.numpy as jnp

import batchmill as bm

data_dir = sys.argv[1] if len(sys.argv) > 1 else "data/shift"
problem = bm.problems.get("algorithmic_shift_decimal40", train_size=10_000, dev_size=100)
problem.generate(data_dir)
loader = bm.Loader(
    problem.dataset(data_dir, "train"),
    bm.Buckets(max_tokens=2048, shapes=4),
    extras=["valid"],
    rank=jax.process_index(),
    world_size=jax.process_count(),
)
compiled = []


def loss_of(table, batch):
    log_probabilities = jax.nn.log_softmax(table[batch["inputs"]])
    chosen = jnp.take_along_axis(log_probabilities, batch["targets"][..., None], -1)[..., 0]
    return -chosen.mean(where=batch["targets_valid"])


@jax.jit
def step(table, batch):
    compiled.append(batch["inputs"].shape)  # This line runs only while JAX traces.
    loss, gradient = jax.value_and_grad(loss_of)(table, batch)
    return table - 10 * gradient, loss


table = jnp.zeros((problem.vocab_size, problem.vocab_size))
for batch in loader.epochs(2):
    table, loss = step(table, batch)
print("listed:", sorted(shapes["inputs"] for shapes in loader.shapes))
print("compiled:", sorted(compiled))
print(f"loss: {loss:.4f}")
