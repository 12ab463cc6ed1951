"""Object storage: fsspec's in-memory store, and a real S3 server on loopback behind a proxy that misbehaves."""

import json
import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

import batchmill as bm

from support import plain
from support.formats import FORMATS, documents


def examples(count):
    rng = np.random.default_rng(0)
    return [{"id": i, "x": rng.integers(0, 1 << 40, 100 + i % 50).tolist()} for i in range(count)]


def test_every_path_may_be_a_url(tmp_path, cli):
    url, rows = f"memory://{tmp_path.name}", examples(40)
    bm.write(f"{url}/old", rows, shards=2)
    bm.write(f"{url}/data", bm.read(f"{url}/old-*"), shards=3, compression="zlib", shuffle=True)
    cli("convert", f"{url}/data", "--out", f"{url}/old", "--overwrite")
    assert "no damage" in cli("verify", url).out
    assert sorted(plain(bm.read(f"{url}/old-*")), key=lambda row: row["id"]) == rows
    with pytest.raises(bm.Error, match="Protocol not known"):
        bm.read("nowhere://data")
    with pytest.raises(bm.Error, match="Unpack the archive first"):
        bm.read(f"zip://data-*::{url}/all.zip")


def test_a_problem_generated_at_a_url_is_found_there_again(tmp_path):
    problem = bm.problems.get("algorithmic_reverse_binary40_test")
    paths = [problem.generate(f"memory://{tmp_path.name}", workers=1) for _ in range(2)]
    assert paths[0] == paths[1]
    assert len(bm.read(paths[0]["dev"])) == 100


@pytest.mark.network
@pytest.mark.filterwarnings("ignore")
def test_writing_and_training_through_503s_and_cut_connections(s3, cache):
    rows, s3.faults = examples(300), [None, "503", "cut", None, "cut"]
    bm.write(f"{s3.url}/set/data", rows, shards=6, compression="gzip")
    batches = list(bm.Loader(bm.read(f"{s3.url}/set/data-*"), bm.Fixed(1)))
    assert sorted(({"id": b["id"][0], "x": plain(b["x"][0])} for b in batches), key=lambda row: row["id"]) == rows
    assert (s3.injected["503"] > 5, s3.injected["cut"] > 0, len(list(cache.glob("staged/*")))) == (True, True, 6)


@pytest.mark.network
@pytest.mark.filterwarnings("ignore")
def test_a_folder_marker_is_no_file_and_a_url_keeps_its_spelling(s3):
    import s3fs

    url = s3.url.replace("s3:", "s3a:")
    s3fs.S3FileSystem().call_s3("put_object", Bucket=s3.url.removeprefix("s3://"), Key="set/", Body=b"")
    bm.write(f"{url}/set/data", examples(5), shards=2)
    for path in ("set", "set/data", "s*/data-*"):
        assert plain(bm.read(f"{url}/{path}")) == examples(5)
    with pytest.raises(bm.Error, match=f"{url}/set/data-00000-of-00002 exists"):
        bm.write(f"{url}/set/data", examples(5))


@pytest.mark.network
@pytest.mark.filterwarnings("ignore")
def test_a_prefix_on_s3_is_found_without_listing_its_neighbours(s3, monkeypatch):
    from batchmill._storage import listings

    for name in ("a", "a-b", "ab"):
        bm.write(f"{s3.url}/set/{name}", [{"name": name}] * 2, shards=2)
    listed = listings._fresh_entries
    monkeypatch.setattr(
        listings, "_fresh_entries", lambda path: pytest.fail(path) if path.endswith("/set") else listed(path)
    )
    assert plain(bm.read(f"{s3.url}/set/a")) == [{"name": "a"}] * 2


RANK = """
import json, sys, batchmill as bm
url, rank, ranks, window = json.loads(sys.argv[1])
loader = bm.Loader(bm.read(url, window=window), bm.Buckets(4096), rank=rank, world_size=ranks)
print(json.dumps([batch["id"].tolist() for batch in loader]))
"""


@pytest.mark.network
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("window", [2, None], ids=["windows on four machines", "whole on one machine"])
def test_four_ranks_download_the_data_once_between_them(s3, tmp_path, window):
    size = sum(map(os.path.getsize, bm.write(tmp_path / "data", examples(3400), shards=17)))
    bm.write(f"{s3.url}/data", bm.read(tmp_path / "data"), shards=17)
    s3.downloaded.clear()
    processes = []
    for rank in range(4):
        env = os.environ | {
            "AWS_ACCESS_KEY_ID": f"rank{rank}",
            "BATCHMILL_CACHE": f"{tmp_path}/{rank if window else 0}",
        }
        processes.append(
            subprocess.Popen(
                [sys.executable, "-c", RANK, json.dumps([s3.url, rank, 4, window])], env=env, stdout=subprocess.PIPE
            )
        )
    steps = zip(*(json.loads(process.communicate()[0]) for process in processes), strict=True)
    assert sorted(i for step in steps for batch in step for i in batch) == list(range(3400))
    if window:
        assert [0.24 < s3.downloaded[f"rank{rank}"] / size < 0.37 for rank in range(4)] == [True] * 4
    else:
        assert 1 <= s3.downloaded.total() / size < 1.02


@pytest.mark.network
@pytest.mark.parametrize(
    ("name", "ending"),
    [
        ("megatron", ".idx"),
        ("megatron", ".bin"),
        ("raw", ".bin"),
        ("tokens", ".npy"),
        ("arrow", ".arrow"),
        ("parquet", ".parquet"),
        ("webdataset", ".tar"),
        ("tfrecord", "-of-00002"),
    ],
)
def test_files_that_are_named_are_read_with_no_right_to_list(s3, tmp_path, name, ending):
    """datatrove's are refused, since nothing then tells whether they have masks."""
    import s3fs

    expected = [each for each in documents(9) if len(each)]
    if name == "tfrecord":
        bm.write(tmp_path / "s", [{"input_ids": each} for each in expected], shards=2)
        read = bm.read
    elif name == "raw":
        expected = [[1, 2, 9], [3, 9]]
        for number, document in enumerate(expected):
            np.array(document, "u2").tofile(tmp_path / f"s{number}.bin")
        read = partial(bm.read_tokens, dtype="uint16", end=9)
    else:
        read = FORMATS[name](tmp_path, [expected[:3], expected[3:]])
    urls = [f"{s3.url}/data/{path.name}" for path in sorted(tmp_path.glob(f"*{ending}"))]
    s3fs.S3FileSystem().put(f"{tmp_path}/", f"{s3.url}/data/", recursive=True)
    s3.denies_listing = True
    assert sorted(plain(example["input_ids"]) for example in read(urls)) == sorted(plain(expected))
