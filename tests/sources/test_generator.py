import enum
import itertools
import sqlite3
import threading

import numpy as np
import pytest

import batchmill as bm


def counting(count=None):
    return lambda: ({"x": i} for i in itertools.islice(itertools.count(), count))


def test_without_shuffling_rows_keep_their_order_across_buffers_and_epochs():
    loader = bm.Loader(bm.from_generator(counting(7), buffer=2), bm.Fixed(3), shuffle=False)
    assert [batch["x"].tolist() for batch in loader.epochs(2)] == [[0, 1, 2], [3, 4, 5], [6]] * 2
    with pytest.raises(TypeError, match="no len"):
        len(loader)


def test_an_endless_generator_is_shuffled_within_its_buffer_and_stops_with_the_loop():
    loader = bm.Loader(bm.from_generator(counting(), buffer=100), bm.Fixed(10), prefetch=20_000)
    seen = np.concatenate([batch["x"] for batch in itertools.islice(loader, 50)])
    assert np.array_equal(np.sort(seen.reshape(5, 100)).ravel(), np.arange(500))
    assert not np.array_equal(seen[:100], seen[100:200] - 100)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("batchmill")]


def test_the_generator_stays_on_one_thread():
    def rows():
        database = sqlite3.connect(":memory:")
        try:
            yield from ({"x": database.execute("select ?", [i]).fetchone()[0]} for i in range(300))
        finally:
            database.close()

    loader = bm.Loader(bm.from_generator(rows, buffer=7), bm.Fixed(5), threads=4)
    assert sum(len(batch["x"]) for batch in loader) == 300
    next(iter(loader))


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        ({"x": [1], "y": 1}, "row 25 has the key 'y'"),
        ({"y": [1]}, "row 25 has the key 'y'"),
        ({"x": [[1, 2]]}, "row 25: feature 'x'"),
        ({"x": "one"}, "row 25: feature 'x'"),
        ({"x": [1] * 99}, "row 25: feature 'x' has length 99"),
        ((1, 2), "row 25: expected a dict"),
    ],
)
def test_a_bad_row_is_named_after_the_earlier_buffers_were_delivered(odd, message):
    stream, seen = bm.from_generator(lambda: [{"x": [1, 2]}] * 25 + [odd], buffer=10), []
    with pytest.raises(bm.Error, match=message):
        seen.extend(bm.Loader(stream, bm.Buckets(10)))
    assert len(seen) == 4


def test_resuming_is_refused_where_a_replay_would_differ():
    def loader(function, size=2):
        return bm.Loader(bm.from_generator(function, buffer=4), bm.Fixed(size))

    first = loader(counting(20))
    list(itertools.islice(first, 5))
    with pytest.raises(bm.Error, match="resumes only with the same"):
        loader(counting(20), 3).load_state_dict(first.state_dict())
    for function, message in ((lambda: [{"x": 9}] * 20, "does not start with the rows"), (counting(6), "gave only 3")):
        other = loader(function)
        other.load_state_dict(first.state_dict())
        with pytest.raises(bm.Error, match=message):
            list(other)


def test_a_last_buffer_of_one_row_keeps_the_schema():
    rows = [
        {"ids": [1] * (1 + i % 3), "vector": [0.5] * 20, "kind": enum.Enum("Kind", {"A": "a"}, type=str).A}
        for i in range(5)
    ]
    batches = list(bm.Loader(bm.from_generator(lambda: rows, buffer=4), bm.Pack(3, 1)))
    assert {tuple(batch) for batch in batches} == {("ids", "vector", "kind", "ids_segment_ids", "ids_positions")}
    assert batches[0]["kind"][0, 0] == "a"


def test_a_default_that_does_not_fit_is_refused():
    stream = bm.from_generator(counting(1), features={"y": bm.Feature("int64", (), default=1.5)})
    with pytest.raises(bm.Error, match="The default of feature 'y'"):
        list(bm.Loader(stream, bm.Fixed(1)))


def test_a_generator_object_is_refused():
    with pytest.raises(bm.Error, match="takes a function"):
        bm.from_generator(counting(3)())
