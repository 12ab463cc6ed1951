"""Text columns to token ids."""

from __future__ import annotations

import hashlib
import os
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np

from .._columns.column import Column, Target, offsets_of
from .._errors import Error, one_of, require
from .._schema import Feature
from .._vocabulary import EOS, RESERVED, RESERVED_NAMES


@lru_cache(maxsize=1)
def _loaded(definition: str) -> Any:
    tokenizer = require("tokenizers", "convert").Tokenizer.from_str(definition)
    tokenizer.no_truncation()  # A saved tokenizer may cut or pad, which would lose text without a word.
    tokenizer.no_padding()
    return tokenizer


@dataclass(frozen=True)
class Tokenizer:
    """A Hugging Face tokenizer as JSON or, with no `definition`, `ByteEncoder`. `end` is added to each text."""

    name: str
    definition: str | None
    end: int | None

    @staticmethod
    def named(name: str, end: str | None) -> Tokenizer:
        if name == "bytes":
            one_of("token to append", end, [None, RESERVED_NAMES[EOS]])
            return Tokenizer(name, None, None if end is None else EOS)
        library = require("tokenizers", "convert").Tokenizer
        path = os.path.join(name, "tokenizer.json") if os.path.isdir(name) else name
        try:
            tokenizer = library.from_file(path) if path.endswith(".json") else library.from_pretrained(name)
        except Exception as error:
            raise Error(f"The tokenizer {name!r} cannot be loaded: {str(error).strip().splitlines()[0]}") from error
        if end is not None and tokenizer.token_to_id(end) is None:
            one_of("token to append", end, [token.content for token in tokenizer.get_added_tokens_decoder().values()])
        return Tokenizer(name, tokenizer.to_str(), None if end is None else tokenizer.token_to_id(end))

    def identity(self) -> dict[str, Any]:
        if self.definition is None:
            return {"name": self.name, "vocab_size": RESERVED + 256, "end_id": self.end}
        digest, size = hashlib.sha256(self.definition.encode()).hexdigest(), _loaded(self.definition).get_vocab_size()
        return {"name": self.name, "vocab_size": size, "end_id": self.end, "sha256": digest}

    def encode(self, texts: list[str]) -> Column:
        if self.definition is None:
            encoded: list[Any] = [text.encode() for text in texts]
            ids = np.frombuffer(b"".join(encoded), np.uint8).astype(np.int32) + RESERVED
        else:
            encoded = [each.ids for each in _loaded(self.definition).encode_batch_fast(texts)]
            ids = np.fromiter(chain.from_iterable(encoded), np.int32, sum(map(len, encoded)))
        lengths = np.array(list(map(len, encoded)), np.int64)
        if self.end is None:
            return Column(Feature("int32"), ids, offsets_of(lengths))
        offsets = offsets_of(lengths + 1)
        ended = Target(np.full(offsets[-1], self.end, np.int32), offsets[:-1], lengths)
        ended.copy_from(ids, offsets_of(lengths)[:-1])
        return Column(Feature("int32"), ended.out, offsets)
