"""The workloads of token files. web has 600,000 documents, and billion has a million in each of its pairs."""

import os
import struct

import numpy as np

from harness import DATA, PARTS, made

END = 50256
IDS_IN_PART = 1000
LENGTH = 2048
ROWS = 16
WEIGHTS = (1, 2, 3, 4, 5)  # of the sources of a blend


def lengths(count, seed=0):
    return np.random.default_rng(seed).lognormal(6.3, 1.1, count).clip(8, 100_000).astype(np.int32)


def write_index(prefix, sizes):
    starts = 2 * (np.cumsum(sizes, dtype=np.int64) - sizes)
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, len(sizes), len(sizes) + 1)
    prefix.with_suffix(".idx").write_bytes(
        header + sizes.tobytes() + starts.tobytes() + np.arange(len(sizes) + 1).tobytes()
    )


def write_pair(prefix, count, seed=0):
    if not prefix.with_suffix(".idx").exists():
        prefix.parent.mkdir(parents=True, exist_ok=True)
        sizes = lengths(count, seed)
        ids = np.random.default_rng(seed).integers(0, END, sizes.sum(), np.uint16)
        ids[sizes.cumsum() - 1] = END
        ids.tofile(prefix.with_suffix(".bin"))
        write_index(prefix, sizes)
    return str(prefix)


def web_folder():
    """Each fiftieth of the tokens has a thousand ids of its own, so that a row tells where it came from."""

    def write(folder):
        sizes = lengths(600_000)
        ids = np.random.default_rng(0).integers(0, IDS_IN_PART, sizes.sum(), np.uint16)
        for number, part in enumerate(np.array_split(ids, PARTS)):
            part += number * IDS_IN_PART
        ids[sizes.cumsum() - 1] = END
        ids.tofile(folder / "web.bin")
        write_index(folder / "web", sizes)

    return made("tokens/megatron", write)


def web():
    return str(web_folder() / "web")


def whole_rows(path):
    """A .bin file as a plain array of rows, since indexing a `memmap` costs Python."""
    ids = np.memmap(path, np.uint16, "r").view(np.ndarray)
    return ids[: len(ids) // LENGTH * LENGTH].reshape(-1, LENGTH)


def saved_web():
    """The first 200,000 documents, as a saved Hugging Face dataset."""
    if not (folder := DATA / "saved-web").exists():
        import datasets
        import pyarrow as pa

        edges = np.append(0, lengths(200_000).cumsum()).astype(np.int32)
        ids = np.fromfile(f"{web()}.bin", np.uint16, edges[-1]).astype(np.int32)
        datasets.Dataset(pa.table({"input_ids": pa.ListArray.from_arrays(edges, ids)})).save_to_disk(folder)
    return str(folder)


def billion(pairs):
    """Hard links to four pairs whose .bin files are sparse, so their pages are cached and every token is 0."""
    folder = DATA / f"pairs{pairs}"
    if not folder.exists():
        folder.mkdir(parents=True)
        for number in range(pairs):
            prefix = folder / f"part{number}"
            if number < 4:
                write_index(prefix, sizes := lengths(1_000_000, number))
                with prefix.with_suffix(".bin").open("wb") as file:
                    file.truncate(2 * int(sizes.sum(dtype=np.int64)))
            for ending in (".idx", ".bin") if number >= 4 else ():
                os.link(folder / f"part{number % 4}{ending}", prefix.with_suffix(ending))
    return str(folder)


def long_lengths(kind="both"):
    """400,000 short documents and 6,000 long ones, shuffled together, or one kind alone."""
    rng = np.random.default_rng(1)
    kinds = {"short": lengths(400_000), "long": rng.lognormal(10, 1, 6000).clip(8, 1_000_000).astype(np.int32)}
    return rng.permutation(np.concatenate(list(kinds.values()))) if kind == "both" else kinds[kind]


def long(kind="both", scale=1):
    """A pair whose .bin file is sparse, with those documents' lengths times `scale`."""
    prefix = DATA / "long" / f"{kind}-{round(4096 * scale)}"
    if not prefix.with_suffix(".idx").exists():
        prefix.parent.mkdir(parents=True, exist_ok=True)
        sizes = np.ceil(long_lengths(kind) * scale).astype(np.int32)
        with prefix.with_suffix(".bin").open("wb") as file:
            file.truncate(2 * int(sizes.sum(dtype=np.int64)))
        write_index(prefix, sizes)
    return str(prefix.with_suffix(".idx"))
