"""Shuffled batches of 64 `bytes` of 100 kB each, from 1.5 GB of WebDataset tars."""

import io
import tarfile

import numpy as np

from contest import Contender
from harness import PARTS, made

TITLE = "Blobs"
UNIT = "MB a second"
COUNT = 15_000
BYTES = 100_000
ROWS = 64
SHARDS = 30


def size(batch):
    return len(batch) * BYTES


def parts(batch):
    if len(batch) != ROWS or any(type(each) is not bytes or len(each) != BYTES for each in batch):
        raise RuntimeError(f"a batch is not {ROWS} bytes objects of {BYTES:,} bytes")
    return [int.from_bytes(each[:4], "little") * PARTS // COUNT for each in batch]


def blob(number):
    """Noise, which starts with its own number."""
    return number.to_bytes(4, "little") + np.random.default_rng(number).bytes(BYTES - 4)


def tars():
    def write(folder):
        for shard, numbers in enumerate(np.array_split(np.arange(COUNT), SHARDS)):
            with tarfile.open(folder / f"shard-{shard:02}.tar", "w") as tar:
                for number in numbers.tolist():
                    member = tarfile.TarInfo(f"{number:05}.jpg")
                    member.size = BYTES
                    tar.addfile(member, io.BytesIO(blob(number)))

    return made("blobs/tars", write)


def batchmill(folder):
    import batchmill as bm

    loader = bm.Loader(bm.read(folder / "shard-*.tar", columns=["jpg"]), bm.Fixed(ROWS), remainder="drop")
    return (batch["jpg"] for batch in loader.epochs())


CONTENDERS = {
    "batchmill": Contender("batchmill", tars, batchmill),
}
