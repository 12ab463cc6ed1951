"""What readers hand to the conversion."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from .._errors import Error, one_of

PIECE_BYTES = 2 << 20


@dataclass(frozen=True)
class Reading:
    """`columns` are those wanted, `types` the dtypes asked for, and `names` replace a header."""

    columns: list[str] = field(default_factory=list)
    types: dict[str, str] = field(default_factory=dict)
    names: list[str] = field(default_factory=list)
    encoding: str = "utf-8"
    delimiter: str | None = None
    skip_rows: int | None = None

    def chosen(self, present: list[str], path: str) -> list[str]:
        if len(set(present)) != len(present):
            raise Error(f"{path} has two columns named {next(n for n in present if present.count(n) > 1)!r}.")
        for name in (*self.columns, *self.types):
            one_of(f"column of {path}:", name, present)
        return self.columns or present


@dataclass
class Rows:
    """Columns of equal length, as lists or arrays. `numbers` are their lines or rows in `path`, and `bad` the rest."""

    path: str
    unit: str
    numbers: list[int]
    columns: dict[str, Any]
    bad: list[tuple[int, str]] = field(default_factory=list)


class Piece(ABC):
    """A part of the input that can be sent to a worker and read there."""

    @abstractmethod
    def read(self) -> Iterator[Rows]: ...
