"""Text columns to token ids."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._columns.column import Column, offsets_of
from ..._errors import one_of
from ..._schema import Feature
from ..._vocabulary import EOS, RESERVED, RESERVED_NAMES
from .encoder import ID_BYTES, Encoder, as_bytes, encoder_of
from .files import digest_of, load_for_encoding
from .locating import TokenizerFiles

DOUBLED = "doubled "  # The counts with this prefix are of examples that have the named token twice in a row.


def column_of_ids(examples: list[bytes]) -> Column:
    lengths = np.fromiter(map(len, examples), np.int64, len(examples)) // ID_BYTES
    return Column(Feature("int32"), np.frombuffer(b"".join(examples), np.int32), offsets_of(lengths))


@dataclass(frozen=True)
class Tokenizer:
    """A Hugging Face tokenizer as JSON or, with no `definition`, `ByteEncoder`.

    Each text gets the tokenizer's own start and end tokens if `adds_own`, and then `end`. A token that a text has
    in that place already is not added again.

    For a model on the Hub, `name` ends in `@` and the `commit`, so that whatever else is loaded by that name comes
    from the same commit. `given_name` is the user's.
    """

    name: str
    definition: str | None
    end: int | None
    adds_own: bool
    given_name: str
    commit: str | None = None

    @staticmethod
    def named(name: str, end: str | None, adds_own: bool) -> Tokenizer:
        if name == "bytes":
            one_of("token to append", end, [None, RESERVED_NAMES[EOS]])
            return Tokenizer(name, None, None if end is None else EOS, False, name)
        files = TokenizerFiles(name)
        tokenizer = load_for_encoding(files)
        if end is not None and tokenizer.token_to_id(end) is None:
            one_of("token to append", end, [token.content for token in tokenizer.get_added_tokens_decoder().values()])
        end_id = None if end is None else tokenizer.token_to_id(end)
        return Tokenizer(files.pinned_name, tokenizer.to_str(), end_id, adds_own, name, files.commit)

    @property
    def encoder(self) -> Encoder:
        assert self.definition is not None
        return encoder_of(self.definition)

    def identity(self) -> dict[str, Any]:
        if self.definition is None:
            return {"name": self.name, "vocab_size": RESERVED + 256, "end_id": self.end}
        identity = {
            "name": self.given_name,
            "vocab_size": self.encoder.tokenizer.get_vocab_size(),
            "end_id": self.end,
            "sha256": digest_of(self.definition),
        }
        if self.commit is not None:
            identity["revision"] = self.commit
        return identity

    def encode(self, texts: list[str], counts: Counter[str]) -> Column:
        appended = as_bytes([] if self.end is None else [self.end])
        if self.definition is None:
            encoded = [text.encode() for text in texts]
            ids = np.frombuffer(b"".join(encoded), np.uint8).astype(np.int32) + RESERVED
            offsets = offsets_of(list(map(len, encoded)))
            if self.end is not None:
                ids, offsets = np.insert(ids, offsets[1:], self.end), offsets + np.arange(len(offsets))
            return Column(Feature("int32"), ids, offsets)
        encoder, examples = self.encoder, []
        start, end = (as_bytes(encoder.start), as_bytes(encoder.end)) if self.adds_own else (b"", b"")
        is_special = self.end in self._special_ids()  # An ordinary token, such as a full stop, may well come twice.
        for own in encoder.encode(texts):
            own = own if own.endswith(end) else own + end
            own = own if is_special and own.endswith(appended) else own + appended
            examples.append(own if own.startswith(start) else start + own)
        column = column_of_ids(examples)
        held = np.diff(column.offsets) > 0
        edges = np.append(column.values[column.offsets[:-1][held]], column.values[column.offsets[1:][held] - 1])
        self.count_doubled(column, edges.tolist(), counts)
        return column

    def _special_ids(self) -> set[int]:
        encoder = self.encoder
        return {*encoder.tokenizer.get_added_tokens_decoder(), *encoder.start, *encoder.end}

    def count_doubled(self, column: Column, edges: Iterable[int], counts: Counter[str]) -> None:
        """Count the examples in which one of `edges`, the tokens that start or end something, comes twice in a row."""
        ids = column.values
        seconds = np.flatnonzero(ids[1:] == ids[:-1]) + 1
        seconds = seconds[~np.isin(seconds, column.offsets)]
        for token in self._special_ids().intersection(edges):
            examples = np.unique(column.offsets.searchsorted(seconds[ids[seconds] == token], "right"))
            if len(examples) and (name := self.encoder.tokenizer.id_to_token(token)).strip():
                counts[DOUBLED + name] += len(examples)
