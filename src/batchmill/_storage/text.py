"""The lines of a text file, which may be compressed."""

from __future__ import annotations

import io
import posixpath
import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TextIO

from .._errors import Error
from .decompressing import opened_plain
from .storage import File

MAX_LINE = 1 << 29  # twice the longest human chromosome
_UNDECODED = re.compile("[\0\udc80-\udcff]")


@contextmanager
def opened_text(file: File, encoding: str = "utf-8", newline: str | None = None) -> Iterator[TextIO]:
    """Bytes that cannot be decoded are escaped, so that `is_garbled` can tell which line has them."""
    extension = posixpath.splitext(file.name.lower())[1]
    if extension in (".zip", ".tar", ".tgz"):
        raise Error(f"{file.path} is an archive. Unpack it first.")
    with opened_plain(file, extension) as plain:
        encoding = "utf-8-sig" if encoding == "utf-8" else encoding
        with io.TextIOWrapper(plain, encoding, "surrogateescape", newline) as text:
            yield text


def lines_of(file: File, encoding: str = "utf-8", newline: str | None = None) -> Generator[str, None, None]:
    with opened_text(file, encoding, newline) as text:
        for number, line in enumerate(iter(partial(text.readline, MAX_LINE + 1), ""), 1):
            if len(line) > MAX_LINE:
                raise Error(f"{file.path}: line {number:,} has more than {MAX_LINE:,} characters, the limit.")
            yield line


def is_garbled(text: str) -> bool:
    return "\0" in text if text.isascii() else _UNDECODED.search(text) is not None
