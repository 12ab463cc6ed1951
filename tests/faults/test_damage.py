"""Every byte of a dataset flipped, every cut, files that change under a reader, and input past the limits."""

import contextlib
import dataclasses
import gzip
import json
import os
import zlib

import pytest

import batchmill as bm
from batchmill._formats.manifest import Manifest, write_manifest
from batchmill._formats.tfrecord.finding import find_dataset
from batchmill._formats.tfrecord.index import dump_index
from batchmill._formats.tfrecord.shard import Shard
from batchmill._storage.paths import Listing

from support import plain, protos, python

ROWS = [{"ids": [1, 300][:i], "name": f"n{i}"} for i in range(3)]


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_any_flipped_byte_or_cut_gives_the_right_data_or_an_error(tmp_path, compression):
    bm.write(tmp_path / "data", ROWS, compression=compression)
    files = [path for path in tmp_path.rglob("*") if path.is_file() and path.stat().st_size]
    assert len(files) == 3
    for path in files[: 1 if compression else 3]:
        good = path.read_bytes()
        for at in range(len(good)):
            for damaged in (good[:at], good[:at] + bytes([good[at] ^ 1 << at % 8]) + good[at + 1 :]):
                path.write_bytes(damaged)
                with contextlib.suppress(bm.Error):
                    assert plain(bm.read(tmp_path / "data")) == ROWS, (path.name, damaged)
        path.write_bytes(good)


@pytest.mark.parametrize("descriptors", [0, 1024], ids=["opened for each read", "kept open"])
@pytest.mark.parametrize("fate", ["truncated", "replaced", "rewritten", "deleted"])
def test_a_shard_that_changes_during_an_epoch(tmp_path, monkeypatch, fate, descriptors):
    monkeypatch.setattr("batchmill._storage.fileset.HELD_BYTES", -1)
    monkeypatch.setattr("resource.getrlimit", lambda kind: (descriptors, descriptors))
    path = bm.write(tmp_path / "data", ({"x": i} for i in range(100)), shards=2)[1]
    batches = iter(bm.Loader(bm.read(tmp_path), bm.Fixed(1), shuffle=False, threads=0))
    seen, others = [next(batches)], [protos.example(x=[7])] * 50
    {
        "truncated": lambda: os.truncate(path, 100),
        "replaced": lambda: os.replace(protos.write(tmp_path / "new", others), path),
        "rewritten": lambda: protos.write(path, others),
        "deleted": lambda: os.remove(path),
    }[fate]()
    survives = descriptors and fate in ("replaced", "deleted")
    with contextlib.nullcontext() if survives else pytest.raises(bm.Error, match="data-00001-of-00002"):
        seen.extend(batches)
    assert [batch["x"][0] for batch in seen] == list(range(100 if survives else 53 if fate == "truncated" else 50))


CAP = """
import resource, sys, numpy, batchmill as bm, batchmill._cli
bm._kernels.load()
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (int(sys.argv.pop(1)) << 20),) * 2)
"""
READ = """
for path in sys.argv[1:]:
    try:
        print(len(bm.read(path)))
    except bm.Error as error:
        print(error)
"""


on_linux = pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="caps memory as Linux does")


@on_linux
@pytest.mark.slow
def test_a_line_that_inflates_without_end_is_refused_under_a_memory_cap(tmp_path):
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(b"a" * (1 << 24)) * 500)
    convert = "batchmill._cli.main(['convert', 'a.txt.gz', '--out', 'data'])"
    assert "line 1 has more than 536,870,912 characters" in python("-c", CAP + convert, 1500, cwd=tmp_path).stderr


@on_linux
def test_input_past_the_limits_is_refused_under_a_memory_cap(tmp_path):
    zeros, many = gzip.compress(bytes(1 << 24)), gzip.compress(protos.framed([protos.example(x=[1])]) * 100_000)
    wide = protos.example(**{f"f{i}": [1] for i in range(4097)})
    cases = {
        "the limit is 1,073,741,824": gzip.compress(protos.header(1 << 40)) + zeros * 200,
        "the file is truncated": protos.header((1 << 30) - 1) + b"short",
        "is not a TFRecord file": zeros * 200,
        "outgrows the cache": many * 200,
        "more than 4,096 features": zlib.compress(protos.framed([wide])),
        "not an Example": protos.framed([b"\x1b" * 500_000 + b"\x1c" * 500_000]),
    }
    for number, content in enumerate(cases.values()):
        (tmp_path / str(number)).write_bytes(content)
    shown = python("-c", CAP + READ, 400, *sorted(tmp_path.iterdir()), env={"BATCHMILL_CACHE_LIMIT": "10MB"})
    lines = shown.stdout.splitlines()
    assert [message in line for message, line in zip(cases, lines, strict=True)] == [True] * len(cases), lines


@pytest.mark.parametrize("depth", [99, 100, 101])
def test_nesting_is_limited_as_in_the_protobuf_runtime(tmp_path, depth):
    payload = protos.example(x=[1]).SerializeToString() + b"\x1b" * depth + b"\x1c" * depth
    with pytest.raises(Exception, match="(?i)depth|pars") if depth > 100 else contextlib.nullcontext():
        protos.Example.FromString(payload)
    with pytest.raises(bm.Error, match="not an Example") if depth > 100 else contextlib.nullcontext():
        assert len(bm.read(protos.write(tmp_path / "data", [payload]))) == 1


def test_a_name_in_a_manifest_reaches_nothing(tmp_path):
    outside = protos.write(tmp_path / "outside", [protos.example(ids=[9])])
    bm.write(prefix := tmp_path / "set" / "data", ROWS)
    write_manifest(str(prefix), Manifest(True, {"../outside": 1, str(outside): 1}))
    assert len(bm.read(prefix)) == 3
    bm.write(prefix, ROWS, overwrite=True)
    assert outside.exists()


def test_a_manifest_from_a_later_release_is_refused(tmp_path):
    bm.write(tmp_path / "data", ROWS)
    path = tmp_path / "_batchmill" / "data.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 3}))
    with pytest.raises(bm.Error, match="version 3. Upgrade batchmill"):
        bm.read(tmp_path)


@pytest.mark.parametrize("policy", [bm.Fixed(1), bm.Buckets(8, max_length=2, too_long="truncate")])
@pytest.mark.parametrize("claimed", [[1, 2, 3], [1, 2, 3, 4, 5], [0.5] * 4], ids=["shorter", "longer", "floats"])
def test_an_index_that_misstates_a_length_or_kind_is_an_error_even_with_sound_checksums(tmp_path, claimed, policy):
    indexes = []
    for name, values in (("false", claimed), ("data", [1, 2, 3, 4])):
        bm.write_records(tmp_path / name, [protos.example(x=values)])
        indexes.append((shard := Shard.of(find_dataset(Listing(tmp_path / name))[0][0])).scan())
    (tmp_path / "_batchmill").mkdir()
    forged = dataclasses.replace(indexes[1], features=indexes[0].features)
    (tmp_path / "_batchmill/data.index").write_bytes(dump_index(forged, shard.file_id))
    with pytest.raises(bm.Error, match="has changed since it was indexed"):
        list(bm.Loader(bm.read(tmp_path / "data"), policy))
