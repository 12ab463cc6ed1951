"""Compiling, caching and calling the kernels. Tests marked `compiles` build them afresh, which takes a while."""

import shutil

import numpy as np
import pytest

from batchmill import _kernels as kernels
from batchmill._kernels import runtime

from support import ROOT, python

PROGRAM = "from batchmill import _kernels as k; import numpy as np; print(k.checksum(np.arange(99, dtype='u1')))"


@pytest.fixture
def compilations(monkeypatch, tmp_path):
    """An empty kernel cache, and a compiler that answers at once with what was really compiled."""
    code, calls = runtime._machine_code(), []
    monkeypatch.setenv("BATCHMILL_KERNEL_CACHE", str(tmp_path / "kernels"))
    monkeypatch.setattr(runtime, "_compile", lambda: calls.append(1) or code)
    return calls


def test_a_damaged_cache_file_is_discarded(compilations):
    code = runtime._machine_code()
    good = runtime._cache_path().read_bytes()
    assert (runtime._machine_code(), len(compilations)) == (code, 1)
    for damaged in (good[: len(good) // 2], good[:-1] + b"!", b""):
        runtime._cache_path().write_bytes(damaged)
        assert runtime._machine_code() == code
    assert (len(compilations), runtime._cache_path().read_bytes()) == (4, good)


def test_kernels_run_where_no_cache_can_be_written(compilations, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("BATCHMILL_KERNEL_CACHE", str(tmp_path / "file" / "kernels"))
    assert runtime._link(runtime._machine_code()).keys() == kernels.load().keys()


def test_the_cache_key_covers_every_source_and_setting(monkeypatch, tmp_path):
    shutil.copytree(ROOT / "src" / "batchmill" / "_kernels", tmp_path / "kernels")
    monkeypatch.setattr(runtime, "__file__", str(tmp_path / "kernels" / "runtime.py"))
    keys = [runtime._cache_path()]
    (tmp_path / "kernels" / "wire.py").write_text("# an edited helper")
    keys.append(runtime._cache_path())
    for name, value in (("NUMBA_BOUNDSCHECK", "2"), ("NUMBA_CPU_NAME", "other")):
        monkeypatch.setenv(name, value)
        keys.append(runtime._cache_path())
    assert len(set(keys)) == 4


def test_an_array_of_the_wrong_type_or_layout_never_reaches_a_kernel():
    for array in (np.zeros(4, np.int32), np.zeros(8, np.uint8)[::2], np.zeros((2, 2), np.uint8)):
        with pytest.raises(TypeError, match="contiguous 1-D array of uint8"):
            kernels.checksum(array)


def test_the_user_s_process_never_imports_numba():
    assert python("-c", f"{PROGRAM}; import sys; print('numba' in sys.modules)").stdout.split()[1] == "False"


@pytest.mark.compiles
@pytest.mark.parametrize("env", [{"NUMBA_CPU_NAME": "generic"}, {"NUMBA_BOUNDSCHECK": "1"}], ids=str)
def test_other_builds_pass_the_same_tests(env):
    suites = [
        ROOT / "tests" / name
        for name in ("records/test_codec.py", "records/test_corpus.py", "faults/test_fuzz.py", "planning")
    ]
    assert " passed" in python("-m", "pytest", "-q", "-p", "no:cacheprovider", *suites, env=env).stdout


@pytest.mark.compiles
def test_the_checked_build_catches_a_raw_load_past_the_end():
    overrun = "one = np.ones(1, int); k.copy_spans(np.ones(16, 'u1'), one, np.ones(15, 'u1'), one, one, 8)"
    result = python("-c", f"{PROGRAM}; {overrun}", env={"NUMBA_BOUNDSCHECK": "1"}, check=False)
    assert "IndexError: kernel copy_spans went out of bounds" in result.stderr
