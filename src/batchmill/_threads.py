"""Threads that can be told to stop, and that leave nothing locked in a forked child.

Python cannot end a thread from outside. So each of ours watches a `Stop`, and long loops call `check_stop`. A thread
that is blocked in the user's code or on a network cannot look, so it is waited for only briefly, and then left behind.
They are all daemons, and so never keep the process alive.
"""

from __future__ import annotations

import contextvars
import os
import queue
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, Future
from contextlib import suppress
from functools import partial
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_PATIENCE_SECONDS = 1.0  # far longer than any one call of a kernel, and short enough for someone who pressed Ctrl-C
# A Ctrl-C that comes just as a wait begins does not end that wait. So the user's thread waits only this long at a time.
POLL_SECONDS = 0.05

_watched: contextvars.ContextVar[Stop | None] = contextvars.ContextVar("stop", default=None)


class Stopped(BaseException):
    """Unwinds a thread whose work is no longer wanted. Like KeyboardInterrupt, it passes `except Exception`."""


class Stop:
    """A request to stop. It is also set whenever the `outer` one is."""

    def __init__(self, outer: Stop | None = None) -> None:
        self._is_set, self._outer = False, outer

    def set(self) -> None:
        self._is_set = True

    def is_set(self) -> bool:
        return self._is_set or (self._outer is not None and self._outer.is_set())


def check_stop() -> None:
    if (stop := _watched.get()) is not None and stop.is_set():
        raise Stopped


def call_user(function: Callable[..., T], *arguments: Any) -> T:
    """Call the user's code out of the reach of `Stopped`, which could end an iterator that it means to use again."""
    token = _watched.set(_watched.get() and Stop())
    try:
        return function(*arguments)
    finally:
        _watched.reset(token)


def sleep(seconds: float) -> None:
    """Like `time.sleep`, but it ends when the thread is stopped."""
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        check_stop()
        time.sleep(min(left, POLL_SECONDS))


def start_thread(name: str, work: Callable[[], None], stop: Stop) -> threading.Thread:
    """The thread sees the context variables that its starter has now."""
    context = contextvars.copy_context()
    context.run(_watched.set, stop)
    thread = threading.Thread(target=context.run, args=(work,), name=f"batchmill-{name}", daemon=True)
    thread.start()
    return thread


def on_own_thread() -> bool:
    return _watched.get() is not None


def join_briefly(threads: Iterable[threading.Thread]) -> bool:
    """Wait for threads that were told to stop, and return whether they all did."""
    end, all_ended = time.monotonic() + _PATIENCE_SECONDS, True
    for thread in threads:
        if thread is not threading.current_thread():
            thread.join(max(0, end - time.monotonic()))
        all_ended &= not thread.is_alive()
    return all_ended


class _InterruptibleFuture(Future[T]):
    def result(self, timeout: float | None = None) -> T:
        while timeout is None and not self.done():
            with suppress(TimeoutError):
                self.exception(POLL_SECONDS)  # It waits, and does not raise a TimeoutError of the work's own.
        return super().result(timeout)


class ThreadPool(Executor):
    """Shutting it down stops the work that is running, so take the results first."""

    def __init__(self, size: int, name: str) -> None:
        self._size, self._name, self._stop = size, name, Stop(_watched.get())
        self._waiting: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = _InterruptibleFuture()
        self._waiting.put((future, partial(function, *args, **kwargs)))
        if len(self._threads) < self._size:
            self._threads.append(start_thread(self._name, self._serve, self._stop))
        return future

    def _serve(self) -> None:
        while (job := self._waiting.get()) is not None:
            _run(*job)
            del job  # Its result may be large, and the wait for the next long.

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._stop.set()
        for _ in self._threads:
            self._waiting.put(None)
        if wait:
            join_briefly(self._threads)


def _run(future: Future[T], work: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)


class ProcessLock:
    """A re-entrant lock that is free in a forked child, whichever thread held it in the parent."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _process_locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *exception: object) -> None:
        self._lock.release()


_process_locks: weakref.WeakSet[ProcessLock] = weakref.WeakSet()


def _free_process_locks() -> None:
    for lock in _process_locks:
        lock._lock = threading.RLock()


os.register_at_fork(after_in_child=_free_process_locks)


class cached_property(Generic[T]):
    """Python 3.11's own holds a lock for the whole class, which a forked child may find taken for ever.

    This one holds none, so two threads may both compute the value. The first to finish decides it.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value: T = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value
