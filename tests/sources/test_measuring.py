"""`map(lengths=)` with a function. Calls are counted in a file, since a list would be part of the function."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import numpy as np
import pytest

import batchmill as bm

from support import plain, python

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # Workers cannot import a test module.
COUNTS = np.arange(90) * 7 % 23
DATA = bm.from_arrays({"count": COUNTS})


def ones(example, rng):
    return {"ids": np.ones(example["count"], int)}


class Log:
    def __init__(self, path):
        self.path = path
        path.touch()

    def __call__(self, example):
        with self.path.open("a") as file:
            file.write("x")
        return {"ids": example["count"]}

    def calls(self):
        return len(self.path.read_text())


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path / "log")


@pytest.mark.parametrize("processes", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_measured_lengths_give_the_batches_and_states_of_listed_ones(processes):
    measured = DATA.map(ones, lengths=lambda example: {"ids": example["count"] + 0.5}, processes=processes)
    assert measured.lengths("ids").tolist() == (COUNTS + 1).tolist()
    listed = bm.Loader(DATA.map(ones, lengths={"ids": COUNTS + 1}), bm.Buckets(60))
    loader = bm.Loader(measured, bm.Buckets(60))
    loader.load_state_dict(listed.state_dict())
    assert plain(loader) == plain(listed)


def test_several_threads_measure_at_once(monkeypatch):
    monkeypatch.setattr("batchmill._sources.measuring.cores", lambda: 3)
    meeting = threading.Barrier(3, timeout=60)
    data = DATA[:3].map(ones, lengths=lambda example: {"ids": example["count"] + 0 * meeting.wait()})
    assert data.lengths("ids").tolist() == [0, 7, 14]


def test_they_are_measured_again_only_for_other_data_or_another_function_or_version(log):
    DATA.map(ones, lengths=log)
    again = bm.from_arrays({"count": COUNTS.copy()}).map(lambda *call: ones(*call), lengths=log, exact=True)
    assert (again.lengths("ids").tolist(), log.calls()) == (COUNTS.tolist(), 90)
    assert DATA[::-1].map(ones, lengths=log).lengths("ids").tolist() == COUNTS[::-1].tolist()
    DATA.map(ones, lengths=log, version="2")
    assert log.calls() == 270
    for extra in (1, 2):
        data = DATA.map(ones, lengths=lambda example, extra=extra: {"ids": example["count"] + extra})
        assert data.lengths("ids").tolist() == (COUNTS + extra).tolist()


def test_a_map_underneath_is_part_of_the_data(log):
    for extra in (1, 2, 1):
        base = DATA.map(lambda example, rng, extra=extra: {"count": example["count"] + extra})
        assert base.map(ones, lengths=log).lengths("ids").tolist() == (COUNTS + extra).tolist()
    assert log.calls() == 180


def test_a_change_is_noticed_in_a_file_that_the_function_or_an_example_names(tmp_path, log):
    rate, first, second = files = [tmp_path / name for name in ("rate", "first", "second")]
    manifest = bm.from_arrays({"path": [str(first), str(second)]})

    def measure(example):
        with open(example["path"]) as file:
            return log({"count": len(file.read()) * len(rate.read_text())})

    def lengths():
        return manifest.map(lambda *_: {"ids": [1]}, lengths=measure).lengths("ids").tolist()

    for size, path in enumerate(files, 2):
        path.write_text("x" * size)
    assert lengths() == lengths() == [6, 8]
    second.write_text("x" * 10)
    assert lengths() == lengths() == [6, 20]
    for size in (5, 7):
        rate.write_text("x" * size)
        assert lengths() == lengths() == [3 * size, 10 * size]
    assert log.calls() == 8


def test_a_relative_path_is_another_file_in_another_folder(tmp_path, monkeypatch):
    for most in (30, 40, 50, 40):
        (tmp_path / str(most)).mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / str(most))
        np.save("most.npy", most)
        assert DATA.map(ones, lengths=lambda _: {"ids": np.load("most.npy")}).lengths("ids")[0] == most


def test_a_change_that_the_cache_cannot_see_is_an_error_that_names_the_way_out(tmp_path):
    def sized(version=""):
        return DATA[:1].map(
            lambda example, rng: {"ids": [1] * len(list(tmp_path.iterdir()))},
            lengths=lambda example: {"ids": len(list(tmp_path.iterdir()))},
            features={"ids": bm.Feature("int64")},
            version=version,
        )

    sized()
    (tmp_path / "new").touch()
    with pytest.raises(bm.Error, match=r"over its bound of 0.*change version="):
        sized()[0]
    assert plain(sized("2")) == [{"ids": [1]}]


def test_damaged_lengths_in_the_cache_are_measured_again(log, cache):
    DATA.map(ones, lengths=log)
    (path,) = cache.glob("tables/*.1")
    path.write_bytes(b"\xff" * 8 + path.read_bytes()[8:])
    assert (DATA.map(ones, lengths=log).lengths("ids").tolist(), log.calls()) == (COUNTS.tolist(), 180)


RANK = """
import os, sys, time
import batchmill as bm

def measure(example):
    with open(sys.argv[1], "a") as log:
        log.write("x")
    time.sleep(0.02)
    return {"ids": example["count"]}

open(f"{sys.argv[1]}-{os.getpid()}", "w").close()
while len(os.listdir(os.path.dirname(sys.argv[1]))) < 4:
    time.sleep(0.01)
data = bm.from_arrays({"count": range(40)}).map(lambda each, rng: {"ids": [1] * each["count"]}, lengths=measure)
print(data.lengths("ids").sum())
"""


@pytest.mark.slow
def test_ranks_that_start_together_measure_once(log):
    with ThreadPoolExecutor(3) as ranks:
        printed = list(ranks.map(lambda _: python("-c", RANK, log.path).stdout, range(3)))
    assert (printed, log.calls()) == (["780\n"] * 3, 40)


def test_an_example_that_cannot_be_measured_obeys_on_error_also_from_the_cache():
    def measure(example):
        return {"ids": int(example["count"]) + 0 // (int(example["count"]) - 14)}

    for _ in range(2):
        with pytest.raises(bm.Error, match="row 2: in lengths=, the function raised ZeroDivisionError"):
            DATA.map(ones, lengths=measure)
        with pytest.warns(UserWarning, match="4 of 90 examples could not be measured.*row 2: "):
            data = DATA.map(ones, lengths=measure, on_error="skip")
    loader = bm.Loader(data, bm.Buckets(60), extras=["index"])
    with pytest.warns(UserWarning, match="Skipped row"):
        seen = [index for batch in loader for index in batch["index"].tolist() if index >= 0]
    assert (sorted(seen), loader.stats()["skipped"]) == (np.flatnonzero(COUNTS != 14).tolist(), 4)


@pytest.mark.parametrize(
    ("measure", "message"),
    [
        (lambda example: example["count"], "row 0: the function in lengths= must return a dict"),
        (lambda example: {"ids": 13 - example["count"]}, "row 2: .* a number from 0"),
        (lambda example: {"ids": [1, 2]}, "row 0: .* a number from 0"),
        (lambda example: {"id" if example["count"] else "ids": 1}, "row 1: .* the same features for all"),
        (lambda example: {"id": 1}, "Did you mean 'ids'"),
        (lambda example, rng: {"ids": 1}, "row 0: in lengths=, the function raised TypeError"),
    ],
)
def test_a_function_that_is_of_no_use_is_refused_even_when_skipping(measure, message):
    with pytest.raises(bm.Error, match=message):
        DATA.map(ones, lengths=measure, on_error="skip")
