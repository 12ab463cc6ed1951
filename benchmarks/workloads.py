"""Three synthetic datasets of `inputs` and `targets`, each in ten plain shards."""

import numpy as np

from harness import DATA

RECORDS = {"short": 1_000_000, "text": 200_000, "genome": 1_000}
MAX_TOKENS = {"short": 4096, "text": 16384, "genome": 262144}


def examples(name, count=None):
    rng = np.random.default_rng(0)
    count = count or RECORDS[name]
    if name == "short":
        for length in rng.integers(1, 41, count):
            ids = rng.integers(2, 12, length + 1)
            ids[-1] = 1
            yield {"inputs": ids, "targets": np.append(ids[-2::-1], 1)}
    elif name == "text":
        lengths = rng.lognormal(5, 0.8, count).clip(4, 2048).astype(int)
        for pair in zip(lengths, (lengths * rng.uniform(0.8, 1.2, count)).clip(4, 2048).astype(int), strict=True):
            ids = np.minimum((32000 ** rng.random(sum(pair))).astype(int) + 1, 31999)
            yield {"inputs": ids[: pair[0]], "targets": ids[pair[0] :]}
    else:
        for _ in range(count):
            yield {"inputs": rng.integers(2, 627, 65536), "targets": rng.random(20480, np.float32)}


def files(name, times=1):
    """The shards, written if need be. With `times`, the records are repeated that often."""
    import batchmill as bm

    prefix = DATA / (name if times == 1 else f"{name}x{times}")
    if not (DATA / "_batchmill" / f"{prefix.name}.json").exists():
        bm.write(prefix, examples(name) if times == 1 else bm.read(files(name)).repeat(times), shards=10)
    return sorted(map(str, DATA.glob(f"{prefix.name}-*")))


def loader(name, paths, policy=None, **options):
    import batchmill as bm

    return bm.Loader(bm.read(paths), policy or bm.Buckets(MAX_TOKENS[name]), int_dtype="int32", **options)
