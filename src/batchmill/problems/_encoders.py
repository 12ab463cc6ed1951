"""Encoders: text to ids and back. Id 0 is padding and id 1 ends a sequence; `encode` adds neither."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._errors import Error
from .._kernels.codes import Ints
from .._vocabulary import RESERVED, RESERVED_NAMES, checked_ids


@dataclass(frozen=True)
class SymbolEncoder:
    """An encoder of numbers that are apart by spaces. Those may be left out between single digits.

    Args:
        symbols: The numbers are from 0 to one less than this.
        signs: Further symbols, such as an operator.

    >>> encoder = SymbolEncoder(10, signs="+")
    >>> encoder.encode("21+3"), encoder.decode([4, 3, 12, 5, 1])
    (array([ 4,  3, 12,  5]), '2 1 + 3 <EOS>')
    """

    symbols: int
    signs: Sequence[str] = ()

    @property
    def vocab_size(self) -> int:
        """The number of ids, with the two reserved ones."""
        return RESERVED + self.symbols + len(self.signs)

    def encode(self, text: str) -> Ints:
        """The ids of a `text`. No EOS is added."""
        ids = []
        for match in re.finditer(r"\S" if self.symbols <= 10 else r"[0-9]{1,18}|\S", text):
            if match[0] in self.signs:
                ids.append(self.symbols + self.signs.index(match[0]))
            elif match[0].isascii() and match[0].isdigit() and int(match[0]) < self.symbols:
                ids.append(int(match[0]))
            else:
                raise Error(f"{match[0]!r} at position {match.start():,} is not a symbol from 0 to {self.symbols - 1}.")
        return np.array(ids, np.int64) + RESERVED

    def decode(self, ids: Any) -> str:
        """The text of some `ids`."""
        names = dict(enumerate(RESERVED_NAMES)) | dict(enumerate(self.signs, RESERVED + self.symbols))
        return " ".join(names.get(i, str(i - RESERVED)) for i in checked_ids(ids, self.vocab_size).tolist())


@dataclass(frozen=True)
class ByteEncoder:
    """An encoder of any text, as its UTF-8 bytes.

    >>> ByteEncoder().encode("hé"), ByteEncoder().decode([106, 197, 171, 1])
    (array([106, 197, 171]), 'hé<EOS>')
    """

    @property
    def vocab_size(self) -> int:
        """The number of ids, with the two reserved ones."""
        return RESERVED + 256

    def encode(self, text: str) -> Ints:
        """The ids of a `text`. No EOS is added."""
        return np.frombuffer(text.encode(), np.uint8).astype(np.int64) + RESERVED

    def decode(self, ids: Any) -> str:
        """The text of some `ids`."""
        known = checked_ids(ids, self.vocab_size).tolist()
        pieces = (RESERVED_NAMES[i].encode() if i < RESERVED else bytes([i - RESERVED]) for i in known)
        return b"".join(pieces).decode(errors="replace")
