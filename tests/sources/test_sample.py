"""`Dataset.sample`, against expected counts in exact fractions."""

import math
from collections import Counter
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import batchmill as bm

from support import plain
from support.thresholds import lower_thresholds


def numbers(count):
    return bm.from_arrays({"n": np.arange(count)})


def drawn(count, size, **options):
    return numbers(count).sample(size, **options).column("n").tolist()


def expected_times(size, weights, groups):
    totals = Counter()
    for weight, group in zip(weights, groups, strict=True):
        totals[group] += Fraction(weight)
    return [Fraction(size, len(totals)) * Fraction(w) / totals[g] for w, g in zip(weights, groups, strict=True)]


def is_rounded(times, expected):
    return math.floor(expected) <= times <= math.ceil(expected)


WEIGHT = st.sampled_from([0, 1, 2, 3, 0.5, 0.1, 1e-9, 7e12])
GROUP = st.sampled_from([-(2**63), -1, 0, 1, 5, 2**32, 2**32 + 5, 2**63 - 1])


@settings(max_examples=60)
@given(
    rows=st.lists(st.tuples(WEIGHT, GROUP), min_size=1, max_size=40), size=st.integers(0, 200), seed=st.integers(0, 9)
)
@example(rows=[(1, 0), (2, 0), (0, 0), (3, 0)], size=600, seed=0)
@example(rows=[(1e308, 0), (1e308, 0), (1e8, 1), (3e8, 1)], size=16, seed=0)
@example(rows=[(5e-324, 0), (1e-323, 0)], size=30, seed=0)
def test_each_example_and_each_group_comes_its_expected_number_of_times_rounded(rows, size, seed):
    rows = rows + [(1, group) for group in {g for _, g in rows} - {g for weight, g in rows if weight}]
    weights, groups = map(list, zip(*rows, strict=True))
    for options in ({"weights": weights, "groups": groups}, {"weights": weights}, {"groups": groups}, {}):
        positions = drawn(len(rows), size, seed=seed, **options)
        assert len(positions) == size
        own_groups = options.get("groups", [0] * len(rows))
        expected = expected_times(size, options.get("weights", [1] * len(rows)), own_groups)
        assert all(is_rounded(positions.count(number), each) for number, each in enumerate(expected))
        by_group = Counter(own_groups[position] for position in positions)
        assert all(is_rounded(by_group[group], Fraction(size, len(set(own_groups)))) for group in own_groups)


def test_the_rounding_is_fair_over_seeds():
    weights = [1, 2, 4, 0, 3, 1, 1, 5]
    groups = [0, 0, 0, 0, 1, 1, 2, 3]
    times = Counter(
        position for seed in range(500) for position in drawn(8, 3, weights=weights, groups=groups, seed=seed)
    )
    for number, expected in enumerate(expected_times(3, weights, groups)):
        assert abs(times[number] - 500 * expected) <= 4 * math.sqrt(500 * expected * (1 - expected))


@pytest.mark.parametrize("options", [{}, {"weights": np.ones(4000)}, {"groups": np.arange(4000)}])
def test_neither_the_choice_nor_the_order_follows_the_stored_order(options):
    half = np.array(drawn(4000, 2000, **options))
    assert 900 < (half % 2).sum() < 1100
    assert 900 < (half < 2000).sum() < 1100
    copies = np.array(drawn(4000, 12_000, **options))
    assert (np.diff(copies) == 0).sum() < 12
    assert abs(np.corrcoef(copies, np.arange(12_000))[0, 1]) < 0.05


def test_a_sample_is_the_same_everywhere_and_however_it_is_sliced(monkeypatch):
    options = {"weights": np.arange(60) % 7 / 3 + 0.1, "groups": np.arange(60) ** 2 % 11 * 2**40, "seed": 3}
    whole = drawn(60, 90, **options)
    assert whole[:12] == [10, 11, 47, 38, 13, 20, 13, 41, 11, 48, 55, 22]
    assert drawn(60, 8, seed=3) == [13, 58, 52, 48, 43, 53, 54, 33]
    assert drawn(60, 90, **options | {"seed": 4}) != whole
    lower_thresholds(monkeypatch)
    assert drawn(60, 90, **options) == whole


IDS = [0, 0, 0, 1, 2, 2]


@pytest.mark.parametrize(
    "groups",
    [
        np.array(IDS, np.int8) - 1,
        np.array(IDS, np.uint64) + np.uint64(2**64 - 3),
        [0.0, -0.0, 0.0, 0.25, -1.5, -1.5],
        ["UniRef50_A"] * 3 + ["UniRef50_B", "", ""],
        np.array([b"a", b"b", b"c"])[IDS],
        np.array(IDS, "datetime64[D]"),
        pd.Series(["x", "y", "z"], dtype="category")[IDS],
        pa.chunked_array([IDS[:2], IDS[2:]]),
    ],
)
def test_groups_are_ids_of_any_kind(groups):
    assert np.bincount(drawn(6, 18, groups=groups)).tolist() == [2, 2, 2, 6, 3, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": [1, 1, -0.5, 1]}, "position 2, the weight is -0.5"),
        ({"weights": [1, np.inf, 1, 1]}, "position 1, the weight is inf"),
        ({"weights": [1, 1, 1, np.nan]}, "position 3, the weight is missing"),
        ({"weights": [1, None, 1, 1]}, "position 1, the weight is missing"),
        ({"weights": [None] * 4}, "position 0, the weight is missing"),
        ({"weights": pd.array([1, 1, None, 1], "Int64")}, "position 2, the weight is missing"),
        ({"weights": np.ma.array([1, 1, 1, 1], mask=[0, 0, 1, 0])}, "position 2, the weight is missing"),
        ({"weights": np.zeros(4)}, "all 0, from position 0 to 3"),
        ({"weights": [1, 0, 1, 0], "groups": [9, 4, 9, 4]}, "position 1, all the weights of its group are 0"),
        ({"weights": ["1"] * 4}, "takes numbers"),
        ({"weights": [1, 2]}, "2 entries, but the dataset has 4"),
        ({"weights": np.ones((4, 1))}, "one value for each example"),
        ({"weights": "size"}, r"as column\(\) gives"),
        ({"groups": dict.fromkeys(range(4), 1)}, r"as column\(\) gives"),
        ({"groups": ["a", "b", None, "a"]}, "position 2, the group is missing"),
        ({"groups": [1, np.nan, 1, 2]}, "position 1, the group is missing"),
        ({"size": -1}, "size must be a whole number"),
        ({"size": 2**40}, "the limit is"),
    ],
)
def test_what_cannot_be_sampled_is_refused_with_its_position(options, message):
    with pytest.raises(bm.Error, match=message):
        numbers(4).sample(**{"size": 8} | options)


def test_an_empty_dataset_gives_only_an_empty_sample():
    assert len(numbers(0).sample(0, weights=[], groups=[])) == 0
    with pytest.raises(bm.Error, match="no examples"):
        numbers(0).sample(1)


def test_weights_cannot_follow_a_mixture_that_changes_by_epoch():
    with pytest.raises(bm.Error, match="changes by epoch"):
        bm.mix({"only": numbers(9)}, size=4).sample(4, weights=[1, 2, 3, 4])


def test_equal_weights_need_no_pass_over_the_dataset():
    assert len(set(numbers(1000).repeat(10**9).sample(20).column("n"))) > 15


def test_a_state_fits_the_same_sample_and_a_selection_of_it_but_no_other():
    sample = numbers(30).sample(50, weights=np.arange(30))
    loader = bm.Loader(sample, bm.Fixed(4))
    batches = iter(loader)
    next(batches)
    state = loader.state_dict()
    same = bm.Loader(numbers(30).select(sample.column("n")), bm.Fixed(4))
    same.load_state_dict(state)
    assert plain(same) == plain(batches)
    with pytest.raises(bm.Error, match="other data"):
        bm.Loader(numbers(30).sample(50, weights=np.arange(30), seed=1), bm.Fixed(4)).load_state_dict(state)
