"""Checks for changed files that wait for the end of some work, so that one listing serves a whole folder."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._errors import Error


@dataclass
class _Waiting:
    files: list[Any] = field(default_factory=list)
    derived: list[Path] = field(default_factory=list)


_waiting: contextvars.ContextVar[_Waiting | None] = contextvars.ContextVar("checks", default=None)


@contextlib.contextmanager
def checking_at_end(check: Callable[[list[Any]], None]) -> Iterator[None]:
    """`check` gets the files that were put off. If it fails, all that was cached meanwhile is deleted.

    It also runs after an error, since a changed file is then the likely cause.
    """
    if _waiting.get() is not None:
        yield
        return
    waiting = _Waiting()
    token = _waiting.set(waiting)
    try:
        try:
            yield
        finally:
            _waiting.reset(token)
    except Error:
        _finish(waiting, check)
        raise
    _finish(waiting, check)


def _finish(waiting: _Waiting, check: Callable[[list[Any]], None]) -> None:
    try:
        check(waiting.files)
    except Error:
        for path in waiting.derived:
            with contextlib.suppress(OSError):
                path.unlink()
        raise


def put_off(file: Any) -> bool:
    """Return whether the file will be checked later."""
    waiting = _waiting.get()
    if waiting is not None:
        waiting.files.append(file)
    return waiting is not None


def note_derived(path: Path) -> None:
    """Of a file in the cache that may have been made from bytes that are yet to be checked."""
    if (waiting := _waiting.get()) is not None:
        waiting.derived.append(path)
