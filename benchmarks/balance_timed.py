"""What `balance=` does for a real model: its time on 64 ranks and on two processes, and its held-out loss.

It uses CUDA if there is a GPU. Without one, the models are smaller and the runs shorter.
"""

import itertools
import json
import statistics
import subprocess
import sys
import sysconfig
import time
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from small_model import Model
from torch import distributed

import batchmill as bm

import tokens
from harness import show

RANKS = 64
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WIDTH = 2048 if DEVICE == "cuda" else 128  # A narrower model would leave a GPU waiting for Python.
# A row's length in widths, the batches in a step for each rank, `balance`, and the steps that are timed.
CASES = [(8, 4, 1, 4), (8, 1, 16, 16), (32, 1, 16, 16)]
# How often a row of that length is timed. The least time counts, since a pause of the machine would pass for its cost.
REPEATS = {8: 2 if DEVICE == "cuda" else 3, 32: 1}


def loader_of(row_widths, **options):
    """On the workload long, with lengths scaled as the model's width is to 4,096."""
    data = bm.read(tokens.long(scale=WIDTH / 4096))
    layout = bm.transforms.hugging_face()
    return bm.torch.Loader(data, bm.Chunk(row_widths * WIDTH, 1), transform=layout, device=DEVICE, **options)


def with_random_ids(batch):
    """The workload's file is all zeros, and a GPU is faster on equal values."""
    ids = torch.randint_like(batch["input_ids"], 256)
    return batch | {"input_ids": ids, "labels": torch.where(batch["labels"] < 0, batch["labels"], ids)}


def seconds_to_learn(model, batch):
    """Forward and backward. On the CPU a rank is one thread, and its own time counts."""
    batch = with_random_ids(batch)
    wait = torch.cuda.synchronize if DEVICE == "cuda" else lambda: None
    clock = time.perf_counter if DEVICE == "cuda" else time.thread_time
    wait()
    began = clock()
    model(batch).backward()
    wait()
    return clock() - began


def run_ranks():
    """Each rank's batch is timed in turn. A round takes as long as its slowest.

    A batch is one row, and both runs have the same rows. So each is timed once, for both.
    """
    torch.set_num_threads(1)
    model = Model(WIDTH, layers=1).to(DEVICE, torch.bfloat16 if DEVICE == "cuda" else torch.float32)
    rows = []
    for row_widths, own_batches, balance, steps in CASES:
        seconds = {None: [], balance: []}
        timed = {}
        times_seen = Counter()
        for value, rank in itertools.product(seconds, range(RANKS)):
            ranks = {"rank": rank, "world_size": RANKS, "batches_per_step": own_batches * RANKS}
            with loader_of(row_widths, balance=value, **ranks) as loader:
                batches = list(itertools.islice(loader, steps * own_batches))
            if not timed:
                seconds_to_learn(model, batches[0])  # to warm up
            seconds[value].append([])
            for batch in batches:
                edges = tuple(batch["cu_seq_lens_q"].tolist())
                times_seen[value, edges] += 1
                row = (edges, times_seen[value, edges])
                if row not in timed:
                    timed[row] = min(seconds_to_learn(model, batch) for _ in range(REPEATS[row_widths]))
                seconds[value][-1].append(timed[row])
        before, after = (np.max(each, axis=0).sum() for each in seconds.values())
        left = after / np.mean(seconds[balance], axis=0).sum()
        figures = [f"{before:.3f} s", f"{after:.3f} s", f"{before / after:.2f}x", f"{left:.2f}"]
        rows.append([row_widths * WIDTH, own_batches * RANKS, balance, steps, *figures])
    name = torch.cuda.get_device_name() if DEVICE == "cuda" else "the CPU"
    header = ["row length", "batches in a step", "`balance`", "steps", "without", "with", "speed-up", "imbalance left"]
    show(f"{RANKS} ranks in turn on {name}: one layer of width {WIDTH:,}, with `Chunk`", header, rows)


def train_as_a_rank():
    """Under torchrun."""
    distributed.init_process_group("nccl" if DEVICE == "cuda" else "gloo")
    if DEVICE == "cuda":
        torch.cuda.set_device(distributed.get_rank())
    model = Model(WIDTH, layers=1).to(DEVICE, torch.bfloat16 if DEVICE == "cuda" else torch.float32)
    model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)

    def seconds(row_widths, balance, seed, steps):
        with loader_of(row_widths, balance=balance, seed=seed) as loader:
            began = time.perf_counter()
            for batch in itertools.islice(loader, steps):
                loss = model(with_random_ids(batch))
                loss.backward()
                optimizer.step()
                optimizer.zero_grad()
            loss.item()
            return time.perf_counter() - began

    seconds(32, None, 0, steps=2)  # to warm up
    rows = []
    for row_widths, balance, steps in [(8, 16, 64), (32, 32, 32)]:
        ratios = [
            seconds(row_widths, None, seed, steps) / seconds(row_widths, balance, seed, steps) for seed in range(3)
        ]
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        rows.append([DEVICE, row_widths * WIDTH, balance, f"{statistics.median(ratios):.2f}x", spread])
    if distributed.get_rank() == 0:
        print(json.dumps(rows), flush=True)
    distributed.destroy_process_group()


def run_two_processes():
    if torch.cuda.device_count() == 1:
        print("\nTwo processes are not timed: sharing the one GPU, each would use the other's idle time.")
        return
    tokens.long(scale=WIDTH / 4096)
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    printed = subprocess.run([*launch, __file__], stdout=subprocess.PIPE, text=True, check=True).stdout
    header = ["device", "row length", "`balance`", "median speed-up", "over three seeds"]
    show("Two processes under DistributedDataParallel, with `Chunk`", header, json.loads(printed.splitlines()[-1]))


def python_sources():
    """The standard library's top-level definitions as bytes. One in a hundred is held out."""
    paths = sorted(
        path for path in Path(sysconfig.get_path("stdlib")).rglob("*.py") if "site-packages" not in path.parts
    )
    texts = [text for path in paths for text in path.read_bytes().split(b"\n\n\n") if text]
    documents = [np.frombuffer(text, np.uint8) for text in texts]
    training = [document for number, document in enumerate(documents) if number % 100]
    return (bm.from_arrays({"input_ids": each}) for each in (training, documents[::100]))


def held_out_loss(training, held_out, balance, seed):
    """In nats a byte. A step has 4 rows, which reach the model as one batch."""
    width, length, steps = (256, 8192, 640) if DEVICE == "cuda" else (64, 1024, 256)
    torch.manual_seed(seed)
    model = Model(width, 2).to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, total_steps=steps, pct_start=0.1)
    options = {"transform": bm.transforms.hugging_face(), "device": DEVICE, "int_dtype": "int64"}
    precision = torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda")
    with bm.torch.Loader(
        training, bm.Chunk(length, 4), seed=seed, balance=balance, remainder="drop", **options
    ) as loader:
        for batch in itertools.islice(loader.epochs(None), steps):
            with precision:
                loss = model(batch) / (batch["labels"] >= 0).sum()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
    total = targets = 0
    with torch.no_grad(), precision:
        for batch in bm.torch.Loader(held_out, bm.Chunk(length, 4), shuffle=False, **options):
            total += model(batch).item()
            targets += int((batch["labels"] >= 0).sum())
    return total / targets


def run_loss():
    training, held_out = python_sources()
    rows = []
    for balance in (None, 16):
        losses = [held_out_loss(training, held_out, balance, seed) for seed in range(3)]
        rows.append([str(balance), *(f"{loss:.4f}" for loss in (*losses, statistics.mean(losses)))])
    size = training.lengths("input_ids").sum() / 1e6
    show(f"Held-out loss, from {size:.0f} MB on {DEVICE}", ["`balance`", "seed 0", "seed 1", "seed 2", "mean"], rows)


def run():
    run_ranks()
    run_loss()
    run_two_processes()


if __name__ == "__main__":
    train_as_a_rank()
