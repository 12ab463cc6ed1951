"""The orders and random numbers of the second release stay the same, and its states resume where they did."""

import json

import pytest

from support import DATA, recorded_streams

RUNS = json.loads((DATA / "v2" / "streams.json").read_text())


@pytest.mark.parametrize(("name", "policy"), recorded_streams.cases())
def test_batches_and_random_numbers_are_as_recorded(tmp_path, name, policy):
    recorded = RUNS[f"{name}, {policy}"]
    assert recorded_streams.observe(name, policy, tmp_path, recorded["states"]) == recorded
