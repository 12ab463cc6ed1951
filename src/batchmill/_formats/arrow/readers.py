"""Keeping a file open while its columns are decoded one after another.

To open a file is to parse what it says of all its columns. Doing so for each would take their number squared.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, NamedTuple

from ..._columns.nested import Leaf
from ..._storage.storage import File

Reader = Callable[[Leaf], Iterator[Any]]  # the column that a leaf is in, some rows at a time; it may lack other leaves
Opener = Callable[[File], AbstractContextManager[Reader]]


class _Open(NamedTuple):
    file: File
    reader: Reader
    closing: ExitStack


class Readers:
    """Inside `kept_open`, each thread keeps the last file that it has read. Outside, none stays open."""

    def __init__(self, opener: Opener) -> None:
        self._opener = opener
        self._kept: dict[int, _Open] | None = None  # by thread

    @contextmanager
    def kept_open(self) -> Iterator[None]:
        kept = self._kept = {}
        try:
            yield
        finally:
            self._kept = None
            for each in list(kept.values()):
                each.closing.close()

    @contextmanager
    def of(self, file: File) -> Iterator[Reader]:
        thread = threading.get_ident()
        opened = (self._kept or {}).pop(thread, None)
        if opened is not None and opened.file != file:
            opened.closing.close()
            opened = None
        if opened is None:
            closing = ExitStack()
            opened = _Open(file, closing.enter_context(self._opener(file)), closing)
        with opened.closing:
            yield opened.reader
            if (kept := self._kept) is not None:
                kept[thread] = opened._replace(closing=opened.closing.pop_all())
