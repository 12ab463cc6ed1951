"""The paths that only a GPU takes. Without one they are skipped."""

import copy

import numpy as np
import pytest

import batchmill as bm

pytestmark = pytest.mark.frameworks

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
