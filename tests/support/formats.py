"""The same documents in every format: `FORMATS[name](folder, shards)` writes them and returns how to open them."""

from functools import partial

import numpy as np
import pyarrow as pa

import batchmill as bm

from . import writers


def _each(write, name):
    def make(folder, shards):
        for number, documents in enumerate(shards):
            write(folder / name.format(number), documents)
        return bm.read

    return make


def _table(documents):
    return pa.table({"input_ids": pa.array(documents, pa.list_(pa.int32()))})


def _rows(shards):
    return [[{"input_ids": document} for document in documents] for documents in shards]


def _webdataset(folder, shards, suffix="", mode="w"):
    for number, documents in enumerate(shards):
        members = [(f"{i}.input_ids", writers.flat([document], "i4")) for i, document in enumerate(documents)]
        writers.tar(folder / f"s{number}.tar{suffix}", members, mode)
    return partial(bm.read, columns=["input_ids"], features={"input_ids": bm.Feature("int32", raw=True)})


def _mds(folder, shards, compression=None):
    writers.mds(folder, _rows(shards), {"input_ids": "ndarray:int32"}, compression)
    return bm.read


def _tfds(folder, shards):
    writers.tfds(folder, _rows(shards), {"input_ids": ("int32", ["-1"])})
    return partial(bm.read, split="train")


FORMATS = {
    "megatron": _each(writers.megatron, "s{}"),
    "datatrove": _each(writers.datatrove, "s{}.ds"),
    "tokens": _each(writers.dolma, "s{}.npy"),
    "arrow": _each(lambda path, documents: writers.arrow(path, _table(documents)), "s{}.arrow"),
    "arrow file": _each(lambda path, documents: writers.arrow(path, _table(documents), pa.ipc.new_file), "s{}.arrow"),
    "arrow zstd": _each(
        lambda path, documents: writers.arrow(path, _table(documents), compression="zstd"), "s{}.arrow"
    ),
    "parquet": _each(lambda path, documents: writers.parquet(path, _table(documents)), "s{}.parquet"),
    "webdataset": _webdataset,
    "webdataset gzip": partial(_webdataset, suffix=".gz", mode="w:gz"),
    "mds": _mds,
    "mds zstd": partial(_mds, compression="zstd"),
    "tfds": _tfds,
}


def documents(count, longest=40):
    """Every token is distinct and above 0, and some documents are empty."""
    lengths = [i * 7919 % (longest + 1) for i in range(1, count + 1)]
    return [part.tolist() for part in np.split(np.arange(1, sum(lengths) + 1), np.cumsum(lengths)[:-1])]


def in_shards(documents):
    """One of them is empty."""
    third = len(documents) // 3
    return [documents[:third], [], documents[third : 2 * third], documents[2 * third :]]
