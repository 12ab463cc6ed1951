"""Features that few of WebDataset's examples have."""

import json
import math
import pickle
import shutil
import tracemalloc

import pytest

import batchmill as bm
from batchmill._formats.webdataset import indexing, missing

from support import plain, writers
from support.thresholds import lower_thresholds


def write(path, examples, mode="w"):
    members = []
    for number, example in enumerate(examples):
        scalars = {name[5:]: value for name, value in example.items() if name.startswith("json.")}
        members.append((f"{number}.json", json.dumps(scalars).encode()))
        for name in example.keys() & {"cls", "txt", "mask"}:
            value = example[name]
            members.append((f"{number}.{name}", value if name == "mask" else str(value).encode()))
    writers.tar(path, members, mode)


def tars():
    """Some features are rare in their tar, some only in the dataset, and some are common in all but one tar."""
    first = [{} for _ in range(300)]
    first[0] |= {"json.number": 7, "json.text": "é", "cls": 3}
    first[170] |= {"json.number": 0.5, "txt": "words", "json.common": 1}
    first[299] |= {"json.text": "", "mask": b"\x00\x01", "json.flag": True}
    second = [{"json.whole": number, "json.flag": False, "cls": 1, "json.text": "b" * number} for number in range(3)]
    third = [{"json.common": number} for number in range(60)]
    third[59] |= {"mask": b"m", "json.number": -1}
    return [first, second, [], third]


MISSING = {"cls": -1, "txt": "", "mask": b"", "json.text": None} | dict.fromkeys(
    ["json.number", "json.whole", "json.flag", "json.common"]
)


def values(data):
    (batch,) = bm.Loader(data, bm.Fixed(len(data)), shuffle=False)
    columns = {name: plain(batch[name]) for name in MISSING}
    return {name: [None if isinstance(x, float) and math.isnan(x) else x for x in own] for name, own in columns.items()}


def expected():
    return {name: [each.get(name, absent) for tar in tars() for each in tar] for name, absent in MISSING.items()}


def write_all(folder, mode="w"):
    folder.mkdir()
    for number, examples in enumerate(tars()):
        write(folder / f"s{number}.tar", examples, mode)
    return folder


def as_version_2(monkeypatch):
    monkeypatch.setattr(indexing, "is_rare", lambda *_: False)
    monkeypatch.setattr(missing, "is_rare", lambda *_: False)
    monkeypatch.setattr("batchmill._formats.spans.index.VERSION", 2)


@pytest.mark.parametrize("is_large", [False, True])
def test_they_read_as_written_from_new_and_stored_indexes(tmp_path, cli, monkeypatch, is_large):
    folder = write_all(tmp_path / "set")
    with monkeypatch.context() as patch:
        as_version_2(patch)
        patch.setenv("BATCHMILL_CACHE", str(tmp_path / "other"))
        schema = bm.read(folder).schema
    if is_large:
        lower_thresholds(monkeypatch)
    assert values(bm.read(folder)) == expected()
    cli("index", folder)
    copy = shutil.copytree(folder, tmp_path / "copy", copy_function=shutil.copyfile)
    monkeypatch.setattr(indexing.Scan, "add", None)
    for data in (bm.read(folder), bm.read(copy), pickle.loads(pickle.dumps(bm.read(folder)))):
        assert (data.schema, values(data)) == (schema, expected())


@pytest.mark.slow
def test_an_older_index_and_its_tables_stay_good(tmp_path, cache, cli, monkeypatch):
    folder = write_all(tmp_path / "set", "w:gz")
    lower_thresholds(monkeypatch)
    with monkeypatch.context() as patch:
        as_version_2(patch)
        cli("index", folder)
        assert values(bm.read(folder)) == expected()
    assert values(bm.read(folder)) == expected()
    assert "no fault" in cli("verify", folder).out
    for table in sorted(cache.glob("tables/*"))[::2]:
        table.unlink()
    assert values(bm.read(folder)) == expected()


def test_a_value_that_does_not_fit_is_named_by_its_own_example(tmp_path):
    examples = [{} for _ in range(100)]
    examples[20]["json.x"] = 1
    examples[70]["json.x"] = "one"
    write(tmp_path / "a.tar", examples)
    with pytest.raises(bm.Error, match="the example '70': json.x"):
        bm.read(tmp_path / "a.tar")


def test_a_whole_number_is_not_rounded_for_being_rare(tmp_path):
    write(tmp_path / "a.tar", [{"json.id": 2**53 + 1}])
    write(tmp_path / "b.tar", [{}] * 40)
    with pytest.raises(bm.Error, match="json.id"):
        bm.read(tmp_path)[0]


def test_memory_and_indexes_go_by_the_values_that_are_there(tmp_path, cache):
    write(tmp_path / "a.tar", [{f"json.k{number % 400}": number} for number in range(1200)])
    bm.read(tmp_path, columns=["key"])
    assert sum(path.stat().st_size for path in cache.glob("indexes/*")) < 250_000  # A full table has 3.8 MB of values.
    tracemalloc.start()
    try:
        data = bm.read(tmp_path)
        assert tracemalloc.get_traced_memory()[1] < 2_500_000
    finally:
        tracemalloc.stop()
    assert data[1007]["json.k207"] == 1007
