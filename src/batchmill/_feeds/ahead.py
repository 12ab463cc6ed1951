"""Making the next item of an iterator while the last one is in use."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import TypeVar

from .._threads import ThreadPool

T = TypeVar("T")


def ahead(items: Iterator[T], background: bool) -> Generator[T, None, None]:
    """The items, each made one ahead if that may be in the `background`. None of them may be None.

    All are made on one thread, and the iterator is closed there too, as database cursors demand.
    """
    if not background:
        yield from items
        return
    with ThreadPool(1, "source") as thread:
        try:
            coming = thread.submit(next, items, None)
            while (item := coming.result()) is not None:
                coming = thread.submit(next, items, None)
                yield item
        finally:
            thread.submit(getattr(items, "close", lambda: None))
