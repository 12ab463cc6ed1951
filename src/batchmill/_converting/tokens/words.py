"""Looking words up in a table, for tokenizers that gigatoken refuses.

Most language models' tokenizers never join a word to the space after it. Their ids for "to be or not to be" are
those of "to", " be", " or", " not", " to" and " be", end to end. So each distinct word is tokenised once, and looked
up after that. That is over twice as fast as the reference.
"""

from __future__ import annotations

import re
from array import array
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, chain, filterfalse
from typing import Any

import numpy as np

from ..._columns.column import Array, Column
from .reference import Span, column_of_ids, first_token_after, first_token_at

_ID_BYTES = 4  # Ids are kept as the bytes of int32 values, which are quick to join.
_REMEMBERED_BYTES = 48 << 20
_REMEMBERED_OFFSETS = 1024  # Answers start and end with few distinct words, such as the end token.
_BYTES_PER_ENTRY = 160  # a dict's slot, a str and a bytes object
_BYTES_PER_CHARACTER = 4

# Any text may be a word, as long as the tokenizer is sure to cut where it ends. Short ones repeat most. Only ASCII is
# looked into, since Python and the tokenizer may disagree on what else is a letter.
_MARK, _NO_UNICODE = r"[!-/:-@\[-`{-~]", r"(?![^\x00-\x7f])"
_WORD = re.compile(
    "|".join(
        [
            rf" ?{_MARK}*+[A-Za-z]++{_NO_UNICODE}",  # to the end of the letters
            rf" ?[0-9]++{_NO_UNICODE}",  # to the end of the digits
            rf" ?{_MARK}++(?![^ 0-9])",  # punctuation, before a space or a digit
            rf" ?{_MARK}*+[ \t\r\n]+(?= (?:[A-Za-z]|{_MARK}))",  # white space, but its last goes with what follows
            rf" ?{_MARK}*+[ \t\r\n]++{_MARK}*+[A-Za-z]++{_NO_UNICODE}",  # the first letters of a line
            r".[^ ]*+(?:(?<=[\s\u180e]) [^ ]*+)*+",  # anything, to the next space that follows something else
        ]
    ),
    re.DOTALL,
)
# How Llama 3 and Qwen cut text. Like GPT-2's pattern, these cut at the end of every `_WORD`.
_KNOWN_PATTERNS = [
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
    + digits
    + r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    for digits in (r"\p{N}{1,3}", r"\p{N}")
]


def keeps_words_apart(definition: dict[str, Any]) -> bool:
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
    added = definition["added_tokens"]
    normalizer = definition["normalizer"]
    reaches_over = any(token["lstrip"] or token["rstrip"] or token["single_word"] for token in added)
    are_found_at_once = {token["normalized"] for token in added} in (set(), {False}, {normalizer is None})
    is_plain = normalizer in (None, {"type": "NFC"}) and not definition["model"].get("dropout")
    return cuts and is_plain and are_found_at_once and not reaches_over


def _as_bytes(ids: list[int]) -> bytes:
    return array("i", ids).tobytes()


class WordTable:
    """An `Engine` for a tokenizer that `keeps_words_apart`."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        added = sorted((token.content for token in tokenizer.get_added_tokens_decoder().values()), key=len)
        self._added = re.compile(f"({'|'.join(map(re.escape, reversed(added))) or '(?!)'})")
        self._known: dict[str, bytes] = {}
        self._known_bytes = 0
        self._offsets = lru_cache(_REMEMBERED_OFFSETS)(self._offsets_of)

    def _table_with(self, words: Iterable[str]) -> dict[str, bytes]:
        """The ids of at least those words. A full table is replaced, not cleared, as a thread may still use it."""
        if self._known_bytes > _REMEMBERED_BYTES:
            self._known = {}
            self._known_bytes = 0
        known = self._known
        new = list(set(filterfalse(known.__contains__, words)))
        if new:
            encodings = self._tokenizer.encode_batch_fast(new, add_special_tokens=False)
            known.update(zip(new, [_as_bytes(each.ids) for each in encodings], strict=True))
            self._known_bytes += _BYTES_PER_ENTRY * len(new) + _BYTES_PER_CHARACTER * sum(map(len, new))
        return known

    def _offsets_of(self, word: str) -> list[Span]:
        return list(self._tokenizer.encode(word, add_special_tokens=False).offsets)

    def _parts(self, text: str) -> Iterator[tuple[int, list[str]]]:
        """The text in parts, each as its length and its words. An added token, such as <|im_end|>, is a part."""
        for number, part in enumerate(self._added.split(text)):
            yield len(part), [part] if number % 2 else _WORD.findall(part)

    def encode(self, texts: Sequence[str]) -> Column:
        return column_of_ids([self.encode_with_spans(text, [])[0] for text in texts])

    def encode_with_spans(self, text: str, spans: Sequence[Span]) -> tuple[Array, list[Span]]:
        characters = deque(character for start, stop in spans for character in (start, stop - 1))
        ids = bytearray()
        edges: list[int] = []
        part_start = 0
        parts = list(self._parts(text))
        known = self._table_with(chain.from_iterable(words for _, words in parts))
        for length, words in parts:
            word_ids = list(map(known.__getitem__, words))
            part_end = part_start + length
            if characters and characters[0] < part_end:
                word_starts = list(accumulate(map(len, words), initial=part_start))
                id_starts = list(accumulate(map(len, word_ids), initial=len(ids)))
            while characters and characters[0] < part_end:
                character = characters.popleft()
                number = bisect_right(word_starts, character) - 1
                before = id_starts[number] // _ID_BYTES
                find = first_token_after if len(edges) % 2 else first_token_at
                edges.append(before + find(self._offsets(words[number]), character - word_starts[number]))
            ids += b"".join(word_ids)
            part_start = part_end
        return np.frombuffer(ids, np.int32), list(zip(edges[::2], edges[1::2], strict=True))
