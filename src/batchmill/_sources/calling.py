"""Calling the user's function on examples, here or in worker processes."""

from __future__ import annotations

import multiprocessing
import os
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass
from functools import cache, partial
from pickle import PicklingError
from traceback import format_exception
from typing import Any, NamedTuple, TypeAlias

import cloudpickle
from numpy.random import Generator, default_rng

from .._errors import Error
from .._processes import LocalProcesses, WorkerError, pickled
from .._threads import ProcessLock, call_user, check_stop
from .blocks import Example

Function: TypeAlias = Callable[[Example, Generator], Any]


class Call(NamedTuple):
    example: Example
    seed: list[int]


@dataclass(frozen=True)
class Failure:
    """What a call raised. From another process comes a stand-in, since not every exception can be sent."""

    summary: str
    exception: BaseException


class WorkerDiedError(Exception):
    """A process ended while it was at the calls from `start` to `stop`."""

    def __init__(self, start: int, stop: int) -> None:
        self.start = start
        self.stop = stop


def _results(function: Function, calls: Sequence[Call]) -> list[Any]:
    results = []
    for example, seed in calls:
        check_stop()
        try:
            results.append(call_user(function, example, default_rng(seed)))
        except Exception as error:
            summary = str(error) if isinstance(error, Error) else f"the function raised {error!r:.200}"
            results.append(Failure(summary.rstrip("."), error))
    return results


class Caller:
    """Workers start with the first call, and last as long as this does. A copy of it starts workers of its own."""

    def __init__(self, function: Function, processes: int) -> None:
        self.function = function
        self.processes = processes
        self._pools: dict[int, LocalProcesses] = {}  # by the process that started them
        self._lock = ProcessLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _copy_of, (self._pickled(), self.processes)

    def _pickled(self) -> bytes:
        try:
            return pickled(self.function)
        except PicklingError as error:
            raise Error(f"The function of map() cannot be sent to another process: {error}.") from error

    def _pool(self) -> LocalProcesses:
        if multiprocessing.current_process().daemon:
            raise Error(
                "map(processes=) cannot start workers in a daemon process, such as a worker of a DataLoader or of a "
                "multiprocessing.Pool. Pass processes=0, or start this process with daemon=False."
            )
        with self._lock:
            if os.getpid() not in self._pools:
                pool = self._pools[os.getpid()] = LocalProcesses(self.processes, partial(_keep, self._pickled()))
                weakref.finalize(self, _shut_down, pool, os.getpid())
            return self._pools[os.getpid()]

    def __call__(self, calls: Sequence[Call]) -> list[Any]:
        """For each call, what the function returned, or a `Failure`."""
        if not self.processes or not calls:
            return _results(self.function, calls)
        pool = self._pool()
        size = -(-len(calls) // self.processes)
        futures = {start: pool.submit(_in_worker, calls[start : start + size]) for start in range(0, len(calls), size)}
        results = []
        for start, future in futures.items():
            try:
                results += future.result()
            except BrokenExecutor as error:
                raise WorkerDiedError(start, min(start + size, len(calls))) from error
            except PicklingError as error:
                raise Error(f"map() cannot run in another process: {error}. Pass processes=0.") from error
        return results


def _copy_of(function: bytes, processes: int) -> Caller:
    return Caller(cloudpickle.loads(function), processes)


def _shut_down(pool: LocalProcesses, owner: int) -> None:
    if os.getpid() == owner:
        pool.shutdown(wait=False, cancel_futures=True)


# A worker gets the function once, since it may hold something large, such as a tokenizer.
_kept: list[bytes] = []


def _keep(function: bytes) -> None:
    _kept.append(function)


@cache
def _kept_function() -> Function:
    """It is loaded by the first call and not at the start, so that an error reaches the user."""
    try:
        function: Function = cloudpickle.loads(_kept[0])
    except Exception as error:
        raise PicklingError(f"the worker cannot load the function: {error!r}") from error
    return function


def _in_worker(calls: Sequence[Call]) -> list[Any]:
    return [
        Failure(each.summary, WorkerError("\n" + "".join(format_exception(each.exception))))
        if isinstance(each, Failure)
        else each
        for each in _results(_kept_function(), calls)
    ]
