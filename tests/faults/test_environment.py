"""Places that cannot be written, processes that start together, and forks."""

import gzip
import os
import shutil
import subprocess
import sys

import pytest

import batchmill as bm

from support import ROOT, plain, protos, python

RECORDS = [protos.example(x=[i]) for i in range(2000)]
EPOCH = (
    "import sys, batchmill as bm; print(sum(int(b['x'].sum()) for b in bm.Loader(bm.read(sys.argv[1]), bm.Fixed(64))))"
)
TOTAL = f"{sum(range(2000))}\n"


@pytest.fixture
def files(tmp_path):
    (tmp_path / "packed").write_bytes(gzip.compress(protos.framed(RECORDS)))
    return protos.write(tmp_path / "plain", RECORDS), tmp_path / "packed"


def test_without_a_cache_plain_files_work_and_compressed_ones_say_why_not(files, monkeypatch):
    monkeypatch.setenv("BATCHMILL_CACHE", "/dev/null/cache")
    assert len(list(bm.Loader(bm.read(files[0]), bm.Fixed(100)))) == 20
    with pytest.raises(bm.Error, match="/dev/null/cache/staged cannot be written to.*BATCHMILL_CACHE"):
        bm.read(files[1])


@pytest.mark.slow
def test_a_full_cache_disk_leaves_no_half_staged_file(files, cache):
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)); "
    assert python("-c", full + EPOCH, files[0]).stdout == TOTAL
    error = python("-c", full + EPOCH, files[1], check=False).stderr.splitlines()[-1]
    assert "staged cannot be written to: File too large" in error
    assert not list(cache.glob("staged/*"))
    assert python("-c", EPOCH, files[1]).stdout == TOTAL


@pytest.mark.compiles
def test_a_read_only_install_and_data_folder_with_no_home(tmp_path):
    shutil.copytree(ROOT / "src", tmp_path / "src")
    bm.write(tmp_path / "data" / "own", ({"x": i} for i in range(2000)))
    script = 'mount --bind -o ro "$1" "$1" && ! touch "$1/probe" 2>/dev/null && exec "$2" -c "$3" "$1/data"'
    if subprocess.run(
        ["unshare", "-rm", "true"] if shutil.which("unshare") else ["false"], capture_output=True
    ).returncode:
        pytest.skip("read-only mounts need a mount namespace")
    env = {"PATH": os.environ["PATH"], "PYTHONPATH": str(tmp_path / "src"), "HOME": str(tmp_path / "no home")}
    result = subprocess.run(
        ["unshare", "-rm", "sh", "-c", script, "sh", tmp_path, sys.executable, EPOCH],
        env=env,
        capture_output=True,
        text=True,
    )
    assert result.stdout == TOTAL, result.stderr


def start_eight(path, **env):
    command = [sys.executable, "-c", EPOCH, path]
    processes = [subprocess.Popen(command, env=os.environ | env, text=True, stdout=-1, stderr=-1) for _ in range(8)]
    outputs, errors = zip(*(process.communicate() for process in processes), strict=True)
    assert outputs == (TOTAL,) * 8, errors
    return errors


@pytest.mark.slow
def test_eight_processes_on_a_cold_cache(files, cache):
    start_eight(files[1])
    assert [len(list(cache.glob(f"{kind}/*"))) for kind in ("staged", "indexes")] == [1, 1]


@pytest.mark.compiles
def test_eight_processes_with_no_kernels_compile_them_once(files, tmp_path):
    errors = start_eight(files[1], BATCHMILL_KERNEL_CACHE=str(tmp_path / "kernels"), NUMBA_BOUNDSCHECK="1")
    assert sum("compiling" in error for error in errors) == 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_after_a_loader_has_started(files, storage_mode):
    loader = bm.Loader(bm.read(files[0]), bm.Fixed(1), threads=2, prefetch=20_000)
    expected = plain(bm.Loader(bm.read(files[0]), bm.Fixed(1)))
    running = iter(loader)
    first = next(running)
    if not (child := os.fork()):
        try:
            with pytest.raises(bm.Error, match="does not survive a fork"):
                list(running)
            os._exit(plain(loader) != expected)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert plain([first, *running]) == expected


def test_a_program_may_end_while_its_loader_runs(files):
    program = (
        "import sys, batchmill as bm; "
        "kept = bm.Loader(bm.read(sys.argv[1]).repeat(9999), bm.Fixed(9)).epochs(); next(kept)"
    )
    assert python("-c", program, files[0]).stderr == ""


def test_a_program_may_end_while_its_generator_runs():
    program = (
        "import time, batchmill as bm; rows = bm.from_generator(lambda: iter(lambda: {'x': 1}, 0), buffer=50); "
        "kept = iter(bm.Loader(rows, bm.Fixed(9), prefetch=9999)); next(kept); time.sleep(0.2)"
    )
    assert python("-c", program).stderr == ""
