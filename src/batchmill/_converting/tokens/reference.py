"""Ids as the `tokenizers` library gives them, which every faster way must match."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from ..._columns.column import Array, Column, offsets_of
from ..._schema import Feature

Span = tuple[int, int]

IDS = Feature("int32")


class Engine(Protocol):
    """A way to tokenise. It puts no start or end token around a text."""

    def encode(self, texts: Sequence[str]) -> Column: ...

    def encode_with_spans(self, text: str, spans: Sequence[Span]) -> tuple[Array, list[Span]]:
        """The ids, and for each of the ascending spans of characters, the span of the tokens that overlap it."""


def column_of_ids(examples: Sequence[Array]) -> Column:
    values = np.concatenate([np.empty(0, np.int32), *examples])
    return Column(IDS, values, offsets_of(list(map(len, examples))))


def first_token_at(offsets: list[Span], character: int) -> int:
    """The number of the first token that reaches that character. `offsets` are the characters of each token."""
    return bisect_right(offsets, character, key=lambda token: token[1])


def first_token_after(offsets: list[Span], character: int) -> int:
    return bisect_right(offsets, character, key=lambda token: token[0])


class Reference:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer

    def encode(self, texts: Sequence[str]) -> Column:
        encodings = self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        return column_of_ids([np.array(each.ids, np.int32) for each in encodings])

    def encode_with_spans(self, text: str, spans: Sequence[Span]) -> tuple[Array, list[Span]]:
        encoded = self._tokenizer.encode(text, add_special_tokens=False)
        offsets = encoded.offsets if spans else []
        tokens = [(first_token_at(offsets, start), first_token_after(offsets, stop - 1)) for start, stop in spans]
        return np.array(encoded.ids, np.int32), tokens
