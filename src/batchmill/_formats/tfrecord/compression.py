"""Recognising, inflating and deflating gzip and zlib streams."""

from __future__ import annotations

import io
from typing import Any

import numpy as np
from isal import igzip_lib, isal_zlib

from ... import _kernels as kernels
from ..._kernels.codes import HEADER

COMPRESSIONS = ("gzip", "zlib")
_INPUT_BYTES = 1 << 17


class BrokenStreamError(Exception):
    """A compressed stream cannot be read further. The reader of its records says where."""


def starts_with_record(head: bytes) -> bool:
    return len(head) >= HEADER and kernels.find_header(np.frombuffer(head[:HEADER], np.uint8), 0) == 0


def detect(head: bytes) -> str | None:
    """The compression of a file that starts with `head`.

    A plain file starts with a length, which can look like either magic number, so its CRC is tried first.
    """
    if starts_with_record(head):
        return None
    if head.startswith(b"\x1f\x8b"):
        return "gzip"
    if len(head) >= 2 and head[0] & 0x8F == 8 and int.from_bytes(head[:2]) % 31 == 0 and not head[1] & 0x20:
        return "zlib"
    return None


def deflater(compression: str) -> Any:
    return isal_zlib.compressobj(wbits=31 if compression == "gzip" else 15)


class Inflater(io.RawIOBase):
    """The plain bytes of one or more streams, end to end. It never inflates more than it is asked for."""

    def __init__(self, source: io.BufferedIOBase, compression: str) -> None:
        self._source = source
        self._compression = compression
        self._flag = igzip_lib.DECOMP_GZIP if compression == "gzip" else igzip_lib.DECOMP_ZLIB
        self._stream = igzip_lib.IgzipDecompressor(self._flag)

    def readinto(self, buffer: Any) -> int:
        while True:
            data = b""
            if self._stream.eof:
                # The library wants a stream's header in one piece.
                data = self._stream.unused_data
                data += self._source.read(max(0, _INPUT_BYTES - len(data)))
                if not data:
                    return 0
                self._stream = igzip_lib.IgzipDecompressor(self._flag)
            elif self._stream.needs_input:
                data = self._source.read(_INPUT_BYTES)
            starved = self._stream.needs_input and not data
            try:
                plain = self._stream.decompress(data, min(len(buffer), 1 << 20))
            except igzip_lib.IsalError as error:  # type: ignore[misc]
                raise BrokenStreamError(f"the {self._compression} stream is damaged ({error})") from None
            if plain:
                memoryview(buffer)[: len(plain)] = plain
                return len(plain)
            if starved and not self._stream.eof:
                raise BrokenStreamError(f"the {self._compression} stream is truncated")
