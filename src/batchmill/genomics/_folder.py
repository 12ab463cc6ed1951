"""Opening a folder in the format of Basenji, Enformer and Borzoi."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._errors import Error, one_of, warn, whole_number
from .._formats.tfrecord.store import Store
from .._storage import storage
from .._storage.access import Access, StorageOptions
from .._storage.storage import PathLike
from ._basenji import Basenji, BasenjiRecords
from ._fasta import Genome
from ._tables import Interval, Track, read_bed, read_lines, read_tracks

_SHARD = re.compile(r"(?P<split>[^-]+)-(?:\d+-)?(?P<number>\d+)(?:-of-\d+)?\.tfr")


def _statistics(path: str) -> dict[str, Any]:
    try:
        statistics = json.loads("".join(read_lines(path)))
        sizes = {name: whole_number(f"{path}: {name}", statistics.get(name)) for name in ("seq_length", "num_targets")}
        return sizes | {"stranded": statistics.get("stranded") is True}
    except (ValueError, AttributeError) as error:
        raise Error(f"{path} is not a JSON object: {error}.") from None


def _columns(chosen: Any, tracks: list[Track], width: int) -> list[int]:
    if isinstance(chosen, (str, os.PathLike)):
        chosen = [track.identifier for track in read_tracks(storage.locate(chosen))]
    identifiers = {track.identifier: column for column, track in enumerate(tracks)}
    columns = []
    for track in chosen:
        if isinstance(track, str):
            one_of("track", track, identifiers)
        elif whole_number("A track's column", track, 0) >= width:
            raise Error(f"There is no track {track}: the targets have {width:,} columns.")
        columns.append(identifiers[track] if isinstance(track, str) else int(track))
    if not columns:
        raise Error("tracks= is empty.")
    return columns


def _intervals(bed: str, shards: dict[str, list[tuple[int, str]]], store: Store) -> list[Interval]:
    """Record k of a split is its row k, which holds only if no shard before it is missing."""
    rows = list(read_bed(bed))
    counts = iter(np.diff(store.firsts).tolist())
    intervals = []
    for split, files in shards.items():
        own = [row for row in rows if row.label == split]
        records = sum(next(counts) for _ in files)
        has_gaps = [number for number, _ in files] != list(range(len(files)))
        if records != len(own):
            message = f"{bed} has {len(own):,} rows of {split!r}, but the shards have {records:,} records"
            if records > len(own) or has_gaps:
                raise Error(f"{message}, so they cannot be matched. Fetch all shards, or pass coordinates=False.")
            warn(f"{message}. Are the last shards missing?", stacklevel=3)
        intervals += own[:records]
    return intervals


def read_basenji(
    path: PathLike,
    split: str | Sequence[str],
    *,
    tracks: Sequence[int | str] | PathLike | None = None,
    fasta: PathLike | None = None,
    length: int | None = None,
    coordinates: bool = True,
    window: int | None = None,
    storage_options: StorageOptions = None,
) -> Basenji:
    """Open a folder in Basenji's format, as published for Basenji, Enformer and Borzoi, or as `build` writes it.

    An example has "sequence" (indices into ACGTN), "target" (float16 [bins, tracks]) and perhaps "umap". The dataset
    also has the attributes `tracks`, with the rows of targets.txt, and `strand_pairs`, for `reverse_complement`.

    Args:
        path: The folder, or a URL.
        split: A name such as "train", or a list of folds.
        tracks: The columns of "target" to keep: by position, by identifier, or as another targets file lists them.
        fasta: The genome, to take a wider window of DNA from. The stored DNA is checked against it.
        length: The bases in that window, around the same centre.
        coordinates: Add "chrom", "start" and "end" from sequences.bed, and "sequence_start", where the DNA begins.
        window: As for `read`.
        storage_options: As for `read`.

    >>> import pathlib, pybigtools
    >>> _ = pathlib.Path("genome.fa").write_text(">chr1\\n" + "ACGT" * 256)
    >>> pybigtools.open("cage.bw", "w").write({"chr1": 1024}, [("chr1", 0, 128, 1.0)])
    >>> _ = bm.genomics.build("toy", "genome.fa", "cage.bw", length=256)
    >>> example = read_basenji("toy", "train")[0]
    >>> example["sequence"][:5].tolist(), example["target"].shape
    ([0, 1, 2, 3, 0], (2, 1))
    """
    splits = [split] if isinstance(split, str) else list(dict.fromkeys(split))
    with Access(storage_options).applied():
        return _open(storage.locate(path), splits, tracks, fasta, length, coordinates, window)


def _open(
    folder: str, splits: list[str], tracks: Any, fasta: Any, length: int | None, coordinates: bool, window: int | None
) -> Basenji:
    statistics = _statistics(f"{folder}/statistics.json")
    found: dict[str, list[tuple[int, str]]] = {}
    for file in storage.files_in(f"{folder}/tfrecords"):
        if match := _SHARD.fullmatch(file.name):
            found.setdefault(match["split"], []).append((int(match["number"]), file.path))
    for name in splits:
        one_of(f"split in {folder}/tfrecords", name, sorted(found))
    shards = {name: sorted(found[name]) for name in splits}
    window = None if window is None else whole_number("window", window)
    records = BasenjiRecords([path for files in shards.values() for _, path in files], statistics, window)

    listed = read_tracks(f"{folder}/targets.txt") if storage.stat(f"{folder}/targets.txt") else []
    if listed and len(listed) != statistics["num_targets"]:
        raise Error(
            f"{folder}/targets.txt has {len(listed):,} tracks, but statistics.json says {statistics['num_targets']:,}."
        )
    records.choose(columns := None if tracks is None else _columns(tracks, listed, statistics["num_targets"]))
    if (fasta is None) != (length is None) or (fasta and not coordinates):
        raise Error("A wider window needs both fasta= and length=, and coordinates.")
    if coordinates and (fasta or storage.stat(f"{folder}/sequences.bed")):
        intervals = _intervals(f"{folder}/sequences.bed", shards, records.store)
        length = statistics["seq_length"] if length is None else whole_number("length", length)
        records.locate(intervals, Genome(fasta) if fasta else None, length, statistics["stranded"])
    dataset = Basenji._over(records)
    dataset.tracks = listed if columns is None or not listed else [listed[column] for column in columns]
    return dataset
