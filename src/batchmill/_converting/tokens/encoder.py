"""A Hugging Face tokenizer's ids, from the fastest engine that takes it, checked against the reference."""

from __future__ import annotations

import json
import multiprocessing
import os
import random
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..._columns.column import Column
from ..._errors import require
from .fast import Gigatoken
from .reference import Engine, Reference, Span, column_of_ids
from .words import WordTable, keeps_words_apart

# The reference is over a hundred times slower, so even this takes a tenth of the time for a piece of input.
_SAMPLED_TEXTS = 4
_SAMPLED_CHARACTERS = 400

_AWKWARD_TEXTS = [
    "",
    " ",
    "It's 12345.6, isn't IT'S?!\r\n\r\n\tSo   be\u00a0it.  \n",
    "  e\u0301 \u00e9 \ufb01 \u212b \u2581x \u97f3\u7b26\u3002\u0663\u0664 \u0915\u093f \U0001f3b5\x00\x04\x85 ",
]
_AROUND_A_TOKEN = ["{0}", "a{0}b", "a {0} b", " \n {0}\n {0}{0}  ", "\u00a0{0}\u2003.{0}."]


class IdsDifferError(Exception):
    """A fast engine and the reference disagree. The argument is the text."""


def added_around(tokenizer: Any) -> tuple[list[int], list[int]]:
    """The ids that the tokenizer puts before and after a text."""
    if not tokenizer.num_special_tokens_to_add(False):
        return [], []
    sample = tokenizer.encode([tokenizer.id_to_token(0) or "a", "a"], is_pretokenized=True)
    own = [place for place, sequence in enumerate(sample.sequence_ids) if sequence is not None]
    return sample.ids[: own[0]], sample.ids[own[-1] + 1 :]


class Encoder:
    """`start` and `end` are the ids that the tokenizer would put around a text. The methods here add neither.

    Unless told to go `by_reference`, they raise `IdsDifferError` if a sample of the texts shows a difference.
    """

    def __init__(self, definition: str, tokenizer: Any) -> None:
        if multiprocessing.parent_process():  # There is a worker for each core already.
            os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
        self.definition = definition
        self.tokenizer = tokenizer
        tokenizer.no_truncation()  # A saved tokenizer may cut or pad, which would lose text without a word.
        tokenizer.no_padding()
        self.start, self.end = added_around(tokenizer)
        tokenizer.post_processor = None  # It would also leave spaces out of the offsets.
        self.special_ids = {*tokenizer.get_added_tokens_decoder(), *self.start, *self.end}
        self._reference = Reference(tokenizer)

    @cached_property
    def engine(self) -> Engine:
        """gigatoken passes over some settings without a word, so it is first tried on texts that would show that."""
        fast = Gigatoken.of(self.definition, self.tokenizer)
        if fast is not None and all(self._agrees(fast, text) for text in self._trial_texts()):
            return fast
        if keeps_words_apart(json.loads(self.definition)):
            return WordTable(self.tokenizer)
        return self._reference

    def _trial_texts(self) -> Iterator[str]:
        yield from _AWKWARD_TEXTS
        added = self.tokenizer.get_added_tokens_decoder().values()
        one_of_each_kind = {
            (token.special, token.normalized, token.single_word, token.lstrip, token.rstrip): token for token in added
        }
        for token in one_of_each_kind.values():
            yield from (text.format(token.content) for text in _AROUND_A_TOKEN)

    def _agrees(self, engine: Engine, text: str) -> bool:
        ids, _ = engine.encode_with_spans(text, [])
        expected, _ = self._reference.encode_with_spans(text, [])
        return np.array_equal(ids, expected)

    def encode(self, texts: Sequence[str], by_reference: bool) -> Column:
        if by_reference or self.engine is self._reference:
            return self._reference.encode(texts)
        sample = _sample(texts)
        both = self.engine.encode([*texts, *sample])
        offsets = both.offsets[: len(texts) + 1]
        sampled = Column(both.feature, both.values, both.offsets[len(texts) :])
        for text, ids in zip(sample, sampled.examples(), strict=True):
            expected, _ = self._reference.encode_with_spans(text, [])
            if not np.array_equal(ids, expected):
                raise IdsDifferError(text)
        return Column(both.feature, both.values[: offsets[-1]], offsets)

    def encode_with_spans(
        self, texts: Sequence[str], spans: Sequence[Sequence[Span]], by_reference: bool
    ) -> tuple[Column, list[list[Span]]]:
        """The ids, and for each text's spans of characters, the spans of its tokens that overlap them."""
        engine = self._reference if by_reference else self.engine
        encoded = [engine.encode_with_spans(text, own) for text, own in zip(texts, spans, strict=True)]
        if engine is not self._reference:
            for text in _sample(texts):
                if not self._agrees(engine, text):
                    raise IdsDifferError(text)
        return column_of_ids([ids for ids, _ in encoded]), [tokens for _, tokens in encoded]


def _sample(texts: Sequence[str]) -> list[str]:
    """Excerpts of a few texts. The same texts give the same, so that a resumed job finds a difference again."""
    chance = random.Random(sum(map(len, texts)))
    excerpts = []
    for text in chance.sample(texts, min(len(texts), _SAMPLED_TEXTS)):
        start = chance.randint(0, max(0, len(text) - _SAMPLED_CHARACTERS))
        excerpts.append(text[start : start + _SAMPLED_CHARACTERS])
    return excerpts


_last_encoder: Encoder | None = None


def encoder_of(definition: str, loaded: Any = None) -> Encoder:
    """Each process keeps one, and with it the words that it has seen. It takes over a tokenizer that is `loaded`."""
    global _last_encoder
    encoder = _last_encoder
    if encoder is None or encoder.definition != definition:
        if loaded is None:
            loaded = require("tokenizers", "convert").Tokenizer.from_str(definition)
        encoder = Encoder(definition, loaded)
        _last_encoder = encoder
    return encoder
