import gc
import signal
import threading
import time

import numpy as np
import pytest

import batchmill as bm

from support import plain, protos


def loader_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("batchmill")]


def indices(batches):
    return [batch["index"].tolist() for batch in batches]


@pytest.fixture
def small(tmp_path):
    examples = [{"ids": list(range(1, n + 1)), "label": n * 100, "name": f"n{n}"} for n in (1, 3, 2)]
    return bm.read(bm.write(tmp_path / "small", examples))


@pytest.fixture
def paths(tmp_path):
    return bm.write(tmp_path / "data", ({"ids": np.full(i % 30 + 1, i)} for i in range(600)), shards=3)


def test_padding_narrowing_and_extras(small):
    options = {"pad": {"ids": -1}, "int_dtype": {"ids": "int8"}, "extras": ["index", "length", "valid"]}
    first, last = bm.Loader(small, bm.Fixed(2), shuffle=False, remainder="pad", **options)
    assert (first["ids"].dtype, first["label"].dtype) == ("int8", "int64")
    assert plain(first["ids"]) == [[1, -1, -1], [1, 2, 3]]
    assert plain(last) == {
        "ids": [[1, 2], [-1, -1]],
        "label": [200, 0],
        "name": ["n2", ""],
        "index": [2, -1],
        "ids_length": [2, 0],
        "ids_valid": [[True, True], [False, False]],
        "label_valid": [True, False],
        "name_valid": [True, False],
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"int_dtype": "int8"}, r"record 1 \(byte \d+\): feature 'label': a value does not fit in int8"),
        ({"int_dtype": "float32"}, "int_dtype turns integers into integers"),
        ({"int_dtype": "uint16", "pad": -100}, "'ids' cannot be padded with -100"),
        ({"pad": {"idz": 0}}, "Did you mean 'ids'"),
        ({"pad": 0.5}, "cannot be padded with 0.5"),
        ({"extras": ["lengths"]}, "Did you mean 'length'"),
        ({"remainder": "cut"}, "Unknown remainder"),
        ({"rank": 2, "world_size": 2}, "rank must be below"),
        ({"world_size": 2}, "together"),
        ({"transform": lambda batch, rng: None}, "must return the batch"),
    ],
)
def test_wrong_options(small, options, message):
    with pytest.raises(bm.Error, match=message):
        list(bm.Loader(small, bm.Fixed(3), shuffle=False, **options))


def test_an_extra_may_not_hide_a_feature(tmp_path):
    dataset = bm.read(bm.write(tmp_path / "data", [{"x": [1], "x_length": 1}]))
    with pytest.raises(bm.Error, match="two keys 'x_length'"):
        bm.Loader(dataset, bm.Fixed(1), extras=["length"])


def test_under_a_launcher_the_rank_is_not_guessed(small, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "4")
    with pytest.raises(bm.Error, match="WORLD_SIZE is 4.*rank="):
        bm.Loader(small, bm.Fixed(1))
    assert len(bm.Loader(small, bm.Fixed(1), rank=0, world_size=1)) == 3


def test_a_rank_with_nothing_gets_a_filler_row_and_a_warning(small):
    with pytest.warns(UserWarning, match="Rank 3 has no example"):
        (batch,) = bm.Loader(small, bm.Fixed(2), rank=3, world_size=4)
    assert plain(batch) == {"ids": [[0]], "label": [0], "name": [""]}


def test_length_filters_are_counted(paths):
    dataset = bm.read(paths)
    with pytest.raises(bm.Error, match=r"record 20 \(byte.*'ids' has length 21, over the limit of 20.* 200 of 600"):
        bm.Loader(dataset, bm.Buckets(100, max_length=20))
    for too_long, examples, longest in (("drop", 360, 20), ("truncate", 560, 20), ("keep", 560, 30)):
        loader = bm.Loader(dataset, bm.Buckets(100, min_length=3, max_length=20, too_long=too_long))
        assert max(batch["ids"].shape[1] for batch in loader) == longest
        stats = loader.stats()
        assert (stats["examples"], stats["dropped_too_short"]) == (examples, 40)
        assert (stats["dropped_too_long"], stats["truncated"]) == (
            200 * (too_long == "drop"),
            200 * (too_long == "truncate"),
        )


def test_batches_do_not_depend_on_threads_and_are_never_overwritten(paths, storage_mode, monkeypatch):
    def jitter(batch, rng):
        return batch | {"noise": rng.random()}

    monkeypatch.setattr("batchmill._buffers._SMALLEST", 1)  # Memory is used again only for large batches.
    runs = []
    for threads, prefetch in ((0, None), (1, 1), (5, 20_000)):
        loader = bm.Loader(bm.read(paths), bm.Buckets(128), transform=jitter, threads=threads, prefetch=prefetch)
        copies, kept = [], {}
        for number, batch in enumerate(loader.epochs(2)):
            copies.append(plain(batch))
            if number % 7 == 0:  # The others are let go, so that there is memory to reuse.
                kept[number] = batch
        assert plain(kept) == {number: copies[number] for number in kept}
        runs.append(copies)
    assert runs[0] == runs[1] == runs[2]
    assert len({batch["noise"] for batch in runs[0]}) == len(runs[0])


def test_epochs_advance_on_the_last_batch_and_a_new_iterator_restarts(paths):
    loader = bm.Loader(bm.read(paths), bm.Fixed(100), extras=["index"])
    zero, one = indices(loader), indices(loader)
    assert zero != one
    early = iter(loader)  # Its position binds at the first `next`.
    loader.set_epoch(0)
    assert indices([next(early)]) == zero[:1]
    again = iter(loader)
    assert indices(next(again) for _ in range(6)) == zero
    assert (loader.epoch, loader_threads()) == (1, [])
    with pytest.raises(bm.Error, match="iterator is over"):
        next(early)
    next(iter(loader))
    state = loader.state_dict()
    loader.load_state_dict(state)
    loader.set_epoch(1)
    assert loader.state_dict() == state
    assert indices(loader) == one[1:]


def test_an_empty_dataset_does_not_spin_for_ever(tmp_path):
    loader = bm.Loader(bm.read(bm.write(tmp_path / "data", [])), bm.Buckets(10))
    assert (len(loader), list(loader.epochs(2))) == (0, [])
    with pytest.raises(bm.Error, match="no batches"):
        next(loader.epochs(None))


def test_a_worker_s_error_surfaces_at_its_batch(tmp_path, storage_mode):
    path = protos.write(tmp_path / "data", [protos.example(x=[i % 100]) for i in range(400)])
    dataset = bm.read(path)
    data = bytearray(path.read_bytes())
    data[30 * 257 + 25] ^= 1
    path.write_bytes(data)
    loader, seen = bm.Loader(dataset, bm.Fixed(10), shuffle=False), []
    with pytest.raises(bm.Error, match=r"data: record 257 \(byte 7,710\): checksum mismatch"):
        seen.extend(loader)
    assert (len(seen), loader.state_dict()["step"], loader_threads()) == (25, 25, [])


def test_a_transform_s_error_surfaces_at_its_batch(paths):
    seen, options = [], {"shuffle": False, "transform": lambda batch, rng: 1 // (int(batch["ids"][0, 0]) - 70)}
    with pytest.raises(ZeroDivisionError):
        seen.extend(bm.Loader(bm.read(paths), bm.Fixed(10), **options))
    assert len(seen) == 7


def test_breaking_out_or_ctrl_c_leaves_no_thread(paths):
    def slow(batch, rng):
        time.sleep(0.02)
        return batch

    loader = bm.Loader(bm.read(paths), bm.Fixed(1), threads=3, transform=slow)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs start with it ignored.
    gc.disable()
    try:
        for _ in loader.epochs(None):
            assert len(loader_threads()) == 4  # One more draws ahead.
            break
        assert loader_threads() == []
        threading.Timer(0.1, signal.pthread_kill, [threading.main_thread().ident, signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            list(loader)
        assert loader_threads() == []
    finally:
        gc.enable()
        signal.signal(signal.SIGINT, handler)


def test_prefetch_is_bounded_in_bytes(tmp_path):
    dataset = bm.read(bm.write(tmp_path / "data", ({"x": np.zeros(100_000, "f4")} for _ in range(40))))
    made = []
    loader = bm.Loader(
        dataset, bm.Fixed(1), threads=4, prefetch=1_300_000, transform=lambda b, rng: made.append(1) or b
    )
    ahead = []
    for taken, _ in enumerate(loader, 1):
        time.sleep(0.005)
        ahead.append(len(made) - taken)
    assert 1 <= max(ahead) <= 3


def test_stats_show_who_is_waiting_for_whom(paths):
    starved = bm.Loader(bm.read(paths), bm.Fixed(60), threads=1, transform=lambda b, rng: time.sleep(0.02) or b)
    positions = sum(batch["ids"].size for batch in starved)
    stats = starved.stats()
    assert (stats["batches"], stats["examples"], stats["tokens"]) == (10, 600, 9300)
    assert stats["padding"] == pytest.approx(1 - 9300 / positions)
    assert stats["wait_seconds"] > 0
    assert all(type(value) in (int, float) for value in stats.values())


@pytest.mark.parametrize("name", ["SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE"])
def test_under_srun_or_mpirun_a_loader_with_no_rank_warns(monkeypatch, name):
    data = bm.from_arrays(range(8))
    monkeypatch.setenv(name, "8")
    with pytest.warns(UserWarning, match=f"{name} is 8.*rank="):
        assert len(bm.Loader(data, bm.Fixed(4))) == 2
    assert len(bm.Loader(data, bm.Fixed(4), rank=0, world_size=1)) == 2
