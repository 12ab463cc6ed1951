"""Text for people: counts, and tables that are safe to print whatever is in them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any

_PASSWORD = re.compile(r"(://[^/\s:@]*):[^/\s]*@")
_QUERY = re.compile(r"""(https?://[^\s?]*)\?[^\s'"=]*=[^\s'"]*[^\s'".,:)]""")


def printable(text: str) -> str:
    """The text with control characters written as escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def without_secrets(text: str) -> str:
    """The text without the passwords and signatures that URLs in it may carry."""
    return _QUERY.sub(r"\1?...", _PASSWORD.sub(r"\1:...@", text)) if "://" in text else text


def for_people(text: str) -> str:
    """One line that is safe to show and to log, whatever names and values are in it."""
    return printable(without_secrets(text))


def counted(count: int, noun: str) -> str:
    """As in "1 file" and "2,000 files"."""
    plural = "es" if noun.endswith("x") else "s"
    return f"{count:,} {noun}{'' if count == 1 else plural}"


def some_of(names: Iterable[str], most: int = 3) -> str:
    """As in "a, b" and "a, b, c and 20 more"."""
    listed = list(names)
    shown = ", ".join(listed[:most])
    return f"{shown} and {len(listed) - most:,} more" if len(listed) > most else shown


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Columns that hold numbers are aligned to the right. Nothing is wrapped or cut, so names can be copied."""
    from rich.cells import cell_len  # A training run seldom prints a table.

    body = [[f"{cell:,}" if isinstance(cell, int) else for_people(str(cell)) for cell in row] for row in rows]
    lines: list[list[str]] = [[] for _ in range(len(body) + 1)]
    for column in zip(map(for_people, header), *body, strict=True):
        width = max(map(cell_len, column))
        numeric = all(cell.strip("0123456789,.%-") in ("", " s") for cell in column[1:])
        for line, cell in zip(lines, column, strict=True):
            gap = " " * (width - cell_len(cell))
            line.append(gap + cell if numeric else cell + gap)
    return "\n".join("  ".join(line).rstrip() for line in lines)
