"""Calling fsspec. Remote operations are retried, and failures become `Error`s."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import Any, TypeVar

from .._errors import Error

T = TypeVar("T")
RETRY_SECONDS = (0.1, 0.3, 1.0, 3.0, 9.0)


class DeniedError(Error):
    """A server refused the request. Some say so of a file that is not there, too."""


def is_remote(path: str) -> bool:
    return "://" in path


def is_http(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def without_query(path: str) -> str:
    """Only in a web address does "?" start a query. Elsewhere it is part of a name, or a wildcard."""
    return path.partition("?")[0] if is_http(path) else path


@functools.cache
def local_filesystem() -> Any:
    import fsspec

    return fsspec.filesystem("file")


def filesystem_of(path: str) -> tuple[Any, str]:
    import fsspec

    try:
        return fsspec.core.url_to_fs(path) if is_remote(path) else (local_filesystem(), path)
    except (ImportError, ValueError) as error:
        raise Error(f"{path}: {error}") from error


def attempt(path: str, action: Callable[[Any, str], T]) -> T:
    """Run `action(filesystem, its name for the path)`. Only a missing file is left as an OSError."""
    filesystem, inner = filesystem_of(path)
    pauses = list(RETRY_SECONDS) if is_remote(path) else []
    while True:
        try:
            return action(filesystem, inner)
        except Error:
            raise
        except Exception as raised:  # Each backend has its own types for a dropped connection.
            # Over HTTP, fsspec wraps every failure of `info` in FileNotFoundError.
            error = raised.__cause__ or raised if is_http(path) and isinstance(raised, FileNotFoundError) else raised
            status = getattr(error, "status", None)
            if isinstance(error, (FileNotFoundError, NotADirectoryError)) or status in (404, 410):
                raise FileNotFoundError(2, "No such file or directory", path) from error
            if is_remote(path) and (isinstance(error, PermissionError) or status in (401, 403)):
                raise DeniedError(str(failure(path, error))) from error
            if not pauses or isinstance(error, NotImplementedError):
                raise failure(path, error) from error
            time.sleep(pauses.pop(0))


def failure(path: str, error: BaseException) -> Error:
    return Error(f"{path}: {getattr(error, 'strerror', None) or str(error) or type(error).__name__}.")
