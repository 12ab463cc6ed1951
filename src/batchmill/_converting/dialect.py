"""How a CSV or TSV file is laid out: its separator, its quotes and its title. The csv module does the parsing."""

from __future__ import annotations

import csv
import re
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice, takewhile

from .._errors import Error, warn
from .._formats.frames import MAX_RECORD_BYTES
from .._storage.storage import File
from .._storage.text import is_garbled, lines_of
from .numbers import is_number
from .pieces import NOT_TEXT
from .rows import Reading

SEPARATORS = ",;\t|"
_SAMPLE_ROWS = 200
_PLAIN_NAME = re.compile(r"\w[\w.-]{0,39}")


@dataclass(frozen=True)
class Dialect:
    """`skip` counts the lines above the header."""

    file: File
    reading: Reading
    delimiter: str
    has_quotes: bool = True
    has_spaces: bool = False  # after every separator
    skip: int = 0

    def records(self, most_bad: int = 0) -> Iterator[tuple[int, list[str] | str]]:
        """Each row's first line, with its cells or what is wrong with it. It goes on past `most_bad` wrong ones."""
        csv.field_size_limit(MAX_RECORD_BYTES)
        taken: list[str] = []
        again: deque[str] = deque()

        def feed(lines: Iterator[str]) -> Iterator[str]:
            while line := again.popleft() if again else next(lines, ""):
                taken.append(line)
                yield line

        with closing(lines_of(self.file, self.reading.encoding, "")) as source:
            lines = islice(source, self.skip, None)
            number = self.skip + 1
            for _ in range(most_bad + 1):
                try:
                    for cells in csv.reader(
                        feed(lines),
                        strict=True,
                        delimiter=self.delimiter,
                        quoting=csv.QUOTE_MINIMAL if self.has_quotes else csv.QUOTE_NONE,
                        skipinitialspace=self.has_spaces,
                    ):
                        yield number, cells
                        number += len(taken)
                        taken.clear()
                    return
                except csv.Error as error:  # The lines that an open quote swallowed may be sound rows.
                    yield number, f"a quote is not closed, or not doubled ({error})"
                    again.extendleft(reversed(taken[1:]))
                    number += 1
                    taken.clear()

    def sample(self) -> list[tuple[int, list[str]]]:
        """The first rows, where one that cannot be parsed counts as a single cell."""
        records = islice(self.records(most_bad=3), _SAMPLE_ROWS)
        return [(line, [cells] if isinstance(cells, str) else cells) for line, cells in records]


def _is_filled(cells: list[str]) -> bool:
    return any(map(str.strip, cells))


def _below_titles(dialect: Dialect) -> tuple[tuple[bool, float, int], Dialect, list[str]]:
    """How well the separator fits, the dialect that starts at its header, and the titles above that.

    A title fills the first cell only, though a spreadsheet may pad it with separators.
    """
    sample = dialect.sample()
    reading = dialect.reading
    is_told = reading.skip_rows is not None or bool(reading.names)
    above = list(takewhile(lambda row: not (_is_filled(row[1]) if is_told else any(row[1][1:])), sample))
    rows = [cells for _, cells in sample[len(above) :] if _is_filled(cells)]
    titles = [cells[0] for _, cells in above if _is_filled(cells)]
    if not rows or len(header := rows[0]) == 1:
        return (False, 0.0, 0), dialect, []
    agreement = sum(len(cells) == len(header) for cells in rows) / len(rows)
    if titles and (agreement <= 0.5 or (len(above[0][1]) == 1 and _is_one_column(above, rows))):
        return (False, 0.0, 0), dialect, []
    has_spaces = not is_told and all(name.startswith(" ") for name in header[1:])
    skip = dialect.skip if is_told else sample[len(above)][0] - 1
    is_sound = len(rows) > 1 and agreement > 0.5
    return (is_sound and not titles, agreement, len(header)), replace(dialect, skip=skip, has_spaces=has_spaces), titles


def _is_one_column(above: list[tuple[int, list[str]]], rows: list[list[str]]) -> bool:
    """Whether what looks like a title over a table is rather a header over texts with a separator in them."""
    header = rows[0]
    is_named = bool(_PLAIN_NAME.fullmatch(above[0][1][0])) and all(_is_filled(cells) for _, cells in above)
    has_plain_names = all(_PLAIN_NAME.fullmatch(name) and not is_number(name) for name in header)
    return is_named and not (has_plain_names and len(above) == 1 and len(rows) > 1)


def _with_its_quotes(tsv: Dialect) -> Dialect:
    """In TSV proper, quotes are text. But pandas, Polars, R and spreadsheets quote cells as they do in CSV."""
    plain = replace(tsv, has_quotes=False)
    quoted = replace(tsv, has_quotes=True)
    with closing(lines_of(tsv.file, tsv.reading.encoding)) as lines:
        starts_quoted = (n for n, line in enumerate(lines, 1) if line.startswith('"') or f'{tsv.delimiter}"' in line)
        if (first := next(starts_quoted, None)) is None:
            return plain

    def is_table(dialect: Dialect) -> bool:
        widths = {-1 if isinstance(cells, str) else len(cells) for _, cells in dialect.records() if cells}
        return len(widths) == 1 and -1 not in widths

    if not is_table(quoted):
        return plain
    pairs = zip(plain.records(), quoted.records(), strict=False)
    is_escaped = any(
        line == own and '""' in cell for (line, cells), (own, _) in pairs for cell in cells if cell[:1] == '"'
    )
    if is_escaped or first == tsv.skip + 1 or not is_table(plain):
        return quoted
    warn(
        f"{tsv.file.path}: line {first:,}: quotes are kept as text. --format csv removes them; --format tsv keeps them."
    )
    return plain


def dialect_of(file: File, reading: Reading, is_tsv: bool) -> Dialect:
    with closing(lines_of(file, reading.encoding)) as lines:
        if is_garbled(next(lines, "")):
            raise Error(f"{file.path}: line 1: {NOT_TEXT}.")
    separators = reading.delimiter or ("\t" if is_tsv else SEPARATORS)
    candidates = [Dialect(file, reading, each, not is_tsv, skip=reading.skip_rows or 0) for each in separators]
    _, dialect, titles = max(map(_below_titles, candidates), key=lambda found: found[0])
    for title in titles:
        warn(f"{file.path}: {title!r:.60} is taken for a title. If it is the header, pass --skip-rows 0.")
    return _with_its_quotes(dialect) if is_tsv and not reading.quotes_are_text else dialect
