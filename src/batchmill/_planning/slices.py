"""Going through all of a dataset's examples a slice at a time, on several threads if there are many."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import TypeVar

from .._machine import cores
from .._progress import progress
from .._threads import ThreadPool, check_stop

T = TypeVar("T")

_SLICE = 1 << 17  # examples. It keeps temporary arrays small, and in the processor's cache.
_THREADED_FROM = 1 << 22  # examples
_MOST_THREADS = 8


def slices_of(count: int, multiple: int = 1) -> Iterator[slice]:
    """Slices that cover `range(count)`. Each starts at a `multiple`."""
    size = max(1, _SLICE // multiple) * multiple
    for start in range(0, count, size):
        check_stop()
        yield slice(start, min(count, start + size))


def map_slices(label: str, count: int, work: Callable[[slice], T], multiple: int = 1) -> Iterator[T]:
    """The result for each slice, in order. For a large dataset, threads work ahead, and progress has that `label`."""
    if count < _THREADED_FROM:
        yield from map(work, slices_of(count, multiple))
        return
    threads = min(cores(), _MOST_THREADS)
    pending: deque[Future[T]] = deque()
    with progress(label, count) as advance, ThreadPool(threads, "planning") as pool:
        for part in slices_of(count, multiple):
            pending.append(pool.submit(work, part))
            advance(part.stop - part.start)
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        for future in pending:
            yield future.result()
