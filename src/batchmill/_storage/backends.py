"""Calling fsspec. Remote operations are retried, and failures become `Error`s."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any, TypeVar

from .._errors import Error
from .._threads import sleep
from . import hub, stalls
from .access import current_access, imported_fsspec

T = TypeVar("T")
_S3_CONNECTIONS = 128  # Its client allows 10, which would bound the reading by range.
RETRY_SECONDS = (0.1, 0.3, 1.0, 3.0, 9.0)


class DeniedError(Error):
    """A server refused the request. Some say so of a file that is not there, too."""


def is_remote(path: str) -> bool:
    return "://" in path


def is_http(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def is_s3(filesystem: Any) -> bool:
    """Whether it is s3fs, under whichever protocol."""
    return hasattr(filesystem, "call_s3")


def without_query(path: str) -> str:
    """Only in a web address does "?" start a query. Elsewhere it is part of a name, or a wildcard."""
    return path.partition("?")[0] if is_http(path) else path


def has_query(path: str) -> bool:
    """Such a URL is often signed, and grants that one file and nothing beside it."""
    return path != without_query(path)


@functools.cache
def local_filesystem() -> Any:
    return imported_fsspec().filesystem("file")


def _http_client_options() -> dict[str, Any]:
    """By default, aiohttp ignores the proxy variables, and gives a request 300 s whether or not it moves."""
    timeout = importlib.import_module("aiohttp").ClientTimeout(
        total=None, sock_connect=stalls.STALL_SECONDS, sock_read=stalls.STALL_SECONDS
    )
    return {"trust_env": True, "timeout": timeout}


def filesystem_of(path: str) -> tuple[Any, str]:
    """The file system that serves a path, and its own name for that path."""
    if not is_remote(path):
        return local_filesystem(), path
    try:
        options = current_access().options_for(path)
        if is_http(path):
            # A compressed reply has no ranges.
            options["headers"] = {"Accept-Encoding": "identity", **options.get("headers", {})}
            options["client_kwargs"] = _http_client_options() | options.get("client_kwargs", {})
        if path.startswith(("s3://", "s3a://")):
            options["config_kwargs"] = {"max_pool_connections": _S3_CONNECTIONS, **options.get("config_kwargs", {})}
        if hub.is_on_hub(path):
            filesystem = hub.shared_filesystem(options)
            return filesystem, filesystem._strip_protocol(path)
        filesystem, inner = imported_fsspec().core.url_to_fs(path, **options)
        stalls.protect_from_forks(filesystem)
        return filesystem, inner
    except (ImportError, ValueError, TypeError) as error:
        raise failure(path, error) from None


def attempt(path: str, action: Callable[[Any, str], T]) -> T:
    """Run `action(filesystem, its name for the path)`. Only a missing file is left as an OSError.

    The backend's exception is not chained, since it may quote a key or a signed URL.
    """
    filesystem, inner = filesystem_of(path)
    pauses = list(RETRY_SECONDS) if is_remote(path) else []
    stall_count = 0
    while True:
        try:
            if is_s3(filesystem):
                filesystem.s3.meta.events.register("needs-retry.s3", stalls.raise_s3_stall, unique_id="batchmill")
            return action(filesystem, inner)
        except Error:
            raise
        except Exception as raised:  # Each backend has its own types for a dropped connection.
            # Over HTTP, fsspec wraps every failure of `info` in FileNotFoundError.
            error = raised.__cause__ or raised if is_http(path) and isinstance(raised, FileNotFoundError) else raised
            status = _http_status(error)
            if isinstance(error, (FileNotFoundError, NotADirectoryError)) or status in (404, 410):
                raise FileNotFoundError(2, "No such file or directory", path) from None
            if is_remote(path) and status in (401, 403):
                raise DeniedError(str(failure(path, error))) from None
            if is_remote(path) and stalls.is_stall(error):
                stall_count += 1
                stalls.report_stall(path, stall_count)
                continue
            if not pauses or _is_lasting(error, status):
                raise failure(path, error) from None
            sleep(pauses.pop(0))


def _http_status(error: BaseException) -> int | None:
    """The status of the reply that caused an error, which each backend reports in its own way."""
    if isinstance(error, PermissionError) or (type(error) is OSError and str(error).startswith("Forbidden")):
        return 403  # s3fs, and gcsfs
    places = (
        getattr(error, "status", None),  # aiohttp
        getattr(error, "status_code", None),  # Azure
        getattr(getattr(error, "response", None), "status_code", None),  # the Hugging Face Hub, and requests
    )
    status = next((status for status in places if status is not None), None) or getattr(error, "code", None)  # gcsfs
    return status if isinstance(status, int) else None


def _is_lasting(error: BaseException, status: int | None) -> bool:
    """Whether the request itself is wrong, so that sending it again cannot help."""
    if status is not None:
        return status in (405, 407, 412, 416)  # Not 400, which S3 also sends for a connection that stalled.
    return isinstance(error, (NotImplementedError, TypeError)) or "Credentials" in type(error).__name__


def failure(path: str, error: BaseException) -> Error:
    cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return Error(f"{path}: {current_access().hide_secrets(' '.join(cause.split()))}.")
