"""An executor of local processes that outlives the crash of one."""

from __future__ import annotations

import os
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, Future
from typing import Any

import loky

from ._storage.access import configuration, configure
from ._threads import ThreadPool


class LocalProcesses(Executor):
    """Each process has a pool to itself, so that a crash is traced to its work and costs no other.

    loky sends functions by value and does not import the main module, so notebooks and unguarded scripts work.
    Each worker calls `setup` when it starts.
    """

    def __init__(self, size: int, setup: Callable[[], object] = list) -> None:
        self._threads, self._setup = ThreadPool(size, "process"), setup
        self._idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._pools: list[Any] = []
        self._lock = threading.Lock()
        self._closed = False

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        with self._lock:
            return self._threads.submit(self._run, function, *args, **kwargs)

    def _run(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with self._lock:
            if self._closed:
                return None
            if self._idle.empty():
                inherited = os.getpid(), configuration(), self._setup
                self._pools.append(loky.ProcessPoolExecutor(1, initializer=_start, initargs=inherited))
                self._idle.put(self._pools[-1])
            pool = self._idle.get()
            future = pool.submit(function, *args, **kwargs)
        if isinstance(future.exception(), BrokenExecutor):
            with self._lock:  # The pool keeps its exception, whose traceback will keep the caller's objects alive.
                self._pools = [other for other in self._pools if other is not pool]
        else:
            self._idle.put(pool)
        return future.result()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock:
            self._closed = True
        for pool in self._pools:
            pool.shutdown(wait, kill_workers=cancel_futures)
        self._threads.shutdown(wait, cancel_futures=cancel_futures)


def _start(parent: int, fsspec_configuration: dict[str, Any], setup: Callable[[], object]) -> None:
    """A worker reaches storage as its parent does, also from the user's own code, and dies with its parent."""
    configure(fsspec_configuration)
    setup()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.25)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
