"""Builds that are killed, run out of disk, collide, or lose a worker of a real cluster."""

import os
import signal
import subprocess
import sys
import time

import pytest

import batchmill as bm

from support import plain, python

# A script with no main guard. It logs the inputs that it works on, and can die at its n-th change to the disk.
SCRIPT = """
import os, resource, signal, sys
import batchmill as bm, batchmill._building.arranging as arranging
folder, log, workers = sys.argv[1:]
arranging.SLICE_BYTES = 1500
changes = int(os.environ.get("DIE_AT", -1))
def counted(action):
    def change(*arguments):
        global changes
        if (changes := changes - 1) == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        return action(*arguments)
    return change
os.replace = counted(os.replace)
if "DISK_BYTES" in os.environ:
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(os.environ["DISK_BYTES"]),) * 2)
FACTOR, NOTES = int(os.environ.get("FACTOR", 1)), os.path.join(os.path.dirname(log), "notes")

@bm.pipelines.stage
def rows(number: int) -> dict:
    with open(log, "a") as file:
        print(number, file=file)
    return {"x": [number * FACTOR + os.path.getsize(NOTES)] * 200}

first = int(os.environ.get("FIRST", 0))
options = dict(shards=3, shuffle=True, workers=int(workers), overwrite=True)
bm.pipelines.run_pipeline(rows, [first, *range(1, 12)], folder, **options)
print(-1 - changes)
"""


@pytest.fixture
def build(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "notes").touch()

    def run(name, workers=1, **env):
        """The process, and the inputs that it worked on."""
        (log := tmp_path / "log").write_text("")
        env = {key: str(value) for key, value in env.items()}
        return python(
            tmp_path / "script.py", tmp_path / name, log, workers, env=env, check=False
        ), log.read_text().split()

    return run


def records(folder):
    """What a reader sees: the records, or None if it is told that there is no dataset."""
    try:
        return [example["x"][0] for example in plain(bm.read(f"{folder}/dataset-*"))]
    except bm.Error as error:
        assert "No files match" in str(error) or "is unfinished" in str(error)  # noqa: PT017
        return None


@pytest.mark.slow
def test_a_killed_build_is_never_seen_in_part_and_resumes_with_the_unfinished_tasks(build, tmp_path):
    changes = int(build("clean", workers=1)[0].stdout)
    clean = records(tmp_path / "clean")
    assert sorted(clean) == list(range(12))
    # In the tasks, in sorting, in writing shards, and between the moves of the commit.
    for point in (12, 28, changes - 13, changes - 5, changes):
        killed, before = build(f"at{point}", DIE_AT=point)
        assert killed.returncode == -signal.SIGKILL
        assert records(tmp_path / f"at{point}") in ([None] if point <= 28 else [None, clean])
        _, after = build(f"at{point}", workers=2 if point == 12 else 1)
        assert records(tmp_path / f"at{point}") == clean
        assert len(before + after) <= 13
        assert not list((tmp_path / f"at{point}").glob("_batchmill/*.build"))
    build("clean", DIE_AT=changes - 5, FACTOR=2)
    assert records(tmp_path / "clean") == [2 * x for x in clean]


@pytest.mark.parametrize(
    ("change", "expected", "redone"), [({"FACTOR": 2}, range(0, 24, 2), 12), ({"FIRST": 12}, range(1, 13), 1)]
)
@pytest.mark.slow
def test_changed_code_or_inputs_never_mix_with_old_parts(build, tmp_path, change, expected, redone):
    build("out", DIE_AT=28)
    assert len(build("out", **change)[1]) == redone
    assert sorted(records(tmp_path / "out")) == list(expected)


def test_a_changed_file_that_a_stage_reads_never_mixes_with_old_parts(build, tmp_path):
    build("out", DIE_AT=28)
    (tmp_path / "notes").write_text("12345")
    build("out")
    assert sorted(records(tmp_path / "out")) == list(range(5, 17))


@pytest.mark.slow
def test_a_full_disk_is_a_clear_error_and_the_build_resumes(build, tmp_path):
    """A limit on file size fails writes as a full disk does, and needs no privileges."""
    build("clean")
    failed, _ = build("out", DISK_BYTES=900)
    assert "batchmill.Error" in failed.stderr.splitlines()[-1]
    assert records(tmp_path / "out") is None
    assert build("out")[1] == []
    assert records(tmp_path / "out") == records(tmp_path / "clean")


def test_a_build_on_a_disk_that_is_really_full(tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", tmp_path], capture_output=True).returncode:
        pytest.skip("mounting a small file system needs privileges")
    try:
        dataset = bm.from_arrays({"x": [[i] * 50 for i in range(2000)]})
        (tmp_path / "other").write_bytes(bytes(900_000))
        with pytest.raises(bm.Error, match="No space left on device"):
            bm.write(tmp_path / "dataset", dataset, shards=8)
        assert records(tmp_path) is None
        (tmp_path / "other").unlink()
        assert plain(bm.read(bm.write(tmp_path / "dataset", dataset, shards=8))) == plain(dataset)
    finally:
        subprocess.run(["umount", "-l", tmp_path], check=True)


@pytest.mark.slow
def test_two_builds_into_one_place_leave_one_of_them_whole(build, tmp_path):
    command = [sys.executable, tmp_path / "script.py", tmp_path / "out", tmp_path / "log", "1"]
    racers = [subprocess.Popen(command, env=os.environ | {"FACTOR": factor}) for factor in "123"]
    assert [racer.wait() for racer in racers] == [0, 0, 0]
    assert sorted(records(tmp_path / "out")) in [list(range(0, 12 * factor, factor)) for factor in (1, 2, 3)]


MODULE = """
import os, pathlib, time
from batchmill.pipelines import stage

@stage
def rows(path: pathlib.Path) -> dict:
    if (marks := path.parents[1] / "marks").exists():
        (marks / f"{path.name}-{os.getpid()}").touch()
        time.sleep(0.1)
    return {"x": [int(path.name)] * 9}
"""


@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
def test_a_dask_cluster_that_loses_a_worker_gives_the_records_of_a_serial_run(tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    (tmp_path / "job.py").write_text(MODULE)
    (tmp_path / "in").mkdir()
    for number in range(30):
        (tmp_path / "in" / str(number)).touch()
    command = [
        "-m",
        "batchmill",
        "run",
        tmp_path / "job.py:rows",
        tmp_path / "in",
        "--shards",
        "4",
        "--shuffle",
        "--out",
    ]
    python(*command, tmp_path / "serial", "--workers", 1)
    (marks := tmp_path / "marks").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    with distributed.LocalCluster(
        host="127.0.0.1", n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0"
    ) as cluster:
        arguments = [sys.executable, *command, tmp_path / "cluster", "--scheduler", cluster.scheduler_address]
        with subprocess.Popen(arguments) as driver:
            while len(started := sorted(marks.iterdir(), key=os.path.getmtime)) < 8 and driver.poll() is None:
                time.sleep(0.01)
            victim = int(started[-1].name.split("-")[1])
            assert victim in [nanny.pid for nanny in cluster.workers.values()]
            os.kill(victim, signal.SIGKILL)
        assert driver.returncode == 0
    assert records(tmp_path / "cluster") == records(tmp_path / "serial")
    assert len(records(tmp_path / "serial")) == 30
