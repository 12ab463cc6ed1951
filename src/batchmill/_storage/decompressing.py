"""Files that are compressed as a whole."""

from __future__ import annotations

import bz2
import gzip
import lzma
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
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
    ".bgz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": partial(_through_arrow, "zstd"),
    ".br": partial(_through_arrow, "brotli"),
}
_MAGIC = {
    ".gz": re.compile(rb"\x1f\x8b"),
    ".bz2": re.compile(rb"BZh[1-9]1AY&SY"),
    ".xz": re.compile(rb"\xfd7zXZ\x00"),
    ".zst": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),  # a frame, or one to skip
}
_APPENDED_BYTES = 1 << 20


def compression_of(file: File, first_bytes: bytes) -> str | None:
    """The extension of a file's compression, by its first bytes, or else by its name: brotli has no mark."""
    for extension, magic in _MAGIC.items():
        if magic.match(first_bytes):
            return extension
    return next((extension for extension in DECOMPRESSORS if file.name.lower().endswith(extension)), None)


@contextmanager
def opened_plain(file: File, extension: str) -> Iterator[Any]:
    """The file's bytes, decompressed if that extension is a compression's."""
    try:
        with storage.open_file(file) as source, DECOMPRESSORS.get(extension, nullcontext)(source) as plain:
            yield plain
    except Error:
        raise
    except Exception as error:  # Each decompressor has its own.
        if "too much memory" in str(error):
            raise Error(
                f"{file.path} was compressed with zstd --long, and its window is over the limit of 128 MiB. "
                "Compress it again: zstd -dc --long=31 OLD.zst | zstd -o NEW.zst"
            ) from error
        raise failure(file.path, error) from error


def append_decompressed(file: File, extension: str, append: Append, expected: int | None = None) -> None:
    """Hand on the plain bytes of a file that is compressed as that extension says. Their size may be `expected`."""
    size = 0
    with opened_plain(file, extension) as plain:
        while data := plain.read(_APPENDED_BYTES):
            size += len(data)
            if expected is not None and size > expected:
                break
            append(np.frombuffer(data, np.uint8))
    if expected not in (None, size):
        raise Error(f"{file.path} is cut short or damaged: it does not decompress to {expected:,} bytes.")
