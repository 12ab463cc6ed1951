"""Working on many files at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from .._machine import cores
from .._progress import progress
from .._threads import ThreadPool, check_stop
from .backends import is_remote
from .later_checks import checking_at_end
from .storage import File, check_all_unchanged

T = TypeVar("T")
_MOST_THREADS = 32
_REMOTE_THREADS = 16


def for_each_file(label: str, files: Sequence[File], work: Callable[[int], T], light: bool = False) -> list[T]:
    """Run `work(i)` for each file on threads, with more of them where they wait for a network.

    `light` work on local files is mostly Python, and threads would only fight over the GIL.
    """
    local_threads = 1 if light else min(cores(), _MOST_THREADS)
    threads = min(len(files), _REMOTE_THREADS if any(is_remote(file.path) for file in files) else local_threads)
    with checking_at_end(check_all_unchanged), progress(label, sum(file.size for file in files)) as advance:

        def tracked(number: int) -> T:
            check_stop()
            result = work(number)
            advance(files[number].size)
            return result

        if threads <= 1:
            return [tracked(number) for number in range(len(files))]
        with ThreadPool(threads, "files") as pool:
            return list(pool.map(tracked, range(len(files))))
