"""Slices, selections and repeats, against the same done to a list."""

import numpy as np
import pytest

import batchmill as bm

from support import plain

DOCUMENTS = [[number] * (1 + number * 7 % 10) for number in range(10)]
DATA = bm.from_arrays({"ids": DOCUMENTS})
CHANGING = bm.mix({"only": DATA}, size=5)  # Two epochs have every document once.


@pytest.mark.parametrize("positions", [range(-3, 2), range(-5, -1), range(2, -3, -1), range(3, 8), [-1, 4, 4]])
def test_a_selection_has_the_examples_and_lengths_at_its_positions(positions):
    expected = [DOCUMENTS[position] for position in positions]
    selection = DATA.select(positions)
    assert selection.lengths("ids").tolist() == [len(document) for document in expected]
    assert [batch["ids"][0].tolist() for batch in bm.Loader(selection, bm.Fixed(1), shuffle=False)] == expected


def test_a_state_fits_the_same_positions_however_they_are_given_and_no_others():
    loader = bm.Loader(DATA[0:8:2], bm.Fixed(1))
    batches = iter(loader)
    next(batches)
    state = loader.state_dict()
    same = bm.Loader(DATA.select([0, 2, 4, 6]), bm.Fixed(1))
    same.load_state_dict(state)
    assert plain(same) == plain(batches)
    for positions in ([0, 2, 5, 6], [0, 2, 4, 7], [0, 2, 4], [1, 3, 5, 7]):
        with pytest.raises(bm.Error, match="other data"):
            bm.Loader(DATA.select(positions), bm.Fixed(1)).load_state_dict(state)


@pytest.mark.parametrize("policy", [bm.Buckets(12), bm.Pack(10, 1)])
@pytest.mark.parametrize(("view", "times"), [(CHANGING[::-1], 1), (CHANGING.repeat(3), 3), (CHANGING.repeat(3)[5:], 2)])
def test_a_view_of_a_mixture_follows_it_from_epoch_to_epoch(view, times, policy):
    tokens = []
    for batch in bm.Loader(view, policy, pad=-1).epochs(2):
        assert batch["ids"].size <= 12
        tokens += batch["ids"][batch["ids"] >= 0].tolist()
    assert sorted(tokens) == sorted(np.concatenate(DOCUMENTS * times).tolist())


def test_a_repeat_of_a_mixture_counts_the_drops_of_each_repeat():
    loader = bm.Loader(CHANGING.repeat(3), bm.Buckets(12, max_length=6, too_long="drop"))
    for _ in range(2):
        delivered = sum(len(batch["ids"]) for batch in loader)
        assert loader.stats()["dropped_too_long"] == 15 - delivered > 0
