"""Making a file readable at any offset: in place if it is plain and local, and otherwise as a copy in the cache."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass

from . import cache
from .backends import failure
from .storage import File

_TRIES = 3  # Another process may push a new copy out of the cache before it is opened, but hardly twice.


@dataclass(frozen=True)
class Staging:
    """How to make a file's plain copy: `write` hands all its bytes to a function. `key` names it in the cache."""

    key: str
    write: Callable[[cache.Append], None]


@dataclass(frozen=True)
class PlainFile:
    """The first `size` plain bytes of a file. Without `staging`, they are the file's own."""

    file: File
    size: int
    staging: Staging | None = None

    @property
    def local_path(self) -> str:
        return str(cache.staged_path(self.staging.key)) if self.staging else self.file.path

    def stage(self, allowance: cache.Allowance, again: bool = False) -> bool:
        """See that `local_path` holds the bytes, and return whether they had to be copied there."""
        if self.staging is None:
            return False
        with cache.taking_turns_at(self.staging.key):
            if not again and self._is_staged():
                with contextlib.suppress(OSError):
                    os.utime(self.local_path)  # The copies that were used last are kept longest.
                return False
            with allowance.staging(self.staging.key, self.file.path) as append:
                self.staging.write(append)
        return True

    def _is_staged(self) -> bool:
        try:
            return os.path.getsize(self.local_path) >= self.size
        except OSError:
            return False

    def open(self, allowance: cache.Allowance, again: bool = False) -> tuple[int, bool]:
        """A descriptor, which stays good if the copy is pushed out of the cache, and whether it had to be staged."""
        tries_left = _TRIES if self.staging else 1
        while True:
            was_staged, tries_left = self.stage(allowance, again), tries_left - 1
            try:
                return os.open(self.local_path, os.O_RDONLY), was_staged
            except OSError as error:
                if not tries_left:
                    raise failure(self.local_path, error) from error

    def unstage(self) -> None:
        if self.staging:
            with contextlib.suppress(OSError):
                os.unlink(self.local_path)
