"""Text columns to token ids."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._columns.column import Array, Column, Target, offsets_of
from ..._errors import one_of
from ..._vocabulary import EOS, RESERVED, RESERVED_NAMES
from .account import NOTE
from .encoder import Encoder, encoder_of
from .files import digest_of, load_for_encoding
from .locating import TokenizerFiles
from .reference import IDS

DOUBLED = "doubled "  # The counts with this prefix are of examples that have the named token twice in a row.


def _is_at_edge(column: Column, ids: list[int], at_end: bool) -> Array:
    """Whether each example starts, or ends, with those ids."""
    found = np.diff(column.offsets) >= len(ids)
    firsts = column.offsets[1:] - len(ids) if at_end else column.offsets[:-1]
    for number, token in enumerate(ids):
        found[found] = column.values[firsts[found] + number] == token
    return found


def _extended(column: Column, ids: list[int], at_end: bool, once: bool = True) -> Column:
    """With the ids before or after each example, except, if `once`, those that have them there."""
    if not ids:
        return column
    lacks = ~_is_at_edge(column, ids, at_end) if once else np.ones(len(column), np.bool_)
    lengths = np.diff(column.offsets)
    added = lacks * len(ids)
    offsets = offsets_of(lengths + added)
    own_starts = offsets[:-1] if at_end else offsets[:-1] + added
    added_starts = offsets[:-1] + lengths if at_end else offsets[:-1]
    values = np.empty(offsets[-1], np.int32)
    Target(values, own_starts, lengths).copy_from(column.values, column.offsets[:-1])
    values[added_starts[lacks, None] + np.arange(len(ids))] = ids
    return Column(IDS, values, offsets)


@dataclass(frozen=True)
class Tokenizer:
    """A Hugging Face tokenizer as JSON or, with no `definition`, `ByteEncoder`.

    Each text gets the tokenizer's own start and end tokens if `adds_own`, and then `end`. A token that a text has
    in that place already is not added again.

    For a model on the Hub, `name` ends in `@` and the `commit`, so that whatever else is loaded by that name comes
    from the same commit. `given_name` is the user's. `by_reference` rules out the fast engines. If it `counts_unknown`,
    texts with the token for what is not in the vocabulary get a warning.
    """

    name: str
    definition: str | None
    end: int | None
    adds_own: bool
    given_name: str
    commit: str | None = None
    by_reference: bool = False
    counts_unknown: bool = False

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
        definition = tokenizer.to_str()
        encoder_of(definition, tokenizer)  # Loading it again would take as long as tokenising 20 MB.
        return Tokenizer(files.pinned_name, definition, end_id, adds_own, name, files.commit)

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
        appended = [] if self.end is None else [self.end]
        if self.definition is None:
            encoded = [text.encode() for text in texts]
            ids = np.frombuffer(b"".join(encoded), np.uint8).astype(np.int32) + RESERVED
            column = Column(IDS, ids, offsets_of(list(map(len, encoded))))
            return _extended(column, appended, at_end=True, once=False)
        encoder = self.encoder
        column = encoder.encode(texts, self.by_reference)
        if self.counts_unknown:
            self._count_unknown(column, counts)
        if self.adds_own:
            column = _extended(column, encoder.end, at_end=True)
        # An ordinary token, such as a full stop, may well come twice.
        column = _extended(column, appended, at_end=True, once=self.end in encoder.special_ids)
        if self.adds_own:
            column = _extended(column, encoder.start, at_end=False)
        held = np.diff(column.offsets) > 0
        edges = np.append(column.values[column.offsets[:-1][held]], column.values[column.offsets[1:][held] - 1])
        self.count_doubled(column, edges.tolist(), counts)
        return column

    def _count_unknown(self, column: Column, counts: Counter[str]) -> None:
        tokenizer = self.encoder.tokenizer
        token = getattr(tokenizer.model, "unk_token", None)
        if token is None:
            return
        places = np.flatnonzero(column.values == tokenizer.token_to_id(token))
        if examples := len(np.unique(column.offsets.searchsorted(places, "right"))):
            cause = f"the tokenizer gives {token} for some letters. Is it for this alphabet, and for this case?"
            counts[f"{NOTE}sequence|{cause}"] += examples

    def count_doubled(self, column: Column, edges: Iterable[int], counts: Counter[str]) -> None:
        """Count the examples in which one of `edges`, the tokens that start or end something, comes twice in a row."""
        for token in self.encoder.special_ids.intersection(edges):
            places = np.flatnonzero(column.values == token)
            owners = column.offsets.searchsorted(places, "right")
            is_second = (np.diff(places) == 1) & (np.diff(owners) == 0)
            examples = set(owners[1:][is_second].tolist())
            if examples and (name := self.encoder.tokenizer.id_to_token(token)).strip():
                counts[DOUBLED + name] += len(examples)
