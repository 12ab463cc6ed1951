"""Released calls give the batches that the first release gave, and its states resume where they did."""

import json

import pytest

from support import DATA, recorded
from support.thresholds import lower_thresholds

RUNS = json.loads((DATA / "v1" / "runs.json").read_text())


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    return recorded.sources(tmp_path_factory.mktemp("recorded"))


@pytest.mark.parametrize("name", [*recorded.SOURCES, "large"])
@pytest.mark.slow
def test_batches_and_states_are_as_recorded(sources, name):
    for key, own, policy, layout in recorded.cases():
        if own == name:
            assert recorded.observe(sources[name], name, policy, layout, RUNS[key]["state"]) == RUNS[key], key


@pytest.mark.parametrize("name", recorded.SOURCES)
@pytest.mark.slow
def test_and_so_they_are_on_the_paths_of_large_data(sources, name, monkeypatch):
    lower_thresholds(monkeypatch, keep_order=True)
    for key, own, policy, layout in recorded.cases():
        if own == name and layout[0] == 3:
            assert recorded.observe(sources[name], name, policy, layout, RUNS[key]["state"]) == RUNS[key], key
