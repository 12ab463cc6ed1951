"""Servers on loopback that send other bytes than were asked for, change a file, or stall."""

import copy
import datetime
import gzip
import re
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

import batchmill as bm
from batchmill._errors import Warnings
from batchmill._storage import backends, stalls, storage
from batchmill._storage.download import download
from batchmill._storage.versions import Version

pytestmark = [pytest.mark.network, pytest.mark.filterwarnings("ignore::ResourceWarning")]
TOKENS = np.arange(1, 20_001, dtype="u2")
BODY = TOKENS.tobytes()
OTHER = TOKENS[::-1].tobytes()


class Handler(BaseHTTPRequestHandler):
    """One file, for HTTP and S3 clients. Each GET of it takes the next of `faults`."""

    protocol_version = "HTTP/1.1"

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        server = self.server
        if self.path != "/box/a.bin":
            return self.send_error(404)
        server.requests.append(self.command)
        fault = server.faults.pop(0) if server.faults and self.command == "GET" else None
        if fault == "stall":
            return self.rfile.read()
        status, headers, data = 200, dict(server.marks), server.body
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if wanted and fault != "endless":
            start, stop = int(wanted[1]), int(wanted[2] or len(data) - 1) + 1
            if fault == "shifted":
                start, stop = start - 2, stop - 2
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(data)}"
            status, data = 206, data[start:stop]
        if fault == "gzip":
            headers["Content-Encoding"], data = "gzip", gzip.compress(data)
        headers["Content-Length"] = str(1 << 40 if fault == "endless" else len(data))
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            self.send_body(data, fault)

    def send_body(self, data, fault):
        if fault == "slow":
            for byte in data:
                time.sleep(0.1)
                self.wfile.write(bytes([byte]))
            return
        self.wfile.write(data[: len(data) // 2] if fault in ("cut", "stall midway") else data)
        if fault in ("endless", "stall midway"):
            self.rfile.read()
        if fault == "cut":
            self.close_connection = True
            vars(self.server).update(self.server.after_cut)

    do_HEAD = do_GET


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setattr(stalls, "_warnings", Warnings())
    monkeypatch.setattr(backends, "RETRY_SECONDS", (0,) * 5)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.root = f"http://127.0.0.1:{server.server_port}"
        server.url = f"{server.root}/box/a.bin"
        vars(server).update(body=BODY, marks={"ETag": '"1"'}, faults=[], requests=[], after_cut={})
        server.handle_error = lambda *arguments: None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(params=["http", "s3"])
def file(request, server, monkeypatch):
    monkeypatch.setattr(stalls, "STALL_SECONDS", 0.7)
    if request.param == "http":
        return storage.stat(server.url)
    options = {"endpoint_url": server.root, "key": "dummy", "secret": "dummy", "config_kwargs": {"read_timeout": 0.7}}
    with storage.Access(options).applied():
        return storage.stat("s3://box/a.bin")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"faults": ["shifted"]}, "asked for bytes 10 to 20, but sent 8 to 18"),
        ({"faults": ["endless"]}, "cannot send part of a file"),
        ({"body": BODY + b"more"}, "has changed"),
        ({"body": OTHER, "marks": {"ETag": '"2"'}}, "has changed"),
    ],
)
def test_a_reply_with_other_bytes_is_refused(server, file, change, message):
    assert file.read(10, 20) == BODY[10:20]
    vars(server).update(copy.deepcopy(change))
    with pytest.raises(bm.Error, match=message):
        file.read(10, 20)
    assert server.requests == ["HEAD", "GET", "GET"]


def test_a_whole_file_is_not_awaited_for_its_first_bytes(server):
    server.faults = ["endless"]
    with pytest.raises(bm.Error, match="cannot send part of a file"):
        storage.read_range(server.url, 0, 10)


def test_an_encoded_reply_is_refused(server, tmp_path):
    server.faults = ["gzip"] * 2
    with pytest.raises(bm.Error, match="sent 'gzip' data"):
        storage.read_range(server.url, 0, 10)
    with pytest.raises(bm.Error, match="sent 'gzip' data"):
        download(server.url, tmp_path / "a.bin")


def test_a_stalled_request_is_sent_again_and_then_fails(server, file):
    server.faults = ["stall", "stall midway"]
    with pytest.warns(UserWarning, match="a request stalled") as given:
        assert file.read(0, 100) == BODY[:100]
    assert sum("stalled" in str(warning.message) for warning in given) == 1
    server.faults = ["stall"] * 4
    with pytest.raises(bm.Error, match="stalled 3 times"):
        file.read(0, 100)
    assert server.faults == ["stall"]


def test_a_slow_transfer_is_not_cut_off(server, file):
    server.faults = ["slow"]
    assert file.read(0, 10) == BODY[:10]
    assert server.requests == ["HEAD", "GET"]


NOON = datetime.datetime(2020, 1, 2, 12, tzinfo=datetime.UTC)


@pytest.mark.parametrize(
    ("listed", "same", "other"),
    [
        ({"etag": "0x8D"}, {"ETag": '"0x8D"'}, {"ETag": '"0x8E"'}),
        ({"ETag": '"a"'}, {"ETag": 'W/"a"'}, {"ETag": 'W/"b"'}),
        ({"ETag": "", "LastModified": NOON}, {"mtime": NOON.timestamp() + 0.5}, {"mtime": NOON.timestamp() + 1}),
        ({"Last-Modified": "Thu, 02 Jan 2020 12:00:00 GMT"}, {"updated": "2020-01-02T13:00+01:00"}, {"mtime": 5}),
        ({"mtime": 5.25}, {"etag": "a", "mtime": 5.25}, {"mtime": 5.5}),
    ],
)
def test_versions_compare_in_any_spelling(listed, same, other):
    assert Version.of(listed).matches(Version.of(same)) is True
    assert Version.of(listed).matches(Version.of(other)) is False


def test_nothing_is_reused_of_a_file_without_a_version(server):
    server.marks = {}
    tokens = TOKENS.copy()
    for value in (7, 8):
        tokens[10_000] = value
        server.body = tokens.tobytes()
        data = bm.read_tokens(server.url, dtype="uint16", stage=True)
        batches = bm.Loader(data, bm.Chunk(1000, 2), shuffle=False)
        assert np.concatenate([batch["input_ids"].ravel() for batch in batches]).tolist() == tokens.tolist()


@pytest.mark.parametrize("body", [OTHER, BODY + b"more"], ids=["same size", "longer"])
def test_a_file_without_a_version_is_watched_by_its_bytes(server, body):
    server.marks = {}
    file = storage.stat(server.url)
    file.read(0, 100)
    storage.check_unchanged(file)
    assert server.requests == ["HEAD", "GET", "GET"]
    server.body = body
    with pytest.raises(bm.Error, match="has changed"):
        storage.check_unchanged(file)


@pytest.mark.parametrize(
    ("marks", "after_cut"),
    [
        ({"ETag": '"1"'}, {"faults": ["shifted"]}),
        ({"ETag": '"1"'}, {"body": OTHER, "marks": {"ETag": '"2"'}}),
        ({}, {"body": OTHER}),
    ],
    ids=["another range", "If-Range is ignored", "no version"],
)
def test_a_download_that_is_cut_never_joins_the_wrong_bytes(server, tmp_path, marks, after_cut):
    vars(server).update(marks=marks, faults=["cut"], after_cut=after_cut)
    download(server.url, tmp_path / "a.bin")
    assert (tmp_path / "a.bin").read_bytes() == server.body


FORKING = """
import gc, os, sys
from batchmill._storage import storage
file = storage.stat(sys.argv[1])
file.read(0, 10)
if os.fork() == 0:
    gc.collect()
    sys.exit()
os.wait()
print(file.read(10, 20).hex())
"""


def test_a_forked_child_that_ends_leaves_the_connections_alone(server):
    done = subprocess.run([sys.executable, "-c", FORKING, server.url], capture_output=True, text=True, check=True)
    assert done.stdout.strip() == BODY[10:20].hex()
    assert server.requests == ["HEAD", "GET", "GET"]
