"""Requests for bytes, whose replies are checked before their bodies are read.

fsspec returns a body without the status and headers that say which bytes it holds. So for HTTP, S3 and the Hub, the
request is made with the file system's own client. Of other backends, only the number of bytes can be checked.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._errors import Error
from . import hub
from .access import imported_fsspec
from .backends import attempt, failure, is_http, is_remote, is_s3
from .versions import Version, changed

_PARTIAL_CONTENT = 206
_RANGE_NOT_SATISFIABLE = 416


@dataclass(frozen=True)
class RangeRequest:
    """Some bytes of a file. `size` and `version` are those that it had when it was opened, if they are known."""

    path: str
    start: int
    stop: int
    size: int | None = None
    version: Version | None = None

    @property
    def length(self) -> int:
        return self.stop - self.start

    @property
    def header(self) -> str:
        return f"bytes={self.start}-{self.stop - 1}"


def stated_range(path: str, content_range: str) -> tuple[int, int, int | None]:
    """The start, the stop and the file's size, if it is told, in a Content-Range header."""
    found = re.fullmatch(r"bytes[ =]*([0-9]{1,20})-([0-9]{1,20})/([0-9]{1,20}|\*)", content_range.strip().lower())
    if not found:
        raise Error(f"{path}: the server's Content-Range, {content_range!r:.80}, names no range of bytes.")
    size = None if found[3] == "*" else int(found[3])
    return int(found[1]), int(found[2]) + 1, size


def check_not_encoded(path: str, content_encoding: str | None) -> None:
    if content_encoding and content_encoding.lower() != "identity":
        raise Error(f"{path}: the server sent {content_encoding!r:.40} data, not the file's bytes. Download it first.")


def _no_ranges(path: str) -> Error:
    return Error(f"{path}: the server cannot send part of a file. Download it first.")


def _check_reply(request: RangeRequest, status: int, headers: Mapping[str, str]) -> None:
    """`headers` must answer to names in lower case."""
    if request.version is not None and request.version.matches(Version.of(headers)) is False:
        raise changed(request.path)
    if "content-range" in headers:
        start, stop, size = stated_range(request.path, headers["content-range"])
        if size is not None and request.size not in (None, size):
            raise changed(request.path)
        if (start, stop) != (request.start, request.stop):
            raise Error(
                f"{request.path}: the server was asked for bytes {request.start:,} to {request.stop:,}, "
                f"but sent {start:,} to {stop:,}. Download it first."
            )
    elif status != _PARTIAL_CONTENT and (request.start > 0 or request.size not in (None, request.stop)):
        raise _no_ranges(request.path)  # It is sending the whole file, and that is not what was asked for.


async def _body(stream: Any, request: RangeRequest) -> bytes:
    """It stops one byte past what was asked for, whatever the headers promised."""
    pieces = []
    room = request.length + 1
    while room and (piece := await stream.read(room)):
        pieces.append(piece)
        room -= len(piece)
    return b"".join(pieces)


async def _from_http(filesystem: Any, url: str, request: RangeRequest) -> bytes:
    options = dict(filesystem.kwargs)
    options["headers"] = {**options.get("headers", {}), "Range": request.header}
    session = await filesystem.set_session()
    async with session.get(filesystem.encode_url(url), **options) as reply:
        if reply.status == _RANGE_NOT_SATISFIABLE and request.size is not None:
            raise changed(request.path)
        reply.raise_for_status()
        check_not_encoded(request.path, reply.headers.get("Content-Encoding"))
        _check_reply(request, reply.status, reply.headers)
        return await _body(reply.content, request)


async def _from_s3(filesystem: Any, inner: str, request: RangeRequest) -> bytes:
    """Here Content-Encoding is only a label that an object was stored with, and the bytes are its own."""
    bucket, key, version_id = filesystem.split_path(inner)
    options = {"Bucket": bucket, "Key": key, "Range": request.header}
    if version_id:
        options["VersionId"] = version_id
    try:
        reply = await filesystem._call_s3("get_object", **options)
    except OSError as error:
        if "InvalidRange" in str(error.__cause__) and request.size is not None:
            raise changed(request.path) from None
        raise
    try:
        described = reply["ResponseMetadata"]
        _check_reply(request, described["HTTPStatusCode"], described["HTTPHeaders"])
        return await _body(reply["Body"], request)
    finally:
        reply["Body"].close()


def _from_hub(filesystem: Any, inner: str, request: RangeRequest) -> bytes:
    place = hub.resolved(filesystem, inner)
    if not hasattr(place, "repo_id"):  # a bucket
        return _from_opened(filesystem, inner, request)
    reply = hub.reply_for(filesystem, place, request.header)
    if request.version is not None:
        linked = hub.linked_tag(reply)
        if linked is not None and not request.version.has_tag(linked):
            raise changed(request.path)
        request.version.note_reply(linked or reply.headers.get("ETag"))
    _check_reply(request, reply.status_code, reply.headers)
    return bytes(reply.content)


def _reads_ahead(filesystem: Any, path: str) -> bool:
    """Unless a backend has its own `cat_file`, that opens the file with a buffer of megabytes, and fills it."""
    is_chained = "::" in path.partition("://")[0]  # The user has chosen how it is cached.
    is_inherited = type(filesystem).cat_file is imported_fsspec().AbstractFileSystem.cat_file
    return is_inherited and not filesystem.async_impl and not is_chained


def _from_opened(filesystem: Any, inner: str, request: RangeRequest) -> bytes:
    """Without the size, opening would ask for it. fsspec's own caching opens any backend's files with these options."""
    with filesystem.open(inner, "rb", cache_type="none", size=request.size) as file:
        if isinstance(file, imported_fsspec().spec.AbstractBufferedFile):  # Some backends ignore `cache_type`.
            return bytes(file._fetch_range(request.start, request.stop))
        file.seek(request.start)
        return bytes(file.read(request.length))


def _fetch_range(filesystem: Any, inner: str, request: RangeRequest) -> bytes:
    """The bytes that were asked for, or fewer if the reply was cut short."""
    from fsspec.asyn import sync

    data: bytes
    if is_http(request.path):
        data = sync(filesystem.loop, _from_http, filesystem, inner, request)
    elif is_s3(filesystem):
        data = sync(filesystem.loop, _from_s3, filesystem, inner, request)
    elif hub.is_on_hub(request.path):
        data = _from_hub(filesystem, inner, request)
    elif _reads_ahead(filesystem, request.path):
        data = _from_opened(filesystem, inner, request)
    else:
        data = bytes(filesystem.cat_file(inner, start=request.start, end=request.stop))
    if len(data) > request.length:
        raise _no_ranges(request.path)
    return data


def read_requested(request: RangeRequest) -> bytes:
    """Exactly those bytes, of a local or a remote file."""

    def ask(filesystem: Any, inner: str) -> bytes:
        if is_remote(request.path):
            data = _fetch_range(filesystem, inner, request)
        else:
            with open(inner, "rb") as file:
                file.seek(request.start)
                data = file.read(request.length)
        if len(data) < request.length:
            raise OSError(f"asked for {request.length:,} bytes at byte {request.start:,}, but got {len(data):,}")
        return data

    try:
        return attempt(request.path, ask) if request.length > 0 else b""
    except FileNotFoundError as error:
        raise failure(request.path, error) from error
