"""Remote stores that tell of a file only by listing its folder. Each serves a local folder, and counts the requests."""

import hashlib
import http.server
import json
import threading
from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace
from urllib.parse import parse_qs, unquote, urlsplit

import fsspec


def _hash(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _served(folder, url):
    """`before_read` is called with the name of each file that is about to be read."""
    return SimpleNamespace(folder=folder, url=url, counts=Counter(), before_read=lambda name: None, names_hashes=False)


@contextmanager
def plain_backend(folder, monkeypatch):
    """It defines as little as fsspec allows, so that `info` lists, `open` asks `info`, and files read ahead."""
    store = _served(folder, "plain://root")

    class File(fsspec.spec.AbstractBufferedFile):
        def _fetch_range(self, start, end):
            name = self.path.removeprefix("root/")
            store.before_read(name)
            data = (folder / name).read_bytes()[start:end]
            store.counts["bytes"] += len(data)
            return data

    class FileSystem(fsspec.AbstractFileSystem):
        protocol = "plain"

        def ls(self, path, detail=True, **_):
            store.counts["listings"] += 1
            path = self._strip_protocol(path)
            if not path:
                return [{"name": "root", "type": "directory", "size": 0}]
            return [
                {"name": f"{path}/{each.name}", "type": "directory", "size": 0}
                if each.is_dir()
                else {"name": f"{path}/{each.name}", "type": "file", "size": each.stat().st_size, "etag": _hash(each)}
                for each in (folder / path.removeprefix("root").lstrip("/")).iterdir()
            ]

        def _open(self, path, mode="rb", **options):
            return File(self, path, mode, **options)

    fsspec.register_implementation("plain", FileSystem, clobber=True)
    yield store


class _Hub(http.server.BaseHTTPRequestHandler):
    """The dataset org/set. If it `names_hashes`, it sends each read on with the file's hash, as the real one does."""

    def log_message(self, *_):
        pass

    def reply(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        store = self.server.store
        url = urlsplit(self.path)
        path = unquote(url.path)
        if path.startswith("/api/"):
            store.counts["listings"] += 1
            return self.api(store, path, parse_qs(url.query))
        name = path.partition("/resolve/main/")[2] or path.removeprefix("/stored/")
        if not path.startswith("/stored/"):
            store.before_read(name)
            if store.names_hashes:
                tag = f'"{_hash(store.folder / name)}"'
                return self.reply(302, b"", {"Location": f"/stored/{name}", "X-Linked-Etag": tag})
        data = (store.folder / name).read_bytes()
        first, _, last = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")
        part = data[int(first) : int(last or len(data)) + 1]
        store.counts["bytes"] += len(part)
        self.reply(206, part, {"Content-Range": f"bytes {first}-{int(first) + len(part) - 1}/{len(data)}"})

    def api(self, store, path, query):
        repository, is_tree, inside = path.removeprefix("/api/datasets/").partition("/tree/main")
        if repository.removesuffix("/revision/main") != "org/set":
            return self.reply(404, b"{}", {"X-Error-Code": "RepoNotFound"})
        if not is_tree:
            return self.reply(200, b'{"id": "org/set"}')
        folder = store.folder / inside.strip("/")
        if not folder.is_dir():
            return self.reply(404, b"{}", {"X-Error-Code": "EntryNotFound"})
        entries = []
        for each in folder.rglob("*") if query.get("recursive", [""])[0].lower() == "true" else folder.iterdir():
            entry = {"type": "directory", "path": str(each.relative_to(store.folder)), "oid": "0" * 40}
            if each.is_file():
                large = {"oid": _hash(each), "size": each.stat().st_size, "pointerSize": 1}
                entry |= {"type": "file", "size": large["size"], "oid": large["oid"][:40], "lfs": large}
            entries.append(entry)
        self.reply(200, json.dumps(entries).encode())


@contextmanager
def hub(folder, monkeypatch):
    from huggingface_hub import constants, hf_hub_url

    class Server(http.server.ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), _Hub) as server:
        server.store = _served(folder, "hf://datasets/org/set")
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        assert hf_hub_url("org/set", "file", endpoint=endpoint).startswith(endpoint)  # Nothing may go elsewhere.
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server.store
        server.shutdown()
