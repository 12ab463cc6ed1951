"""What becomes of a block of rows: tokenising, renaming and splitting."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._building.sink import Sink
from .._building.splitting import Splitter
from .._columns.column import Block
from .._errors import Error, one_of
from .._sources.arrays import Arrays
from .._sources.blocks import read_block
from .rows import Reading
from .tokenizing import Tokenizer


@dataclass(frozen=True)
class Recipe:
    """Columns go by their names in the input throughout. With `max_errors`, that many bad rows may be skipped."""

    reading: Reading
    renames: dict[str, str]
    tokenizer: Tokenizer | None
    tokenized: list[str]
    splitter: Splitter
    split_by: list[str]
    max_errors: int | None

    @property
    def changes_examples(self) -> bool:
        chooses = self.reading.columns or self.reading.types or self.renames
        return bool(chooses or self.tokenizer) or len(self.splitter.names) > 1

    def write(self, block: Block, sink: Sink) -> None:
        for name in (*self.renames, *self.tokenized, *self.split_by):
            one_of("column", name, block)
        splits = None
        if len(self.splitter.names) > 1:
            keys = zip(*(block[name].examples() for name in self.split_by or sorted(block)), strict=True)
            splits = np.array([self.splitter.choose(key) for key in keys])
        if self.tokenizer:
            block = block | {name: self.tokenizer.encode(block[name].examples()) for name in self._texts(block)}
        renamed = {self.renames.get(name, name): column for name, column in block.items()}
        if len(renamed) != len(block):
            raise Error("After renaming, two columns have the same name.")
        if splits is None:
            sink.add_block(self.splitter.names[0], renamed)
            return
        whole = Arrays.of(renamed)
        for name in self.splitter.names:
            sink.add_block(name, read_block(whole, np.flatnonzero(splits == name)))

    def _texts(self, block: Block) -> list[str]:
        texts = [name for name, column in block.items() if (column.feature.dtype, column.feature.shape) == ("str", ())]
        for name in self.tokenized:
            one_of("column of text", name, texts)
        if not self.tokenized and len(texts) != 1 and not (texts and texts == self.reading.columns):
            raise Error(
                f"Say which columns to tokenise with --tokenize. Those of text are: {', '.join(texts) or 'none'}."
            )
        return self.tokenized or texts
