"""Ctrl-C, forks, and loops that are left early."""

import os
import signal
import subprocess
import sys
import threading

import pytest

import batchmill as bm

from support import python

PRELUDE = """
import os, signal, sys, threading, time, numpy as np, batchmill as bm
signal.signal(signal.SIGINT, signal.default_int_handler)
def block(*arguments, **options):
    print("blocked", flush=True)
    threading.Event().wait()
def rows():
    yield {"x": 1}
    block()
"""
BLOCKED = {
    "a generator": "list(bm.Loader(bm.from_generator(rows), bm.Fixed(1)))",
    "a transform": "list(bm.Loader(bm.from_arrays([1, 2]), bm.Fixed(1), transform=block))",
    "a fetch": """
bm.write("memory://d/x", [{"x": 1}] * 4, shards=4)
from fsspec.implementations.memory import MemoryFileSystem
loader = bm.Loader(bm.read("memory://d/x"), bm.Fixed(1))
MemoryFileSystem.cat_file = block
list(loader)
""",
    "an endless write": """
threading.Timer(1, print, ["writing"], {"flush": True}).start()
bm.write("x", bm.from_arrays(np.ones((1000, 2000), "i8")).repeat(10**5), shards=2, compression="gzip", workers=2)
""",
}


@pytest.mark.parametrize("name", BLOCKED)
@pytest.mark.slow
def test_one_ctrl_c_ends_the_process(name, tmp_path):
    command = [sys.executable, "-c", PRELUDE + BLOCKED[name]]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == -signal.SIGINT  # Without the signal, none of them would end.
        finally:
            process.kill()


UNNOTICED = """
def block(*arguments, **options):
    time.sleep(0.3)  # The main thread is waiting by then.
    if once.acquire(blocking=False):
        signal.pthread_kill(threading.get_ident(), signal.SIGINT)
    threading.Event().wait()
once = threading.Lock()
"""
WAITING = {
    "for a batch": BLOCKED["a transform"],
    "for files": BLOCKED["a fetch"].replace("bm.Fixed(1)", "bm.Fixed(1), threads=0"),
    "for workers": """
from collections import deque
from batchmill._building.workers import Workers
from batchmill._threads import ThreadPool
list(Workers(executor=ThreadPool(1, "test")).run([block], deque(), heavy=True))
""",
}


@pytest.mark.parametrize("name", WAITING)
@pytest.mark.slow
def test_ctrl_c_is_heeded_though_it_does_not_wake_the_main_thread(name, tmp_path):
    """That happens if it comes just as a wait begins. Here it goes to another thread, which has the same effect."""
    command = [sys.executable, "-c", PRELUDE + UNNOTICED + WAITING[name]]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=30).returncode == -signal.SIGINT


def test_leaving_a_loop_does_not_wait_for_a_blocked_generator():
    released = threading.Event()

    def rows():
        yield from ({"x": i} for i in range(6))
        released.wait()

    with bm.Loader(bm.from_generator(rows, buffer=4), bm.Fixed(2), shuffle=False) as loader:
        first = next(iter(loader))
    released.set()
    assert first["x"].tolist() == [0, 1]


FORKING = """
import faulthandler, os, batchmill as bm
bm.write("x", ({"ids": [i] * (1 + i % 50)} for i in range(500)), shards=8, compression="gzip")
for attempt in range(12):
    loader = bm.Loader(bm.read("x", window=2), bm.Fixed(8), prefetch=20000)
    next(batches := iter(loader))
    if not (child := os.fork()):
        faulthandler.dump_traceback_later(60, exit=True)
        os._exit(sum(len(batch["ids"]) for batch in loader) != 500)
    list(batches)
    print(os.waitpid(child, 0)[1])
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.slow
def test_a_child_forked_while_files_are_staged_starts_its_own_iterator(tmp_path):
    assert python("-c", FORKING, cwd=tmp_path).stdout.split() == ["0"] * 12
