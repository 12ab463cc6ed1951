"""An executor of local processes that outlives the crash of one, and never keeps its own process from ending.

The workers are plain subprocesses. Those of `multiprocessing`, and of the pools built on it, are waited for at exit,
however long their work takes, and cannot be started while a spawned rank imports the script.
"""

from __future__ import annotations

import functools
import io
import os
import pickle
import queue
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle

from ._storage.access import configuration, configure
from ._threads import Stop, ThreadPool, join_briefly, start_thread

_PROGRAM = Path(__file__).with_name("_worker.py")
_SPAWNED_SCRIPT = "__mp_main__"  # what the script is called in a process that multiprocessing spawned
_CACHED_FUNCTION = type(functools.cache(len))


class WorkerError(Exception):
    """An exception in a worker process. Its text is the traceback."""


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        """A function under `functools.cache` would go by its name, which a worker cannot look up in the script."""
        if isinstance(value, _CACHED_FUNCTION) and value.__module__ in ("__main__", _SPAWNED_SCRIPT):
            return _cached, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def pickled(value: object) -> bytes:
    """What the script defines goes by value. Workers never import it, so notebooks and unguarded scripts work."""
    if _SPAWNED_SCRIPT in sys.modules:
        cloudpickle.register_pickle_by_value(sys.modules[_SPAWNED_SCRIPT])
    file = io.BytesIO()
    try:
        _Pickler(file).dump(value)
    except Exception as error:  # Any object may refuse in its own way.
        raise pickle.PicklingError(str(error)) from error
    return file.getvalue()


class _Worker:
    """One process, which runs `_worker.py`. It takes one call at a time."""

    def __init__(self) -> None:
        self._connection, theirs = socket.socketpair()
        with theirs:
            self._connection.setblocking(True)  # whatever socket.setdefaulttimeout() says
            theirs.setblocking(True)
            self._process = subprocess.Popen(
                [sys.executable, "-P", _PROGRAM, str(os.getpid()), str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for the parent, which may catch it and go on.
            )
        self._greeting = pickle.dumps((sys.path, sys.argv))
        self.reaper = start_thread("reaper", self._reap, Stop())

    def _reap(self) -> None:
        """Wake a call that waits for a dead worker. A forked child may hold the other end of the connection open."""
        self._process.wait()
        self._kill_group()
        with self._connection, suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)

    def call(self, request: bytes) -> Any:
        try:
            with self._connection.makefile("rwb") as stream:
                stream.write(self._greeting)
                self._greeting = b""
                pickle.dump(request, stream)
                stream.flush()
                reply = pickle.load(stream)
        except (OSError, EOFError, pickle.UnpicklingError):
            raise BrokenExecutor("A worker process ended unexpectedly.") from None
        try:
            result, trace = pickle.loads(reply)
        except Exception as error:
            raise pickle.PicklingError(f"what the worker sent back cannot be loaded: {error!r}") from error
        if trace is not None:
            raise result from WorkerError("\n" + trace)
        return result

    def dismiss(self) -> None:
        """Let it end as a program does, once its work is done."""
        with suppress(OSError):
            self._connection.shutdown(socket.SHUT_WR)

    def kill(self) -> None:
        if self._process.returncode is None:
            self._kill_group()

    def _kill_group(self) -> None:
        with suppress(ProcessLookupError, PermissionError):  # macOS gives the second for a group that has ended.
            os.killpg(self._process.pid, signal.SIGKILL)


class LocalProcesses(Executor):
    """A crash fails only the work that the process was at, with `BrokenExecutor`. Each worker first calls `setup`.

    Work or a result that cannot be sent gives a `PicklingError`. Shutting down ends running work, so take the results
    first.
    """

    def __init__(self, size: int, setup: Callable[[], object]) -> None:
        self._threads = ThreadPool(size, "process")
        self._setup = setup
        self._idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
        self._workers: set[_Worker] = set()
        self._lock = threading.RLock()  # The garbage collector may call `shutdown` on a thread that holds it.
        self._closed = False

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        with self._lock:
            return self._threads.submit(self._run, partial(function, *args, **kwargs))

    def _run(self, work: Callable[[], Any]) -> Any:
        request = pickled(work)
        try:
            worker = self._idle.get_nowait()
        except queue.Empty:
            worker = self._new_worker()
        try:
            return worker.call(request)
        except BrokenExecutor:
            self._discard(worker)
            raise
        finally:
            if worker in self._workers:
                self._idle.put(worker)

    def _new_worker(self) -> _Worker:
        request = pickled(partial(_start, configuration(), self._setup))
        with self._lock:
            if self._closed:
                raise BrokenExecutor("The worker processes were shut down.")
            worker = _Worker()
            self._workers.add(worker)
        try:
            worker.call(request)
        except BaseException:
            self._discard(worker)
            raise
        return worker

    def _discard(self, worker: _Worker) -> None:
        worker.kill()
        with self._lock:
            self._workers.discard(worker)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock:
            self._closed = True
            workers = list(self._workers)
        reapers = [worker.reaper for worker in workers]
        if wait and not cancel_futures:
            for worker in workers:
                worker.dismiss()
            join_briefly(reapers)
        for worker in workers:
            worker.kill()
        self._threads.shutdown(wait, cancel_futures=cancel_futures)
        if wait:
            join_briefly(reapers)


def _start(fsspec_configuration: dict[str, Any], setup: Callable[[], object]) -> None:
    """A worker reaches storage as its parent does, also from the user's own code."""
    configure(fsspec_configuration)
    setup()
