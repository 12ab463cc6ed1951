"""Shuffled batches of 64 `bytes` of 100 kB each, from 1.5 GB of WebDataset tars."""

import io
import operator
import random
import tarfile

import numpy as np

import peers
from contest import Contender
from harness import PARTS, made

TITLE = "Blobs"
UNIT = "MB a second"
COUNT = 15_000
BYTES = 100_000
ROWS = 64
SHARDS = 30
SHUFFLE_BUFFER = 1000  # WebDataset's default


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


def litdata_chunks():
    return made("blobs/litdata", lambda folder: peers.write_litdata(folder, map(blob, range(COUNT))))


def litdata(folder, **setting):
    return peers.litdata_batches(peers.litdata_source(folder), ROWS, list, **setting)


def array_record():
    return made("blobs/array_record", lambda folder: peers.write_array_record(folder, map(blob, range(COUNT))))


def grain(folder, **setting):
    return peers.grain_batches(peers.grain_source(folder), ROWS, list, **setting)


def webdataset(folder):
    import webdataset

    shards = sorted(map(str, folder.glob("*.tar")))
    data = webdataset.WebDataset(shards, shardshuffle=SHARDS).shuffle(SHUFFLE_BUFFER)
    yield from data.map(operator.itemgetter("jpg")).batched(ROWS, collation_fn=list, partial=False).repeat()


def _shuffled_without_end(paths):
    rng = random.Random(0)
    while True:
        yield from rng.sample(paths, len(paths))


def _shuffled_in_buffer(pieces):
    """Batches from a buffer that is refilled with whole lists of blobs, which costs least Python."""
    rng = random.Random(0)
    buffer = []
    for piece in pieces:
        buffer += piece
        rng.shuffle(buffer)
        while len(buffer) >= SHUFFLE_BUFFER + ROWS:
            yield buffer[-ROWS:]
            del buffer[-ROWS:]


def spdl(folder, threads):
    """SPDL has no index and no shuffle: its threads read whole shards in a random order."""
    from spdl.io import iter_tarfile
    from spdl.pipeline import PipelineBuilder

    def read(path):
        with open(path, "rb", buffering=0) as file:
            return [contents for _, contents in iter_tarfile(file)]

    builder = PipelineBuilder().add_source(_shuffled_without_end(sorted(folder.glob("*.tar"))))
    pipeline = builder.pipe(read, concurrency=threads).add_sink(2).build(num_threads=threads)
    with pipeline.auto_stop():
        yield from _shuffled_in_buffer(pipeline)


# A worker process would pickle every blob through a pipe. Only LitData has a way around that, by shared memory.
THREADS = [{"threads": 1}, {"threads": 2}]
LITDATA_SETTINGS = [*peers.WORKERS, {"workers": 2, "backend": "thread"}]
CONTENDERS = {
    "batchmill": Contender("batchmill", tars, batchmill),
    "spdl": Contender("SPDL, shuffling shards and a buffer", tars, spdl, THREADS, ["spdl"]),
    "litdata": Contender("LitData", litdata_chunks, litdata, LITDATA_SETTINGS, ["litdata", "torch"]),
    "webdataset": Contender("`webdataset`", tars, webdataset, packages=["webdataset"]),
    "grain": Contender("Grain", array_record, grain, [{"threads": 0}, {"threads": 2}], ["grain"]),
}
