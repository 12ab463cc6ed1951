"""What programs and stored data may rely on in every later release."""

import dataclasses
import json
import shutil

import pytest

import batchmill as bm
from batchmill._formats.tfrecord.shard import Shard

from support import DATA, plain
from support.surface import broken_promises, surface


def test_the_public_surface_is_the_pinned_one():
    assert list(surface()) == (DATA / "api.txt").read_text().splitlines()


@pytest.mark.parametrize("release", ["v1", "v2"])
def test_programs_written_against_a_release_keep_working(release):
    assert broken_promises((DATA / release / "api.txt").read_text().splitlines(), list(surface())) == []


@pytest.mark.parametrize("now", ["g(a, b=1)", "f(a)", "f(b=1, a)", "f(a, b=2)", "f(a, c=0, b=1)", "f(a, b=1, *, c)"])
def test_the_check_of_promises_can_fail(now):
    assert (broken_promises(["f(a, b=1)"], [now]), broken_promises(["f(a, b=1)"], ["f(a, b=1, *, c=0)"])) == (["f"], [])


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A dataset written by version 1 of the formats. Its index must load, and not be rebuilt."""
    monkeypatch.delattr(Shard, "scan")
    return bm.read(shutil.copytree(DATA / "v1" / "dataset", tmp_path / "dataset"))


def test_a_version_1_dataset_opens_whole(stored):
    assert plain(stored) == [
        {"ids": [i] * (i % 7), "grid": [[i, 0.5]], "name": f"n{i}", "third": i / 3} for i in range(40)
    ]
    assert stored.schema["grid"] == bm.Feature("float16", (1, 2))


def test_a_version_2_index_with_a_rare_feature_opens_whole(monkeypatch):
    monkeypatch.delattr(Shard, "scan")
    rows = plain(bm.read(DATA / "v2" / "rare"))
    assert rows == [{"label": [i], "rare": [i, i] if i in (3, 40) else []} for i in range(50)]


def test_data_with_a_version_1_index_of_spans_opens_whole():
    """Nothing in that index could show that it is stale, so it is built again."""
    assert plain(bm.read(DATA / "v2" / "spans")) == [
        {"key": "a", "txt": "hi", "cls": 3},
        {"key": "b", "txt": "", "cls": 4},
    ]


@pytest.mark.parametrize("name", ["buckets", "pack", "windows", "generator"])
def test_a_version_1_state_resumes_on_the_same_batches(stored, tmp_path, name):
    saved = json.loads((DATA / "v1" / "states.json").read_text())[name]
    source = {
        "windows": bm.read(tmp_path / "dataset", window=1),
        "generator": bm.from_generator(stored.__iter__, buffer=9),
    }
    loader = bm.Loader(
        source.get(name, stored), bm.Pack(8, 2) if name == "pack" else bm.Buckets(16), seed=5, extras=["index"]
    )
    loader.load_state_dict(saved["state"])
    assert [plain(batch["index"]) for batch in loader] == saved["rest"]


def test_a_report_is_saved_as_in_version_1(tmp_path):
    @bm.pipelines.stage
    def keep(number: int) -> dict | None:
        bm.pipelines.count("seen")
        bm.pipelines.observe("size", number, [2])
        return {"x": number} if number else None

    bm.pipelines.run_pipeline(keep, range(4), tmp_path)
    saved = json.loads((tmp_path / "report.json").read_text())
    saved["stages"]["keep"]["seconds"] = 0
    assert saved == json.loads((DATA / "v1" / "report.json").read_text())


def test_a_state_outlives_a_new_option_of_its_policy():
    @dataclasses.dataclass(frozen=True)
    class Buckets(bm.Buckets):
        added_later: int = 0

    stream = bm.from_generator(lambda: ({"ids": [i]} for i in range(9)))
    next(iter(saving := bm.Loader(stream, bm.Buckets(4), shuffle=False)))
    loading = bm.Loader(stream, Buckets(4), shuffle=False)
    loading.load_state_dict(saving.state_dict())
    assert [plain(batch["ids"]) for batch in loading] == [[[4], [5], [6], [7]], [[8]]]
