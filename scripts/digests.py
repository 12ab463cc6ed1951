"""Prints the kernels' level, and then a digest of each of many results, to compare one machine with another.

`check_aarch64` runs it, with `tests` on the path. It names any kernel that none of the results went through.
"""

import hashlib
import itertools
import sys
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import numpy as np

import batchmill as bm
from batchmill import _kernels as kernels
from batchmill._kernels.levels import best_level

from support import DATA, conforming, plain, thresholds, writers


def digest(result):
    return hashlib.sha256(repr(plain(result)).encode()).hexdigest()[:16]


def conforming_batches(folder):
    """Each source under each policy, as the second of two ranks gets it."""
    lengths = np.random.default_rng(0).integers(1, 36, (60, 2)).tolist()
    case = conforming.Case(lengths, size=3, ranks=2)
    for number, (make, policy) in enumerate(itertools.product(conforming.SOURCES, conforming.POLICIES)):
        if not conforming.refusal(make, policy):
            (own := folder / str(number)).mkdir()
            with case.loader(make(case.examples(policy), own), policy, rank=1) as loader:
                yield f"{make.__name__}, {policy}", list(loader)


def token_batches(folder):
    """Long documents, which reach the kernels' vector loops, from a blend of two formats."""
    rng = np.random.default_rng(1)
    documents = [rng.integers(0, 60_000, length) for length in rng.integers(1, 3000, 300)]
    writers.megatron(folder / "pairs", documents[:200])
    records = bm.write(folder / "records", [{"input_ids": ids} for ids in documents[200:]], shards=2)
    sources = {"pairs": bm.read(folder / "pairs.idx"), "records": bm.read(records)}
    run = bm.blend(sources, weights={"pairs": 0.7, "records": 0.3}, tokens=200_000)
    options = {"transform": bm.transforms.hugging_face(), "rank": 1, "world_size": 4, "balance": 2, "threads": 2}
    for policy in (bm.Chunk(1024, 2), bm.Pack(1024, 2, too_long="split")):
        for name, data in {**sources, "a blend": run}.items():
            with bm.Loader(data, policy, int_dtype="int64", **options) as loader:
                yield f"{name}, {policy}", list(loader)


def written_files(folder):
    """Integers of every width, and strings of many lengths. The files' bytes include their checksums."""
    rng = np.random.default_rng(2)
    examples = [
        {
            "integers": rng.integers(-(2**63), 2**63, size) >> rng.integers(0, 64, size),
            "floats": rng.random(size, np.float32),
            "strings": [rng.bytes(size * 37), rng.bytes(3)],
        }
        for size in range(1, 200)
    ]
    paths = bm.write(folder / "written", examples, shards=2)
    yield "written files", [Path(path).read_bytes() for path in paths]
    yield "read again", list(bm.Loader(bm.read(paths), bm.Fixed(16)))
    bm.write_records(folder / "raw", [example["strings"][0] for example in examples])
    yield "written records", (folder / "raw").read_bytes()


def blobs(folder):
    """They are long enough to be read straight into their `bytes`."""
    rng = np.random.default_rng(3)
    members = [(f"{number}.jpg", rng.bytes(10_000 + number)) for number in range(20)]
    yield "blobs", list(bm.Loader(bm.read(writers.tar(folder / "blobs.tar", members)), bm.Fixed(8)))


def edge_cases(folder):
    """Damaged and unusual TFRecords. What cannot be read must be refused in the same words."""
    for path in sorted((DATA / "edge").glob("*.tfrecord*")):
        try:
            with warnings.catch_warnings(action="ignore"):
                result = list(bm.Loader(bm.read(path, on_corrupt="skip"), bm.Fixed(4)))
        except bm.Error as error:
            result = str(error)
        yield path.name, result


def print_digests(title):
    for results in (conforming_batches, token_batches, written_files, blobs, edge_cases):
        with tempfile.TemporaryDirectory() as folder:
            for name, result in results(Path(folder)):
                print(f"{title}: {name}: {digest(result)}")


def main():
    level = best_level()
    print(level.cpu, *(f"+{feature}" for feature in level.features))
    loaded = kernels.load()
    called = set()

    def noting(name, kernel):
        return lambda *arguments: called.add(name) or kernel(*arguments)

    loaded.update({name: noting(name, kernel) for name, kernel in loaded.items()})
    mock.patch("batchmill._storage.fileset.HELD_BYTES", -1).start()  # Otherwise such small files are read whole.
    print_digests("as small data")
    for name, value in thresholds.LOWERED.items():
        mock.patch(f"batchmill.{name}", value).start()
    print_digests("as large data")
    if unused := sorted(loaded.keys() - called):
        print(f"No result went through these kernels: {', '.join(unused)}.", file=sys.stderr)


if __name__ == "__main__":
    main()
