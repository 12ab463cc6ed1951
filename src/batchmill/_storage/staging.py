"""Making a file readable at any offset: in place, or as a plain local copy in the cache."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from .._digest import digest
from .._errors import Error
from .._kernels.codes import Table, Words
from . import cache, store
from .backends import failure, is_remote
from .paths import side_path
from .storage import File, check_later, check_unchanged, open_file

_COPIED_BYTES = 4 << 20
_TRIES = 3  # Another process may push a new copy out of the cache before it is opened, but hardly twice.


@dataclass(frozen=True)
class Staging:
    """How to make a file's plain copy: `write` hands all its bytes to a function. `key` names it in the cache.

    Attributes:
        is_mere_copy: The bytes are the file's own, neither decompressed nor decoded.
        digest: That of the bytes which the index was made from, if it is known.
        is_self_checking: Each record has a checksum that is checked as it is read, so the blocks need not be.
    """

    key: str
    write: Callable[[cache.Append], object]
    is_mere_copy: bool = False
    digest: int | None = None
    is_self_checking: bool = False


@dataclass(frozen=True, eq=False)
class Expected:
    """What a user's file held when it was indexed: the checksums of its blocks.

    `tables` has a row with the start and the stop of each table in it that says where the bytes after it belong.
    """

    sums: Words
    tables: Table


def stale_index(file: File) -> Error:
    return Error(
        f"{file.path} has changed since it was indexed. Read it again; if that does not help, its index is in "
        f'{side_path(file.path, "")}.*, so delete that or run "batchmill index --force".'
    )


@dataclass(frozen=True)
class PlainFile:
    """The first `size` plain bytes of a file. Without `staging`, they are the file's own.

    If it is read in place through an index that was made from another copy of it, it is `expected` to be the same.
    """

    file: File
    size: int
    staging: Staging | None = None
    expected: Expected | None = None

    @staticmethod
    def of(file: File, stage: bool) -> PlainFile:
        """A file that is plain already. A remote one is copied if it is to be staged, and else read by range."""
        if not (stage and is_remote(file.path)):
            return PlainFile(file, file.size)
        return PlainFile(file, file.size, Staging(key_of_file(file), partial(_copy, file), is_mere_copy=True))

    @property
    def is_read_locally(self) -> bool:
        """Whether the user's own file is read where it lies, on this machine."""
        return self.staging is None and not is_remote(self.file.path)

    @property
    def is_read_by_range(self) -> bool:
        return self.staging is None and is_remote(self.file.path)

    @property
    def is_mere_copy(self) -> bool:
        """Whether it is staged only for being remote, so that `stage=False` would read it by range."""
        return self.staging is not None and self.staging.is_mere_copy

    @property
    def is_checked_copy(self) -> bool:
        """Whether its blocks are to be checked against the checksums that follow them."""
        return self.staging is not None and not self.staging.is_self_checking

    @property
    def local_path(self) -> str:
        return str(cache.staged_path(self.staging.key)) if self.staging else self.file.path

    def stage(self, allowance: cache.Allowance, again: bool = False) -> bool:
        """See that `local_path` holds the bytes, and return whether they had to be copied there."""
        if self.staging is None:
            return False
        with cache.taking_turns_at(self.staging.key):
            if not again and self._is_staged():
                cache.note_use(Path(self.local_path))
                if not self.staging.is_self_checking:
                    check_later(self.file)  # The process that made the copy may not have come to its check yet.
                return False
            with allowance.staging(self.staging.key, self.file.path) as copy:
                self.staging.write(copy.append)
                if self.staging.digest not in (None, copy.summing.digest()):
                    raise stale_index(self.file)
                if not self.staging.is_self_checking:
                    check_unchanged(self.file)
        return True

    def _is_staged(self) -> bool:
        assert self.staging is not None
        try:
            with open(self.local_path, "rb", buffering=0) as file:
                if self.staging.is_self_checking:
                    return os.fstat(file.fileno()).st_size >= self.size
                seal = store.seal_of(file.fileno(), self.staging.key)
        except OSError:
            return False
        return seal is not None and seal.size == self.size and self.staging.digest in (None, seal.digest)

    def open(self, allowance: cache.Allowance, again: bool = False) -> tuple[int, bool]:
        """A descriptor, which stays good if the copy is pushed out of the cache, and whether it had to be staged."""
        tries_left = _TRIES if self.staging else 1
        while True:
            was_staged = self.stage(allowance, again)
            tries_left = tries_left - 1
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


def stages(files: Iterable[File], stage: bool | None) -> bool:
    """The option `stage=`: by default, remote files are copied if they fit the cache."""
    return sum(file.size for file in files if is_remote(file.path)) <= cache.limit() if stage is None else stage
