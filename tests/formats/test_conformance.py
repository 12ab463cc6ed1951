"""Every format against every guarantee. The oracle is the list of documents that went in."""

import json
import os
import pickle
import shutil

import fsspec
import numpy as np
import pytest

import batchmill as bm

from support import plain
from support.formats import FORMATS, documents, in_shards
from support.thresholds import lower_thresholds

DOCUMENTS = documents(90)
POLICIES = [bm.Fixed(4), bm.Buckets(128), bm.Buckets(128, shapes=3), bm.Pack(64, 2), bm.batching_scheme(128, 50)]

pytestmark = pytest.mark.parametrize("name", FORMATS)


@pytest.fixture
def read(name, tmp_path):
    return FORMATS[name](tmp_path, in_shards(DOCUMENTS))


def delivered(batches):
    """Each example's index with its tokens."""
    found = []
    for batch in batches:
        index, lengths = (batch[key].reshape(len(batch[key]), -1) for key in ("index", "input_ids_length"))
        for row, own, sizes in zip(batch["input_ids"], index, lengths, strict=True):
            found += [(i, part.tolist()) for i, part in zip(own, np.split(row, sizes.cumsum()), strict=False) if i >= 0]
    return found


def loaders(dataset, policy, ranks, **options):
    options = {"extras": ["index", "length"], "world_size": ranks, "int_dtype": "int64", "threads": 1, **options}
    return [bm.Loader(dataset, policy, rank=rank, **options) for rank in range(ranks)]


def check(dataset, expected, policies=POLICIES, resumed_ranks=3):
    for policy in policies:
        first = loaders(dataset, policy, 2)
        epochs = [list(loader) for loader in first]
        assert {len(batches) for batches in epochs} == {len(first[0])}
        assert sorted(delivered(epochs[0] + epochs[1])) == list(enumerate(expected))
        seen, rest = [next(iter(loader)) for loader in first], loaders(dataset, policy, resumed_ranks)
        for loader in rest:
            loader.load_state_dict(json.loads(json.dumps(first[0].state_dict())))
            seen += loader
        assert sorted(delivered(seen)) == list(enumerate(expected))


@pytest.mark.parametrize("size", ["small", "large"])
def test_each_example_comes_once_under_every_policy_and_across_a_resize(read, tmp_path, size, monkeypatch):
    if size == "large":
        lower_thresholds(monkeypatch)
    dataset = read(tmp_path)
    assert [row["input_ids"] for row in plain(dataset)] == DOCUMENTS
    assert dataset.lengths("input_ids").tolist() == list(map(len, DOCUMENTS))
    check(dataset, DOCUMENTS)


def test_views_mixtures_windows_and_copies(read, tmp_path):
    dataset, other = read(tmp_path), bm.from_arrays({"input_ids": [[70_000, 1], [2]]})
    check(dataset[::-2].repeat(2), DOCUMENTS[::-2] * 2, POLICIES[1:2])
    check(bm.mix({"a": dataset, "b": other}), [*DOCUMENTS, [70_000, 1], [2]], POLICIES[3:4])
    check(read(tmp_path, window=1), DOCUMENTS, POLICIES[:2], resumed_ranks=2)
    check(pickle.loads(pickle.dumps(dataset)), DOCUMENTS, POLICIES[:1])


@pytest.mark.parametrize("stage", [None, True, False])
def test_a_url_gives_the_same_batches_and_takes_the_same_state(read, tmp_path, cache, name, stage):
    fsspec.filesystem("memory").put(
        str(tmp_path), url := f"memory://{tmp_path.name}-{stage}-{name[-4:]}", recursive=True
    )
    (here,) = loaders(read(tmp_path), bm.Buckets(128), 1)
    batches = iter(here)
    next(batches)
    state, expected = here.state_dict(), plain(list(batches))
    shutil.rmtree(cache / "staged", ignore_errors=True)
    (there,) = loaders(read(url, stage=stage), bm.Buckets(128), 1)
    there.load_state_dict(state)
    assert plain(there) == expected
    is_plain = " z" not in name and name not in ("parquet", "webdataset gzip")
    assert any(cache.glob("staged/*")) == (stage is not False or not is_plain)


def test_a_state_from_other_tokens_is_refused(read, tmp_path, tmp_path_factory, name):
    FORMATS[name](other := tmp_path_factory.mktemp("other"), in_shards([[t + 1 for t in d] for d in DOCUMENTS]))
    with pytest.raises(bm.Error, match="other data"):
        bm.Loader(read(other), bm.Fixed(1)).load_state_dict(bm.Loader(read(tmp_path), bm.Fixed(1)).state_dict())


def largest_file(folder):
    data = [path for path in folder.iterdir() if path.suffix not in (".json", ".idx", ".index")]
    return max(data, key=os.path.getsize)


@pytest.mark.parametrize("lost", [2, 8, 10_000])
def test_a_cut_file_is_refused_by_name(read, tmp_path, name, lost):
    path = largest_file(tmp_path)
    size = os.path.getsize(path)
    if name == "webdataset":  # Its end is padding that holds nothing.
        size = len(path.read_bytes().rstrip(b"\0")) // 512 * 512 + 514
    os.truncate(path, max(size // 2, size - lost))
    with pytest.raises(bm.Error, match=path.stem):
        list(read(tmp_path))


def test_a_file_that_changes_after_opening_never_gives_other_values(read, tmp_path, storage_mode):
    dataset, path = read(tmp_path), largest_file(tmp_path)
    path.write_bytes(bytes(os.path.getsize(path)))
    os.utime(path, (1, 1))
    try:
        batches = list(*loaders(dataset, bm.Fixed(8), 1))
    except bm.Error as error:
        assert path.name in str(error)  # noqa: PT017
    else:  # It had been staged.
        assert sorted(delivered(batches)) == list(enumerate(DOCUMENTS))


def test_the_commands_take_it(read, tmp_path, tmp_path_factory, cli, name, cache):
    given, out = [tmp_path, *["--split", "train"] * (name == "tfds")], tmp_path_factory.mktemp("out") / "data"
    inspected = json.loads(cli("inspect", *given, "--json").out)
    assert (inspected["format"], inspected["records"]) == (name.split()[0], 90)
    assert f"Format: {name.split()[0]}" in cli("inspect", *given).out
    assert "90 sound records" in cli("verify", *given).out
    assert json.loads(cli("plan", *given, "--json").out)["examples"] == 90
    assert json.loads(cli("feed", *given, "--json").out)["examples"] == 90
    cli("convert", tmp_path, *["--input-split", "train"] * (name == "tfds"), "--out", out)
    head = json.loads(cli("head", *given, "--json", "--full").out)
    assert head == json.loads(cli("head", out, "--json", "--full").out)
    assert "webdataset" in name or [row["input_ids"] for row in plain(bm.read(out))] == DOCUMENTS
    built = json.loads(cli("index", *given, "--json").out)["built"]
    shutil.rmtree(cache)
    assert (built > 0, json.loads(cli("index", *given, "--json").out)["built"]) == (
        name not in ("megatron", "datatrove"),
        0,
    )
