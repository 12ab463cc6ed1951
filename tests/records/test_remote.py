"""Object storage: fsspec's in-memory store, and a real S3 server on loopback behind a proxy that misbehaves."""

import http.client
import json
import os
import subprocess
import sys
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

import batchmill as bm

from support import plain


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


class Proxy(BaseHTTPRequestHandler):
    """Passes requests on to the S3 server. It counts the bytes of shards by caller, and fails some requests once."""

    protocol_version = "HTTP/1.1"

    def relay(self):
        body, server = self.rfile.read(int(self.headers.get("Content-Length", 0))), self.server
        request = (self.command, self.path, self.headers.get("Range"))
        with server.lock:
            fault = None if request in server.seen else server.faults[len(server.seen) % len(server.faults)]
            server.seen.add(request)
        connection = http.client.HTTPConnection("127.0.0.1", server.upstream)
        if fault != "503":
            connection.request(self.command, self.path, body, {k: v for k, v in self.headers.items() if k != "Expect"})
        response = None if fault == "503" else connection.getresponse()
        data = response.read() if response else b""
        connection.close()
        self.send_response_only(response.status if response else 503)
        for header in response.getheaders() if response else [("Content-Length", "0")]:
            self.send_header(*header)
        self.end_headers()
        is_shard = self.command == "GET" and "-of-" in self.path and "_batchmill" not in self.path
        if fault == "503" or (fault == "cut" and is_shard and len(data) > 1000):
            server.injected[fault] += 1
            data, self.close_connection = data[: len(data) // 2], True
        if is_shard:
            server.downloaded[self.headers["Authorization"].split("Credential=")[1].split("/")[0]] += len(data)
        self.wfile.write(data)

    do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = relay


@pytest.fixture
def s3(monkeypatch):
    import s3fs
    from moto.server import ThreadedMotoServer

    store = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    store.start()
    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        vars(proxy).update(upstream=store.get_host_and_port()[1], faults=[None], seen=set(), lock=threading.Lock())
        proxy.injected, proxy.downloaded = Counter(), Counter()
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        environment = {
            "ACCESS_KEY_ID": "test",
            "SECRET_ACCESS_KEY": "test",
            "EC2_METADATA_DISABLED": "true",
            "DEFAULT_REGION": "us-east-1",
        }
        for name, value in (
            environment | {"ENDPOINT_URL": f"http://127.0.0.1:{proxy.server_port}", "MAX_ATTEMPTS": "1"}
        ).items():
            monkeypatch.setenv(f"AWS_{name}", value)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)  # so that it is batchmill that retries
        s3fs.S3FileSystem.clear_instance_cache()
        s3fs.S3FileSystem().mkdir(f"bucket{proxy.server_port}")
        proxy.url = f"s3://bucket{proxy.server_port}"
        yield proxy
        proxy.shutdown()
    store.stop()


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
