"""A real S3 server on loopback, behind a proxy that can misbehave."""

import http.client
import os
import threading
import uuid
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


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
        # With no right to list, S3 does not say that a key is missing.
        if server.denies_listing and ("list-type" in self.path or response.status == 404):
            self.send_response_only(403)
            self.send_header("Content-Length", "0")
            return self.end_headers()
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


def serve(monkeypatch):
    import s3fs
    from moto.server import ThreadedMotoServer

    store = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    store.start()
    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        vars(proxy).update(upstream=store.get_host_and_port()[1], faults=[None], seen=set(), lock=threading.Lock())
        proxy.injected, proxy.downloaded = Counter(), Counter()
        proxy.denies_listing = False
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
        bucket = f"bucket-{uuid.uuid4().hex}"  # All of moto's servers in a process share their buckets.
        s3fs.S3FileSystem().mkdir(bucket)
        proxy.url = f"s3://{bucket}"
        yield proxy
        proxy.shutdown()
    store.stop()
