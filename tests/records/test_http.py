"""Files on a web server, on loopback."""

import gzip
import io
import os
import re
import socket
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

import batchmill as bm

from support import plain, protos

pytestmark = [pytest.mark.network, pytest.mark.filterwarnings("ignore::ResourceWarning")]
ROWS = [{"x": i} for i in range(99)]


class Handler(SimpleHTTPRequestHandler):
    """Python's file server, with ranges. `failures` are statuses to answer with first."""

    def send_head(self):
        self.path = re.sub("^http://[^/]*", "", self.path)  # It is a proxy too.
        path, wanted = self.translate_path(self.path), re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if self.server.failures or not os.path.exists(path):
            return self.send_error(self.server.failures.pop() if self.server.failures else self.server.missing)
        if not (wanted and self.server.has_ranges) or "gzip" in self.headers.get("Accept-Encoding", ""):  # as nginx
            return super().send_head()
        with open(path, "rb") as file:
            part = file.read()[int(wanted[1]) : int(wanted[2]) + 1]
        self.send_response(206)
        self.send_header("Content-Length", str(len(part)))
        self.end_headers()
        return io.BytesIO(part)


@pytest.fixture
def web(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        vars(server).update(failures=[], missing=404, has_ranges=True, url=f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("path", ["set", "set/data", "set/data-*"])
def test_a_folder_prefix_or_glob_is_listed(web, tmp_path, path):
    bm.write(tmp_path / "set/data", ROWS, shards=3)
    assert plain(bm.read(f"{web.url}/{path}")) == ROWS


def test_a_signed_url_and_a_server_that_hides_what_is_missing(web, tmp_path, cli):
    bm.write_records(tmp_path / "data", [protos.example(x=[7])])
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(b"one\n"))
    web.missing = 403
    for query in ("", "?signature=a/b*"):
        assert plain(bm.read(f"{web.url}/data{query}")) == [{"x": [7]}]
    cli("convert", f"{web.url}/a.txt.gz?download=true", "--out", tmp_path / "text")
    assert plain(bm.read(tmp_path / "text")) == [{"text": "one"}]
    with pytest.raises(bm.Error, match="403"):
        bm.read(f"{web.url}/other")


def test_a_brief_failure_is_not_taken_for_a_missing_file(web, tmp_path):
    bm.write_records(tmp_path / "data", [b"record"])
    web.failures = [503] * 4
    assert list(bm.read_records(f"{web.url}/data")) == [b"record"]


def test_a_file_rewritten_in_the_middle_is_fetched_again(web, tmp_path):
    for value in (1, 2):
        records = [protos.example(x=[value if i == 50 else 0]) for i in range(99)]
        bm.write_records(tmp_path / "data", records, overwrite=True)
        os.utime(tmp_path / "data", (value, value))
        assert plain(bm.read(f"{web.url}/data")[50]) == {"x": [value]}


def test_a_server_without_ranges_is_named(web, tmp_path):
    bm.write(tmp_path / "data", ROWS)
    web.has_ranges = False
    with pytest.raises(bm.Error, match="cannot send part of a file. Download it first"):
        bm.read(f"{web.url}/data")


def test_a_name_that_is_escaped_still_meets_its_manifest(web, tmp_path):
    (shard,) = bm.write(tmp_path / "my data", [{"x": 1}] * 4)
    os.truncate(shard, os.path.getsize(shard) // 2)
    with pytest.raises(bm.Error, match="written with 4 records"):
        bm.read(f"{web.url}/my%20data")


def test_the_proxy_variables_are_honoured(web, tmp_path, monkeypatch):
    bm.write(tmp_path / "data", ROWS)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("http_proxy", web.url)
    with socket.socket() as closed:  # a host that only the proxy reaches
        closed.bind(("127.0.0.1", 0))
        assert plain(bm.read(f"http://127.0.0.1:{closed.getsockname()[1]}/data-00000-of-00001")) == ROWS
