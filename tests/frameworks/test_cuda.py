"""The paths that only a GPU takes. Without one they are skipped; scripts/check_cuda runs them on one."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest

import batchmill as bm

from support import python, torchrun

pytestmark = pytest.mark.frameworks

JOBS = Path(__file__).parent / "jobs"
LENGTHS = np.random.default_rng(0).lognormal(4, 1, 4000).clip(1, 2000).astype(int)
DATA = bm.from_arrays({"input_ids": [number * 2000 + np.arange(length) for number, length in enumerate(LENGTHS)]})
POLICY = bm.Pack(2048, 2)


@pytest.fixture
def torch():
    import torch

    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return torch


@pytest.mark.parametrize("threads", [0, 3])
def test_pinned_batches_are_the_plain_ones(torch, threads):
    loader = bm.torch.Loader(DATA, POLICY, pin_memory=True, threads=threads)
    for batch, plain in zip(loader, bm.Loader(DATA, POLICY), strict=True):
        assert all(tensor.is_pinned() for tensor in batch.values())
        assert np.array_equal(batch["input_ids"], plain["input_ids"])


@pytest.mark.parametrize("on_side_stream", [False, True])
def test_a_batch_is_not_overwritten_while_the_gpu_is_behind(torch, on_side_stream):
    """The loop drops each batch long before the GPU reads it, and the threads copy later ones meanwhile."""
    loader = bm.torch.Loader(DATA, POLICY, device="cuda", threads=3, prefetch=1 << 18)
    copies = []
    with torch.cuda.stream(torch.cuda.Stream() if on_side_stream else None):
        for batch in loader:
            torch.cuda._sleep(20_000_000)
            copies.append(batch["input_ids"].clone())
    torch.cuda.synchronize()
    for seen, plain in zip(copies, bm.Loader(DATA, POLICY), strict=True):
        assert seen.is_cuda
        assert np.array_equal(seen.cpu(), plain["input_ids"])


def test_later_epochs_take_no_more_of_the_gpus_memory(torch):
    """The allocator keeps memory apart by stream, so a new stream for each epoch would take more each time."""
    torch.cuda.empty_cache()
    loader = bm.torch.Loader(DATA[:200], POLICY, device="cuda", threads=0)
    reserved = []
    for _ in range(8):
        for _ in loader:
            torch.cuda.synchronize()
        reserved.append(torch.cuda.memory_reserved())
    assert reserved[0] == reserved[-1] > 0


FORK = """
import multiprocessing, torch, batchmill as bm

loader = bm.torch.Loader(bm.from_arrays({"x": [1, 2, 3]}), bm.Fixed(3), device="cuda", shuffle=False)
child = multiprocessing.get_context("fork").Process(target=lambda: print(next(iter(loader))["x"], flush=True))
child.start()
child.join()
"""


def test_a_loader_that_was_made_before_a_fork_copies_to_the_gpu_after_it(torch):
    result = python("-c", FORK)
    assert result.stdout == "tensor([1, 2, 3], device='cuda:0')\n", result.stderr


def test_a_copy_of_a_running_loader_goes_on_with_the_next_batch(torch):
    loader = bm.torch.Loader(DATA, POLICY, device="cuda:0")
    batches = iter(loader)
    next(batches)
    other = bm.torch.Loader(DATA, POLICY, device="cuda:0")
    other.load_state_dict(copy.deepcopy(loader).state_dict())
    assert torch.equal(next(iter(other))["input_ids"], next(batches)["input_ids"])
    loader.close()


@pytest.mark.parametrize("policy", [POLICY, bm.Chunk(1000, 3)])
def test_flash_attention_keeps_to_each_document(torch, policy):
    from torch.nn.attention.varlen import varlen_attn

    loader = bm.torch.Loader(DATA[:200], policy, device="cuda", transform=bm.transforms.hugging_face(), balance=2)
    for batch in loader:
        ids = batch["input_ids"].flatten()
        query, key, value = torch.randn(3, len(ids), 2, 64, device="cuda", dtype=torch.float16)
        edges = batch["cu_seq_lens_q"], batch["cu_seq_lens_k"], batch["max_length_q"], batch["max_length_k"]
        found = varlen_attn(query, key, value, *edges, window_size=(-1, 0))

        place = torch.arange(len(ids), device="cuda")
        row = place // policy.length
        allowed = (ids // 2000 == ids[:, None] // 2000) & (row == row[:, None]) & (place <= place[:, None])
        heads = (part.float().transpose(0, 1) for part in (query, key, value))
        expected = torch.nn.functional.scaled_dot_product_attention(*heads, attn_mask=allowed).transpose(0, 1)
        is_real = ids >= 2000  # Padding looks like the first document.
        torch.testing.assert_close(found[is_real].float(), expected[is_real], atol=1e-2, rtol=0)


@pytest.mark.parametrize("job", ["with_trainer.py", "with_lightning.py", "with_accelerate.py"])
def test_a_trainer_resumes_and_evaluates_on_the_gpu(torch, tmp_path, monkeypatch, job):
    """The first run has two GPUs if there are that many, and the resumed one has one."""
    monkeypatch.setenv("LOADER_OPTIONS", json.dumps({"device": "cuda"}))
    documents = bm.from_arrays({"input_ids": [np.full(3 + i % 11, i) for i in range(150)]})
    loader = bm.Loader(documents, bm.Pack(16, 2), batches_per_step=6, extras=["index"])
    steps = [step for _ in range(2) for step in loader.steps()]
    expected = [
        (number, example)
        for number, step in enumerate(steps)
        for batch in step.batches
        for example in batch["index"].flat
        if example >= 0
    ]

    for name, processes, first_step in [("first", min(2, torch.cuda.device_count()), 0), ("resumed", 1, 4)]:
        torchrun(processes, JOBS / job, tmp_path, name, 6 // processes)
        reports = [json.loads((tmp_path / f"{name}-{rank}.json").read_text()) for rank in range(processes)]
        batches = [batch for report in reports for batch in report["seen"]]
        seen = [(number, example) for number, examples in batches for example in examples if example >= 0]
        assert sorted(seen) == sorted(pair for pair in expected if pair[0] >= first_step)
        assert {tuple(sorted(each)) for each in reports[0]["evaluated"]} == {tuple(range(17))}
