"""Converting HDF5 beside a per-base Python loop, and reading Basenji shards beside tf.data."""

import json
import shutil
import time
import zlib

import numpy as np

from harness import DATA, isolated, median_seconds, seconds, show

OUT = DATA / "scratch"
BASES, BINS, TRACKS = 262_144, 2048, 10
LENGTH, SHAPE, SHARDS, PER_SHARD = 131_072, (896, 1643), 8, 24  # as in Enformer's mouse data


def _hdf5(count):
    import h5py

    rng, path = np.random.default_rng(0), DATA / f"expression{count}.h5"
    if not path.exists():
        dna, counts = np.eye(4, dtype=bool)[rng.integers(0, 4, (50, BASES))], rng.random((50, BINS, TRACKS))
        with h5py.File(path, "w") as file:
            for split, size in (("train", count), ("valid", 0), ("test", 0)):
                file[f"{split}_na"] = np.zeros((size, BINS), bool)
                for name, values in (("in", dna), ("out", counts.astype("f2"))):
                    column = file.create_dataset(f"{split}_{name}", (size, *values.shape[1:]), values.dtype)
                    for first in range(0, size, 50):
                        column[first : first + 50] = values
    return str(path)


def convert(path, count):
    import batchmill as bm

    problem = bm.problems.get("genomics_expression_l262k")
    return {"seconds": seconds(lambda: problem.generate(OUT, source=path, workers=1, overwrite=True)) / count}


def python_loop(path):
    """Only the DNA, with no shuffling or writing: one base at a time to letters, then chunks to ids."""
    from itertools import product

    import h5py

    tokens = sorted("".join(letters) for n in range(1, 5) for letters in product("ACGNT", repeat=n))
    ids = {token: number for number, token in enumerate(tokens, 2)}

    def encode(rows):
        bases = ["N"] * len(rows)
        for position, column in np.argwhere(rows):
            bases[position] = "ACTG"[column]
        return [ids["".join(bases[i : i + 4])] for i in range(0, len(bases), 4)]

    with h5py.File(path) as file:
        return {"seconds": median_seconds(lambda: encode(file["train_in"][0]), 5)}


def _basenji():
    import batchmill as bm

    rng, folder = np.random.default_rng(0), DATA / "basenji"
    if not (folder / "statistics.json").exists():
        raw = {"sequence": bm.Feature("uint8", raw=True), "target": bm.Feature("float16", raw=True)}
        (folder / "tfrecords").mkdir(parents=True, exist_ok=True)
        for number in range(SHARDS):
            rows = (
                {
                    "sequence": np.eye(4, dtype="u1")[rng.integers(0, 4, LENGTH)].ravel(),
                    "target": rng.poisson(1, SHAPE).ravel() / 3,
                }
                for _ in range(PER_SHARD)
            )
            with open(bm.write(OUT / "plain", rows, features=raw, overwrite=True)[0], "rb") as plain:
                (folder / "tfrecords" / f"train-{number}.tfr").write_bytes(zlib.compress(plain.read(), 3))
        (folder / "statistics.json").write_text(json.dumps({"num_targets": SHAPE[1], "seq_length": LENGTH}))
    return str(folder)


def _epochs(open_batches):
    """The first includes opening, and for batchmill inflating and indexing into an empty cache."""
    start = time.perf_counter()
    batches = open_batches()
    count = sum(len(batch["target"]) for batch in batches())
    first = time.perf_counter() - start
    return {"first": count / first, "later": count / median_seconds(lambda: sum(1 for _ in batches()), 3)}


def batchmill_basenji(folder):
    import batchmill as bm

    def open_batches():
        dataset = bm.genomics.read_basenji(folder, "train")
        return bm.Loader(dataset, bm.Fixed(4), transform=bm.genomics.one_hot(dtype="uint8")).__iter__

    return _epochs(open_batches)


def tf_basenji(folder):
    import tensorflow as tf

    def parse(record):
        parsed = tf.io.parse_single_example(
            record, dict.fromkeys(("sequence", "target"), tf.io.FixedLenFeature([], tf.string))
        )
        return {
            "sequence": tf.reshape(tf.io.decode_raw(parsed["sequence"], tf.uint8), (LENGTH, 4)),
            "target": tf.reshape(tf.io.decode_raw(parsed["target"], tf.float16), SHAPE),
        }

    def open_batches():
        auto = {"num_parallel_calls": tf.data.AUTOTUNE, "deterministic": False}
        data = tf.data.Dataset.list_files(f"{folder}/tfrecords/*").interleave(
            lambda p: tf.data.TFRecordDataset(p, "ZLIB"), 4, **auto
        )
        return data.shuffle(32).map(parse, **auto).batch(4).prefetch(tf.data.AUTOTUNE).as_numpy_iterator

    return _epochs(open_batches)


def run():
    few, many = (isolated(convert, _hdf5(count), count) for count in (500, 2000))
    loop = isolated(python_loop, _hdf5(500))["seconds"]
    rows = [
        [f"batchmill, {n} records", f"{r['seconds'] * 1000:.1f}", f"{loop / r['seconds']:.0f}x", r["peak_mb"]]
        for n, r in (("500", few), ("2,000", many))
    ]
    show(
        "HDF5 to shuffled shards, one core",
        ["", "ms a record", "lead", "peak MB"],
        [*rows, ["a per-base Python loop", f"{loop * 1000:.0f}", "", ""]],
    )
    folder = _basenji()
    own, peer = (
        isolated(batchmill_basenji, folder, env={"BATCHMILL_CACHE": str(OUT / "cache")}),
        isolated(tf_basenji, folder),
    )
    rows = [
        [f"{epoch} epoch", own[epoch], peer[epoch], f"{own[epoch] / peer[epoch]:.1f}x"] for epoch in ("first", "later")
    ]
    show("Basenji shards, examples a second", ["", "batchmill", "tf.data", "lead"], rows)
    shutil.rmtree(OUT)
