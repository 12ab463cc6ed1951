"""Threads that work ahead of the consumer, within a limit in bytes, and hand over results in order."""

from __future__ import annotations

import atexit
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, TypeVar

from .._errors import Error
from .._threads import POLL_SECONDS, Stop, join_briefly, on_own_thread, start_thread


class Room(NamedTuple):
    """For so many bytes, but for `least_jobs` whatever their size."""

    size: int
    least_jobs: int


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

    An exception surfaces in `take`, in its turn.
    """

    def __init__(self, jobs: Iterator[J], work: Callable[[J], R], threads: int, room: Room, stopping: Stop) -> None:
        self._jobs = jobs
        self._work = work
        self._stopping = stopping
        self._limit = room.size
        self._least_jobs = room.least_jobs
        self._growth = 1.0  # of the latest result over its estimate, as when a function decodes images
        self._thread_count = threads
        self._threads: list[threading.Thread] = []
        self._process = os.getpid()

        self._jobs_lock = threading.Lock()  # One thread at a time takes a job and queues it, so slots are in order.
        queue_lock = threading.RLock()  # for all that follows
        self._has_room = threading.Condition(queue_lock)
        self._has_result = threading.Condition(queue_lock)
        self._queue: deque[_Slot[R]] = deque()
        self._queued_bytes = 0
        self._ready_bytes = 0  # of the slots that have their result
        self._exhausted = False

    def start(self) -> None:
        atexit.register(self.stop)  # A kernel must not be running while the interpreter frees its arrays.
        for _ in range(self._thread_count):
            self._threads.append(start_thread("loader", self._serve, self._stopping))

    def _admit(self) -> tuple[J, _Slot[R]] | None:
        """Take the next job, wait until there is room, and queue a slot for it. None if there is no more to do."""
        with self._jobs_lock:
            if self._exhausted or self._stopping.is_set():
                return None
            job, slot = self._next_job()
            with self._has_room:
                self._has_room.wait_for(lambda: self._fits(slot) or self._stopping.is_set())
                self._queue.append(slot)
                self._queued_bytes += slot.size
                if job is None:
                    self._exhausted = True
                    self._has_result.notify()
            if job is None or self._stopping.is_set():
                return None
            return job, slot

    def _next_job(self) -> tuple[J | None, _Slot[R]]:
        """After the last job, or if getting one fails, there is only a slot, which tells `take` so."""
        try:
            job = next(self._jobs, None)
            if job is None:
                return None, _Slot(0, ready=True)
            return job, _Slot(int(job.size * self._growth))
        except BaseException as error:
            return None, _Slot(0, ready=True, error=error)

    def _fits(self, slot: _Slot[R]) -> bool:
        return len(self._queue) < self._least_jobs or self._queued_bytes + slot.size <= self._limit

    def _serve(self) -> None:
        """What each thread does."""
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
            self._growth = max(1.0, size / job.size)
            self._queued_bytes += size - slot.size
            self._ready_bytes += size
            slot.size = size
            slot.ready = True
            if self._queue and self._queue[0] is slot:
                self._has_result.notify()

    def take(self) -> tuple[R | None, float, float]:
        """The next result, or None at the end; the seconds waited for it; and how full the queue was."""
        if os.getpid() != self._process:
            raise Error("A loader's iterator does not survive a fork. Start a new one in the child process.")
        start = time.perf_counter()
        fullness = 1.0 if self._exhausted else min(1.0, self._ready_bytes / self._limit)
        if not self._thread_count:
            admitted = self._admit()
            if admitted:
                self._complete(*admitted)
        with self._has_result:
            while not ((self._queue and self._queue[0].ready) or self._stopping.is_set()):
                self._has_result.wait(POLL_SECONDS)
            if self._stopping.is_set():
                return None, 0.0, fullness
            slot = self._queue.popleft()
            self._queued_bytes -= slot.size
            self._ready_bytes -= slot.size
            self._has_room.notify()
        if slot.error:
            raise slot.error
        return slot.result, time.perf_counter() - start, fullness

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
