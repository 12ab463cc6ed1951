"""The text files of the field: BED intervals and targets.txt."""

from __future__ import annotations

import csv
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from .._errors import Error
from .._storage import storage
from .._storage.text import is_garbled, lines_of

_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("valid", "val", "validation", "dev"), "valid"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def read_lines(path: str) -> list[str]:
    if (file := storage.stat(path)) is None:
        raise Error(f"There is no file {path}.")
    lines = [line.rstrip("\n") for line in lines_of(file)]
    for number, line in enumerate(lines, 1):
        if is_garbled(line):
            raise Error(f"{path}: line {number:,} is not UTF-8 text.")
    return lines


class Interval(NamedTuple):
    """From 0, without `end`. `label` is its name or its split, and `place` says where it was given.

    `strand` is the sixth column of a BED file, if it has one.
    """

    chrom: str
    start: int
    end: int
    label: str
    place: str
    strand: str = ""


def read_bed(path: str) -> Iterator[Interval]:
    for number, line in enumerate(read_lines(path), 1):
        fields = line.split()
        place = f"{path}: line {number:,}"
        if not fields or fields[0] in ("track", "browser") or fields[0].startswith("#"):
            continue
        if [field.lower().removeprefix("chrom") for field in fields[1:3]] == ["start", "end"]:
            continue
        if len(fields) < 3 or not (fields[1] + fields[2]).isdecimal() or int(fields[1]) >= int(fields[2]):
            raise Error(f"{place}: expected a chromosome, a start and a later end, apart by tabs; found {line[:60]!r}.")
        label = next(filter(split_named, fields[3:]), "".join(fields[3:4]))
        yield Interval(fields[0], int(fields[1]), int(fields[2]), label, place, _strand_in(line))


def _strand_in(line: str) -> str:
    """Between tabs, a name may have spaces or be empty."""
    columns = line.split("\t")
    if len(columns) < 6:
        columns = line.split()
    return "".join(columns[5:6]).strip().strip('"')


def split_named(label: str) -> str | None:
    """The split that a label stands for, if it does: "train", "valid", "test", or a fold such as "fold3"."""
    word = label.strip('"').lower()
    return word if re.fullmatch(r"fold_?\d+", word) else _SPLITS.get(word)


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
    reader = csv.reader(read_lines(path), delimiter="\t")
    rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader if "".join(row).strip()]
    header = [name.lower() for name in rows[0][1]] if rows else []
    if "identifier" not in header:
        raise Error(f"{path}: the first line must be a tab-separated header with the column 'identifier'.")
    tracks = []
    for position, (line, cells) in enumerate(rows[1:]):
        if any(cells[len(header) :]):
            raise Error(f"{path}: line {line:,} has more columns than the header.")
        row = {name: cell for name, cell in zip(header, cells, strict=False) if cell}
        own_id = cells[0] if header[0] in ("", "index") else str(position)
        tracks.append(_track(own_id, row, f"{path}: line {line:,}"))
    return tracks


def _track(own_id: str, row: dict[str, str], place: str) -> Track:
    numbers = {name: _number(row[name], f"{place}: {name}") for name in ("clip", "clip_soft", "scale") if name in row}
    return Track(
        id=own_id,
        identifier=row.get("identifier", own_id),
        file=row.get("file", ""),
        clip=numbers.get("clip"),
        clip_soft=numbers.get("clip_soft"),
        scale=numbers.get("scale", 1.0),
        sum_stat=row.get("sum_stat", "sum").lower(),
        strand_pair=row.get("strand_pair"),
        description=row.get("description", ""),
    )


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
