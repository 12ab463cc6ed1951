"""A Hugging Face tokenizer's ids, several times faster than it gives them.

Most language models' tokenizers never join a word to the space after it. Their ids for "to be or not to be" are
those of "to", " be", " or", " not", " to" and " be", end to end. So each distinct word is tokenised once, and looked
up after that. For any other tokenizer, the whole text counts as one word.
"""

from __future__ import annotations

import json
import multiprocessing
import os
import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import accumulate, chain
from typing import Any

from ..._errors import require

ID_BYTES = 4  # Ids travel as the bytes of int32 values, which are quick to join.
_REMEMBERED_BYTES = 48 << 20
_BYTES_PER_ENTRY = 160  # a dict's slot, a str and a bytes object
_BYTES_PER_CHARACTER = 4

# A word is any white space, and the text from there to the next space that follows something else.
_WORD = re.compile(r"(?s).[^ ]*+(?:(?<=[\s\u180e]) [^ ]*+)*+")
# How Llama 3 and Qwen cut text. No alternative can match a space after something else, and none looks behind.
_KNOWN_PATTERNS = [
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
    + digits
    + r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    for digits in (r"\p{N}{1,3}", r"\p{N}")
]


def _keeps_words_apart(definition: dict[str, Any]) -> bool:
    """Whether the tokenizer is made only of parts that are known to treat each word by itself."""
    first = definition["pre_tokenizer"] or {"type": "none"}
    steps = first["pretokenizers"] if first["type"] == "Sequence" else [first]
    cuts = False
    for step in steps:
        if step["type"] == "ByteLevel" and not step["add_prefix_space"] and step is steps[-1]:
            cuts |= step["use_regex"]
        elif step.get("behavior") == "Isolated" and step.get("pattern", {}).get("Regex") in _KNOWN_PATTERNS:
            cuts = True
        elif step["type"] != "Digits":
            return False
    reaches_over = any(
        token["rstrip"] or token["single_word"] or re.search(r"\S ", token["content"])
        for token in definition["added_tokens"]
    )
    is_normalized = definition["normalizer"] not in (None, {"type": "NFC"})
    return cuts and not (reaches_over or is_normalized or definition["model"].get("dropout"))


class Encoder:
    """`start` and `end` are the ids that the tokenizer would put around a text. The methods here add neither."""

    def __init__(self, definition: str) -> None:
        if multiprocessing.parent_process():  # There is a worker for each core already.
            os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
        self.tokenizer = require("tokenizers", "convert").Tokenizer.from_str(definition)
        self.tokenizer.no_truncation()  # A saved tokenizer may cut or pad, which would lose text without a word.
        self.tokenizer.no_padding()
        self.start, self.end = self._added_around()
        self.tokenizer.post_processor = None  # It would also leave spaces out of the offsets.
        self.goes_by_words = _keeps_words_apart(json.loads(definition))
        self._known: dict[str, bytes] = {}
        self._known_bytes = 0

    def _added_around(self) -> tuple[list[int], list[int]]:
        if not self.tokenizer.num_special_tokens_to_add(False):
            return [], []
        sample = self.tokenizer.encode([self.tokenizer.id_to_token(0) or "a", "a"], is_pretokenized=True)
        own = [place for place, sequence in enumerate(sample.sequence_ids) if sequence is not None]
        return sample.ids[: own[0]], sample.ids[own[-1] + 1 :]

    def _words(self, text: str) -> list[str]:
        return _WORD.findall(text) if self.goes_by_words else [text]

    def _ids_of(self, words: Iterable[str], encoded: dict[str, Any]) -> dict[str, bytes]:
        """A table with the ids of at least these words, of which some are `encoded` already."""
        if self._known_bytes > _REMEMBERED_BYTES:
            self._known, self._known_bytes = {}, 0  # Another thread may still be using the old table.
        known = self._known if self.goes_by_words else {}
        new = list(set(words).difference(known).difference(encoded))
        encoded = encoded | dict(zip(new, self.tokenizer.encode_batch_fast(new, add_special_tokens=False), strict=True))
        known.update({word: array("i", each.ids).tobytes() for word, each in encoded.items()})
        self._known_bytes += _BYTES_PER_ENTRY * len(encoded) + _BYTES_PER_CHARACTER * sum(map(len, encoded))
        return known

    def encode(self, texts: Sequence[str]) -> list[bytes]:
        words = list(map(self._words, texts))
        ids_of = self._ids_of(chain.from_iterable(words), {}).__getitem__
        return [b"".join(map(ids_of, own)) for own in words]

    def encode_spans(
        self, texts: Sequence[str], spans: Sequence[Sequence[tuple[int, int]]]
    ) -> list[tuple[bytes, list[tuple[int, int]]]]:
        """Each text's ids, and for each of its spans of characters, the span of the tokens that overlap it."""
        words = list(map(self._words, texts))
        ends = [_words_at_ends(own, own_spans) for own, own_spans in zip(words, spans, strict=True)]
        divided = list({own[word] for own, places in zip(words, ends, strict=True) for word, _ in places})
        encoded = dict(zip(divided, self.tokenizer.encode_batch(divided, add_special_tokens=False), strict=True))
        offsets = {word: each.offsets for word, each in encoded.items()}
        ids_of = self._ids_of(chain.from_iterable(words), encoded).__getitem__
        results = []
        for own, places in zip(words, ends, strict=True):
            ids, edges = list(map(ids_of, own)), []
            tokens_before = counted = 0
            for number, (word, character) in enumerate(places):
                tokens_before += sum(map(len, ids[counted:word])) // ID_BYTES
                counted = word
                if number % 2 == 0:  # the first token that ends after the span's first character begins
                    within = bisect_right(offsets[own[word]], character, key=lambda token: token[1])
                else:  # the first that starts after its last character
                    within = bisect_left(offsets[own[word]], character + 1, key=lambda token: token[0])
                edges.append(tokens_before + within)
            results.append((b"".join(ids), list(zip(edges[::2], edges[1::2], strict=True))))
        return results


def _words_at_ends(words: list[str], spans: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """For the first and the last character of each span, its word's number and its place in that word."""
    starts = list(accumulate(map(len, words), initial=0))
    characters = [character for start, stop in spans for character in (start, stop - 1)]
    numbers = [bisect_right(starts, character) - 1 for character in characters]
    return [(number, character - starts[number]) for number, character in zip(numbers, characters, strict=True)]


@lru_cache(maxsize=1)
def encoder_of(definition: str) -> Encoder:
    """Each process keeps one, and with it the words that it has seen."""
    return Encoder(definition)
