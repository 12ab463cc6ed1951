"""How good plans are, on lengths like those of the benchmark's workloads."""

from collections import Counter
from itertools import combinations, permutations

import numpy as np
import pytest

import batchmill as bm
from batchmill._planning.bands import optimal_tops
from batchmill._planning.census import Census
from batchmill._planning.keys import key_of, permutation
from batchmill._planning.order import Order
from batchmill._planning.plan import Plan
from batchmill._planning.policy import Settings


def plan_of(policy, **lengths):
    schema = dict.fromkeys(lengths, bm.Feature("int64"))
    census = Census(schema, len(lengths["inputs"]), lambda name: (lengths[name],) * 2, str)
    return Plan.of(census, Settings(policy))


def epoch(plan, number):
    order = Order(plan, key_of(0, number))
    stretch = order.stretch(0, len(order))
    return stretch.draw(stretch.batches(range(1)))


@pytest.fixture(scope="module")
def text():
    rng = np.random.default_rng(1)
    inputs = rng.lognormal(5, 0.8, 200_000).clip(4, 2048).astype(int)
    return {"inputs": inputs, "targets": (inputs * rng.uniform(0.8, 1.2, len(inputs))).clip(4, 2048).astype(int)}


def check_buckets(lengths, budget, most_padding):
    plan = plan_of(bm.Buckets(budget), **lengths)
    draw = epoch(plan, 0)
    positions = sum(
        np.maximum.reduceat(x[draw.examples], draw.bounds[:-1]) @ draw.shapes.rows for x in lengths.values()
    )
    assert 1 - sum(x.sum() for x in lengths.values()) / positions <= most_padding
    assert np.maximum(*lengths.values()).sum() / (len(plan) * budget) >= 0.95
    return plan


def test_short_examples_pad_under_one_percent():
    lengths = np.random.default_rng(0).integers(2, 42, 1_000_000)
    check_buckets({"inputs": lengths, "targets": lengths}, 4096, 0.01)


def test_text_pads_little_and_still_meets_new_neighbours(text):
    plan = check_buckets(text, 16384, 0.035)
    homes = np.empty((2, 200_000), int)
    for number, home in enumerate(homes):
        draw = epoch(plan, number)
        home[draw.examples] = np.repeat(np.arange(len(draw)), draw.shapes.rows)
    together, again = (np.unique(x, return_counts=True)[1] for x in (homes[0], homes[0] * len(plan) + homes[1]))
    assert again @ (again - 1) / (together @ (together - 1)) < 0.1


def test_sixteen_shapes_pad_what_the_optimum_does(text):
    plan = plan_of(bm.Buckets(16384, by="inputs", shapes=16), **text)
    assert 1 - text["inputs"].sum() / (plan.cells.counts @ plan.form.widths["inputs"]) == pytest.approx(
        0.107, abs=0.002
    )


@pytest.mark.parametrize("seed", range(20))
def test_boundaries_equal_those_found_by_trying_them_all(seed):
    rng = np.random.default_rng(seed)
    lengths, counts, bands = (
        np.sort(rng.choice(60, 10, replace=False)),
        rng.integers(1, 30, 10),
        int(rng.integers(1, 6)),
    )

    def cost(tops):
        return np.array(tops)[np.searchsorted(tops, lengths)] @ counts

    tops = optimal_tops((lengths, counts), bands)
    assert len(tops) <= bands
    assert cost(tops) == min(cost([*some, lengths[-1]]) for some in combinations(lengths[:-1], bands - 1))


@pytest.mark.parametrize(("names", "least"), [(["inputs"], 0.996), (["inputs", "targets"], 0.98)])
def test_packed_rows_are_full_mixed_and_new_in_each_epoch(text, names, least):
    plan = plan_of(bm.Pack(2048, 8), **{name: text[name] for name in names})
    assert sum(text[name].sum() for name in names) / (len(names) * len(plan) * 8 * 2048) >= least
    epochs = []
    for number in range(2):
        draw = epoch(plan, number)
        epochs.append(np.split(draw.examples, np.flatnonzero(np.diff(draw.row_of)) + 1)[:-1])
    assert np.mean([text["inputs"][row].max() > 3 * text["inputs"][row].min() for row in epochs[0]]) > 0.9
    assert len({frozenset(row) for row in epochs[0]} & {frozenset(row) for row in epochs[1]}) < len(epochs[0]) / 100


def test_every_order_of_a_few_examples_is_about_equally_likely():
    counts = Counter(tuple(permutation(4, key_of(seed))) for seed in range(4800))
    assert sum((counts[order] - 200) ** 2 / 200 for order in permutations(range(4))) < 50  # 23 degrees: p = 0.001


def test_a_shuffle_is_global():
    examples = epoch(plan_of(bm.Fixed(100), inputs=np.ones(100_003, int)), 0).examples
    assert np.array_equal(np.sort(examples), np.arange(100_003))
    for table in (
        np.histogram2d(examples, np.arange(100_003), 10)[0],
        np.histogram2d(examples[1:], examples[:-1], 10)[0],
    ):
        assert ((table - 1000) ** 2 / 1000).sum() < 127  # 81 degrees: p = 0.001
