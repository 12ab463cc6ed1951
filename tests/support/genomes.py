import numpy as np
import pyBigWig


def letters(indices):
    return np.frombuffer(b"ACGTN", np.uint8)[indices].tobytes().decode()


def write_track(path, lengths, seed=0, most=90):
    rng = np.random.default_rng(seed)
    with pyBigWig.open(str(path), "w") as file:
        file.addHeader(list(lengths.items()))
        for chrom, length in lengths.items():
            starts, ends = np.sort(rng.choice(length, length // 20 * 2, replace=False)).reshape(-1, 2).T.tolist()
            file.addEntries([chrom] * len(starts), starts, ends=ends, values=(rng.random(len(starts)) * most).tolist())
    return path
