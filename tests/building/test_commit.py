"""A commit that is stopped at each of its file operations, on disk and on S3."""

import contextlib
import itertools
import os

import numpy as np
import pytest

import batchmill as bm
from batchmill._storage import storage, writing

from support import plain

OLD = list(range(12))


class Killed(BaseException):
    pass


@contextlib.contextmanager
def killed_after(count):
    """Let that many changes to files through. All later ones fail, so that nothing can tidy up."""
    changes = itertools.count()

    def counted(action):
        def change(*arguments):
            if next(changes) >= count:
                raise Killed
            return action(*arguments)

        return change

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "replace", counted(os.replace))
        patch.setattr(writing, "attempt", counted(writing.attempt))
        yield


def values(path):
    return [example["x"][0] for example in plain(bm.read(path))]


def rewrite(prefix, shards, format):
    """A command that reads the dataset that it replaces."""
    bm.write(prefix, bm.read(prefix)[::-1], shards=shards, format=format, overwrite=True, workers=1)


def stop_everywhere(root, old_shards, new_shards, old_format, new_format):
    outcomes = set()
    for count in itertools.count():
        folder = f"{root}/{count}"
        prefix = f"{folder}/data"
        examples = [{"x": [x] * (1 + x % 5)} for x in OLD]
        bm.write(prefix, examples, shards=old_shards, format=old_format, workers=1)
        with contextlib.suppress(Killed), killed_after(count):
            rewrite(prefix, new_shards, new_format)
            assert outcomes == {0, 11}
            return
        found = values(prefix)
        assert found in (OLD, OLD[::-1])
        assert values(f"{prefix}*") == found
        assert values(folder) == found
        outcomes.add(found[0])
        rewrite(prefix, new_shards, new_format)
        assert (values(prefix), values(folder)) == (found[::-1], found[::-1])
        assert len(storage.files_in(folder)) == new_shards * (2 if new_format == "megatron" else 1)


@pytest.mark.parametrize(
    "change",
    [
        (2, 2, "tfrecord", "tfrecord"),
        (3, 2, "tfrecord", "tfrecord"),
        (1, 2, "tfrecord", "tfrecord"),
        (1, 1, "megatron", "megatron"),
        pytest.param((2, 1, "megatron", "megatron"), marks=pytest.mark.slow),
        pytest.param((2, 2, "parquet", "parquet"), marks=pytest.mark.slow),
        (2, 1, "tfrecord", "megatron"),
        pytest.param((1, 2, "megatron", "tfrecord"), marks=pytest.mark.slow),
        pytest.param((2, 2, "parquet", "megatron"), marks=pytest.mark.slow),
        pytest.param((1, 2, "megatron", "parquet"), marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_the_old_or_the_new_dataset_reads_whole_after_a_kill_at_any_point(tmp_path, change):
    stop_everywhere(tmp_path, *change)


@pytest.mark.network
@pytest.mark.filterwarnings("ignore")
def test_and_so_it_does_on_s3(s3):
    stop_everywhere(s3.url, 2, 2, "tfrecord", "tfrecord")


@pytest.mark.slow
@pytest.mark.parametrize("formats", [("parquet", "megatron"), ("megatron", "parquet")], ids=str)
def test_and_between_formats_where_a_move_is_a_copy(tmp_path, formats):
    stop_everywhere(f"memory://{tmp_path.name}", 1, 1, *formats)


def test_megatron_itself_never_finds_new_values_under_an_old_index(tmp_path):
    old, new = [[1], [2, 3]], [[4, 5], [6]]
    for count in itertools.count():
        prefix = tmp_path / str(count) / "web"
        bm.write(prefix, [{"x": x} for x in old], format="megatron")
        with contextlib.suppress(Killed), killed_after(count):
            bm.write(prefix, [{"x": x} for x in new], format="megatron", overwrite=True)
            return
        if prefix.with_suffix(".idx").exists():
            first_length = np.fromfile(prefix.with_suffix(".idx"), np.int32, 1, offset=34)[0]
            assert np.fromfile(prefix.with_suffix(".bin"), np.uint16, first_length).tolist() in (old[0], new[0])


def test_shards_and_manifest_are_synced_before_the_old_data_is_touched(tmp_path, monkeypatch):
    (old,) = bm.write(tmp_path / "data", [{"x": 1}])
    synced, at_the_move = set(), []
    sync, replace = os.fsync, os.replace

    def noting(source, target):
        if target == old:
            needed = [source, tmp_path / "_batchmill" / "data.json", tmp_path / "_batchmill"]
            at_the_move.extend(os.stat(path).st_ino in synced for path in needed)
        replace(source, target)

    monkeypatch.setattr(os, "fsync", lambda descriptor: (synced.add(os.fstat(descriptor).st_ino), sync(descriptor)))
    monkeypatch.setattr(os, "replace", noting)
    bm.write(tmp_path / "data", [{"x": 2}], overwrite=True)
    assert at_the_move == [True] * 3
