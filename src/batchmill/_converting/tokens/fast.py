"""Tokenising with gigatoken, and the bounds within which it gives the reference's ids in limited memory.

It was the fastest of the libraries that install beside Transformers. On English manuals with GPT-2's vocabulary,
fastokens 0.3 took about three times its CPU time, kitoken 0.11 about ten times, and tokenizers 0.23 about sixty.
tiktoken reads no tokenizer.json. tokenizers 1.0 comes close, but Transformers 5 does not accept it. gigatoken is young,
so the `convert` extra allows only the minor version that was tested.
"""

from __future__ import annotations

import ctypes
import mmap
import resource
import sys
import threading
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..._columns.column import Array, Column
from .characters import RecentCharacters
from .reference import IDS, Reference, Span, column_of_ids

# gigatoken remembers every word that it has seen, so it is loaded anew once the process has grown by this much.
_MOST_GROWTH_BYTES = 110 << 20
_FEWEST_CHARACTERS_PER_LOAD = 8 << 20
_CONTROL_BYTES = [chr(0x100 + byte) for byte in range(0x20)]  # as a vocabulary of bytes spells them


def _resident_bytes() -> int:
    """The memory that this process has now or, on macOS, the most that it has had."""
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def _return_freed_memory() -> None:
    """glibc would keep it, once for each thread that has tokenised."""
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    if trim is not None:
        trim(ctypes.c_size_t(0))


class Gigatoken:
    """An `Engine`. Threads take turns at it, and `encode` releases the GIL, so that the others can parse meanwhile."""

    def __init__(self, library: Any, definition: str, tokenizer: Any) -> None:
        self._library = library
        self._definition = definition
        self._fast = library.Tokenizer.from_json(definition)
        self._reference = Reference(tokenizer)
        self._recent = RecentCharacters(is_normalised=tokenizer.normalizer is not None)
        self._lock = threading.Lock()
        self._most_bytes = _resident_bytes() + _MOST_GROWTH_BYTES
        self._characters = 0  # since memory was last looked at

    @staticmethod
    def of(definition: str, tokenizer: Any) -> Gigatoken | None:
        """None if the library is not installed, or refuses the tokenizer."""
        if type(tokenizer.model).__name__ != "BPE" or tokenizer.model.dropout:
            return None
        if not tokenizer.model.byte_fallback and None in map(tokenizer.token_to_id, _CONTROL_BYTES):
            return None  # gigatoken would find that only after parsing the whole vocabulary.
        try:
            import gigatoken

            return Gigatoken(gigatoken, definition, tokenizer)
        except (ImportError, RuntimeError, ValueError):
            return None

    def _limit_memory(self, characters: int) -> None:
        """Call it with the lock held, before tokenising that many characters."""
        self._characters += characters
        if self._characters < _FEWEST_CHARACTERS_PER_LOAD:
            return
        self._characters = 0
        if _resident_bytes() > self._most_bytes:
            _return_freed_memory()
        if _resident_bytes() > self._most_bytes:
            self._fast = None  # Its memory is freed before more is taken.
            _return_freed_memory()
            self._fast = self._library.Tokenizer.from_json(self._definition)

    def encode(self, texts: Sequence[str]) -> Column:
        with self._lock:
            self._limit_memory(sum(map(len, texts)))
            layout = self._fast.encode_batch(list(texts), parallel=False).layout
        column = Column(IDS, layout.content.data.view(np.int32), layout.offsets.data)
        doubtful = self._recent.texts_with_any(texts)
        if not doubtful:
            return column
        examples = column.examples()
        corrected = self._reference.encode([texts[number] for number in doubtful])
        for number, ids in zip(doubtful, corrected.examples(), strict=True):
            examples[number] = ids
        return column_of_ids(examples)

    def encode_with_spans(self, text: str, spans: Sequence[Span]) -> tuple[Array, list[Span]]:
        """gigatoken gives no offsets. They follow from the tokens' lengths, if the tokens spell the very text."""
        if self._recent.texts_with_any([text]):
            return self._reference.encode_with_spans(text, spans)
        data = text.encode()
        with self._lock:
            self._limit_memory(len(text))
            ids = self._fast.encode(data)
            if not spans:
                return ids.view(np.int32), []
            ends = self._token_bytes.take(ids).cumsum()
            spells_text = self._fast.backend.decode(ids) == data and ends[-1] == len(data)
        if not spells_text:
            return self._reference.encode_with_spans(text, spans)
        if not text.isascii():
            spans = [(len(text[:start].encode()), len(text[:stop].encode())) for start, stop in spans]
        first_and_last_bytes = [byte for start, stop in spans for byte in (start, stop - 1)]
        tokens = ends.searchsorted(first_and_last_bytes, "right").tolist()
        return ids.view(np.int32), [(first, last + 1) for first, last in zip(tokens[::2], tokens[1::2], strict=True)]

    @cached_property
    def _token_bytes(self) -> Array:
        """The length of each token, by its id."""
        vocabulary = self._fast.vocab
        lengths = np.zeros(self._fast.vocab_size, np.int64)
        lengths[list(vocabulary)] = list(map(len, vocabulary.values()))
        return lengths
