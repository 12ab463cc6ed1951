"""The lines of a text file, which may be compressed."""

from __future__ import annotations

import io
import re
from collections.abc import Generator

from .._errors import Error
from . import storage
from .backends import failure
from .storage import File

_UNDECODED = re.compile("[\0\udc80-\udcff]")


def lines_of(file: File, encoding: str = "utf-8", newline: str | None = None) -> Generator[str, None, None]:
    """Bytes that cannot be decoded are escaped, so that `is_garbled` can tell which line has them."""
    from fsspec.compression import compr
    from fsspec.utils import infer_compression

    try:
        with storage.open_file(file) as source, compr[infer_compression(file.name.lower())](source, mode="rb") as plain:
            encoding = "utf-8-sig" if encoding == "utf-8" else encoding
            with io.TextIOWrapper(plain, encoding, "surrogateescape", newline) as text:
                yield from text
    except Error:
        raise
    except Exception as error:  # Each decompressor has its own.
        raise failure(file.path, error) from error


def is_garbled(text: str) -> bool:
    return "\0" in text if text.isascii() else _UNDECODED.search(text) is not None
