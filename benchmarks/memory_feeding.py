"""Shuffled batches of 256 from a million rows of 32 floats and a label, held in memory."""

import numpy as np

from harness import epoch_rate, isolated, show

COUNT, SIZE = 1_000_000, 256


def _arrays():
    rng = np.random.default_rng(0)
    return rng.random((COUNT, 32), np.float32), rng.integers(0, 10, COUNT)


def batchmill():
    import batchmill as bm

    loader = bm.Loader(bm.from_arrays(dict(zip("xy", _arrays(), strict=True))), bm.Fixed(SIZE))
    return {"rate": epoch_rate(lambda: (len(batch["y"]) for batch in loader), COUNT)}


def numpy_take():
    (x, y), rng = _arrays(), np.random.default_rng(0)

    def batches():
        order = rng.permutation(COUNT)
        for start in range(0, COUNT, SIZE):
            rows = order[start : start + SIZE]
            yield x.take(rows, 0), y.take(rows)

    return {"rate": epoch_rate(lambda: (len(labels) for _, labels in batches()), COUNT)}


def data_loader(workers):
    import torch

    dataset = torch.utils.data.TensorDataset(*map(torch.from_numpy, _arrays()))
    loader = torch.utils.data.DataLoader(dataset, SIZE, shuffle=True, num_workers=workers)
    return {"rate": epoch_rate(lambda: (len(labels) for _, labels in loader), COUNT)}


def run():
    own = isolated(batchmill)["rate"]
    peers = {
        "PyTorch `DataLoader`": max(isolated(data_loader, workers)["rate"] for workers in (0, 2)),
        "a bare `numpy.take` loop": isolated(numpy_take)["rate"],
    }
    rows = [["batchmill", own, ""], *([name, rate, f"{own / rate:.2f}x"] for name, rate in peers.items())]
    show("From memory", ["", "examples/s", "batchmill's lead"], rows)
