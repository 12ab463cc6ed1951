"""WebDataset and MDS."""

import io
import json
import random
import tarfile

import numpy as np
import pytest

import batchmill as bm
from batchmill._formats.spans.inspecting import summarise_source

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
    path = writers.tar(tmp_path / "a.tar", [*members, ("a.flac", b"sound")])
    with pytest.raises(bm.Error, match=message):
        bm.read(path)
    assert plain(bm.read(path, columns=["flac"])) == [{"flac": b"sound"}]


def test_a_scalar_is_refused_if_some_json_is_bad(tmp_path):
    writers.tar(tmp_path / "a.tar", [("a.json", b'{"n": 1}')])
    writers.tar(tmp_path / "b.tar", [("b.json", b"")])
    with pytest.raises(bm.Error, match="b.json is not JSON"):
        bm.read(tmp_path, columns=["json.n"])


def test_json_with_too_many_names_can_be_left_out(tmp_path):
    path = writers.tar(
        tmp_path / "a.tar", [("a.txt", b"x"), ("a.json", json.dumps(dict.fromkeys(range(5000), 1)).encode())]
    )
    with pytest.raises(bm.Error, match="more than 4,096 features"):
        bm.read(path)
    assert plain(bm.read(path, columns=["txt"])) == [{"txt": "x"}]


@pytest.mark.parametrize("seed", range(5))
def test_members_are_paired_wherever_they_lie(tmp_path, seed):
    members = []
    for n in range(9):
        members += [(f"{n}.txt", b"t%d" % n), (f"{n}.cls", b"%d" % n), (f"{n}.json", b'{"n": %d}' % -n)]
    random.Random(seed).shuffle(members)
    order = dict.fromkeys(int(name[0]) for name, _ in members)
    data = bm.read(writers.tar(tmp_path / "a.tar", members), columns=["key", "txt", "cls", "json.n"])
    assert plain(data) == [{"key": str(n), "txt": f"t{n}", "cls": n, "json.n": -n} for n in order]


def numbered(path, names):
    return writers.tar(path, [(name, b"%d" % number) for number, name in enumerate(names.split())])


def test_a_key_may_be_reused_for_a_whole_example(tmp_path):
    data = bm.read(numbered(tmp_path / "a.tar", "a.txt a.cls b.txt b.cls a.cls a.txt"))
    assert [tuple(row.values()) for row in plain(data)] == [("a", "0", 1), ("b", "2", 3), ("a", "5", 4)]


@pytest.mark.parametrize(
    ("names", "rows"),
    [
        ("a.txt a.cls b.txt b.cls a.txt", [("a", "0", 1), ("b", "2", 3), ("a", "4", -1)]),
        ("a.txt b.txt a.txt b.cls a.cls c.txt a.cls", [("a", "0", 4), ("b", "1", 3), ("a", "2", 6), ("c", "5", -1)]),
    ],
)
def test_a_key_that_comes_again_in_part_is_named(tmp_path, names, rows):
    with pytest.warns(UserWarning, match="come again .*: 1, such as 'a'"):
        data = bm.read(numbered(tmp_path / "a.tar", names), columns=["key", "txt", "cls"])
    assert [tuple(row.values()) for row in plain(data)] == rows


def numbered_tars(folder, tars):
    for number, names in enumerate(tars.split("|")):
        numbered(folder / f"s{number}.tar", names)
    return folder


@pytest.mark.parametrize(
    ("tars", "key", "second"),
    [
        ("a.txt a.cls b.txt | b.cls c.txt c.cls", "b", 1),
        ("a.txt a.cls b.cls | | b.txt", "b", 2),
        ("a.jpg b.jpg c.jpg | d.jpg | a.txt b.txt c.txt | d.txt", "a", 2),
        (" ".join(f"{number}.jpg" for number in range(40)) + " é.txt | é.jpg", "é", 1),
    ],
    ids=["cut by size", "around an empty tar", "captions apart", "a rare member"],
)
def test_a_key_whose_members_lie_in_two_tars_is_named(tmp_path, tars, key, second):
    message = rf"The key '{key}' has some members in .*s0.tar and others in .*s{second}.tar"
    with pytest.warns(UserWarning, match=message) as said:
        data = bm.read(numbered_tars(tmp_path, tars))
    assert [each.filename for each in said] == [__file__]
    assert plain(bm.read(tmp_path, pair_members=False)) == plain(data)


@pytest.mark.parametrize(
    "tars", ["0.jpg 0.cls | 0.jpg 0.cls", "0.jpg 0.txt 1.png | 0.png 0.txt 1.png", "a.jpg | b.png"]
)
def test_whole_examples_of_other_tars_get_no_warning(tmp_path, tars):
    assert len(bm.read(numbered_tars(tmp_path, tars))) in (2, 4)


def typed_tar(path, members):
    """Each member is a name, a type, and its bytes or the name that it links to."""
    with tarfile.open(path, "w", format=tarfile.GNU_FORMAT) as archive:
        for name, kind, content in members:
            member = tarfile.TarInfo(name)
            member.type = kind
            if isinstance(content, str):
                member.linkname = content
                archive.addfile(member)
            else:
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return path


def test_links_are_read_as_their_files(tmp_path):
    members = [
        ("d", tarfile.DIRTYPE, b""),
        ("d/a.txt", tarfile.REGTYPE, b"first"),
        ("d/b.txt", tarfile.LNKTYPE, "./d/a.txt"),
        ("d/c.txt", tarfile.SYMTYPE, "../e.txt"),
        ("e.txt", tarfile.SYMTYPE, "f.txt"),
        ("f.txt", tarfile.REGTYPE, b"last"),
    ]
    path = typed_tar(tmp_path / "a.tar", members)
    assert bm.read(path).column("txt").tolist() == ["first", "first", "last", "last", "last"]
    assert bm.read(path, columns=["key"], pair_members=False).column("key").tolist() == ["d/a", "f"]


@pytest.mark.parametrize(
    "odd",
    [
        ("a.wav", tarfile.SYMTYPE, "/elsewhere/a.wav"),
        ("a.wav", tarfile.SYMTYPE, "a.wav"),
        ("a.wav", tarfile.LNKTYPE, "gone.wav"),
        ("a.wav", tarfile.FIFOTYPE, b""),
        ("a.wav", b"Z", b"?"),
        ("labels", tarfile.REGTYPE, b"1"),
        (".b.txt", tarfile.REGTYPE, b"1"),
    ],
)
def test_a_member_that_is_left_out_is_named_once_at_each_opening(tmp_path, odd):
    for name in ("a.tar", "b.tar"):
        typed_tar(tmp_path / name, [("a.txt", tarfile.REGTYPE, b"x"), odd])
    for _ in ("scanned", "cached"):
        with pytest.warns(UserWarning, match=f": 2, such as '{odd[0]}' in .*a.tar.*columns=") as caught:
            assert len(bm.read(tmp_path)) == 2
        assert [each.filename for each in caught] == [__file__]
    assert plain(bm.read(tmp_path, columns=["txt"])) == [{"txt": "x"}] * 2


def test_a_sparse_member_refuses_only_its_feature(tmp_path):
    path = typed_tar(tmp_path / "a.tar", [("a.wav", tarfile.GNUTYPE_SPARSE, b""), ("a.txt", tarfile.REGTYPE, b"x")])
    with pytest.raises(bm.Error, match="a.wav is stored as a sparse file"):
        bm.read(path)
    assert plain(bm.read(path, columns=["txt"])) == [{"txt": "x"}]


def test_only_members_that_are_there_count_as_present(tmp_path):
    writers.tar(tmp_path / "a.tar", [("a.txt", b""), ("a.cls", b"-1"), ("b.json", b'{"n": 1}'), ("c.json", b"{}")])
    writers.tar(tmp_path / "b.tar", [("d.txt", b"x")])
    for _ in ("scanned", "cached"):
        present = {each.name: each.present for each in summarise_source(bm.read(tmp_path)._source)}
        assert present == {"key": 4, "txt": 2, "cls": 1, "json": 2, "json.n": 1}


def test_the_refusal_of_a_state_of_unpaired_members_says_how_to_resume(tmp_path):
    path = numbered(tmp_path / "a.tar", "a.txt b.txt a.cls b.cls")
    state = bm.Loader(bm.read(path, pair_members=False), bm.Fixed(1)).state_dict()
    with pytest.raises(bm.Error, match="add pair_members=False"):
        bm.Loader(bm.read(path), bm.Fixed(1)).load_state_dict(state)


@pytest.mark.parametrize("name", ["s.tar", "s", "s.bin", "s.tar.gz", "s.tfrecord.xz"])
@pytest.mark.parametrize("mode", ["w", "w:gz", "w:bz2", "w:xz"])
def test_a_tar_is_read_whatever_its_name_says_of_its_compression(tmp_path, name, mode):
    assert plain(bm.read(writers.tar(tmp_path / name, [("a.txt", b"hi")], mode))) == [{"key": "a", "txt": "hi"}]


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


@pytest.mark.parametrize(
    ("encoding", "value"),
    [("ndarray:complex64", [1j]), ("ndarray:int32", [[], []]), ("int32", b"123"), ("ndarray", b"")],
)
def test_an_mds_column_that_is_left_out_cannot_refuse_the_shard(tmp_path, monkeypatch, encoding, value):
    if isinstance(value, bytes):
        encode = writers._mds_value
        monkeypatch.setattr(writers, "_mds_value", lambda kind, each: each if kind == encoding else encode(kind, each))
    writers.mds(tmp_path, [[{"id": 1, "odd": value}]], {"id": "int", "odd": encoding})
    with pytest.raises(bm.Error, match="Leave 'odd' out"):
        bm.read(tmp_path)
    assert plain(bm.read(tmp_path, columns=["id"])) == [{"id": 1}]


def test_a_datatrove_mask_that_is_left_out_cannot_refuse_the_tokens(tmp_path):
    path = writers.datatrove(tmp_path / "a.ds", [[1, 2, 3]], masks=[[1, 0]])
    with pytest.raises(bm.Error, match="a.ds.loss is cut short"):
        bm.read(path)
    assert plain(bm.read(path, columns=["input_ids"])) == [{"input_ids": [1, 2, 3]}]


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
