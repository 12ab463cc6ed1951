"""DNA as letters, base indices, one-hot rows and token ids."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from .._columns.column import Array
from .._errors import Error, whole_number
from .._kernels.codes import Bytes, Ints
from .._vocabulary import RESERVED, RESERVED_NAMES, checked_ids

BASES = "ACGTN"
N, _INVALID = BASES.index("N"), 255
_TOKEN_LETTERS = "".join(sorted(BASES))
_RANKS = np.array([_TOKEN_LETTERS.index(base) for base in BASES], np.uint8)
_LARGEST_CHUNK = 26  # whose ids fit in int64

_INDEX_OF = np.full(256, _INVALID, np.uint8)
for _letter in BASES + "RYSWKMBDHV":  # An ambiguity code reads as N.
    _INDEX_OF[[ord(_letter), ord(_letter.lower())]] = BASES.find(_letter) % len(BASES)


COMPLEMENT = np.array([BASES.index(base) for base in "TGCAN"], np.uint8)


def on_strand(bases: Bytes, strand: str) -> Bytes:
    """Bases of the plus strand, as they read on that `strand`."""
    return COMPLEMENT.take(bases[::-1]) if strand == "-" else bases


def indices_of_text(text: str | bytes) -> Bytes:
    """Positions in ACGTN."""
    letters = np.frombuffer(text.encode("ascii", "replace") if isinstance(text, str) else text, np.uint8)
    indices = _INDEX_OF.take(letters)
    if indices.max(initial=0) == _INVALID:
        at = int(indices.argmax())
        raise Error(f"{text[at : at + 1]!r} at position {at:,} is not a base.")
    return indices


def indices_of_one_hot(rows: Array, order: str = "ACGT") -> Bytes:
    """Positions in ACGTN, for columns in the given order. A row of zeros is N."""
    if rows.ndim != 2 or rows.shape[1] != 4:
        raise Error(f"One-hot DNA has the shape [bases, 4], not {list(rows.shape)}.")
    if rows.dtype != bool and (odd := (rows != 0) & (rows != 1)).any():
        raise Error(f"Row {int(odd.argmax()) // 4:,} is not one-hot: it has the value {rows[odd][0]}.")
    words = np.ascontiguousarray(rows, bool).view("<u4")[:, 0]
    table = np.full(16, _INVALID, np.uint8)
    table[[0, 1, 2, 4, 8]] = [N, *map(BASES.index, order)]
    indices: Bytes = table.take(words * np.uint32(0x01020408) >> 24, mode="clip")  # The product gathers the four flags.
    if indices.max(initial=0) == _INVALID:
        raise Error(f"Row {int(indices.argmax()):,} has two bases.")
    return indices


@dataclass(frozen=True)
class DNAEncoder:
    """tensor2tensor's DNA tokens: every string of 1 to `chunk_size` letters of ACGNT, sorted, numbered from 2.

    Args:
        chunk_size: The bases in a token.
        order: The columns of one-hot arrays. It has no effect on the ids.

    >>> encoder = DNAEncoder(2)
    >>> encoder.encode("acgtN"), encoder.decode([4, 19, 20, 1])
    (array([ 4, 19, 20]), 'ACGTN<EOS>')
    """

    chunk_size: int = 1
    _: KW_ONLY
    order: str = "ACGT"

    def __post_init__(self) -> None:
        if whole_number("chunk_size", self.chunk_size) > _LARGEST_CHUNK:
            raise Error(f"chunk_size={self.chunk_size} is over {_LARGEST_CHUNK}, the most whose ids fit in int64.")
        if sorted(str(self.order)) != sorted("ACGT"):
            raise Error(f"order must have each of A, C, G and T once, not {self.order!r}.")

    def _spans(self) -> list[int]:
        """For each place in a chunk, how many tokens share their letters up to there."""
        return [(5 ** (self.chunk_size - place) - 1) // 4 for place in range(self.chunk_size)]

    @property
    def vocab_size(self) -> int:
        """The number of ids, with the two reserved ones."""
        return RESERVED + 5 * self._spans()[0]

    def encode(self, dna: str | bytes | Array) -> Ints:
        """The ids of `dna` as a string, bytes or a one-hot array. Only the last chunk may be short. No EOS is added."""
        if isinstance(dna, (str, bytes)):
            indices = indices_of_text(dna)
        else:
            indices = indices_of_one_hot(np.asarray(dna), self.order)
        ids = np.full(-(-len(indices) // self.chunk_size), RESERVED - 1, np.int64)
        for place, span in enumerate(self._spans()):
            bases = indices[place :: self.chunk_size]
            ids[: len(bases)] += (_RANKS.astype(np.int64) * span + 1).take(bases)
        return ids

    def _letters(self, ids: Any) -> Bytes:
        """A row for each id: its letters and then zeros. A reserved id is one byte, 1 more than itself."""
        ids = checked_ids(ids, self.vocab_size)
        letters = np.zeros((len(ids), self.chunk_size), np.uint8)
        rest = ids - RESERVED
        for place, span in enumerate(self._spans()):
            rank, rest = np.divmod(rest, span)
            letters[:, place] = np.frombuffer(_TOKEN_LETTERS.encode(), np.uint8).take(rank, mode="clip") * (rank >= 0)
            rest = np.where(rank >= 0, rest - 1, -1)
        letters[ids < RESERVED, 0] = ids[ids < RESERVED] + 1
        return letters

    def decode(self, ids: Any) -> str:
        """The letters of some `ids`."""
        text = self._letters(ids).tobytes().decode()
        return text.translate({0: None, **dict(enumerate(RESERVED_NAMES, 1))})

    def decode_one_hot(self, ids: Any) -> Array:
        """The bases of some `ids` as a bool array of [bases, 4], without padding and EOS."""
        letters = self._letters(ids)
        return letters[letters > RESERVED][:, None] == np.frombuffer(self.order.encode(), np.uint8)  # type: ignore[no-any-return]
