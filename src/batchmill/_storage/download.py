"""Fetching one large source file, in a way that survives cut connections and restarts."""

from __future__ import annotations

import glob
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from .._digest import digest
from .._errors import Error
from .._machine import taking_turns
from .._progress import progress
from . import backends, storage, writing

_TIMEOUT_SECONDS = 60


@contextmanager
def _opened(url: str, start: int, version: str) -> Iterator[tuple[IO[bytes], int, int | None, str]]:
    """A stream, where it starts (at 0 if the file is no longer that `version`), the file's size, and its version."""
    if backends.is_http(url):
        from urllib.request import Request, urlopen

        headers = {"Range": f"bytes={start}-"} | ({"If-Range": version} if version else {}) if start else {}
        with urlopen(Request(url, headers=headers), timeout=_TIMEOUT_SECONDS) as response:
            start = start if response.status == 206 else 0
            size = None if response.length is None else start + response.length
            yield response, start, size, response.headers["ETag"] or response.headers["Last-Modified"] or ""
    elif file := storage.stat(url):
        with storage.open_file(file) as stream:
            yield stream, stream.seek(start if file.stamp == version else 0), file.size, file.stamp
    else:
        raise Error(f"There is no file {url}.")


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
        pauses, best = list(backends.RETRY_SECONDS), 0
        while not target.exists():
            try:
                _continue(url, target)
            except (OSError, HTTPException) as error:
                getattr(error, "close", list)()
                if (fetched := _fetched_bytes(target)) > best:
                    pauses, best = list(backends.RETRY_SECONDS), fetched
                if not pauses or getattr(error, "code", 500) in (400, 401, 403, 404, 410):
                    raise Error(f"{url}: {getattr(error, 'reason', error)}.") from None
                time.sleep(pauses.pop(0))
