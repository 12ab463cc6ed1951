"""Choosing, compiling and calling the kernels. Tests marked `compiles` build them afresh, which takes a while."""

import shutil
import tomllib

import numpy as np
import pytest

import batchmill as bm
from batchmill import _kernels as kernels
from batchmill._kernels import building, levels, runtime

from support import ROOT, python

PROGRAM = "from batchmill import _kernels as k; import numpy as np; print(k.checksum(np.arange(99, dtype='u1')))"


@pytest.fixture
def compilations(monkeypatch, tmp_path):
    """Kernels that are neither packaged nor cached, and a compiler that answers at once with the real code."""
    code, calls = runtime._machine_code(), []
    monkeypatch.setenv("BATCHMILL_KERNEL_CACHE", str(tmp_path / "kernels"))
    monkeypatch.setattr(runtime, "PACKAGED", tmp_path / "packaged")
    monkeypatch.setattr(building.Build, "compile", lambda build: calls.append(build) or code)
    return calls


def test_a_damaged_cache_file_is_discarded(compilations, tmp_path):
    code = runtime._machine_code()
    (path,) = tmp_path.glob("kernels/*.kernels")
    good = path.read_bytes()
    assert (runtime._machine_code(), len(compilations)) == (code, 1)
    for damaged in (good[: len(good) // 2], good[:-1] + b"!", b""):
        path.write_bytes(damaged)
        assert runtime._machine_code() == code
    assert (len(compilations), path.read_bytes()) == (4, good)


def test_kernels_run_where_no_cache_can_be_written(compilations, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("BATCHMILL_KERNEL_CACHE", str(tmp_path / "file" / "kernels"))
    assert runtime._link(runtime._machine_code()).keys() == kernels.load().keys()


def test_packaged_code_serves_until_a_source_is_edited(compilations, monkeypatch, tmp_path):
    sources = shutil.copytree(building.SOURCES, tmp_path / "sources")
    monkeypatch.setattr(building, "SOURCES", sources)
    runtime._machine_code()
    (tmp_path / "kernels").rename(tmp_path / "packaged")
    runtime._machine_code()
    assert len(compilations) == 1
    (sources / "wire.py").write_text("# an edited helper")
    runtime._machine_code()
    assert len(compilations) == 2
    (sources / "wire.py").write_text("# edited again")
    monkeypatch.setattr("importlib.metadata.version", lambda name: "0.60.0")
    with pytest.raises(bm.Error, match="may have been edited. Install batchmill again"):
        runtime._machine_code()


def test_bounds_checks_without_the_compiler_get_a_warning(monkeypatch):
    monkeypatch.setenv("NUMBA_BOUNDSCHECK", "1")
    assert runtime._wanted_build().file_name != building.Build(levels.best_level()).file_name
    monkeypatch.setattr("importlib.metadata.version", lambda name: "0.60.0")
    with pytest.warns(UserWarning, match="without bounds checks"):
        assert not runtime._wanted_build().checks_bounds


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_a_level_is_chosen_only_if_the_processor_has_all_that_it_needs(monkeypatch, machine):
    monkeypatch.setattr("platform.machine", lambda: machine)
    monkeypatch.delenv("NUMBA_CPU_NAME", raising=False)
    fast, baseline = levels.levels()
    for lacking in (*fast.features, None):
        features = {name: name != lacking for name in fast.features}
        monkeypatch.setattr("llvmlite.binding.get_host_cpu_features", features.copy)
        assert levels.best_level() == (baseline if lacking else fast)
    for variable, value in (("NUMBA_CPU_NAME", "generic"), ("NUMBA_CPU_FEATURES", "+sse2,-avx2,-crc")):
        with monkeypatch.context() as patch:
            patch.setenv(variable, value)
            assert levels.best_level() == baseline


def test_numba_is_needed_only_to_build_and_to_test():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    assert f"numba=={building.NUMBA}.*" in project["build-system"]["requires"]
    assert f"numba=={building.NUMBA}.*" in project["project"]["optional-dependencies"]["test"]
    assert not [each for each in project["project"]["dependencies"] if "numba" in each]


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
        for name in (
            "records/test_codec.py",
            "records/test_corpus.py",
            "faults/test_fuzz.py",
            "planning",
            "kernels/test_gathering.py",
            "layouts",
        )
    ]
    assert " passed" in python("-m", "pytest", "-q", "-p", "no:cacheprovider", *suites, env=env).stdout


@pytest.mark.compiles
def test_the_checked_build_catches_a_raw_load_past_the_end():
    overrun = "one = np.ones(1, int); k.copy_spans(np.ones(16, 'u1'), one, np.ones(15, 'u1'), one, one, 8)"
    result = python("-c", f"{PROGRAM}; {overrun}", env={"NUMBA_BOUNDSCHECK": "1"}, check=False)
    assert "IndexError: kernel copy_spans went out of bounds" in result.stderr
