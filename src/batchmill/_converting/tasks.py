"""The task that converts a piece of text or of a table: it types the columns and sets bad rows aside."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._building.job import Task
from .._building.sink import Sink
from .._columns.column import Block, Column, UnfitValueError
from .._columns.conforming import conform
from .._columns.foreign import from_arrow
from .._columns.inferring import column_of
from .._errors import Error
from .._schema import Feature
from .recipe import Recipe
from .rows import Piece, Rows

_ARROW_FLOATS = ("halffloat", "float", "double")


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
    if isinstance(cells, list):
        return cells[:position] + cells[position + 1 :]
    return cells.filter(np.arange(len(cells)) != position)


def _column(cells: Any, dtype: str | None) -> Column:
    """`cells` are a list or an Arrow array."""
    if isinstance(cells, list):
        _check_gaps([i for i, cell in enumerate(cells) if cell is None], float in map(type, cells), dtype)
        _check_types(cells, dtype)
        column = column_of([np.nan if cell is None else cell for cell in cells])
    else:
        _check_gaps(np.flatnonzero(cells.is_null()).tolist(), str(cells.type) in _ARROW_FLOATS, dtype)
        column = from_arrow(cells).column()
    if dtype == "bytes" and column.feature.dtype == "str":
        encoded = np.array([text.encode() for text in column.values.flat], object).reshape(column.values.shape)
        return Column(replace(column.feature, dtype=dtype), encoded, column.offsets)
    return conform(column, Feature(dtype, column.feature.shape)) if dtype else column


def _check_gaps(gaps: list[int], has_floats: bool, dtype: str | None) -> None:
    """A missing value is NaN among floats. Anywhere else a record has no way to say so, and the row is bad."""
    if gaps and not (dtype.startswith("float") if dtype else has_floats):
        raise UnfitValueError(gaps[0], "the value is missing; only a column whose --type is a float can hold that")


def _check_types(cells: list[Any], dtype: str | None) -> None:
    wanted = (str,) if dtype in ("str", "bytes") else (int, float, bool)
    for i, cell in enumerate(cells):
        if dtype and type(cell) not in (*wanted, list, type(None)):
            raise UnfitValueError(i, f"{cell!r:.60} is not of type {dtype}")
        if type(cell) is list and cell and type(cell[0]) is dict:
            raise UnfitValueError(i, "a feature cannot hold a list of objects. Leave it out, or write a pipeline")
        if type(cell) is str and not cell.isascii() and cell.encode(errors="ignore").decode() != cell:
            raise UnfitValueError(i, "the text has half of a surrogate pair")
