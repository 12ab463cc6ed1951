"""inspect, head, verify, index and cache, and reading past damage."""

import gzip
import json
import os

import pytest

import batchmill as bm

from support import plain, protos, python

RECORDS = [protos.example(x=[i]) for i in range(20)]  # Each frame has 30 bytes.


def test_inspect_gives_a_snippet_that_works(cli, tmp_path):
    records = [
        protos.example(ids=[1] * n, label=[n], pair=[0.5, 1.0], **({"note": [b"x"]} if n == 1 else {}))
        for n in (1, 2, 9)
    ]
    (path := tmp_path / "data").write_bytes(gzip.compress(protos.framed(records)))
    report = json.loads(cli("inspect", path, "--json").out)
    assert (report["records"], report["compression"]) == (3, {"gzip": 1})
    assert [
        (f["name"], f["kind"], f["present"], f["lengths"]["median"], f["lengths"]["max"]) for f in report["features"]
    ] == [
        ("ids", "int64", 3, 2, 9),
        ("label", "int64", 3, 1, 1),
        ("note", "bytes", 1, 0, 1),
        ("pair", "float", 3, 2, 2),
    ]
    features = eval(cli("inspect", path).out.partition("features=")[2])
    assert plain(bm.read(path, features=features)[1]) == {"ids": [1, 1], "label": 2, "note": [], "pair": [0.5, 1]}


def test_head_shortens_and_escapes_and_needs_only_the_start(cli, tmp_path):
    record = protos.example(long=list(range(100)), text=[b"\x1b[2J\xff" + b"a" * 500], odd=[float("nan")])
    (path := tmp_path / "data").write_bytes(protos.framed([record, b"\xff\x07"]) + b"damage follows")
    shown = cli("head", path, "-n", 2).out
    assert all(
        text in shown for text in ("15 ...] shape (100,)", r"\x1b[2J\xff", "(505 in all)", "record 1 (not an Example)")
    )
    first = json.loads(cli("head", path, "-n", 1, "--json").out)[0]
    assert (first["long"][-2:], first["odd"]) == ([15, "... (100 in all)"], ["nan"])
    assert json.loads(cli("head", path, "-n", 1, "--json", "--full").out)[0]["long"] == list(range(100))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "is a Git LFS pointer"),
        (b"id,text\n1,some text\n", "is not a TFRecord file: it starts with b'id,text"),
        (gzip.compress(b'{"text": "some text"}\n', mtime=0), "is not a TFRecord file"),
        (b"PAR1\x15\x04\x15\x00\x15\x12L\x15", "Parquet"),
        (b"\x01\x00" * 40, "is not a TFRecord file, or record 0"),
    ],
)
def test_a_wrong_file_is_called_what_it_is(cli, tmp_path, content, message):
    (tmp_path / "data").write_bytes(content)
    for command in ("inspect", "head", "feed", "plan", "verify"):
        assert message in "".join(cli(command, tmp_path / "data", status=1))
    with pytest.raises(bm.Error, match=f"(?i){message}"):
        bm.read(tmp_path / "data", on_corrupt="skip")


def test_other_messages_are_counted_and_are_no_damage(cli, tmp_path):
    path = protos.write(tmp_path / "data", [b"\x18\x01\x22\x04note"] * 3)
    assert "3 records" in (shown := cli("inspect", path).out)
    assert "its records are not Examples" in shown
    assert "no damage" in cli("verify", path).out


@pytest.fixture
def damaged(tmp_path):
    """A bad payload, a bad length, missing bytes, a record that is no Example, and a cut end."""
    data = bytearray(protos.framed([*RECORDS[:15], b"\xff" * 14, *RECORDS[16:]]))
    data[2 * 30 + 20] ^= 1
    data[6 * 30] ^= 1
    del data[-3:], data[10 * 30 + 15 : 10 * 30 + 19]
    (tmp_path / "damaged").write_bytes(data)
    return tmp_path / "damaged"


SOUND = [i for i in range(20) if i not in (2, 6, 10, 15, 19)]


def test_verify_lists_every_place(cli, damaged):
    faults = json.loads(cli("verify", damaged, "--json", status=1).out)["faults"]
    assert [(fault["record"], fault["byte"]) for fault in faults] == [
        (2, 60),
        (6, 180),
        (10, 300),
        (15, 446),
        (19, 566),
    ]


def test_verify_finds_what_only_side_files_can_tell(cli, tmp_path):
    paths = bm.write(tmp_path / "data", ({"x": i} for i in range(120)), shards=3)
    assert "120 sound records in 3 files; no damage" in cli("verify", *paths).out
    os.truncate(paths[0], 30)
    os.remove(paths[1])
    protos.write(paths[2], [protos.example(x=[i * (i != 100)]) for i in range(80, 120)])
    shown = cli("verify", paths[0], paths[2], status=1).out
    assert all(
        text in shown
        for text in ("1 of 3 shards are missing", "record 1 (byte 30): the file is truncated", "has changed")
    )
    cli("index", paths[2], "--force")
    assert bm.read(paths[2])[20] == {"x": 0}


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_skipping_reads_the_rest_counts_the_loss_and_keeps_ranks_in_step(damaged, compress, storage_mode):
    damaged.write_bytes(before := compress(damaged.read_bytes()))
    for _ in range(2):  # the second time from the cache
        with pytest.warns(UserWarning, match=r"Skipped 5 damaged places \(143 bytes\)"):
            dataset = bm.read(damaged, on_corrupt="skip")
        ranks = [bm.Loader(dataset, bm.Fixed(2), rank=rank, world_size=3) for rank in range(3)]
        assert sorted(x for step in zip(*ranks, strict=True) for batch in step for x in batch["x"].ravel()) == SOUND
        assert ranks[0].stats()["damaged_records"] == 5
    assert damaged.read_bytes() == before


def test_frames_inside_a_damaged_record_are_not_taken_for_records(tmp_path):
    data = bytearray(
        protos.framed([RECORDS[0], protos.example(x=[1], inner=[protos.framed(RECORDS[7:9])]), RECORDS[2]])
    )
    data[30 + 13] ^= 1
    (tmp_path / "data").write_bytes(data)
    with pytest.warns(UserWarning, match="Skipped 1 "):
        assert plain(bm.read(tmp_path / "data", on_corrupt="skip")) == [{"x": [0]}, {"x": [2]}]


def test_convert_salvages(cli, damaged, tmp_path):
    assert "record 2 (byte 60): checksum mismatch" in cli("convert", damaged, "--out", tmp_path / "saved", status=1).err
    assert "Skipped 5 " in cli("convert", damaged, "--out", tmp_path / "saved", "--on-error", "skip").out
    assert plain(bm.read(tmp_path / "saved")) == [{"x": [i]} for i in SOUND]


def gzipped(path, count=1000):
    path.write_bytes(gzip.compress(protos.framed([protos.example(x=[1])] * count)))
    return path


def test_index_keeps_indexes_with_the_data(cli, tmp_path, cache):
    gzipped(tmp_path / "a")
    assert [json.loads(cli("index", tmp_path, "--json").out)["built"] for _ in range(2)] == [1, 0]
    cli("cache", "--clear")
    assert len(bm.read(tmp_path)) == 1000
    assert not list(cache.glob("indexes/*"))


def test_the_cache_keeps_to_its_limit_and_can_be_cleared(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("BATCHMILL_CACHE_LIMIT", "70 kB")
    datasets = [bm.read(gzipped(tmp_path / name)) for name in "abc"]
    assert json.loads(cli("cache", "--json").out)["staged"] == {"files": 2, "bytes": pytest.approx(60_000, abs=200)}
    assert len(list(datasets[0])) == 1000  # Its staged copy was pushed out, and comes back.
    with pytest.raises(bm.Error, match="outgrows the cache's 70,000 bytes.*window=.*BATCHMILL_CACHE_LIMIT"):
        list(bm.Loader(bm.read(tmp_path), bm.Fixed(10)))
    assert len(list(bm.Loader(bm.read(tmp_path, window=1), bm.Fixed(1000)))) == 3
    cleared = json.loads(cli("cache", "--clear", "--json").out)
    assert (cleared["staged"]["files"], cleared["indexes"]["files"]) == (0, 0)


def test_help_and_import_stay_light():
    program = (
        "import sys; from batchmill._cli import main; main(['--help']); "
        "print({'numba', 'llvmlite', 'fsspec'} & set(sys.modules))"
    )
    assert python("-c", program).stdout.splitlines()[-1] == "set()"
