"""A Hugging Face tokenizer's ids, faster than it gives them.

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
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from ..._errors import require

Span = tuple[int, int]

ID_BYTES = 4  # Ids travel as the bytes of int32 values, which are quick to join.
_REMEMBERED_BYTES = 48 << 20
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
    added, normalizer = definition["added_tokens"], definition["normalizer"]
    reaches_over = any(token["lstrip"] or token["rstrip"] or token["single_word"] for token in added)
    are_found_at_once = {token["normalized"] for token in added} in (set(), {False}, {normalizer is None})
    is_plain = normalizer in (None, {"type": "NFC"}) and not definition["model"].get("dropout")
    return cuts and is_plain and are_found_at_once and not reaches_over


def as_bytes(ids: list[int]) -> bytes:
    return array("i", ids).tobytes()


def added_around(tokenizer: Any) -> tuple[list[int], list[int]]:
    """The ids that the tokenizer puts before and after a text."""
    if not tokenizer.num_special_tokens_to_add(False):
        return [], []
    sample = tokenizer.encode([tokenizer.id_to_token(0) or "a", "a"], is_pretokenized=True)
    own = [place for place, sequence in enumerate(sample.sequence_ids) if sequence is not None]
    return sample.ids[: own[0]], sample.ids[own[-1] + 1 :]


class _KnownWords(dict[str, bytes]):
    """The ids of each word that was asked for. It forgets them all when it has grown too large."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer, self._bytes = tokenizer, 0

    def __missing__(self, word: str) -> bytes:
        if self._bytes > _REMEMBERED_BYTES:
            self.clear()
            self._bytes = 0
        self._bytes += _BYTES_PER_ENTRY + _BYTES_PER_CHARACTER * len(word)
        ids = self[word] = as_bytes(self._tokenizer.encode(word, add_special_tokens=False).ids)
        return ids


class Encoder:
    """`start` and `end` are the ids that the tokenizer would put around a text. The methods here add neither."""

    def __init__(self, definition: str) -> None:
        if multiprocessing.parent_process():  # There is a worker for each core already.
            os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
        self.tokenizer = require("tokenizers", "convert").Tokenizer.from_str(definition)
        self.tokenizer.no_truncation()  # A saved tokenizer may cut or pad, which would lose text without a word.
        self.tokenizer.no_padding()
        self.start, self.end = added_around(self.tokenizer)
        self.tokenizer.post_processor = None  # It would also leave spaces out of the offsets.
        self.goes_by_words = _keeps_words_apart(json.loads(definition))
        added = sorted((token.content for token in self.tokenizer.get_added_tokens_decoder().values()), key=len)
        self._added = re.compile(f"({'|'.join(map(re.escape, reversed(added))) or '(?!)'})")
        self._known = _KnownWords(self.tokenizer)

    def _parts(self, text: str) -> Iterator[tuple[int, list[str]]]:
        """The text in parts, each as its length and its words. An added token, such as <|im_end|>, is a part."""
        for number, part in enumerate(self._added.split(text) if self.goes_by_words else ["", text]):
            yield len(part), [part] if number % 2 else _WORD.findall(part)

    def encode(self, texts: Sequence[str]) -> list[bytes]:
        if self.goes_by_words:
            return [self.encode_with_spans(text, [])[0] for text in texts]
        return [as_bytes(each.ids) for each in self.tokenizer.encode_batch_fast(texts, add_special_tokens=False)]

    def encode_with_spans(self, text: str, spans: Sequence[Span]) -> tuple[bytes, list[Span]]:
        """The ids, and for each of the ascending spans of characters, the span of the tokens that overlap it."""
        ends = deque(character for start, stop in spans for character in (start, stop - 1))
        ids, edges, part_end = bytearray(), list[int](), 0
        for length, words in self._parts(text):
            rest, at, part_end = iter(words), part_end, part_end + length
            while ends and ends[0] < part_end:  # Go word by word while a span starts or stops in this part.
                word = next(rest)
                if ends[0] < at + len(word):
                    own, offsets = self._with_offsets(word)
                    while ends and ends[0] < at + len(word):
                        edges.append(len(ids) // ID_BYTES + _edge(offsets, ends.popleft() - at, len(edges) % 2 == 0))
                else:
                    own = self._known[word]
                ids += own
                at += len(word)
            ids += b"".join(map(self._known.__getitem__, rest))
        return bytes(ids), list(zip(edges[::2], edges[1::2], strict=True))

    def _with_offsets(self, word: str) -> tuple[bytes, list[Span]]:
        encoded = self.tokenizer.encode(word, add_special_tokens=False)
        return as_bytes(encoded.ids), encoded.offsets


def _edge(offsets: list[Span], character: int, is_first: bool) -> int:
    """The number of the first token that reaches a span's first character, or that lies after its last."""
    if is_first:
        return bisect_right(offsets, character, key=lambda token: token[1])
    return bisect_right(offsets, character, key=lambda token: token[0])


@lru_cache(maxsize=1)
def encoder_of(definition: str) -> Encoder:
    """Each process keeps one, and with it the words that it has seen."""
    return Encoder(definition)
