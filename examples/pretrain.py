"""Pretrain a small model on a blend of Megatron and Hugging Face data, stop, and resume with new weights.

    python examples/pretrain.py FOLDER

The batch doubles early in the run, and the rows get longer near its end.
It needs PyTorch, Transformers and `datasets`. The data is made up: "web" counts upwards and "code" downwards.
"""

import sys
from pathlib import Path

import datasets
import numpy as np
import torch
import transformers

import batchmill as bm
import batchmill.torch

VOCABULARY = 64
TOKENS = 80_000
POLICIES = [(0, bm.Chunk(65, rows=4, overlap=1)), (60_000, bm.Chunk(129, rows=2, overlap=1))]
BATCHES_PER_STEP = [(0, 1), (10_000, 2)]


def write_data(folder):
    rng = np.random.default_rng(0)
    web = [(rng.integers(VOCABULARY) + np.arange(length)) % VOCABULARY for length in rng.integers(50, 500, 200)]
    bm.write(folder / "web", ({"input_ids": document} for document in web), format="megatron")
    code = [(rng.integers(VOCABULARY) - np.arange(length)) % VOCABULARY for length in rng.integers(5, 40, 1000)]
    datasets.Dataset.from_dict({"input_ids": code}).save_to_disk(folder / "code")


def train(folder, stages, stop_at=None):
    """Go on from the checkpoint if there is one, and leave one."""
    sources = {"web": bm.read(folder / "web"), "code": bm.read(folder / "code")}
    loader = batchmill.torch.Loader(
        bm.blend(sources, weights=stages, tokens=TOKENS, pool=20_000),
        POLICIES,
        batches_per_step=BATCHES_PER_STEP,
        transform=bm.transforms.hugging_face(),
    )
    torch.manual_seed(0)
    sizes = {"hidden_size": 48, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=VOCABULARY, **sizes))
    optimizer = torch.optim.AdamW(model.parameters(), 5e-3)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    checkpoint = folder / "checkpoint.pt"
    if checkpoint.exists():
        for name, state in torch.load(checkpoint).items():
            parts[name].load_state_dict(state)
    print(loader.summary(), end="\n\n")

    for step in loader.steps():
        total = 0.0
        for batch in step.batches:
            loss = model(**batch, num_items_in_batch=step.targets).loss
            loss.backward()
            total += loss.item()
        optimizer.step()
        optimizer.zero_grad()
        if step.number % 25 == 0:
            rows, length = step.batches[0]["input_ids"].shape
            print(f"step {step.number}: loss {total:.2f} on {len(step.batches)} x {rows} x {length} tokens")
        if step.number + 1 == stop_at:
            break
    torch.save({name: part.state_dict() for name, part in parts.items()}, checkpoint)
    print({name: loader.stats()[f"tokens/{name}"] for name in sources}, end="\n\n")


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True)
    write_data(folder)
    train(folder, [(0, {"web": 8, "code": 2}), (60_000, {"web": 5, "code": 5})], stop_at=60)
    train(folder, [(0, {"web": 5, "code": 5}), (60_000, {"web": 1, "code": 9})])
