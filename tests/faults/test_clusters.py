"""File systems without locks, containers, clouds and their keys."""

import fcntl
import json
import os
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import batchmill as bm
from batchmill import _machine

from support import plain, protos

ROWS = [{"x": i} for i in range(400)]


def no_lock(descriptor, operation):
    raise OSError(524, "Unknown error 524")


@pytest.mark.filterwarnings("ignore:.*SoftFileLock")
@pytest.mark.parametrize("flock", [no_lock, lambda descriptor, operation: None], ids=["missing", "local to a node"])
def test_no_result_needs_a_lock(tmp_path, monkeypatch, flock, storage_mode):
    monkeypatch.setattr(fcntl, "flock", flock)
    bm.write(tmp_path / "data", ROWS, shards=20, compression="gzip")

    def epoch(_):
        return sorted(x for batch in bm.Loader(bm.read(tmp_path / "data"), bm.Fixed(50)) for x in batch["x"])

    with ThreadPoolExecutor(4) as nodes:
        assert list(nodes.map(epoch, range(4))) == [list(range(400))] * 4


def test_a_container_s_quota_limits_the_cores(monkeypatch):
    monkeypatch.setattr("loky.backend.context._cpu_count_cgroup", lambda _: 1)
    assert _machine.cores() == 1


class Unauthorized(Exception):
    code = 401


@pytest.mark.parametrize("refusal", [PermissionError("Access Denied"), OSError("Forbidden: b/o"), Unauthorized()])
def test_a_refusal_is_not_retried_and_side_files_may_be_refused(tmp_path, monkeypatch, refusal):
    bm.write(url := f"memory://{tmp_path.name}/data", ROWS)
    read, refused = MemoryFileSystem.cat_file, []

    def cat_file(self, path, *arguments, **options):
        if "_batchmill" in path:
            refused.append(path)
            raise refusal
        return read(self, path, *arguments, **options)

    monkeypatch.setattr(MemoryFileSystem, "cat_file", cat_file)
    assert len(bm.read(url)) == 400
    assert 0 < len(refused) <= 3


class Guarded(MemoryFileSystem):
    """It quotes a key that it does not like."""

    protocol = "guarded"

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.replace("guarded://", "memory://"))

    def info(self, path, **options):
        if self.storage_options.get("key") != "open-sesame":
            raise PermissionError(f"bad key {self.storage_options.get('key')}")
        return super().info(path, **options)


def test_storage_options_reach_the_backend_and_nothing_else(tmp_path):
    fsspec.register_implementation("guarded", Guarded, clobber=True)
    url, options = f"guarded://{tmp_path.name}/data", {"key": "open-sesame"}
    bm.write(url, ROWS, shards=2, storage_options=options)
    loader = bm.Loader(dataset := bm.read(url, storage_options=options), bm.Fixed(9))
    next(iter(loader))
    assert plain(dataset) == ROWS
    manifest = MemoryFileSystem().cat_file(f"{tmp_path.name}/_batchmill/data.json").decode()
    assert "sesame" not in manifest + json.dumps(loader.state_dict()) + repr(loader) + repr(dataset)
    with pytest.raises(bm.Error, match="bad key") as raised:
        bm.read(url, storage_options={"key": "open-barley"})
    assert "barley" not in str(raised.value)


@bm.pipelines.stage
def row(number: int) -> dict:
    return {"x": number}


@pytest.mark.network
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("how", ["storage_options", "fsspec.config"])
def test_workers_use_the_endpoint_that_the_program_set(s3, monkeypatch, how):
    options = {"endpoint_url": f"http://127.0.0.1:{s3.upstream}"}  # The default one is the proxy.
    if how == "fsspec.config":
        monkeypatch.setitem(fsspec.config.conf, "s3", options)
        options = None
    s3.seen.clear()
    bm.pipelines.run_pipeline(row, range(400), s3.url + "/out", workers=2, storage_options=options)
    assert (plain(bm.read(s3.url + "/out", storage_options=options)), s3.seen) == (ROWS, set())


@pytest.mark.parametrize("command", ["inspect", "head", "verify", "index", "plan", "feed"])
@pytest.mark.parametrize("damaged", [False, True])
def test_names_and_values_reach_the_terminal_as_text(tmp_path, capsys, command, damaged):
    from batchmill._cli import main

    nasty = "\x1b[2J\x9b[bold]\r"
    bm.write_records(path := tmp_path / f"a{nasty}", [protos.example(**{nasty: [nasty.encode()]})] * 3)
    os.truncate(path, os.path.getsize(path) - damaged)
    main([command, str(tmp_path)])
    printed = "".join(capsys.readouterr())
    assert printed.replace("\n", "").isprintable()
    assert printed.count("[bold]") == printed.count("[2J")
