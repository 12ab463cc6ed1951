"""Starting on a trillion tokens as rank 3 of 64, and reading them by range from an S3 server."""

import email.utils
import os
import re
import resource
import shutil
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import tokens
from harness import DATA, isolated, show
from pretraining import gpt_dataset, rate

DELAY_SECONDS = 0.03


def start(folder, policy, seed, share):
    """From opening the files to the first batch of the step that lies at that share of the epoch."""
    import batchmill as bm

    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    began = time.perf_counter()
    policy = {"chunk": bm.Chunk(4096, 2), "pack": bm.Pack(4096, 2, too_long="split")}[policy]
    loader = bm.Loader(bm.read(folder), policy, seed=seed, rank=3, world_size=64)
    loader.seek(int(share * len(loader)))
    next(batches := iter(loader))
    took = time.perf_counter() - began
    return {"seconds": took, **rate(batch["input_ids"].size for batch in batches)}


def megatron_core(folder):
    """GPTDataset building its indexes for one epoch of each pair, in memory. Its helper is compiled already."""
    import megatron.core.datasets.gpt_dataset  # noqa: F401

    began = time.perf_counter()
    prefixes = sorted(f"{folder}/{name[:-4]}" for name in os.listdir(folder) if name.endswith(".idx"))
    built = [gpt_dataset(prefix, 4096, reset_positions=False) for prefix in prefixes]
    built[0][0]
    return {"seconds": time.perf_counter() - began}


class Objects(BaseHTTPRequestHandler):
    """As much of S3 as reading takes. Every reply waits first. /counts tells the requests and bytes so far."""

    protocol_version, disable_nagle_algorithm, counts = "HTTP/1.1", True, [0, 0]

    def do_GET(self):
        if self.path == "/counts":
            return self.reply(200, "{} {}".format(*self.counts).encode(), {})
        time.sleep(DELAY_SECONDS)
        self.counts[0] += 1
        path = tokens.web_folder() / self.path.removeprefix("/web/")
        if "?" in self.path or not path.is_file():  # as for a key that may read objects, but not list them
            return self.reply(403, b"", {})
        size = path.stat().st_size
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if not wanted:
            return self.reply(200, b"", {"Content-Length": size})
        first = int(wanted[1])
        with path.open("rb") as file:
            body = os.pread(file.fileno(), int(wanted[2]) + 1 - first, first)
        self.counts[1] += len(body)
        self.reply(206, body, {"Content-Range": f"bytes {first}-{first + len(body) - 1}/{size}"})

    def reply(self, status, body, headers):
        self.send_response_only(status)
        usual = {"Content-Length": len(body), "ETag": '"1"', "Last-Modified": email.utils.formatdate(0, usegmt=True)}
        for name, value in (usual | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_HEAD = do_GET


def by_range(port):
    import http.client

    import batchmill as bm

    def counts():
        (connection := http.client.HTTPConnection("127.0.0.1", port)).request("GET", "/counts")
        return list(map(int, connection.getresponse().read().split()))

    options = {"endpoint_url": f"http://127.0.0.1:{port}", "key": "dummy", "secret": "dummy"}
    loader = bm.Loader(bm.read("s3://web/web.idx", stage=False, storage_options=options), bm.Chunk(4096, 2))
    before, batches = counts(), iter(loader)
    began, rows = (
        time.perf_counter(),
        sum(len(batch["input_ids"]) for _, batch in zip(range(2500), batches, strict=False)),
    )
    took, (requests, size) = time.perf_counter() - began, (b - a for a, b in zip(before, counts(), strict=True))
    return {"rate": rows * 4096 / took / 1e6, "requests": requests / rows, "bytes": size / rows}


def run_ranges():
    tokens.web()
    with subprocess.Popen([sys.executable, __file__], stdout=subprocess.PIPE, text=True) as server:
        env = {"AWS_EC2_METADATA_DISABLED": "true", "no_proxy": "127.0.0.1"}
        try:
            found = isolated(by_range, int(server.stdout.readline()), env=env)
        finally:
            server.kill()
    row = [f"{found['rate']:.2f}", f"{found['requests']:.2f}", found["bytes"]]
    show("By range, with 30 ms a request", ["million tokens a second", "requests a row", "bytes a row"], [row])


def run():
    for pairs in (100, 1000):
        folder, rows = tokens.billion(pairs), []
        shutil.rmtree(DATA / "cache" / "tables", ignore_errors=True)
        for label, *arguments in [
            ("`Chunk`, empty cache, mid-epoch", "chunk", 0, 0.5),
            ("`Pack`, empty cache, mid-epoch", "pack", 0, 0.5),
            ("`Pack` again, step 0", "pack", 0, 0),
            ("`Pack`, another seed, mid-epoch", "pack", 1, 0.5),
        ]:
            found = isolated(start, folder, *arguments)
            rows.append([label, f"{found['seconds']:.1f} s", found["private_mb"], found["rate"]])
        if pairs == 100:
            found = isolated(megatron_core, folder)
            rows.append(["Megatron-Core's `GPTDataset`", f"{found['seconds']:.1f} s", found["private_mb"], ""])
        size = sum(path.stat().st_size for path in (DATA / "cache" / "tables").iterdir()) / 1e6
        header = ["", "to the first batch", "peak private MB", "then, million tokens a second"]
        show(f"{pairs} pairs; the tables take {size:,.0f} MB", header, rows)
    run_ranges()


if __name__ == "__main__":
    ThreadingHTTPServer.request_queue_size = 256
    ThreadingHTTPServer.handle_error = lambda *_: None  # The loader hangs up on its last requests.
    with ThreadingHTTPServer(("127.0.0.1", 0), Objects) as objects:
        print(objects.server_port, flush=True)
        objects.serve_forever()
