"""Making a file readable at any offset: in place, or as a plain local copy in the cache."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import IO

import numpy as np

from .._digest import digest
from . import cache
from .backends import failure, is_remote
from .storage import File, check_unchanged, open_file

_COPIED_BYTES = 4 << 20
_TRIES = 3  # Another process may push a new copy out of the cache before it is opened, but hardly twice.


@dataclass(frozen=True)
class Staging:
    """How to make a file's plain copy: `write` hands all its bytes to a function. `key` names it in the cache."""

    key: str
    write: Callable[[cache.Append], object]
    is_mere_copy: bool = False  # The bytes are the file's own, neither decompressed nor decoded.


@dataclass(frozen=True)
class PlainFile:
    """The first `size` plain bytes of a file. Without `staging`, they are the file's own."""

    file: File
    size: int
    staging: Staging | None = None

    @staticmethod
    def of(file: File, stage: bool) -> PlainFile:
        """A file that is plain already. A remote one is copied if it is to be staged, and else read by range."""
        if not (stage and is_remote(file.path)):
            return PlainFile(file, file.size)
        return PlainFile(file, file.size, Staging(key_of_file(file), partial(_copy, file), is_mere_copy=True))

    @property
    def is_read_by_range(self) -> bool:
        return self.staging is None and is_remote(self.file.path)

    @property
    def is_mere_copy(self) -> bool:
        """Whether it is staged only for being remote, so that `stage=False` would read it by range."""
        return self.staging is not None and self.staging.is_mere_copy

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


def key_of_file(file: File, *more: object) -> str:
    """Names what is made from this version of a file in the cache."""
    return digest([file.path, file.size, file.stamp, *more])


def append_all(stream: IO[bytes], append: cache.Append) -> None:
    while data := stream.read(_COPIED_BYTES):
        append(np.frombuffer(data, np.uint8))


def _copy(file: File, append: cache.Append) -> None:
    with open_file(file) as stream:
        append_all(stream, append)
    check_unchanged(file)


def stages(files: Iterable[File], stage: bool | None) -> bool:
    """The option `stage=`: by default, remote files are copied if they fit the cache."""
    return sum(file.size for file in files if is_remote(file.path)) <= cache.limit() if stage is None else stage
