"""Fetching one large source file, in a way that survives cut connections and restarts."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from .._errors import Error
from .._progress import progress
from . import backends, storage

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


def _continue(url: str, partial: Path, note: Path) -> None:
    # Going back a byte keeps the range valid if the file was complete but not yet renamed.
    have, version = (max(0, partial.stat().st_size - 1), note.read_text()) if note.exists() else (0, "")
    with _opened(url, have, version) as (stream, start, size, version), partial.open("ab") as file:
        file.truncate(start)
        note.write_text(version)
        with progress(f"downloading {partial.stem}", size) as advance:
            advance(start)
            while data := stream.read(1 << 16):
                start += file.write(data)
                advance(len(data))
        if size is not None and start != size:
            raise OSError(f"the connection closed after {start:,} of {size:,} bytes")


def download(url: str, target: Path) -> None:
    """`target` appears only when it is whole. What was fetched of it is kept for the next attempt."""
    from http.client import HTTPException

    import filelock

    partial, note = (target.with_name(f"{target.name}.{ending}") for ending in ("partial", "version"))
    target.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{target}.lock"):
        pauses, best = list(backends.RETRY_SECONDS), 0
        while not target.exists():
            try:
                partial.touch()
                _continue(url, partial, note)
                os.replace(partial, target)
                note.unlink()
            except (OSError, HTTPException) as error:
                getattr(error, "close", list)()
                if partial.stat().st_size > best:
                    pauses, best = list(backends.RETRY_SECONDS), partial.stat().st_size
                if not pauses or getattr(error, "code", 500) in (400, 401, 403, 404, 410):
                    raise Error(f"{url}: {getattr(error, 'reason', error)}.") from error
                time.sleep(pauses.pop(0))
