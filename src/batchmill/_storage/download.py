"""Fetching one large source file, in a way that survives cut connections and restarts."""

from __future__ import annotations

import glob
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from .._digest import digest
from .._errors import Error
from .._machine import taking_turns
from .._progress import progress
from . import backends, replies, stalls, storage, writing

_Opened = tuple[IO[bytes], int, int | None, str]


@contextmanager
def _opened(url: str, start: int, version: str) -> Iterator[_Opened]:
    """A stream, where it starts (at 0 if the file is no longer that `version`), the file's size, and its version."""
    if backends.is_http(url):
        with _opened_on_web(url, start, version) as opened:
            yield opened
    elif file := storage.stat(url):
        with storage.open_file(file) as stream:
            yield stream, stream.seek(start if file.stamp == version else 0), file.size, file.stamp
    else:
        raise Error(f"There is no file {url}.")


@contextmanager
def _opened_on_web(url: str, start: int, version: str) -> Iterator[_Opened]:
    rest = _rest_of(url, start, version) if start and version else None
    with rest or _get(url, {}) as reply:
        if not storage.name_of(url).endswith((".gz", ".tgz")):  # Some servers call those files encoded.
            replies.check_not_encoded(url, reply.headers["Content-Encoding"])
        first = 0
        size = reply.length
        if reply.status == 206:
            asked = start if rest else 0
            first, size = _place_of_part(url, reply, asked)
        yield reply, first, size, _version_in(reply)


def _place_of_part(url: str, reply: Any, asked: int) -> tuple[int, int | None]:
    """Where a partial reply starts, and the file's size. It may start before the byte `asked` for, but not after."""
    if not reply.headers["Content-Range"]:
        return asked, None if reply.length is None else asked + reply.length
    start, stop, size = replies.stated_range(url, reply.headers["Content-Range"])
    if start > asked:
        raise Error(f"{url}: the server was asked for the file from byte {asked:,} on, but sent it from {start:,}.")
    return start, size or stop


def _get(url: str, headers: dict[str, str]) -> Any:
    from urllib.request import Request, urlopen

    return urlopen(Request(url, headers=headers), timeout=stalls.STALL_SECONDS)


def _version_in(reply: Any) -> str:
    """As If-Range takes it, which a weak ETag never satisfies. Without one, a download cannot be continued."""
    tag = reply.headers["ETag"] or ""
    if tag and not tag.startswith("W/"):
        return str(tag)
    return str(reply.headers["Last-Modified"] or "")


def _rest_of(url: str, start: int, version: str) -> Any:
    """The reply to a request from `start` on, or None if a server that ignores If-Range has another version now."""
    from urllib.error import HTTPError

    try:
        reply = _get(url, {"Range": f"bytes={start}-", "If-Range": version})
    except HTTPError as error:
        if error.code != 416:
            raise
        error.close()
        return None
    if reply.status == 206 and _version_in(reply) not in ("", version):
        reply.close()
        return None
    return reply


def _continue(url: str, target: Path) -> None:
    """Fetch the rest of the file into a partial copy, and rename that.

    A copy is named after the file's version, and is only ever written with the bytes that belong at each place. So
    machines that share a folder but no locks can all write to it at once.
    """
    note = target.with_name(f"{target.name}.version")
    known = note.read_text() if note.exists() else ""
    earlier = _partial(target, known)
    # Going back a byte keeps the range valid if the file was complete but not yet renamed.
    have = max(0, earlier.stat().st_size - 1) if earlier.exists() else 0
    with _opened(url, have, known) as (stream, start, size, version):
        partial = earlier if start else _partial(target, version)
        if partial != earlier:
            earlier.unlink(missing_ok=True)
            writing.write_bytes(str(note), version.encode())
        with (
            open(os.open(partial, os.O_WRONLY | (0 if start else os.O_CREAT), 0o666), "wb") as file,
            progress(f"downloading {target.name}", size) as advance,
        ):
            advance(file.seek(start))
            while data := stream.read(1 << 16):
                start += file.write(data)
                advance(len(data))
            if size is not None and start != size:
                raise OSError(f"the connection closed after {start:,} of {size:,} bytes")
            file.truncate()
            os.fsync(file.fileno())
    if target.exists():
        partial.unlink(missing_ok=True)
    else:
        os.replace(partial, target)
    note.unlink(missing_ok=True)


def _partial(target: Path, version: str) -> Path:
    return target.with_name(f"{target.name}.{digest(version)[:8]}.partial")


def _fetched_bytes(target: Path) -> int:
    with suppress(FileNotFoundError):
        return sum(path.stat().st_size for path in target.parent.glob(f"{glob.escape(target.name)}.*.partial"))
    return 0


def download(url: str, target: Path) -> None:
    """`target` appears only when it is whole. What was fetched of it is kept for the next attempt."""
    from http.client import HTTPException

    target.parent.mkdir(parents=True, exist_ok=True)
    with taking_turns(target.with_name(f"{target.name}.lock")):
        pauses = list(backends.RETRY_SECONDS)
        best = 0
        stall_count = 0
        while not target.exists():
            try:
                _continue(url, target)
            except (OSError, HTTPException) as error:
                getattr(error, "close", list)()
                if (fetched := _fetched_bytes(target)) > best:
                    pauses = list(backends.RETRY_SECONDS)
                    best = fetched
                    stall_count = 0
                if stalls.is_stall(error) or isinstance(getattr(error, "reason", None), TimeoutError):
                    stall_count += 1
                    stalls.report_stall(url, stall_count)
                if not pauses or getattr(error, "code", 500) in (400, 401, 403, 404, 410):
                    raise Error(f"{url}: {getattr(error, 'reason', error)}.") from None
                time.sleep(pauses.pop(0))
