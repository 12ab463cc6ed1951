"""Places that the conformance suite's cases reach only by chance: ends of buffers, and what a resume must remember."""

from itertools import islice

import numpy as np
import pytest

import batchmill as bm

from support import writers


def resumed(data, policy, state, **options):
    loader = bm.Loader(data, policy, **options)
    loader.load_state_dict(state)
    return loader


def state_after(loader, batches):
    assert len(list(islice(loader, batches))) == batches
    return loader.state_dict()


def test_a_generator_whose_last_buffer_has_only_the_overlap_gets_no_further_row():
    rows = [{"x": np.array(tokens, int)} for tokens in ([1, 2, 3, 4], [5, 6, 7], [], [])]
    loader = bm.Loader(bm.from_generator(lambda: rows, buffer=2), bm.Chunk(4, 1, overlap=1), shuffle=False)
    assert [batch["x"].tolist() for batch in loader] == [[[1, 2, 3, 4]], [[4, 5, 6, 7]]]


def test_an_overlap_from_an_earlier_buffer_is_not_lost_with_the_last_row():
    rows = [{"x": tokens} for tokens in ([1, 2, 3, 4], [5, 6, 7], [8, 9])]
    loader = bm.Loader(bm.from_generator(lambda: rows, buffer=2), bm.Chunk(4, 2, overlap=1), remainder="drop")
    assert {token for batch in loader for token in batch["x"].flat} == set(range(1, 8))
    assert loader.stats()["lost_tokens"] == 2


TEN_ROWS = bm.from_arrays({"input_ids": np.arange(40).reshape(10, 4)})


def test_max_passes_counts_from_the_beginning_of_a_resumed_run():
    def run(tokens):
        return bm.blend({"a": TEN_ROWS}, weights={"a": 1}, tokens=tokens, max_passes=3)

    def shared(weight):
        sources = {"a": TEN_ROWS, "b": TEN_ROWS.repeat(9)}
        return bm.blend(sources, weights={"a": weight, "b": 1}, tokens=200, max_passes=3)

    state = state_after(bm.Loader(run(120), bm.Chunk(4, 1)), 25)
    assert len(list(resumed(run(120), bm.Chunk(4, 1), state))) == 5
    with pytest.raises(bm.Error, match=r"'a' would need 3\.[78]00 passes"):  # From the start, it would need 2.5.
        resumed(shared(1), bm.Chunk(4, 1), state)


def test_a_blend_keeps_its_length_and_stages_across_two_changes():
    stages = [(0, {"a": 1}), (240, {"b": 1})]
    run = bm.blend({"a": TEN_ROWS, "b": TEN_ROWS}, weights=stages, tokens=400)
    state = state_after(bm.Loader(run, bm.Chunk(4, 2)), 10)
    state = state_after(resumed(run, bm.Chunk(4, 5), state), 4)
    rest = resumed(run, bm.Chunk(4, 1), state, extras=["source"])
    assert [batch["source"].item() for batch in rest] == [0] * 20 + [1] * 40


@pytest.mark.parametrize("change", [{"policy": bm.Fixed(3)}, {"batches_per_step": 4}, {"remainder": "drop"}])
def test_a_state_from_inside_a_step_is_refused_under_other_settings(change):
    settings = {"policy": bm.Fixed(2), "batches_per_step": 2}
    state = state_after(bm.Loader(TEN_ROWS, **settings), 1)
    with pytest.raises(bm.Error, match="inside step 0"):
        resumed(TEN_ROWS, state=state, **settings | change)


def test_tables_in_the_cache_do_not_serve_files_whose_documents_end_elsewhere(tmp_path, monkeypatch):
    """The two datasets have the same tokens, and the same lengths but for two, which a sample is unlikely to hold."""
    monkeypatch.setattr("batchmill._sources.table_cache._KEPT_FROM", 0)
    lengths = np.full(20_000, 2)
    for name, place in (("one", 7001), ("other", 13_003)):
        own = lengths.copy()
        own[place : place + 2] = [1, 3]
        (tmp_path / name).mkdir()
        writers.megatron(tmp_path / name / "data", [[1] * length for length in own])
        loader = bm.Loader(bm.read(tmp_path / name), bm.Buckets(4096, max_length=2, too_long="drop"), extras=["index"])
        seen = np.concatenate([batch["index"] for batch in loader])
        assert np.setdiff1d(np.arange(len(own)), seen).tolist() == [place + 1]
