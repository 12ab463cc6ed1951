"""Every source and policy against every guarantee. The oracle is the list of examples that went in."""

import json
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import batchmill as bm

from support import plain
from support.thresholds import lower_thresholds

pytestmark = pytest.mark.filterwarnings("ignore:Rank . has no example")

POLICIES = {
    "fixed": lambda n: bm.Fixed(n),
    "buckets": lambda n: bm.Buckets(40 + 9 * n),
    "by one": lambda n: bm.Buckets(12 * n, by="a", max_rows=6, length_multiple=4, too_long="keep"),
    "dropping": lambda n: bm.Buckets(20 * n, row_multiple=2, min_length=2, too_long="drop"),
    "truncating": lambda n: bm.Buckets(9 * n, too_long="truncate"),
    "shapes": lambda n: bm.Buckets(40 + 9 * n, shapes=n, length_multiple=2),
    "scheme": lambda n: bm.batching_scheme(12 * n, None, 3, 1.5, drop_long_sequences=True),
    "pack": lambda n: bm.Pack(40, n),
    "pack each": lambda n: bm.Pack({"a": 12 * n, "b": 30}, 2, too_long="drop"),
}


def limits(policy):
    """The least length, the greatest by feature, and whether longer examples are cut and not dropped."""
    if isinstance(policy, bm.Buckets) and policy.too_long in ("drop", "truncate"):
        return (
            policy.min_length,
            dict.fromkeys("ab", policy.max_tokens // policy.row_multiple),
            policy.too_long == "truncate",
        )
    if isinstance(policy, bm.Pack) and policy.too_long == "drop":
        return 0, policy.length, False
    return 0, dict.fromkeys("ab", getattr(policy, "max_length", None) or 99), False


def passes(policy, row):
    least, most, cuts = limits(policy)
    return max(len(row["a"]), len(row["b"])) >= least and (cuts or all(len(row[n]) <= most[n] for n in "ab"))


FEATURES = {"id": bm.Feature("int64", ()), "a": bm.Feature("int64"), "b": bm.Feature("float32")}


def files(rows, folder):
    return bm.read(bm.write(folder / "data", rows, shards=3, features=FEATURES, overwrite=True))


def view(rows, folder):
    return (
        files([*rows[::-1], {"id": -5, "a": [], "b": []}], folder).repeat(2).select(range(2 * len(rows), len(rows), -1))
    )


def mixture(rows, folder):
    return bm.mix({"x": files(rows[:3], folder / "x"), "y": files(rows[3:], folder / "y")})


def unlike_sources(rows, folder):
    wider = bm.read(bm.write(folder / "y", [row | {"more": 1} for row in rows[3:]], features=FEATURES, overwrite=True))
    return bm.mix({"x": files(rows[:3], folder), "y": wider})


def arrays(rows, folder):
    return bm.from_arrays(
        pa.Table.from_pylist(rows, pa.schema({"id": "int64", "a": pa.list_(pa.int64()), "b": pa.list_(pa.float32())}))
    )


def windows(rows, folder):
    return bm.read(
        bm.write(folder / "data", rows, shards=5, compression="gzip", features=FEATURES, overwrite=True), window=2
    )


def generator(rows, folder):
    return bm.from_generator(lambda: rows, buffer=16, features=FEATURES)


def mapped(rows, folder, processes=0, base=None):
    """The function makes each example from its number alone. Some bounds are loose, where that crosses no limit."""
    bounds = {name: [len(row[name]) + (len(row[name]) in (3, 13, 21, 31)) for row in rows] for name in "ab"}
    base = bm.from_arrays({"id": np.arange(len(rows))}) if base is None else base
    return base.map(lambda example, rng: rows[example["id"]], lengths=bounds, features=FEATURES, processes=processes)


def mapped_on_processes(rows, folder):
    return mapped(rows, folder, processes=2)


def mapped_windows(rows, folder):
    return mapped(rows, folder, base=windows(rows, folder))


INDEXED = [files, view, mixture, unlike_sources, arrays, mapped]
SOURCES = [*INDEXED, generator, windows]


@dataclass
class Case:
    lengths: list
    size: int = 2
    ranks: int = 1
    remainder: str = "keep"
    shuffle: bool = True

    @property
    def rows(self):
        return [
            {"id": i, "a": list(range(100 * i + 1, 100 * i + 1 + a)), "b": [i + 0.5] * b}
            for i, (a, b) in enumerate(self.lengths)
        ]

    def loaders(self, source, name, **options):
        options = {"shuffle": self.shuffle, "remainder": self.remainder, "threads": 0, "seed": 7, **options}
        policy = POLICIES[name](self.size)
        return [
            bm.Loader(source, policy, rank=rank, world_size=self.ranks, extras=["index", "length"], pad=-1, **options)
            for rank in range(self.ranks)
        ]


LENGTH = st.integers(0, 40)
CASES = st.builds(
    Case,
    st.lists(st.tuples(LENGTH, LENGTH), max_size=60),
    st.integers(2, 5),
    st.integers(1, 4),
    st.sampled_from(["keep", "drop", "pad"]),
    st.booleans(),
)
EQUAL, DISTINCT = [(7, 7)] * 50, [(n, 40 - n) for n in range(41)]


def delivered(batch, policy, rows):
    """The batch's examples, after checking its every cell against the rows that went in."""
    _, most, cuts = limits(policy)
    index = batch["index"].reshape(len(batch["index"]), -1)
    assert np.array_equal(batch["id"].reshape(index.shape), index)
    for name in "ab":
        for row, members in enumerate(index):
            parts = [rows[i][name][: most[name] if cuts else None] for i in members if i >= 0]
            padding = batch[name].shape[1] - sum(map(len, parts))
            assert batch[name][row].tolist() == [v for part in parts for v in part] + [-1] * padding
            assert batch[f"{name}_length"].reshape(index.shape)[row][members >= 0].tolist() == list(map(len, parts))
            if isinstance(policy, bm.Pack):
                segments = [s for s, part in enumerate(parts, 1) for _ in part]
                assert batch[f"{name}_segment_ids"][row].tolist() == segments + [0] * padding
                assert (
                    batch[f"{name}_positions"][row].tolist()
                    == [p for x in parts for p in range(len(x))] + [0] * padding
                )
    if isinstance(policy, bm.Buckets):
        size = len(index) * max(batch[name].shape[1] for name in policy.by or "ab")
        assert size <= policy.max_tokens or (policy.too_long == "keep" and len(index) == 1)
        assert len(index) % policy.row_multiple == batch["a"].shape[1] % policy.length_multiple == 0
        assert len(index) <= (policy.max_rows or len(index))
    return index[index >= 0].tolist()


def every_pair(sources):
    return lambda test: pytest.mark.parametrize("name", POLICIES)(pytest.mark.parametrize("make", sources)(test))


def supported(make, name):
    return make not in (generator, windows, mapped_windows) or name != "shapes"


@every_pair(SOURCES)
@settings(max_examples=5)
@given(case=CASES)
@example(case=Case([], ranks=2))
@example(case=Case([(3, 4), (5, 6)], ranks=5))
@example(case=Case(EQUAL, ranks=3, remainder="drop"))
@example(case=Case(DISTINCT, remainder="pad"))
def test_exactly_once_in_step_and_of_exact_length(tmp_path, make, name, case):
    check_epochs(make(case.rows, tmp_path), make, name, case)


@pytest.mark.parametrize("name", POLICIES)
@pytest.mark.parametrize("ranks", [7, 64])
def test_many_ranks(tmp_path, name, ranks):
    case = Case(DISTINCT * 8, ranks=ranks)
    check_epochs(files(case.rows, tmp_path), files, name, case, epochs=1)


def check_epochs(source, make, name, case, epochs=2):
    if not supported(make, name):
        with pytest.raises(bm.Error, match="shapes="):
            case.loaders(source, name)
        return
    rows, policy, loaders = case.rows, POLICIES[name](case.size), case.loaders(source, name)
    kept = {row["id"] for row in rows if passes(policy, row)}
    promised = None
    for epoch in range(epochs):
        if make is not generator and (make not in INDEXED or promised is None):
            (promised,) = {len(loader) for loader in loaders}
        steps = list(zip(*map(list, loaders), strict=True))
        assert promised in (None, len(steps))
        seen = [i for step in steps for batch in step for i in delivered(batch, policy, rows)]
        assert len(seen) == len(set(seen))
        assert set(seen) <= kept
        for loader in loaders:
            stats = loader.stats()
            assert loader.epoch == epoch + 1
            assert stats["dropped_too_short"] + stats["dropped_too_long"] == len(rows) - len(kept)
            assert stats["dropped_remainder"] == len(kept) - len(seen)
        assert case.remainder == "drop" or len(seen) == len(kept)
        for step in steps:
            assert len({tuple(batch) for batch in step}) == 1
            assert all(batch["index"].size for batch in step)
            if name == "shapes":
                shapes = [{key: batch[key].shape for key in ("id", "a", "b", "more") if key in batch} for batch in step]
                assert shapes == shapes[:1] * len(step)
                assert shapes[0] in loaders[0].shapes
                assert len(loaders[0].shapes) <= policy.shapes


@every_pair(SOURCES)
@settings(max_examples=2)
@given(case=CASES)
@example(case=Case(DISTINCT, size=3, ranks=2))
def test_a_stop_at_every_step_resumes_on_the_same_batches(tmp_path, make, name, case):
    check_stops(tmp_path, make, name, case)


def check_stops(tmp_path, make, name, case, every=1):
    source = make(case.rows, tmp_path)
    if not supported(make, name):
        return check_epochs(source, make, name, case)
    loaders, states, batches = case.loaders(source, name), [], []
    for step in zip(*(loader.epochs(2) for loader in loaders), strict=True):
        (text,) = {json.dumps(loader.state_dict()) for loader in loaders}
        states.append(json.loads(text))
        batches.append(plain(step[-1]))
    for taken, state in list(enumerate(states[: len(states) // 2 + 1], 1))[::every]:
        resumed = case.loaders(source, name, threads=taken % 3)[-1]
        resumed.load_state_dict(state)
        assert resumed.state_dict() == state
        following = zip(range(3), resumed.epochs(2 - resumed.epoch), strict=False)
        assert [plain(batch) for _, batch in following] == batches[taken : taken + 3]


RESIZES = st.lists(st.tuples(st.integers(0, 3), st.integers(2, 5), st.integers(1, 5)), min_size=1, max_size=4)


@every_pair(INDEXED)
@settings(max_examples=3)
@given(case=CASES, resizes=RESIZES)
@example(case=Case(DISTINCT * 3), resizes=[(2, 5, 2), (1, 2, 3), (0, 4, 1), (3, 4, 1), (1, 3, 4)])
def test_repeated_resizes_see_each_example_once(tmp_path, make, name, case, resizes):
    check_resizes(tmp_path, make, name, case, resizes)


def check_resizes(tmp_path, make, name, case, resizes):
    source, rows = make(case.rows, tmp_path), case.rows
    case = replace(case, remainder="keep")
    seen, state = Counter(), None
    for steps, size, ranks in [*resizes, (None, 0, 0)]:
        policy, loaders = POLICIES[name](case.size), case.loaders(source, name)
        for loader in loaders:
            if state:
                loader.load_state_dict(state)
        taken = [[b for _, b in zip(range(999 if steps is None else steps), each, strict=False)] for each in loaders]
        seen.update(i for step in zip(*taken, strict=True) for batch in step for i in delivered(batch, policy, rows))
        state = json.loads(json.dumps(loaders[0].state_dict()))
        if loaders[0].epoch:
            break
        case = replace(case, size=size, ranks=ranks)
    assert set(seen.values()) <= {1}
    assert seen.keys() >= {row["id"] for row in rows if passes(policy, row)}


@every_pair(SOURCES)
def test_all_that_holds_on_the_paths_of_large_data(tmp_path, make, name, monkeypatch):
    lower_thresholds(monkeypatch)
    case = Case(DISTINCT + EQUAL[:20], size=3, ranks=2)
    for remainder in ("keep", "drop"):
        check_epochs(make(case.rows, tmp_path), make, name, replace(case, remainder=remainder), epochs=1)
    check_stops(tmp_path, make, name, case, every=4)
    if make in INDEXED:
        check_resizes(tmp_path, make, name, case, [(2, 5, 2), (1, 2, 3)])


@pytest.mark.parametrize("make", [mapped_on_processes, mapped_windows])
@pytest.mark.slow
def test_all_that_holds_for_a_function_on_processes_and_over_windows(tmp_path, make):
    """One dataset serves every policy, since its workers take a while to start."""
    case = Case(DISTINCT, size=3, ranks=2)
    source = make(case.rows, tmp_path)
    for name in POLICIES:
        if supported(make, name):
            check_epochs(source, make, name, case)
            check_stops(tmp_path, lambda *_: source, name, case, every=4)
        if make is mapped_on_processes:
            check_resizes(tmp_path, lambda *_: source, name, case, [(2, 5, 2), (1, 2, 3)])
