"""Folders as people have them: clones from the Hub, and links to data that lies elsewhere."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import batchmill as bm


def write(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"x": values}), path)


@pytest.mark.parametrize(
    ("layout", "splits"),
    [
        ("{}-00000-of-00001.parquet", ["train", "test", "unsupervised"]),
        ("data/{}-00000-of-00001.parquet", ["train_sft", "test_sft", "hard"]),
        ("{}/lang=de/a.parquet", ["train", "test"]),
    ],
)
def test_splits_are_never_mixed_in_silence(tmp_path, layout, splits):
    for number, split in enumerate(splits):
        write(tmp_path / layout.format(split), [number])
    for name in ("LICENSE", "README.md", "script.py"):
        (tmp_path / name).write_text("words")
    with pytest.raises(bm.Error, match="split"):
        bm.read(tmp_path)
    assert [bm.read(tmp_path, split=split).column("x").tolist() for split in splits] == [
        [n] for n in range(len(splits))
    ]


@pytest.mark.parametrize("pattern", ["", "/*/a.parquet", "/**/a.parquet"])
def test_linked_folders_are_read_once(tmp_path, pattern):
    write(tmp_path / "set" / "v2" / "a.parquet", [1])
    write(tmp_path / "elsewhere" / "a.parquet", [2])
    for link, target in {
        "set/more": "elsewhere",
        "set/latest": "set/v2",
        "set/v2/up": "set",
        "elsewhere/back": "set",
    }.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    assert sorted(bm.read(f"{tmp_path}/set{pattern}").column("x")) == [1, 2]


def test_a_null_in_one_file_never_rounds_a_number_in_another(tmp_path):
    write(tmp_path / "a.parquet", np.array([2**60 + 1]))
    write(tmp_path / "b.parquet", [1, None])
    with pytest.raises(bm.Error, match="a.parquet: example 0: feature 'x': 1152921504606846977 would be rounded"):
        list(bm.read(tmp_path))


def test_a_path_with_no_data_says_what_is_there(tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "a.md").write_text("words")
    with pytest.raises(bm.Error, match=r"No files match .*notes\. It has only a\.md\. .*notes/\*"):
        bm.read(tmp_path / "notes")
    for split in ("train", "dev"):
        bm.write(tmp_path / f"web-{split}", [{"x": 1}, {"x": 2}], shards=2)
    with pytest.raises(bm.Error, match=r"No files match .*web\. Did you mean one of \S*web-dev, \S*web-train\?"):
        bm.read(tmp_path / "web")


def test_the_warning_of_joined_splits_shows_a_file_that_is_held_out(tmp_path):
    write(tmp_path / "libc6" / "a.parquet", [1])
    write(tmp_path / "libc6-dev" / "a.parquet", [2])
    with pytest.warns(UserWarning, match="For example, libc6-dev/a.parquet counts as 'validation'"):
        bm.read(tmp_path / "*" / "a.parquet")
