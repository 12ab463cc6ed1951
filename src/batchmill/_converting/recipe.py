"""What becomes of a block of rows: tokenising, renaming and splitting."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from .._building.sink import Sink
from .._building.splitting import SplitChooser
from .._columns.column import Block
from .._errors import Error, one_of
from .._schema import is_text
from .._sources.arrays import Arrays
from .._sources.blocks import read_block
from .rows import Reading
from .tokens.account import NOTE
from .tokens.chats import Chats
from .tokens.tokenizing import Tokenizer


@dataclass(frozen=True)
class Recipe:
    """Columns go by their names in the input throughout."""

    reading: Reading
    renames: dict[str, str]
    tokenizer: Tokenizer | None
    tokenized: list[str]
    chats: Chats | None
    splitter: SplitChooser
    split_by: list[str]

    @property
    def changes_examples(self) -> bool:
        chooses = self.reading.columns or self.reading.types or self.renames
        return bool(chooses or self.tokenizer) or len(self.splitter.names) > 1

    def write(
        self, block: Block, sink: Sink, chats: Block | None = None, repeats: list[int] | None = None
    ) -> Counter[str]:
        """Return what the tokenizer counted.

        `chats` are the features that the rows' chats gave. With `repeats`, row i gave `repeats[i]` examples.
        """
        if repeats and block:
            block = read_block(Arrays.of(block), np.repeat(np.arange(len(repeats)), repeats))
        if clashes := block.keys() & (chats or {}).keys():
            raise Error(f"--chat writes the feature {min(clashes)!r}, so leave that --column out.")
        block = (chats or {}) | block
        counts: Counter[str] = Counter()
        for name in (*self.renames, *self.tokenized, *self.split_by):
            if self.chats and name not in block:
                raise Error(f"Beside --chat, the column {name!r} is read only if --column names it.")
            one_of("column", name, block)
        splits = None
        if len(self.splitter.names) > 1:
            keys = zip(*(block[name].examples() for name in self.split_by or sorted(block)), strict=True)
            splits = np.array([self.splitter.choose(key) for key in keys])
            if repeats:  # The turns of one chat share their start, so all go where the last goes.
                splits = np.repeat(splits[np.cumsum(repeats) - 1], repeats)
        if self.tokenizer:
            block = block | {name: self.tokenizer.encode(block[name].examples(), counts) for name in self._texts(block)}
        renamed = {self.renames.get(name, name): column for name, column in block.items()}
        if len(renamed) != len(block):
            raise Error("After renaming, two columns have the same name.")
        if splits is None:
            sink.add_block(self.splitter.names[0], renamed)
            return counts
        whole = Arrays.of(renamed)
        for name in self.splitter.names:
            sink.add_block(name, read_block(whole, np.flatnonzero(splits == name)))
        return counts

    def write_with_gaps(self, block: Block, sink: Sink) -> Counter[str]:
        """Shards cannot hold a missing text, so it is left empty, as it is from Parquet and JSON."""
        counts: Counter[str] = Counter()
        filled = dict(block)
        for name, column in block.items():
            if not is_text(column.feature):
                continue
            is_missing = np.array([text is None for text in column.values.flat], bool).reshape(column.values.shape)
            values = column.values.copy()
            values[is_missing] = "" if column.feature.dtype == "str" else b""
            filled[name] = replace(column, values=values)
            if is_missing.any() and not column.feature.shape:
                counts[f"{NOTE}row|column {name!r} has no value, so it is left empty."] += int(is_missing.sum())
        return counts + self.write(filled, sink)

    def _texts(self, block: Block) -> list[str]:
        texts = [name for name, column in block.items() if (column.feature.dtype, column.feature.shape) == ("str", ())]
        for name in self.tokenized:
            one_of("column of text", name, texts)
        if self.tokenized or self.chats:
            return self.tokenized
        if len(texts) != 1 and not (texts and texts == self.reading.columns):
            raise Error(
                f"Say which columns to tokenise with --tokenize. Those of text are: {', '.join(texts) or 'none'}."
            )
        return texts
