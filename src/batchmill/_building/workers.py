"""Where work runs: in this process, on local threads or processes, or on the user's executor."""

from __future__ import annotations

import os
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import ExitStack
from dataclasses import dataclass
from pickle import PicklingError
from typing import Any, TypeVar

from .._errors import Error, whole_number
from .._machine import cores
from .._processes import LocalProcesses
from .._threads import POLL_SECONDS, ThreadPool

W = TypeVar("W", bound=Callable[[], Any])

_INLINE_SECONDS = 1.0  # about what starting workers costs
_MOST_THREADS = 4  # each may hold a slice of a shuffle
_EXECUTOR_WINDOW = 256  # tasks in flight, unless `workers` says how large the cluster is


class Crash:
    """The outcome of work whose process died."""


@dataclass(frozen=True)
class Workers:
    """The options `workers=` and `executor=`. With `isolate`, no task runs in this process, so it may crash."""

    count: int | None = None
    executor: Executor | None = None
    isolate: bool = False
    threads: bool = False  # The work releases the GIL, and is costly to send to another process.

    def __post_init__(self) -> None:
        if self.count is not None:
            whole_number("workers", self.count)
        if self.executor is not None and not isinstance(self.executor, Executor):
            advice = " For a Dask client, pass client.get_executor()." if hasattr(self.executor, "get_executor") else ""
            raise Error(f"executor= takes a concurrent.futures.Executor, not {self.executor!r:.60}.{advice}")

    def run(self, works: Iterable[W], urgent: deque[W], heavy: bool) -> Generator[tuple[W, Any], None, None]:
        """Yield each work with its result or a `Crash`, in any order. The caller may add to `urgent` meanwhile.

        Unless it is `heavy`, or a number of workers was asked for, work runs here until it has taken a while.
        """
        size = self.count or cores()
        source = iter(works)

        def take() -> W | None:
            return urgent.popleft() if urgent else next(source, None)

        work = take()
        deadline = time.monotonic() + (0 if heavy or self.count or self.threads else _INLINE_SECONDS)
        while work is not None and self.executor is None and not self.isolate:
            following = take()
            if following is not None:
                urgent.appendleft(following)
                if size > 1 and time.monotonic() >= deadline:
                    break
            yield work, work()
            work = take()
        if work is not None:
            urgent.appendleft(work)
            yield from self._in_parallel(take, size)

    def _own_executor(self, size: int) -> Executor:
        if self.threads:
            return ThreadPool(min(size, _MOST_THREADS), "build")
        return LocalProcesses(size, _tokenize_on_one_thread)

    def _in_parallel(self, take: Callable[[], W | None], size: int) -> Iterator[tuple[W, Any]]:
        running: dict[Future[Any], W] = {}
        with ExitStack() as stack:
            executor = self.executor
            if executor is None:
                executor = self._own_executor(size)
                stack.push(lambda failure, *_: executor.shutdown(cancel_futures=failure is not None))
            stack.callback(lambda: [future.cancel() for future in running])
            window = 2 * size if self.executor is None or self.count else _EXECUTOR_WINDOW
            while True:
                while len(running) < window and (work := take()) is not None:
                    try:
                        running[executor.submit(work)] = work
                    except BrokenExecutor as error:
                        raise Error("A worker died and broke the executor. Resume with a new one.") from error
                    except (PicklingError, TypeError) as error:  # Dask serialises at once.
                        raise _unsendable(error) from error
                if not running:
                    return
                for future in wait(running, POLL_SECONDS, return_when=FIRST_COMPLETED).done:
                    yield running.pop(future), _outcome(future)


def _tokenize_on_one_thread() -> None:
    """There is a worker for each core already."""
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")


def _unsendable(error: BaseException | None) -> Error:
    return Error(f"The work cannot be sent to another process ({error}). Use workers=1, with no skipping or timeout.")


def _outcome(future: Future[Any]) -> Any:
    error = future.exception()
    if isinstance(error, PicklingError) or "un-serialize" in str(error):  # as a loky executor says it
        raise _unsendable(error) from error
    if isinstance(error, BrokenExecutor) or type(error).__name__ == "KilledWorker":  # as Dask calls it
        return Crash()
    return future.result()
