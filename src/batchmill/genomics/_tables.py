"""The text files of the field: BED intervals and targets.txt."""

from __future__ import annotations

import csv
import gzip
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from .._errors import Error
from .._records import storage


def lines_of(path: str) -> list[str]:
    if (data := storage.read_if_present(path)) is None:
        raise Error(f"There is no file {path}.")
    try:
        return (gzip.decompress(data) if path.endswith(".gz") else data).decode("utf-8-sig").splitlines()
    except (UnicodeDecodeError, OSError, EOFError) as error:
        raise Error(f"{path} is not UTF-8 text: {error}.") from None


class Interval(NamedTuple):
    """From 0, without `end`. `place` says where it was given."""

    chrom: str
    start: int
    end: int
    label: str
    place: str


def read_bed(path: str) -> Iterator[Interval]:
    for number, line in enumerate(lines_of(path), 1):
        fields, place = line.split(), f"{path}: line {number:,}"
        if not fields or fields[0] in ("track", "browser") or fields[0].startswith("#"):
            continue
        if len(fields) < 3 or not (fields[1] + fields[2]).isdecimal() or int(fields[1]) >= int(fields[2]):
            raise Error(f"{place}: expected a chromosome, a start and a later end, apart by tabs; found {line[:60]!r}.")
        yield Interval(fields[0], int(fields[1]), int(fields[2]), "".join(fields[3:4]), place)


@dataclass(frozen=True)
class Track:
    """A row of targets.txt. `strand_pair` is the `id` of the other strand's row."""

    id: str
    identifier: str
    file: str = ""
    clip: float | None = None
    clip_soft: float | None = None
    scale: float = 1.0
    sum_stat: str = "sum"
    strand_pair: str | None = None
    description: str = ""


def read_tracks(path: str) -> list[Track]:
    reader = csv.reader(lines_of(path), delimiter="\t")
    rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader if "".join(row).strip()]
    header = [name.lower() for name in rows[0][1]] if rows else []
    if "identifier" not in header:
        raise Error(f"{path}: the first line must be a tab-separated header with the column 'identifier'.")
    tracks = []
    for position, (line, cells) in enumerate(rows[1:]):
        if any(cells[len(header) :]):
            raise Error(f"{path}: line {line:,} has more columns than the header.")
        row = {name: cell for name, cell in zip(header, cells, strict=False) if cell}
        numbers = {
            name: _number(row[name], f"{path}: line {line:,}: {name}")
            for name in ("clip", "clip_soft", "scale")
            if name in row
        }
        own_id = cells[0] if header[0] in ("", "index") else str(position)
        tracks.append(
            Track(
                own_id,
                row.get("identifier", own_id),
                row.get("file", ""),
                numbers.get("clip"),
                numbers.get("clip_soft"),
                numbers.get("scale", 1.0),
                row.get("sum_stat", "sum").lower(),
                row.get("strand_pair"),
                row.get("description", ""),
            )
        )
    return tracks


def _number(text: str, what: str) -> float:
    try:
        if not math.isnan(number := float(text)):
            return number
    except ValueError:
        pass
    raise Error(f"{what} must be a number, not {text!r}.")


def strand_pairs(tracks: list[Track]) -> list[int]:
    """For each track, the position of its other strand among these."""
    positions = {track.id: position for position, track in enumerate(tracks)}
    for track in tracks:
        if (track.strand_pair or track.id) not in positions:
            raise Error(
                f"Track {track.identifier!r} is stranded, but its pair, {track.strand_pair}, is not among the tracks."
            )
    return [
        i if track.strand_pair in (None, track.id) else positions[str(track.strand_pair)]
        for i, track in enumerate(tracks)
    ]
