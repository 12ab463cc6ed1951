"""From rows to records: typing, renaming, tokenising and splitting."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from .._building.job import Task
from .._building.sink import Sink
from .._building.splitting import Splitter
from .._columns.column import Block, Column, UnfitValueError
from .._columns.examples import column_of, conform
from .._columns.foreign import from_arrow
from .._errors import DamageError, Error, one_of
from .._records.opening import TRUNCATED
from .._records.storage import File
from .._records.stream import Chunk, read_chunks
from .._records.verifying import losses_in
from .._schema import Feature, Schema
from .._sources.arrays import Arrays
from .._sources.dataset import Dataset
from .rows import Piece, Reading, Rows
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
            return sink.add_block(self.splitter.names[0], renamed)
        whole = Arrays.of(renamed)
        for name in self.splitter.names:
            sink.add_block(name, whole._block(np.flatnonzero(splits == name)))
        return None

    def _texts(self, block: Block) -> list[str]:
        texts = [name for name, column in block.items() if (column.feature.dtype, column.feature.shape) == ("str", ())]
        for name in self.tokenized:
            one_of("column of text", name, texts)
        if not self.tokenized and len(texts) != 1 and not (texts and texts == self.reading.columns):
            raise Error(
                f"Say which columns to tokenise with --tokenize. Those of text are: {', '.join(texts) or 'none'}."
            )
        return self.tokenized or texts


@dataclass(frozen=True)
class ConvertPiece(Task):
    """Its report lists the rows that it skipped."""

    recipe: Recipe
    piece: Piece

    def run(self, sink: Sink) -> list[str]:
        skipped: list[str] = []
        for rows in self.piece.read():
            block = self._block(rows)
            skipped += (f"{rows.path}: {rows.unit} {number:,}: {cause}." for number, cause in sorted(rows.bad))
            if skipped and self.recipe.max_errors is None:
                raise Error(f"{skipped[0]} --on-error skip passes over bad rows.")
            if rows.numbers and block:
                sink.describe = lambda *_, rows=rows: f"{rows.path}: a {rows.unit} from {rows.numbers[0]:,} on"
                self.recipe.write(block, sink)
        return skipped

    def _block(self, rows: Rows) -> Block:
        """Move the rows that do not fit to `rows.bad`, one by one, until all fit or there are too many."""
        while rows.numbers and len(rows.bad) <= (self.recipe.max_errors or 0):
            block = {}
            for name, cells in rows.columns.items():
                try:
                    block[name] = _column(cells, self.recipe.reading.types.get(name))
                except UnfitValueError as error:
                    rows.bad.append((rows.numbers.pop(error.position), f"column {name!r}: {error.cause}"))
                    rows.columns = {n: _without(each, error.position) for n, each in rows.columns.items()}
                    break
            else:
                return block
        return {}


def _without(cells: Any, position: int) -> Any:
    return (
        cells[:position] + cells[position + 1 :]
        if isinstance(cells, list)
        else cells.filter(np.arange(len(cells)) != position)
    )


def _column(cells: Any, dtype: str | None) -> Column:
    """A missing value is NaN among floats. Anywhere else a record has no way to say so, and the row is bad."""
    is_list = isinstance(cells, list)
    gaps = [i for i, cell in enumerate(cells) if cell is None] if is_list else np.flatnonzero(cells.is_null()).tolist()
    floats = float in map(type, cells) if is_list else str(cells.type) in ("halffloat", "float", "double")
    if gaps and not (dtype.startswith("float") if dtype else floats):
        raise UnfitValueError(gaps[0], "the value is missing; only a column whose --type is a float can hold that")
    if not is_list:
        column = from_arrow(cells).column()
    else:
        wanted = (str,) if dtype in ("str", "bytes") else (int, float, bool) if dtype else ()
        for i, cell in enumerate(cells):
            if wanted and type(cell) not in (*wanted, list, type(None)):
                raise UnfitValueError(i, f"{cell!r:.60} is not of type {dtype}")
            if type(cell) is str and not cell.isascii() and cell.encode(errors="ignore").decode() != cell:
                raise UnfitValueError(i, "the text has half of a surrogate pair")
        column = column_of([np.nan if cell is None else cell for cell in cells] if gaps else cells)
    if dtype == "bytes" and column.feature.dtype == "str":
        encoded = np.array([text.encode() for text in column.values.flat], object).reshape(column.values.shape)
        return Column(replace(column.feature, dtype=dtype), encoded, column.offsets)
    return conform(column, Feature(dtype, column.feature.shape)) if dtype else column


@dataclass(frozen=True)
class ConvertExamples(Task):
    recipe: Recipe
    dataset: Dataset
    start: int
    stop: int

    def run(self, sink: Sink) -> list[str]:
        for examples in self.dataset._spans(self.start, self.stop):
            self.recipe.write(self.dataset._block(examples), sink)
        return []


@dataclass(frozen=True)
class CopyRecords(Task):
    """Records of any kind, byte for byte. `expected` is how many the file's manifest promises."""

    file: File
    output: str
    schema: Schema | None
    expected: int
    salvage: bool

    def run(self, sink: Sink) -> list[str]:
        losses = losses_in(self.file, self.expected)[1] if self.salvage else []
        damaged, count, size = np.array([loss.byte for loss in losses], np.int64), 0, 0
        for chunk in read_chunks(self.file, [] if self.salvage else None):
            left_out = np.flatnonzero(np.isin(chunk.offsets[:-1] + chunk.byte, damaged)).tolist()
            for before, stop in pairwise([-1, *left_out, len(chunk.crcs)]):
                part = Chunk(chunk.data, chunk.offsets[before + 1 : stop + 1], chunk.crcs[before + 1 : stop])
                sink.add_chunk(self.output, part, self.schema)
            count, size = count + len(chunk.crcs), chunk.byte + int(chunk.offsets[-1])
        if count < self.expected and not self.salvage:
            raise DamageError(self.file.path, count, size, TRUNCATED.format(self.expected))
        return [loss.describe(self.file.path) for loss in losses]
