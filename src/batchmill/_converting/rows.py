"""What readers hand to the conversion."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._errors import Error, one_of

PIECE_BYTES = 2 << 20

# Columns that go with a chat, where a table has them.
SYSTEM, TOOLS, HISTORY, DOCUMENTS, VARIABLES = "system", "tools", "history", "documents", "chat_template_kwargs"
# Columns that are plainly meant for the model too. They are read in order to warn if no chat has them.
MEDIA_COLUMNS = ("image", "images", "video", "videos", "audio", "audios")
TEXT_COLUMNS = (
    *("instruction", "input", "context", "prompt", "question", "system_prompt", "system_message", "functions"),
    *("reasoning", "reasoning_content", "thinking"),
)


class BadRowError(Exception):
    """A row cannot be used. The message is the cause; whoever knows the row's place reports it."""


def has_surrogates(text: str) -> bool:
    if text.isascii():
        return False
    try:
        text.encode()
    except UnicodeEncodeError:
        return True
    return False


def check_text(text: str) -> None:
    if has_surrogates(text):
        raise BadRowError("the text has half of a surrogate pair")


def check_distinct(names: list[str], path: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise Error(f"{path} has two columns named {name!r}. A CSV takes others from --names, with --skip-rows.")


@dataclass(frozen=True)
class Reading:
    """The options that say how files are read.

    `columns` are those wanted, `types` the dtypes asked for, and `names` replace a header. `chats` are the columns
    that chats are made of. With `max_errors`, that many bad rows may be skipped.
    """

    columns: list[str] = field(default_factory=list)
    types: dict[str, str] = field(default_factory=dict)
    names: list[str] = field(default_factory=list)
    chats: list[str] = field(default_factory=list)
    encoding: str = "utf-8"
    delimiter: str | None = None
    decimal: str | None = None
    skip_rows: int | None = None
    keeps_empty_rows: bool = False
    quotes_are_text: bool = False
    text_unit: str = "line"
    max_errors: int | None = None
    has_tokenizer: bool = False

    @property
    def takes_all(self) -> bool:
        return not (self.columns or self.chats)

    @property
    def untyped(self) -> list[str]:
        """The columns that are handed on as the file has them, in `Rows.chats`."""
        if not self.chats:
            return []
        return [*self.chats, SYSTEM, TOOLS, HISTORY, DOCUMENTS, VARIABLES, *self._watched]

    @property
    def _watched(self) -> list[str]:
        """The columns for the model of which no option names the whole or a field."""
        named = {name.partition(".")[0] for name in (*self.chats, *self.columns)}
        return [name for name in (*MEDIA_COLUMNS, *TEXT_COLUMNS) if name not in named]

    def chosen(self, present: list[str], path: str) -> list[str]:
        """The columns that become features."""
        check_distinct(present, path)
        for name in (*self.columns, *self.types, *self.chats):
            one_of(f"column of {path}:", name, present)
        return present if self.takes_all else self.columns


@dataclass(frozen=True)
class ColumnType:
    """What a column is in all the inputs. `shape` is () or starts with None.

    If it `is_uniform`, every cell has that form already. If it `takes_any_form`, numbers are read from text, and
    anything is written as text.
    """

    dtype: str
    shape: tuple[int | None, ...] = ()
    is_uniform: bool = False
    takes_any_form: bool = False


@dataclass
class Rows:
    """Columns of equal length, as lists or Arrow arrays. `numbers` are their lines or rows in `path`.

    `bad` has the number and the cause of each row that is not among them.
    """

    path: str
    unit: str
    numbers: list[int]
    columns: dict[str, Any]
    bad: list[tuple[int, str]] = field(default_factory=list)
    chats: dict[str, list[Any]] = field(default_factory=dict)

    def place(self, number: int) -> str:
        return f"{self.path}: {self.unit} {number:,}"

    def set_aside(self, causes: dict[int, str]) -> None:
        """Move the rows at these positions to `bad`."""
        if not causes:
            return
        self.bad += [(self.numbers[position], cause) for position, cause in causes.items()]
        kept = [position for position in range(len(self.numbers)) if position not in causes]

        def rest(cells: Any) -> Any:
            return [cells[i] for i in kept] if isinstance(cells, list) else cells.take(np.array(kept, np.int64))

        self.numbers = rest(self.numbers)
        self.columns = {name: rest(cells) for name, cells in self.columns.items()}
        self.chats = {name: rest(cells) for name, cells in self.chats.items()}


def each_of(cells: list[Any], change: Callable[[Any], Any]) -> tuple[list[Any], dict[int, str]]:
    """The changed cells, and by position why some could not be changed."""
    changed, causes = [], {}
    for position, cell in enumerate(cells):
        try:
            changed.append(change(cell))
        except BadRowError as error:
            changed.append(None)
            causes[position] = str(error)
    return changed, causes


class Piece(ABC):
    """A part of the input that can be sent to a worker and read there."""

    path: str

    @abstractmethod
    def read(self) -> Iterator[Rows]: ...


@dataclass(frozen=True)
class Table:
    """All the inputs. `pieces` may be called again. `types` are None if the values have to be looked at first."""

    pieces: Callable[[], Iterator[Piece]]
    types: dict[str, ColumnType] | None = None
