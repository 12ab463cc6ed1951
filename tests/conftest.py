import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from batchmill import _machine

# Tests get a cache of their own, but share the kernels that are compiled after an edit.
os.environ["BATCHMILL_KERNEL_CACHE"] = str(_machine.kernel_folder())
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # TRL's trainers would report their use.
for name in ("WORLD_SIZE", "BATCHMILL_CACHE_LIMIT"):
    os.environ.pop(name, None)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure(config):
    from batchmill import _kernels

    _kernels.load()  # once, before any parallel test worker starts


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("BATCHMILL_CACHE", str(folder))
    return folder


@pytest.fixture(scope="session")
def corpus():
    if not os.environ.get("BATCHMILL_CORPUS"):
        pytest.skip("BATCHMILL_CORPUS does not name the folder of real files")
    return Path(os.environ["BATCHMILL_CORPUS"]).resolve()


@pytest.fixture(params=["held", "on disk"])
def storage_mode(request, monkeypatch):
    """Small datasets are held in memory. This runs a test that way, and again as if the dataset were large."""
    if request.param == "on disk":
        monkeypatch.setattr("batchmill._storage.fileset.HELD_BYTES", -1)


@pytest.fixture
def cli(capsys):
    """Runs the command line, checks its exit status, and returns what it printed."""
    from batchmill._cli import main

    def run(*arguments, status=0):
        capsys.readouterr()
        returned = main([str(argument) for argument in arguments])
        output = capsys.readouterr()
        assert returned == status, output.err
        return output

    return run


@pytest.fixture
def s3(monkeypatch):
    from support.s3 import serve

    yield from serve(monkeypatch)
