"""Trains a table of next tokens with JAX, and saves it and the loader with Orbax. Run it again, and it goes on.

On several processes, each calls `jax.distributed.initialize()` and then `train`. Their number may change at a resume.
"""

import os
import sys

import jax
import numpy as np
import orbax.checkpoint as ocp

import batchmill as bm


@jax.jit
def learn(table, batch):
    def loss_of(table):
        log_probabilities = jax.nn.log_softmax(jax.nn.one_hot(batch["inputs"], 32) @ table)
        by_token = (log_probabilities * jax.nn.one_hot(batch["targets"], 32)).sum(-1)
        return -by_token.mean(where=batch["targets_segmentation"] > 0)

    return table - jax.grad(loss_of)(table)


def train(data, folder, steps):
    share = {"rank": jax.process_index(), "world_size": jax.process_count(), "batches_per_step": 6}
    loader = bm.Loader(data, bm.Pack(32, 2), remainder="pad", transform=bm.transforms.maxtext("input_ids"), **share)
    mesh = jax.sharding.Mesh(jax.devices(), "rows")
    by_rows = jax.NamedSharding(mesh, jax.P("rows"))
    table = jax.device_put(np.zeros((32, 32), np.float32), jax.NamedSharding(mesh, jax.P()))

    with ocp.CheckpointManager(os.path.abspath(folder)) as checkpoints:
        done = checkpoints.latest_step() or 0
        if done:
            wanted = ocp.args.Composite(model=ocp.args.StandardRestore({"table": table}), loader=ocp.args.JsonRestore())
            saved = checkpoints.restore(done, args=wanted)
            table = saved.model["table"]
            loader.load_state_dict(saved.loader)
        while done < steps:
            for step in loader.steps():
                rows = jax.tree.map(lambda *arrays: np.concatenate(arrays), *step.batches)
                table = learn(table, jax.make_array_from_process_local_data(by_rows, rows))
                done += 1
                if done == steps:
                    break
        items = {"model": ocp.args.StandardSave({"table": table}), "loader": ocp.args.JsonSave(loader.state_dict())}
        checkpoints.save(done, args=ocp.args.Composite(**items))
    return np.asarray(table)


if __name__ == "__main__":
    documents = bm.from_arrays({"input_ids": [np.arange(1, 3 + number % 20) for number in range(100)]})
    table = train(documents, "checkpoints", steps=int(sys.argv[1]) if len(sys.argv) > 1 else 10)
    print("After token 3 comes", table[3].argmax())
