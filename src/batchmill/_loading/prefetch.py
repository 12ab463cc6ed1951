"""Threads that work ahead of the consumer, within a limit in bytes, and hand over results in order."""

from __future__ import annotations

import atexit
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from .._errors import Error
from .._threads import Stop, join_briefly, on_own_thread, start_thread

DEFAULT_BYTES = 192 << 20


class Sized(Protocol):
    @property
    def size(self) -> int: ...


J = TypeVar("J", bound=Sized)
R = TypeVar("R", bound=Sized)


@dataclass
class _Slot(Generic[R]):
    """A place in the queue. It has its job's estimated size until the result gives the real one."""

    size: int
    ready: bool = False
    result: R | None = None
    error: BaseException | None = None


class Prefetcher(Generic[J, R]):
    """Runs `work(job)` for each job. With no threads, that happens in `take`.

    One job is always admitted, however large. With no `limit`, there is room for at least a job on each thread.
    An exception surfaces in `take`, in its turn.
    """

    def __init__(
        self, jobs: Iterator[J], work: Callable[[J], R], threads: int, limit: int | None, stopping: Stop
    ) -> None:
        self._jobs, self._work, self._stopping = jobs, work, stopping
        self._limit, self._least_jobs = (limit, 1) if limit else (DEFAULT_BYTES, max(1, threads))
        self._queue: deque[_Slot[R]] = deque()
        self._queued = self._ready = 0
        self._exhausted = False
        self._turn = threading.Lock()  # at the jobs, so that slots are queued in order
        lock = threading.RLock()
        self._has_room, self._has_result = threading.Condition(lock), threading.Condition(lock)
        self._process = os.getpid()
        self._thread_count, self._threads = threads, list[threading.Thread]()

    def start(self) -> None:
        atexit.register(self.stop)  # A kernel must not be running while the interpreter frees its arrays.
        for _ in range(self._thread_count):
            self._threads.append(start_thread("loader", self._serve, self._stopping))

    def _admit(self) -> tuple[J, _Slot[R]] | None:
        with self._turn:
            if self._exhausted or self._stopping.is_set():
                return None
            job, slot = None, _Slot[R](0, ready=True)
            try:
                if (job := next(self._jobs, None)) is not None:
                    slot = _Slot(job.size)
            except BaseException as error:
                slot.error = error
            with self._has_room:
                self._has_room.wait_for(lambda: self._fits(slot) or self._stopping.is_set())
                self._queue.append(slot)
                self._queued += slot.size
                if job is None:
                    self._exhausted = True
                    self._has_result.notify()
            return None if job is None or self._stopping.is_set() else (job, slot)

    def _fits(self, slot: _Slot[R]) -> bool:
        return len(self._queue) < self._least_jobs or self._queued + slot.size <= self._limit

    def _serve(self) -> None:
        while admitted := self._admit():
            self._complete(*admitted)
            del admitted  # A job can keep staged files alive, and the wait for the next may be long.

    def _complete(self, job: J, slot: _Slot[R]) -> None:
        try:
            slot.result = self._work(job)
        except BaseException as error:
            slot.error = error
        with self._has_result:
            size = slot.result.size if slot.result is not None else 0
            self._queued += size - slot.size
            self._ready += size
            slot.size, slot.ready = size, True
            if self._queue and self._queue[0] is slot:
                self._has_result.notify()

    def take(self) -> tuple[R | None, float, float]:
        """The next result, or None at the end; the seconds waited for it; and how full the queue was."""
        if os.getpid() != self._process:
            raise Error("A loader's iterator does not survive a fork. Start a new one in the child process.")
        start, fill = time.perf_counter(), 1.0 if self._exhausted else min(1.0, self._ready / self._limit)
        if not self._thread_count and (admitted := self._admit()):
            self._complete(*admitted)
        with self._has_result:
            self._has_result.wait_for(lambda: (self._queue and self._queue[0].ready) or self._stopping.is_set())
            if self._stopping.is_set():
                return None, 0.0, fill
            slot = self._queue.popleft()
            self._queued -= slot.size
            self._ready -= slot.size
            self._has_room.notify()
        if slot.error:
            raise slot.error
        return slot.result, time.perf_counter() - start, fill

    def stop(self) -> None:
        """End the threads, and let go of what they made. One that is blocked in the user's code is left behind."""
        atexit.unregister(self.stop)
        if os.getpid() != self._process:
            return
        was_running = not self._stopping.is_set()
        self._stopping.set()
        with self._has_room:
            self._has_room.notify_all()
            self._has_result.notify_all()
        # The garbage collector may call this anywhere, also on a thread that ours are waiting for.
        if was_running and not on_own_thread() and join_briefly(self._threads):
            getattr(self._jobs, "close", lambda: None)()
            self._queue.clear()
