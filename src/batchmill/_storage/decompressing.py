"""Files that are compressed as a whole."""

from __future__ import annotations

import bz2
import gzip
import lzma
from collections.abc import Callable
from functools import partial
from typing import IO, Any

import numpy as np

from .._errors import Error, require
from . import storage
from .backends import failure
from .cache import Append
from .storage import File


def _through_arrow(compression: str, source: IO[bytes]) -> Any:
    return require("pyarrow", "arrow").input_stream(source, compression=compression)


DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": partial(_through_arrow, "zstd"),
    ".br": partial(_through_arrow, "brotli"),
}
_APPENDED_BYTES = 1 << 20


def append_decompressed(file: File, extension: str, append: Append, expected: int | None = None) -> None:
    """Hand on the plain bytes of a file that is compressed as that extension says. Their size may be `expected`."""
    size = 0
    try:
        with storage.open_file(file) as source, DECOMPRESSORS[extension](source) as plain:
            while data := plain.read(_APPENDED_BYTES):
                size += len(data)
                if expected is not None and size > expected:
                    break
                append(np.frombuffer(data, np.uint8))
    except Error:
        raise
    except Exception as error:  # Each decompressor has its own.
        raise failure(file.path, error) from error
    if expected not in (None, size):
        raise Error(f"{file.path} is cut short or damaged: it does not decompress to {expected:,} bytes.")
