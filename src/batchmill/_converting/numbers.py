"""Telling a table's columns of numbers from those of text."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal

from .._columns.inferring import LARGEST_EXACT_FLOAT
from .._errors import Error, warn
from .rows import BadRowError

_INTEGER = re.compile(r"-?(?:0|[1-9][0-9]{0,17})")
_FLOAT = re.compile(r"-?(?:(?:0|[1-9][0-9]*)(?=[.e])\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?|-?inf(?:inity)?")
_IDENTIFIER = re.compile(r"\+?[0-9]+")  # if it is no integer: 007, +49, or over 18 digits
_WHOLE = re.compile(r"\s*([-+]?[0-9]+)(?:\.0*)?\s*")
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null")
_SPACES = "' \u00a0\u202f"  # which may also stand between thousands
_STYLES = {  # by decimal mark: 1,234.5 and 1.234,5
    mark: re.compile(
        rf"[-+\u2212]?(?:0|[1-9][0-9]*|[1-9][0-9]{{0,2}}(?:[{other}{_SPACES}][0-9]{{3}})+)(?:[{mark}][0-9]+)?(?:e[-+]?[0-9]+)?"
    )
    for mark, other in (".,", ",.")
}
_WITH_UNIT = re.compile(r"[-+(\u2212]?[$€£] ?-?\d[\d.,'\s]*\)?|[-+\u2212]?\d[\d.,'\s]*[%$€£-]|\(\d[\d.,'\s]*\)")
_SPREADSHEET_ERROR = re.compile(r"#(?:div/0!|name\?|null!|num!|ref!|value!)")
_CONVINCING = 200  # cells of text, after which a column that has more of them than numbers is settled


@dataclass
class Evidence:
    """What the cells of one column look like. `declared` is the dtype that the options give it.

    The strings say where the first cell of some sort is, and what it holds.
    """

    name: str
    declared: str | None
    numbers: int = 0
    words: int = 0
    has_gaps: bool = False
    has_identifier: bool = False
    marks: set[str] = field(default_factory=lambda: {".", ","})  # the decimal marks with which all numbers make sense
    fractions: set[str] = field(default_factory=set)  # those with which some are not whole
    word: str = ""
    local: str = ""
    dotted: str = ""
    inexact: str = ""

    @property
    def is_text(self) -> bool:
        if self.declared:
            return self.declared in ("str", "bytes", "bool")
        return self.has_identifier or self.words > max(_CONVINCING, self.numbers)

    @property
    def proven_mark(self) -> str | None:
        return min(self.marks) if self.local and len(self.marks) == 1 and not self.words else None

    def add(self, cell: str, path: str, line: int) -> None:
        text = cell.strip().lower()
        if len(text) < 16 and _INTEGER.fullmatch(text):
            self.numbers += 1
        elif text in _MISSING:
            self.has_gaps = True
        elif _IDENTIFIER.fullmatch(text) and not _INTEGER.fullmatch(text):
            self.has_identifier = True
        elif not _SPREADSHEET_ERROR.fullmatch(text):  # That makes a bad row among numbers, and says nothing else.
            self._add_other(text, lambda: f"{path}: line {line:,}: column {self.name!r} has {cell!r:.60}")

    def _add_other(self, text: str, place: Callable[[], str]) -> None:
        is_plain = bool(_FLOAT.fullmatch(text) or _INTEGER.fullmatch(text))
        marks = {mark for mark, style in _STYLES.items() if style.fullmatch(text)} | ({"."} if is_plain else set())
        if not marks:
            has_unit = bool(_WITH_UNIT.fullmatch(text))  # Many of these are worth a warning, as numbers would be.
            self.numbers += has_unit
            self.words += not has_unit
            self.word = self.word or place()
            return
        self.numbers += 1
        self.marks &= marks
        self.fractions |= {mark for mark in marks if mark in text or "e" in text or "inf" in text}
        if not is_plain:
            self.local = self.local or place()
        elif "." in text:
            self.dotted = self.dotted or place()
        if len(text) > 15 and any(_is_too_long(in_plain_style(text, mark), is_plain) for mark in marks):
            self.inexact = self.inexact or place()

    def decide(self, mark: str | None, is_told: bool) -> tuple[str, str | None]:
        """The dtype, and the decimal mark if the numbers are in a local style. `mark` is the table's, if known."""
        name = self.name
        if self.is_text or (not self.declared and self.words >= self.numbers):
            return self.declared or "str", None
        if self.word and not self.declared:
            warn(f"{self.word}, which is no plain number, so it is all kept as text. See --type {name}=float64.")
            return "str", None
        needs_mark = self.local or (self.dotted and mark == "," and "," in self.marks)
        if needs_mark and not (is_told or (self.local and mark in self.marks)):
            raise Error(
                f"{self.local or self.dotted}, which may be a number in a local style. "
                f"Pass --decimal , or --decimal . to say which, or --type {name}=str."
            )
        own = mark if needs_mark else None
        is_whole = not self.has_gaps and (own or ".") not in self.fractions
        if self.inexact and not is_whole and not self.declared:
            raise Error(
                f"{self.inexact}, which a float cannot hold, and others are missing or not whole. "
                f"Pass --type {name}=str."
            )
        return self.declared or ("int64" if is_whole else "float64"), own


def _is_too_long(text: str, is_plain: bool) -> bool:
    """Whether it is a whole number that must not become a float. One that is written as a float may, if it is one."""
    whole = _WHOLE.fullmatch(text)
    if not whole or abs(number := Decimal(whole[1])) <= LARGEST_EXACT_FLOAT:
        return False
    return not (is_plain and "." in text and Decimal(repr(float(number))) == number)


def in_plain_style(cell: str, mark: str) -> str:
    """A number with that decimal mark, as Python writes it. A cell in the other style makes a bad row."""
    if not _STYLES[mark].fullmatch(text := cell.strip().lower()):
        return f"{cell} (not with --decimal {mark})" if mark == "," and "." in cell else cell
    return re.sub(rf"[^0-9e+\-{mark}]", "", text.replace("\u2212", "-")).replace(mark, ".")


def is_number(cell: str) -> bool:
    return cell.isdecimal() or (bool(_FLOAT.fullmatch(cell.lower()) or _INTEGER.fullmatch(cell)) and not cell.isalpha())


def value_of(cell: str, dtype: str) -> bool | int | float:
    """A whole number stays one, even among floats, so that it is never rounded without a word."""
    text = cell.strip().lower()
    try:
        if dtype == "bool":
            return {"true": True, "false": False, "1": True, "0": False}[text]
        if "int" in dtype:
            return int(whole[1]) if "." in text and (whole := _WHOLE.fullmatch(text)) else int(text)
        if dtype.startswith("float"):
            if text in _MISSING:
                return math.nan
            return int(text) if text.lstrip("-").isdecimal() else float(text)
    except (KeyError, ValueError):
        pass
    raise BadRowError(f"{cell!r:.60} is not of type {dtype}. --type can make the column str")
