"""Every format at ten times the files, the columns and the rows. No cost should grow more than tenfold.

python benchmarks/growth.py [FORMAT ...] measures only some. Times are CPU time, so a busy machine changes them little.
Each index that is cached is synced, so it ends much sooner with BATCHMILL_BENCHMARK_DATA on a tmpfs.
"""

import json
import os
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import batchmill as bm

from harness import DATA, isolated, memory_mb, show

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import writers

# The smaller of the two sizes on each axis, as files, columns and rows in a file. The other axes are kept small, so
# that they hide nothing.
SIZES = {
    "files": {"files": 300, "columns": 1, "rows": 4},
    "columns": {"files": 8, "columns": 40, "rows": 16},
    "rows": {"files": 2, "columns": 1, "rows": 10_000},
}
PHASES = ("opening", "opening again", "first batch", "state_dict")
_NOISE_SECONDS = 0.05


def _documents(rows):
    return [[1 + row % 1000] * (1 + row % 7) for row in range(rows)]


def _names(columns):
    return ["input_ids", *(f"column{number}" for number in range(1, columns))]


def _examples(columns, rows):
    return [dict.fromkeys(_names(columns), document) for document in _documents(rows)]


def _table(columns, rows):
    return pa.table(dict.fromkeys(_names(columns), pa.array(_documents(rows), pa.list_(pa.int32()))))


def _linked(folder, files):
    """Hard links make more shards of the one whose files start with s0."""
    for original in list(folder.glob("s0.*")):
        for number in range(1, files):
            os.link(original, folder / original.name.replace("s0", f"s{number}"))


def _shards(write, name):
    def make(folder, files, columns, rows):
        write(folder / name, columns, rows)
        _linked(folder, files)

    return make


def _of_tokens(write, name):
    return _shards(lambda path, _, rows: write(path, _documents(rows)), name)


def _records(path, columns, rows, compression=None):
    (shard,) = bm.write(path.parent / "written" / "data", _examples(columns, rows), shards=1, compression=compression)
    os.rename(shard, path)
    shutil.rmtree(path.parent / "written")


def _tfds(folder, files, columns, rows):
    _records(folder / "original", columns, rows)
    for number in range(files):
        os.link(folder / "original", folder / f"toy-train.tfrecord-{number:05}-of-{files:05}")
    os.remove(folder / "original")
    split = {"name": "train", "shardLengths": [str(rows)] * files}
    (folder / "dataset_info.json").write_text(json.dumps({"name": "toy", "splits": [split]}))
    nodes = {name: {"tensor": {"dtype": "int32", "shape": {"dimensions": ["-1"]}}} for name in _names(columns)}
    (folder / "features.json").write_text(json.dumps({"featuresDict": {"features": nodes}}))


def _mds(folder, files, columns, rows):
    writers.mds(folder, [_examples(columns, rows)], dict.fromkeys(_names(columns), "ndarray:int32"))
    (first,) = json.loads((folder / "index.json").read_text())["shards"]
    shards = [first]
    for number in range(1, files):
        name = f"shard.{number:05}.mds"
        os.link(folder / first["raw_data"]["basename"], folder / name)
        shards.append(first | {"raw_data": first["raw_data"] | {"basename": name}})
    (folder / "index.json").write_text(json.dumps({"shards": shards, "version": 2}))


def _tar(path, columns, rows, mode="w"):
    writers.tar(path, [(f"{row}.{name}", bytes(1 + row % 7)) for row in range(rows) for name in _names(columns)], mode)


def _tars_with_own_keys(folder, files, columns, rows):
    """No two tars have a key of their JSON in common, so the dataset's columns grow with its files."""
    for number in range(files):
        keys = [f"key{number}_{row % columns}" for row in range(max(rows, columns))]
        writers.tar(
            folder / f"s{number}.tar", [(f"{row}.json", json.dumps({key: 1}).encode()) for row, key in enumerate(keys)]
        )


def _compressed_arrow(path, columns, rows):
    writers.arrow(path, _table(columns, rows), compression="zstd", rows=1000)


def _read_prefixes(folder):
    """Each by a call of its own, as the sources of a blend are."""
    return bm.mix({path.stem: bm.read(path.with_suffix("")) for path in sorted(Path(folder).glob("*.idx"))})


def _read_named(folder):
    return bm.read(sorted(Path(folder).iterdir()))


# How each is made and read, and whether it can have more than one column.
FORMATS = {
    "tfrecord": (_shards(_records, "s0.tfrecord"), bm.read, True),
    "tfrecord, each named": (_shards(_records, "s0.tfrecord"), _read_named, False),
    "tfrecord, gzip": (_shards(lambda *given: _records(*given, "gzip"), "s0.tfrecord.gz"), bm.read, True),
    "tfds": (_tfds, lambda folder: bm.read(folder, split="train"), True),
    "megatron": (_of_tokens(writers.megatron, "s0"), bm.read, False),
    "megatron, by prefix": (_of_tokens(writers.megatron, "s0"), _read_prefixes, False),
    "datatrove": (_of_tokens(writers.datatrove, "s0.ds"), bm.read, False),
    "tokens": (_of_tokens(writers.dolma, "s0.npy"), bm.read, False),
    "webdataset": (_shards(_tar, "s0.tar"), bm.read, True),
    "webdataset, gzip": (_shards(lambda *given: _tar(*given, "w:gz"), "s0.tar.gz"), bm.read, True),
    "webdataset, rare keys": (_tars_with_own_keys, bm.read, True),
    "mds": (_mds, bm.read, True),
    "arrow": (_shards(lambda path, *size: writers.arrow(path, _table(*size), rows=1000), "s0.arrow"), bm.read, True),
    "arrow, zstd": (_shards(_compressed_arrow, "s0.arrow"), bm.read, True),
    "parquet": (_shards(lambda path, *size: pq.write_table(_table(*size), path), "s0.parquet"), bm.read, True),
}


def costs(name, folder):
    """The CPU time of each phase, the files and folders that all of them open, and the growth of peak memory."""
    _, read, _ = FORMATS[name]
    next(iter(bm.Loader(bm.from_arrays(np.arange(8)), bm.Fixed(2))))  # Loading the kernels does not grow.
    measured = {"opens": 0}

    def count(event, _):
        measured["opens"] += event in ("open", "os.listdir", "os.scandir")

    def timed(phase, action):
        start = time.process_time()
        result = action()
        measured[phase] = time.process_time() - start
        return result

    sys.addaudithook(count)
    before = memory_mb("VmHWM")
    timed("opening", lambda: len(read(folder)))
    data = timed("opening again", lambda: read(folder))
    loader = bm.Loader(data, bm.Fixed(8), threads=0, prefetch=1)
    timed("first batch", lambda: next(iter(loader)))
    timed("state_dict", loader.state_dict)
    return measured | {"memory": memory_mb("VmHWM") - before}


def _measure(name, size):
    root = DATA / "growth"
    shutil.rmtree(root, ignore_errors=True)
    (root / "data").mkdir(parents=True)
    try:
        FORMATS[name][0](root / "data", **size)
        return isolated(costs, name, str(root / "data"), env={"BATCHMILL_CACHE": str(root / "cache")})
    finally:
        shutil.rmtree(root)


def _cells(small, large):
    cells = []
    for phase in PHASES:
        factor = f" ({large[phase] / small[phase]:.0f}x)" if large[phase] > _NOISE_SECONDS else ""
        cells.append(f"{large[phase]:.2f} s{factor}")
    cells.append(f"{large['opens']:,} ({large['opens'] / small['opens']:.0f}x)")
    cells.append(f"{small['memory']:.0f} to {large['memory']:.0f} MB")
    return cells


def run(names=tuple(FORMATS)):
    for axis, small in SIZES.items():
        large = small | {axis: 10 * small[axis]}
        rows = [
            [name, *_cells(_measure(name, small), _measure(name, large))]
            for name in names
            if axis != "columns" or FORMATS[name][2]
        ]
        title = f"At {large[axis]:,} {axis}, and against {small[axis]:,}"
        show(title, ["", *PHASES, "files opened", "peak memory"], rows)


if __name__ == "__main__":
    import growth  # `isolated` needs the module's own name.

    growth.run(sys.argv[1:] or FORMATS)
