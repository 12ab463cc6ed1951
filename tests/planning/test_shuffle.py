"""The shuffle that a loader delivers, against a uniform one. The seeds are fixed, so these never fail by chance."""

from collections import Counter
from itertools import permutations

import numpy as np
import pytest

import batchmill as bm


def orders(count, epochs):
    loader = bm.Loader(bm.from_arrays(np.arange(count)), bm.Fixed(count), seed=1, threads=0)
    return [batch["x"] for batch in loader.epochs(epochs)]


def test_all_orders_of_five_examples_are_equally_likely():
    counts = Counter(tuple(order.tolist()) for order in orders(5, epochs=1800))
    assert counts.keys() == set(permutations(range(5)))
    assert sum((count - 15) ** 2 / 15 for count in counts.values()) < 172.4  # 119 degrees: p = 0.001


def gap_statistics(order):
    """A shuffle with a stride, or one that keeps runs or low bits together, shows in one of these."""
    count = len(order)
    gaps = np.diff(order)
    repeats = np.bincount(gaps % count)
    same_bits = np.bincount(order[1:] ^ order[:-1])
    return [
        abs(gaps).mean(),
        (abs(gaps) < count // 50).sum(),
        (gaps % 2).sum(),
        repeats @ repeats,
        same_bits @ same_bits,
    ]


@pytest.mark.parametrize("count", [100, 1024, 4097])
def test_gaps_between_neighbours_are_like_those_of_numpy(count):
    rng = np.random.default_rng(0)
    ours = np.array([gap_statistics(order) for order in orders(count, epochs=100)])
    numpys = np.array([gap_statistics(rng.permutation(count)) for _ in range(100)])
    standard_error = np.sqrt((ours.var(axis=0) + numpys.var(axis=0)) / 100)
    assert (abs(ours.mean(axis=0) - numpys.mean(axis=0)) < 4 * standard_error).all()
    assert ours.std(axis=0) == pytest.approx(numpys.std(axis=0), rel=0.4)
