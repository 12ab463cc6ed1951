"""Telling a table's columns of numbers from those of text."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from .._errors import Error

_INTEGER = re.compile(r"-?(?:0|[1-9][0-9]{0,17})")
_FLOAT = re.compile(rf"(?:{_INTEGER.pattern}(?:\.[0-9]*)?|-?\.[0-9]+)(?:e[-+]?[0-9]+)?|-?inf(?:inity)?")
_IDENTIFIER = re.compile(r"\+?[0-9]+")  # if it is no integer: 007, +49, or twenty digits
_LOCAL = re.compile(r"[-+(\u2212]?[$€£]? ?\d[\d.,'\s\uff0e]*(?:e[-+]?\d+)? ?[%$€£)-]?")
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null")
_MAY_BE_LOCAL = "may be a number in a local style. Write numbers as 1234.5"
_CONVINCING = 200  # cells of text, after which a column that has more of them than numbers is settled


@dataclass
class Evidence:
    """What the cells of one column look like. One that is mostly numbers, but not all, is in doubt."""

    name: str
    numbers: int = 0
    words: int = 0
    is_whole: bool = True
    is_text: bool = False
    doubt: str = ""
    inexact: str = ""  # a doubt, if there are also fractions or gaps

    def add(self, cell: str, path: str, line: int) -> None:
        text = cell.strip().lower()
        if _INTEGER.fullmatch(text):
            self.numbers += 1
            if len(text) > 15 and abs(int(text)) > 1 << 53:
                self.inexact = f"{path}: line {line:,}: column {self.name!r} has {text}, which a float cannot hold"
        elif text in _MISSING or _FLOAT.fullmatch(text):
            self.numbers += text not in _MISSING
            self.is_whole = False
        elif _IDENTIFIER.fullmatch(text):
            self.is_text = True
        else:
            is_local = bool(_LOCAL.fullmatch(text))
            self.numbers, self.words = self.numbers + is_local, self.words + (not is_local)
            self.is_text = self.words > max(_CONVINCING, self.numbers)
            cause = _MAY_BE_LOCAL if is_local else "is no number, as most of its cells are. Mend it"
            self.doubt = self.doubt or f"{path}: line {line:,}: column {self.name!r} has {cell!r:.60}, which {cause}"

    def dtype(self) -> str:
        if self.is_text or self.words >= self.numbers:
            return "str"
        if self.inexact and not self.is_whole:
            raise Error(f"{self.inexact}, and others are missing or not whole. Pass --type {self.name}=str.")
        if self.doubt:
            raise Error(f"{self.doubt}, or pass --type {self.name}=str or --type {self.name}=float64.")
        return "int64" if self.is_whole else "float64"


def is_number(cell: str) -> bool:
    return cell.isdecimal() or (_FLOAT.fullmatch(cell.lower()) is not None and not cell.isalpha())


def value_of(cell: str, dtype: str) -> Any:
    """A cell that cannot be read stays a string, which makes its row a bad one."""
    try:
        if dtype.startswith("float"):
            return float("nan" if cell.strip().lower() in _MISSING else cell)
        if dtype == "bool":
            return {"true": True, "false": False, "1": True, "0": False}.get(cell.strip().lower(), cell)
        return int(cell) if "int" in dtype else cell
    except ValueError:
        return cell
