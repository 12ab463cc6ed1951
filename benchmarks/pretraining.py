"""Shuffled batches of 16 rows of 2,048 int64 ids from token files: the contenders, and the cases beyond `headline`."""

import time
from types import SimpleNamespace

import numpy as np

import tokens
from harness import DATA, in_turns, isolated, seconds, show

LENGTH, ROWS, SECONDS = 2048, 16, 4


def rate(counts):
    """Million tokens a second, after a second to warm up. `counts` yields each batch's real tokens."""
    for limit in (1, SECONDS):
        start, total = time.perf_counter(), 0
        while time.perf_counter() < start + limit:
            total += next(counts)
    return {"rate": total / (time.perf_counter() - start) / 1e6}


def _loader_rate(data, policy, **options):
    import batchmill as bm

    loader = bm.Loader(data, policy, int_dtype="int64", **options)
    measured = rate(batch["input_ids"].size for batch in loader.epochs())
    return {"rate": measured["rate"] * (1 - loader.stats()["padding"]), "fill": 1 - loader.stats()["padding"]}


def batchmill(path, policy, for_hugging_face=False):
    import batchmill as bm

    policies = {
        "chunk": bm.Chunk(LENGTH, ROWS),
        "pack": bm.Pack(LENGTH, ROWS, too_long="split"),
        "buckets": bm.Buckets(LENGTH * ROWS, max_length=LENGTH, too_long="truncate"),
    }
    return _loader_rate(
        bm.read(path), policies[policy], transform=bm.transforms.hugging_face() if for_hugging_face else None
    )


def nanogpt(prefix):
    """Random slices of a memory map: no positions, and no epochs."""
    data, rng = np.memmap(f"{prefix}.bin", np.uint16, "r").view(np.ndarray), np.random.default_rng(0)

    def batch():
        return np.stack([data[at : at + LENGTH] for at in rng.integers(len(data) - LENGTH, size=ROWS)], dtype=np.int64)

    return rate(batch().size for _ in iter(int, 1))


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


def blended(count):
    import batchmill as bm

    data = bm.read(tokens.web())
    parts = {str(n): bm.read(tokens.web())[n * len(data) // count : (n + 1) * len(data) // count] for n in range(count)}
    run = bm.blend(parts, weights={name: 1 + int(name) for name in parts}, tokens=10**12)
    return _loader_rate(run, bm.Chunk(LENGTH, ROWS))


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
        "`Chunk`": (batchmill, web, "chunk"),
        '`Pack(too_long="split")`': (batchmill, web, "pack"),
        "a blend of five sources, `Chunk`": (blended, 5),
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
