"""Cutting a JSON file into the texts of its rows, without holding the file in memory."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, count, islice
from typing import Any

from .._errors import Error, warn
from .._storage.storage import File
from .._storage.text import MAX_LINE, lines_of, opened_text

_CHUNK = 1 << 20  # characters
_LONGEST_LITERAL = 16  # An error this near the end of a chunk may be a word that was cut, such as -Infinity.
_NOT_SPACE = re.compile(r"[^ \t\r\n]")


def json_rows(file: File, encoding: str) -> tuple[str, Iterator[tuple[int, str]]]:
    """The unit that rows are counted in, and each row's number and text.

    The file has an object on each line, or an array of objects, or objects that are indented over many lines.
    """
    with opened_text(file, encoding) as text:
        start = text.read(_CHUNK).lstrip()
    if re.match(r"\[\s*[{\]]", start) and not _has_lines(start):
        unit = "line" if re.match(r"\[[ \t]*\n", start) else "row"
        return unit, _values(file, encoding, unit)
    if re.match(r"\{[ \t]*\n[ \t]*\"", start):
        return "line", _by_rows_if_columns(file.path, _values(file, encoding, "line"))
    lines = ((number, line) for number, line in enumerate(lines_of(file, encoding), 1) if not line.isspace())
    return "line", _by_rows_if_columns(file.path, lines)


def _has_lines(start: str) -> bool:
    """Whether a whole array on the first line has more after it, which makes it one bad row of JSONL."""
    first, _, rest = start.partition("\n")
    return first.rstrip().endswith("]") and rest.lstrip().startswith(("{", "["))


def _by_rows_if_columns(path: str, rows: Iterator[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """By default pandas writes one object, such as {"text": {"0": "a", "1": "b"}, "n": {"0": 1, "1": 2}}."""
    first = list(islice(rows, 2))
    columns: Any = None
    if len(first) == 1 and re.match(r'\s*\{\s*"(?:[^"\\]|\\.)*"\s*:\s*\{\s*"', first[0][1]):
        with suppress(ValueError, RecursionError):
            columns = json.loads(first[0][1])
    if not (columns and all(isinstance(column, dict) for column in columns.values())):
        return chain(first, rows)
    labels = next(iter(columns.values())).keys()
    if labels and all(column.keys() == labels for column in columns.values()):
        if all(map(str.isdecimal, labels)):
            line = first[0][0]
            return ((line, json.dumps({name: own[label] for name, own in columns.items()})) for label in labels)
        if len(labels) > 1 and len(columns) > 1:
            warn(f'{path} is read as one row. If it is a table from pandas, write it with orient="records".')
    return chain(first, rows)


class _Stream:
    """A window on the text, which moves on as values are taken from it."""

    def __init__(self, path: str, text: Any) -> None:
        self._path = path
        self._text = text
        self._decoder = json.JSONDecoder()
        self._window, self._at = "", 0
        self.line = 1

    def _read_more(self) -> bool:
        rest = self._window[self._at :]
        if len(rest) > MAX_LINE:
            raise Error(f"{self._path}: line {self.line:,}: a row has more than {MAX_LINE:,} characters, the limit.")
        if more := self._text.read(max(_CHUNK, len(rest))):
            self._window = rest + more
            self._at = 0
        return bool(more)

    def _move_to(self, position: int) -> None:
        self.line += self._window.count("\n", self._at, position)
        self._at = position

    def peek(self) -> str:
        """The next character that is not white space, or "" at the end."""
        while not (match := _NOT_SPACE.search(self._window, self._at)):
            self._move_to(len(self._window))
            if not self._read_more():
                return ""
        self._move_to(match.start())
        return match[0]

    def take(self, character: str) -> bool:
        is_next = self.peek() == character
        self._at += is_next
        return is_next

    def value(self) -> str:
        """The text of the next value."""
        while True:
            try:
                end = self._decoder.raw_decode(self._window, self._at)[1]
                if end < len(self._window) - _LONGEST_LITERAL or not self._read_more():
                    break
            except json.JSONDecodeError as error:
                is_cut = error.msg.startswith("Unterminated") or error.pos >= len(self._window) - _LONGEST_LITERAL
                line = self.line + self._window.count("\n", self._at, error.pos)
                if not (is_cut and self._read_more()):
                    raise self.not_json(error.msg.removesuffix(" at").removesuffix(" starting"), line) from None
            except (ValueError, RecursionError) as error:
                raise self.not_json(str(error), self.line) from None
        text = self._window[self._at : end]
        self._move_to(end)
        return text

    def not_json(self, cause: str, line: int) -> Error:
        return Error(f"{self._path}: line {line:,}: it is not JSON ({cause}), so the rows after it cannot be found.")


def _values(file: File, encoding: str, unit: str) -> Iterator[tuple[int, str]]:
    """The members of the file's arrays, or its objects if they are not in one."""
    with opened_text(file, encoding) as text:
        stream = _Stream(file.path, text)
        rows = count()
        while stream.peek():
            if not stream.take("["):
                yield stream.line, stream.value()
                continue
            while not stream.take("]"):
                yield stream.line if unit == "line" else next(rows), stream.value()
                if not stream.take(",") and stream.peek() != "]":
                    raise stream.not_json("expected a comma or the end of the array", stream.line)
