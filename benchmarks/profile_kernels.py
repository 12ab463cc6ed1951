"""Where the time goes: each kernel's share of one thread, and what is left for NumPy and Python."""

import time
from collections import Counter

import token_rows
import tokens
from harness import isolated, show, warm
from workloads import RECORDS, files, loader

JOBS = {
    "reading, and decoding or widening to int64": (
        "gather_spans",
        "read_spans",
        "parse",
        "convert_spans",
        "gather_values",
    ),
    "segments, positions and labels": ("mark_segments", "mark_documents"),
}
OF_TOKENS = ("ids", "segments", "hugging_face", "blend", "pool")


def shares(name):
    from batchmill import _kernels

    spent = Counter()

    def timed(job, kernel):
        def call(*arguments):
            start, result = time.perf_counter(), kernel(*arguments)
            spent[job] += time.perf_counter() - start
            return result

        return call

    for kernel_name, kernel in _kernels.load().items():
        job = next((job for job, names in JOBS.items() if kernel_name in names), "the other kernels")
        setattr(_kernels, kernel_name, timed(job, kernel))
    if name in RECORDS:
        warm(paths := files(name, 10))
        batches = loader(name, paths, threads=0).epochs()
    else:
        warm([f"{tokens.web()}.bin"])
        batches = token_rows.CONTENDERS[name].batches(tokens.web_folder(), threads=0)
    for limit in (2, 4):  # The first is to warm up.
        spent.clear()
        start = time.perf_counter()
        while (took := time.perf_counter() - start) < limit:
            next(batches)
    return {job: each / took for job, each in spent.items()} | {"NumPy and Python": 1 - spent.total() / took}


def run():
    columns = {name: isolated(shares, name) for name in (*RECORDS, *OF_TOKENS)}
    jobs = [*JOBS, "the other kernels", "NumPy and Python"]
    rows = [[job, *(f"{own[job]:.0%}" if job in own else "" for own in columns.values())] for job in jobs]
    show("Shares of one thread", ["", *columns], rows)
