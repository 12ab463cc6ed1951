"""Requests that stall: noticing them, and keeping a forked child from causing them."""

from __future__ import annotations

import os
import selectors
from typing import Any
from urllib.parse import urlsplit

from .._errors import Error, Warnings

STALL_SECONDS = 30  # with no byte received. A transfer that moves may take as long as it needs.
_MOST_STALLS = 3
_warnings = Warnings()


def is_stall(error: BaseException) -> bool:
    """Each client has its own types for a timeout, which share only that word."""
    return any("Timeout" in kind.__name__ for kind in type(error).__mro__)


def report_stall(path: str, count: int) -> None:
    """A request has stalled `count` times. Say that it will be sent again, or give up."""
    if count >= _MOST_STALLS:
        raise Error(f"{path}: the request stalled {count} times. Check the server and the network.") from None
    _warnings.give(
        urlsplit(path).netloc,
        f"{path}: a request stalled, and is sent again. Later stalls of this server are retried without a warning.",
    )


def raise_s3_stall(caught_exception: BaseException | None = None, **_: object) -> None:
    """For botocore's event "needs-retry". Left alone, it and s3fs send a stalled request 25 times, in silence."""
    if caught_exception is not None and is_stall(caught_exception):
        raise _S3TimeoutError


class _S3TimeoutError(Exception):
    """Not a TimeoutError, which s3fs would retry."""


_with_event_loops: set[Any] = set()


def protect_from_forks(filesystem: Any) -> None:
    """A child shares the kernel's list of the sockets that an event loop waits for.

    If it closed its copy of a connection, in collecting garbage or at exit, it would take the socket off that list,
    and the parent would never hear of the next reply. So the file system is never garbage, and the child's copy of
    the loop gets a list of its own.
    """
    if getattr(filesystem, "async_impl", False):
        _with_event_loops.add(filesystem)


def _detach_from_parent() -> None:
    for filesystem in _with_event_loops:
        loop = getattr(filesystem, "_loop", None)  # The property `loop` refuses to be used in a child.
        if isinstance(getattr(loop, "_selector", None), selectors.BaseSelector):
            vars(loop)["_selector"] = selectors.SelectSelector()


os.register_at_fork(after_in_child=_detach_from_parent)
