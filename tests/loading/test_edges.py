"""Places that the conformance suite's cases reach only by chance: ends of buffers, resumes and cached tables."""

import pickle
from itertools import islice

import numpy as np
import pytest

import batchmill as bm

from support import plain, writers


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
    alone = bm.blend({"a": TEN_ROWS}, weights={"a": 1}, tokens=120, max_passes=3)
    shared = bm.blend({"a": TEN_ROWS, "b": TEN_ROWS}, weights={"a": 1, "b": 1}, tokens=200, max_passes=3)
    state = state_after(bm.Loader(alone, bm.Chunk(4, 1)), 25)
    assert len(list(resumed(alone, bm.Chunk(4, 1), state))) == 5
    with pytest.raises(bm.Error, match=r"'a' would need 3\.[78]00 passes"):  # From the start, it would need 2.5.
        resumed(shared, bm.Chunk(4, 1), state)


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


def test_tables_in_the_cache_serve_only_the_limit_that_they_were_split_at(tmp_path, monkeypatch):
    monkeypatch.setattr("batchmill._sources.table_cache._KEPT_FROM", 0)
    documents = [[1] * length for length in range(1, 40)]
    on_disk = bm.read(writers.megatron(tmp_path / "data", documents))
    in_memory = bm.from_arrays({"input_ids": documents})
    for limit in (8, 11):
        policy = bm.Buckets(48, max_length=limit, too_long="split")
        assert plain(bm.Loader(on_disk, policy)) == plain(bm.Loader(in_memory, policy))


def test_a_feature_that_is_as_long_as_only_the_first_example_comes_whole_with_each_piece():
    data = bm.from_arrays({"ids": [[1, 2, 3], [4, 5, 6, 7, 8]], "colour": np.array([[10, 11, 12], [20, 21, 22]])})
    batches = bm.Loader(data, bm.Chunk(4, 1), shuffle=False)
    assert [batch["colour"].tolist() for batch in batches] == [[[[10, 11, 12], [20, 21, 22]]], [[[20, 21, 22]]]]


def test_a_blend_counts_the_losses_of_every_source():
    sources = {"a": bm.from_arrays({"ids": [[1], [1] * 5]}), "b": bm.from_arrays({"ids": [[1], [1] * 6, [1] * 7]})}
    run = bm.blend(sources, weights={"a": 1, "b": 1}, tokens=20)
    stats = bm.Loader(run, bm.Pack(4, 1, too_long="drop")).stats()
    assert (stats["dropped_too_long"], stats["lost_tokens"]) == (3, 18)


def test_a_row_that_is_carried_through_several_buffers_keeps_its_offset():
    rows = [{"x": tokens} for tokens in (np.arange(9), np.arange(1), np.arange(1), np.arange(9))]
    loader = bm.Loader(bm.from_generator(lambda: rows, buffer=1), bm.Chunk(4, 2), shuffle=False, extras=["offset"])
    assert [batch["offset"][:, 0].tolist() for batch in loader] == [[0, 4], [8, 1], [5]]


def test_once_an_epoch_is_over_a_step_is_one_of_the_next():
    loader = bm.Loader(TEN_ROWS, bm.Fixed(5), extras=["index"])
    first_epoch = plain(loader)
    located = [piece["index"] for piece in loader.locate(1)]
    loader.seek(1)
    (batch,) = plain(loader)
    assert located == batch["index"] != first_epoch[1]["index"]


def test_a_copy_starts_a_broken_off_epoch_again_as_its_original_does():
    loader = bm.Loader(TEN_ROWS, bm.Fixed(2))
    next(iter(loader))
    copy = pickle.loads(pickle.dumps(loader))
    assert plain(copy) == plain(loader) == plain(bm.Loader(TEN_ROWS, bm.Fixed(2)))
