"""Token files beyond `headline`: the other policies, Megatron-Core, `datasets`, and a blend of a thousand sources."""

from types import SimpleNamespace

import numpy as np

import tokens
from harness import DATA, in_turns, isolated, seconds, show, steady_rate
from tokens import LENGTH, ROWS


def rate(counts):
    return {"rate": steady_rate(counts)}


def batchmill(path, policy):
    import batchmill as bm

    policies = {
        "pack": bm.Pack(LENGTH, ROWS, too_long="split"),
        "buckets": bm.Buckets(LENGTH * ROWS, max_length=LENGTH, too_long="truncate"),
    }
    loader = bm.Loader(bm.read(path), policies[policy], int_dtype="int64")
    with_padding = steady_rate(batch["input_ids"].size for batch in loader.epochs())
    fill = 1 - loader.stats()["padding"]
    return {"rate": with_padding * fill, "fill": fill}


def gpt_dataset(prefix, length, reset_positions):
    """Megatron-Core's, with its indexes in memory, and without the attention mask that fused kernels do not need."""
    from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
    from megatron.core.datasets.indexed_dataset import IndexedDataset
    from megatron.core.datasets.utils import Split

    tokenizer = SimpleNamespace(eod=tokens.END, pad=-1, vocab_size=50257, unique_identifiers={}, special_tokens_dict={})
    flags = dict.fromkeys(["reset_attention_mask", "eod_mask_loss", "create_attention_mask"], False)
    config = GPTDatasetConfig(
        random_seed=0, sequence_length=length, tokenizer=tokenizer, reset_position_ids=reset_positions, **flags
    )
    config.mock, stored = False, IndexedDataset(prefix)
    return GPTDataset(stored, None, np.arange(len(stored), dtype=np.int32), None, Split.train, config)


def megatron(prefix, workers):
    import torch

    torch.set_num_threads(1)  # as torchrun does
    data = gpt_dataset(prefix, LENGTH, reset_positions=True)
    loader = torch.utils.data.DataLoader(data, ROWS, num_workers=workers, persistent_workers=workers > 0)
    return rate(batch["tokens"].numel() for _ in iter(int, 1) for batch in loader)


def _padded(rows):
    out = np.zeros((len(rows), min(LENGTH, max(len(row["input_ids"]) for row in rows))), np.int64)
    for place, row in zip(out, rows, strict=True):
        place[: len(row["input_ids"])] = row["input_ids"][:LENGTH]
    return {"input_ids": out, "tokens": sum(min(LENGTH, len(row["input_ids"])) for row in rows)}


def hugging_face(folder, workers):
    """NumPy format, in a DataLoader with a padding collator. Its batches have twice the rows, so as many tokens."""
    import datasets
    import torch

    data = datasets.load_from_disk(folder).with_format("numpy")
    options = {"shuffle": True, "collate_fn": _padded, "num_workers": workers, "persistent_workers": workers > 0}
    loader = torch.utils.data.DataLoader(data, 2 * ROWS, **options)
    return rate(batch["tokens"] for _ in iter(int, 1) for batch in loader)


def thousand_sources(prefixes, policy):
    import batchmill as bm

    sources = {prefix: bm.read(prefix) for prefix in prefixes}
    policy = {"chunk": bm.Chunk(LENGTH, ROWS), "pack": bm.Pack(LENGTH, ROWS, too_long="split")}[policy]

    def first_batch(share):
        run = bm.blend(sources, weights={name: 1 + n % 7 for n, name in enumerate(sources)}, tokens=10**12)
        loader = bm.Loader(run, policy, batches_per_step=64, rank=3, world_size=64)
        loader.seek(int(share * len(loader)))
        next(iter(loader))

    return {"first": seconds(lambda: first_batch(0)), "late": seconds(lambda: first_batch(0.77))}


def run():
    web, saved = tokens.web(), tokens.saved_web()
    calls = {
        '`Pack(too_long="split")`': (batchmill, web, "pack"),
        "Megatron-Core's `GPTDataset`, no workers": (megatron, web, 0),
        "Megatron-Core's `GPTDataset`, two workers": (megatron, web, 2),
        "saved folder: `Buckets`": (batchmill, saved, "buckets"),
        "saved folder: `datasets`, no workers": (hugging_face, saved, 0),
        "saved folder: `datasets`, two workers": (hugging_face, saved, 2),
    }
    files = [f"{web}.bin", *(DATA / "saved-web").glob("*.arrow")]
    results = dict(zip(calls, in_turns(*calls.values(), files=files), strict=True))
    rows = [[name, each["rate"], f"{each['fill']:.3%}" if "fill" in each else ""] for name, each in results.items()]
    show("Million real tokens a second, on web", ["", "rate", "fill"], rows)
    prefixes = [tokens.write_pair(DATA / "small" / f"s{n}", 500, n) for n in range(1000)]
    times = {policy: isolated(thousand_sources, prefixes, policy) for policy in ("chunk", "pack")}
    rows = [[policy, f"{each['first']:.1f} s", f"{each['late']:.1f} s"] for policy, each in times.items()]
    show("A blend of 1,000 sources and 10^12 tokens, to the first batch", ["", "step 0", "a late step"], rows)
