"""A commit that is stopped at each of its file operations, on disk and on S3."""

import contextlib
import itertools
import os

import pytest

import batchmill as bm
from batchmill._storage import writing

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
    return [example["x"] for example in plain(bm.read(path))]


def rewrite(prefix, shards):
    """A command that reads the dataset that it replaces."""
    bm.write(prefix, bm.read(prefix)[::-1], shards=shards, overwrite=True, workers=1)


def stop_everywhere(folder, old_shards, new_shards):
    outcomes = set()
    for count in itertools.count():
        prefix = f"{folder}/{count}/data"
        bm.write(prefix, [{"x": x} for x in OLD], shards=old_shards, workers=1)
        with contextlib.suppress(Killed), killed_after(count):
            rewrite(prefix, new_shards)
            assert outcomes == {0, 11}
            return
        found = values(prefix)
        assert found in (OLD, OLD[::-1])
        assert values(f"{prefix}-*") == found
        outcomes.add(found[0])
        rewrite(prefix, new_shards)
        assert (values(prefix), values(f"{folder}/{count}")) == (found[::-1], found[::-1])


@pytest.mark.parametrize(("old_shards", "new_shards"), [(2, 2), (3, 2), (1, 2)])
def test_the_old_or_the_new_dataset_reads_whole_after_a_kill_at_any_point(tmp_path, old_shards, new_shards):
    stop_everywhere(tmp_path, old_shards, new_shards)


@pytest.mark.network
@pytest.mark.filterwarnings("ignore")
def test_and_so_it_does_on_s3(s3):
    stop_everywhere(s3.url, 2, 2)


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
