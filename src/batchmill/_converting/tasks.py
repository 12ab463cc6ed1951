"""The task that converts a piece of text or of a table."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

from .._building.job import Task
from .._building.sink import Sink
from .._columns.column import Block
from .._errors import Error
from .fitting import fitted_block
from .recipe import Recipe
from .rows import ColumnType, Piece, Rows, each_of
from .tokens.chats import Chats

_RENDERED = "rendered"


@dataclass(frozen=True)
class ConvertPiece(Task):
    """Its report lists the rows that it skipped, and has the recipe's counts."""

    recipe: Recipe
    types: dict[str, ColumnType]
    piece: Piece

    def key(self) -> str:
        """What was written with types that were guessed is kept only if the guess was right."""
        return repr(self.types)

    def run(self, sink: Sink) -> dict[str, Any]:
        skipped: list[str] = []
        counts: Counter[str] = Counter()
        chats = self.recipe.chats
        max_errors = self.recipe.reading.max_errors
        for rows in self.piece.read():
            if chats:
                _render(rows, chats)
            block = fitted_block(rows, self.types, max_errors or 0)
            skipped += (f"{rows.place(number)}: {cause}." for number, cause in sorted(rows.bad))
            if skipped and max_errors is None:
                raise Error(f"{skipped[0]} --on-error skip passes over bad rows.")
            if len(skipped) > (max_errors or 0):
                break
            if rows.numbers and (block or chats):
                sink.describe = lambda *_, rows=rows: f"{rows.path}: a {rows.unit} from {rows.numbers[0]:,} on"
                if chats:
                    counts += self._write_chats(chats, rows, block, sink)
                else:
                    counts += self.recipe.write(block, sink)
        return {"skipped": skipped, "counts": counts}

    def _write_chats(self, chats: Chats, rows: Rows, block: Block, sink: Sink) -> Counter[str]:
        counts: Counter[str] = Counter()
        examples = []
        repeats = []
        for own, notes in rows.chats[_RENDERED]:
            examples += own
            repeats.append(len(own))
            if notes:
                counts.update(notes)
        encoded = chats.encode(examples, counts)
        return counts + self.recipe.write(block, sink, encoded, repeats if chats.options.splits_turns else None)


def _render(rows: Rows, chats: Chats) -> None:
    """Replace the cells that chats are made of by their texts."""
    cells = [dict(zip(rows.chats, row, strict=True)) for row in zip(*rows.chats.values(), strict=True)]
    rendered, causes = each_of(cells, chats.render)
    rows.chats = {_RENDERED: rendered}
    rows.set_aside(causes)
