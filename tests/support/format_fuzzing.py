"""Mutated files of each format. Each must read, or raise `bm.Error`; a crash, a hang or any other exception fails.

For a long campaign, from `tests/`: `python -m support.format_fuzzing SEED COUNT [NAME ...]`, with COUNT for each name.
"""

import contextlib
import os
import random
import re
import resource
import shutil
import sys
import tempfile
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

import batchmill as bm

from . import writers
from .formats import FORMATS, documents

MEMORY_CAP = 3 << 30
EXTREMES = [0, 1, 7, 255, 256, 2**15, 2**31 - 1, 2**31, 2**32 - 1, 2**40, 2**62, 2**63 - 1, 2**63, 2**64 - 1]
TEXTS = [b"-1", b"1e99", b"null", b"[]", b"{}", b'""', b"true", b"99999999999999999999", b'"../x"', b"0", b'"7"']
DOCUMENTS = documents(5, 6)
TABLE = pa.table({"ids": DOCUMENTS, "s": [{"t": "a" * i, "n": i} for i in range(5)], "b": [True] * 5})


def _tokens(folder):
    np.save(folder / "a.npy", np.arange(12, dtype="u2").reshape(3, 4))
    writers.llmc(folder / "b.bin", [1, 2, 3, 2])
    writers.dolma(folder / "c.npy", DOCUMENTS)
    return partial(bm.read_tokens, end=2)


def _arrow(folder):
    writers.arrow(folder / "a.arrow", TABLE.drop(["b"]), rows=3)
    return bm.read


def _arrow_file(folder):
    writers.arrow(folder / "a.arrow", TABLE, pa.ipc.new_file)
    return bm.read


def _parquet(folder):
    writers.parquet(folder / "a.parquet", TABLE.select(["ids"]))
    return bm.read


def _webdataset(folder):
    path = writers.tar(folder / "a.tar", [("a.txt", b"hi"), ("a.json", b'{"n": 1, "s": "x"}'), ("bb.cls", b"1")])
    path.write_bytes(path.read_bytes().rstrip(b"\0").ljust(512 * 14, b"\0"))
    return bm.read


def _mds(folder):
    rows = [{"id": 1, "text": "a", "ids": document} for document in DOCUMENTS]
    writers.mds(folder, [rows], {"id": "int", "text": "str", "ids": "ndarray:int32"})
    return bm.read


SEEDS = {
    **{name: partial(FORMATS[name], shards=[DOCUMENTS]) for name in ("megatron", "datatrove", "tfds")},
    **{make.__name__[1:]: make for make in (_tokens, _arrow, _arrow_file, _parquet, _webdataset, _mds)},
}


def mutated(data, name, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at, kind, size = rng.randrange(len(data) + 1), rng.randrange(8), rng.choice([1, 2, 4, 8])
        if name.endswith(".json") and kind < 6:
            if values := list(re.finditer(rb'"[^"]*"|\d+|null', bytes(data))):
                data[slice(*rng.choice(values).span())] = rng.choice(TEXTS)
        elif kind < 3:
            data[at : at + 1] = bytes([rng.randrange(256)])
        elif kind < 6:
            at -= at % size * rng.randrange(2)
            data[at : at + size] = (rng.choice(EXTREMES) % (1 << 8 * size)).to_bytes(size, "little")
        elif kind == 6:
            data[at : at + rng.choice([1, 8, 512, len(data)])] = b""
        else:
            data[at:at] = data[rng.randrange(len(data) + 1) :][: rng.choice([1, 8, 512])]
    if name.endswith(".tar") and rng.randrange(2):  # or few would get past the headers' checksums
        for at in (at for at in range(0, len(data) - 511, 512) if data[at + 257 : at + 262] == b"ustar"):
            data[at + 148 : at + 156] = b"%06o\0 " % (sum(data[at : at + 148]) + 256 + sum(data[at + 156 : at + 512]))
    return bytes(data)


def campaign(name, seed, count, folder):
    """How many of the mutated datasets were read, and how many refused."""
    read, rng, outcomes = SEEDS[name](folder), random.Random(seed), Counter()
    originals = {path: path.read_bytes() for path in sorted(folder.iterdir())}
    for number in range(count):
        path = rng.choice(list(originals))
        path.write_bytes(mutated(originals[path], path.name, rng))
        os.utime(path, (number, number))
        try:
            with warnings.catch_warnings(action="ignore"):
                dataset = read(folder)
                assert sum(1 for _ in dataset) == len(dataset)
            outcomes["read"] += 1
        except bm.Error:
            outcomes["refused"] += 1
        except Exception as error:
            error.add_note(f"{name}, seed {seed}, case {number}: {path.name}")
            raise
        path.write_bytes(originals[path])
        if number % 200 == 199:
            shutil.rmtree(os.environ["BATCHMILL_CACHE"], ignore_errors=True)
    return outcomes


if __name__ == "__main__":
    from batchmill import _kernels
    from batchmill._storage import cache, threads

    _kernels.load()
    cache.taking_turns, threads.cores = contextlib.nullcontext, lambda: 1  # Locks and threads would take half the time.
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    for each in sys.argv[3:] or SEEDS:
        with tempfile.TemporaryDirectory() as data, tempfile.TemporaryDirectory() as os.environ["BATCHMILL_CACHE"]:
            print(each, dict(campaign(each, int(sys.argv[1]), int(sys.argv[2]), Path(data))), flush=True)
