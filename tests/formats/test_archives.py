"""WebDataset and MDS."""

import json

import numpy as np
import pytest

import batchmill as bm

from support import plain, writers


def test_members_become_features_and_may_be_missing(tmp_path):
    first = [("d.1/a.TXT", b"hi"), ("d.1/a.cls", b"3\n"), ("d.1/a.json", b'{"s": 1.5, "n": 2, "l": [1], "who": "x"}')]
    writers.tar(tmp_path / "s-08.tar", [("__meta__/x.y", b""), ("LICENSE", b""), *first, ("d.1/._a.txt", b"")])
    writers.tar(tmp_path / "s-09.tar", [])
    writers.tar(tmp_path / "s-10.tar", [("b.seg.pkl", b"\x80"), ("c.json", b'{"n": 4}')])
    dataset = bm.read(tmp_path / "s-{08..10}.tar")
    columns = {name: dataset.column(name).tolist() for name in dataset.schema if name != "json"}
    assert repr(dict(sorted(columns.items()))) == repr(
        {
            "cls": [3, -1, -1],
            "json.n": [2.0, np.nan, 4.0],
            "json.s": [1.5, np.nan, np.nan],
            "json.who": ["x", None, None],
            "key": ["d.1/a", "b", "c"],
            "seg.pkl": [b"", b"\x80", b""],
            "txt": ["hi", "", ""],
        }
    )
    with pytest.raises(bm.Error, match="No files match .*s-11.tar"):
        bm.read(tmp_path / "s-{08..11}.tar")
    with pytest.raises(bm.Error, match="the limit is"):
        bm.read(tmp_path / "s-{0..99999999999}.tar")


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ([("a.txt", b"1"), ("a.TXT", b"2")], "two members"),
        ([("a.cls", b"x")], "a.cls is not"),
        ([("a.json", b"{")], "not JSON"),
    ],
)
def test_bad_members_are_named(tmp_path, members, message):
    with pytest.raises(bm.Error, match=message):
        bm.read(writers.tar(tmp_path / "a.tar", members))


def test_tars_that_were_joined_with_cat_are_not_read_in_part(tmp_path):
    path = writers.tar(tmp_path / "a.tar", [("a.txt", b"1")])
    path.write_bytes(path.read_bytes() * 2)
    with pytest.raises(bm.Error, match="neither a member nor"):
        bm.read(path)


ENCODINGS = {"id": "int", "text": "str", "old": "bytes", "tokens": "ndarray:uint16", "frames": "ndarray:float32"}
ROWS = [
    {"id": i, "text": "é" * i, "old": bytes(8 * i), "tokens": list(range(100 * i)), "frames": [[i, 0.5]] * (i + 1)}
    for i in range(5)
]


@pytest.mark.parametrize("compression", [None, "zstd", "gz", "br", "snappy"])
def test_mds_reads_back(tmp_path, compression):
    assert plain(bm.read(writers.mds(tmp_path, [ROWS[:2], [], ROWS[2:]], ENCODINGS, compression))) == [
        dict(sorted(row.items())) for row in ROWS
    ]
    old = bm.read(tmp_path, features={"old": bm.Feature("int64", raw=True)})
    assert (old.lengths("old").tolist(), old[2]["old"].tolist()) == ([0, 1, 2, 3, 4], [0, 0])


def test_mds_refuses_pickles_and_names_that_leave_the_folder(tmp_path):
    folder = writers.mds(tmp_path / "set", [[{"id": 1, "object": b"\x80"}]], {"id": "int", "object": "pkl"})
    with pytest.raises(bm.Error, match="pickles, which are never loaded"):
        bm.read(folder)
    assert plain(bm.read(folder, columns=["id"])) == [{"id": 1}]
    index = json.loads((folder / "index.json").read_text())
    index["shards"][0]["raw_data"]["basename"] = "../set/shard.00000.mds"
    (folder / "index.json").write_text(json.dumps(index))
    with pytest.raises(bm.Error, match="not a file inside its folder"):
        bm.read(folder, columns=["id"])
