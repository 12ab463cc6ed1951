"""Folders in the format of Basenji, Enformer and Borzoi."""

from __future__ import annotations

import json
import os
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._columns.column import Array, Target, constant
from .._errors import Error, one_of, whole_number
from .._kernels.codes import Bytes, Ints
from .._records import storage
from .._records.decoding import Decoder
from .._records.fields import Catalogue
from .._records.opening import open_files
from .._records.storage import PathLike
from .._records.store import Store
from .._schema import Feature, fixed_length, step_shape
from .._sources.arrays import from_arrays
from .._sources.dataset import Dataset
from .._sources.records import InFiles
from ._dna import N, indices_of_one_hot
from ._fasta import Genome
from ._tables import Interval, Track, lines_of, read_bed, read_tracks, strand_pairs

_SHARD = re.compile(r"(?P<split>[^-]+)-(?:\d+-)?(?P<number>\d+)(?:-of-\d+)?\.tfr")
_MOST_MISMATCHES = 0.1  # between stored DNA and the FASTA's, which another assembly far exceeds


class Basenji(InFiles):
    """`tracks` has the rows of targets.txt that the columns of "target" stand for."""

    def __init__(self, paths: list[str], statistics: dict[str, Any], window: int | None) -> None:
        opened = open_files(paths, stage=window is None)
        self._store = Store(opened.shards, opened.indexes, window)
        catalogue = Catalogue(opened.indexes, self._store.describe)
        self._length, self._width = statistics["seq_length"], statistics["num_targets"]
        names = ["sequence", "target", *(["umap"] if "umap" in catalogue.names else [])]
        self._fields = {name: catalogue.field(name, Feature("bytes", ())) for name in names}
        # statistics.json is unreliable on the encoding and the bins, so the first record's sizes decide.
        sizes = {name: int(catalogue.field(name, Feature("uint8", raw=True)).lengths[:1].sum()) for name in names}
        bins = sizes["target"] // 2 // self._width
        stored = {
            "sequence": Feature(
                "uint8", (self._length, 4) if sizes["sequence"] > self._length else (self._length,), raw=True
            ),
            "target": Feature("float16", (bins, self._width), raw=True),
            "umap": Feature("bool" if sizes.get("umap") == bins else "uint8", (sizes.get("umap", 0),), raw=True),
        }
        self._stored = {name: catalogue.field(name, stored[name]).feature for name in names}
        self._schema = {name: Feature(f.dtype, f.shape) for name, f in self._stored.items()}
        self._schema["sequence"] = Feature("uint8", (self._length,))
        self.tracks: list[Track] = []
        self._columns: Ints | None = None
        self._intervals: list[Interval] = []
        self._coordinates: Dataset | None = None
        self._genome: Genome | None = None

    @property
    def strand_pairs(self) -> list[int]:
        """For each column of "target", that of the other strand. `reverse_complement` takes this."""
        if not self.tracks:
            raise Error("The folder has no targets.txt to say which tracks are stranded.")
        return strand_pairs(self.tracks)

    def _choose(self, tracks: list[Track], columns: list[int] | None) -> None:
        self.tracks = tracks if columns is None or not tracks else [tracks[column] for column in columns]
        if columns is not None:
            self._columns = np.array(columns, np.int64)
            self._schema["target"] = Feature("float16", (self._stored["target"].shape[0], len(columns)))

    def _locate(self, intervals: list[Interval], genome: Genome | None, length: int) -> None:
        self._intervals, self._genome = intervals, genome
        if genome:
            for interval in intervals:
                genome.check(interval)
        starts, ends = (np.array([interval[i] for interval in intervals], np.int64) for i in (1, 2))
        columns = {"chrom": [i.chrom for i in intervals], "start": starts, "end": ends}
        self._coordinates = from_arrays(columns | {"sequence_start": _centred(starts, ends, length)})
        self._schema |= {"sequence": Feature("uint8", (length,)), **self._coordinates.schema}

    def _lengths(self, name: str) -> Array:
        return constant(fixed_length(self._schema[name]) or 0, len(self))

    def _fill(self, examples: Ints, targets: Mapping[str, Target]) -> None:
        if self._coordinates is not None:
            self._coordinates._fill(examples, {n: t for n, t in targets.items() if n not in self._stored})
        fields = {name: field for name, field in self._fields.items() if name in targets}
        for part in self._store.portions(examples) if fields else ():
            for name, strings in Decoder(self._store, examples[part]).views(fields).items():
                for i, data in enumerate(strings, part.start):
                    values = data.view(self._stored[name].dtype).reshape(-1, *step_shape(self._stored[name]))
                    if name == "sequence":
                        values = self._sequence(int(examples[i]), values)
                    elif name == "target" and self._columns is not None:
                        values = values.take(self._columns, axis=1)  # straight from the bytes that were read
                    targets[name].only(slice(i, i + 1)).copy_from(values, np.zeros(1, np.int64))

    def _sequence(self, example: int, stored: Array) -> Bytes:
        try:
            bases = indices_of_one_hot(stored) if stored.ndim == 2 else stored
            if bases.max(initial=0) > N:
                raise Error(f"{bases.max()} is not the index of a base.")
        except Error as error:
            raise Error(f"{self._describe(example)}: feature 'sequence': {error}") from None
        if self._genome is None:
            return bases
        chrom, start, end, *_ = self._intervals[example]
        length = fixed_length(self._schema["sequence"]) or 0
        own, wanted = _centred(start, end, len(bases)), _centred(start, end, length)
        low = min(own, wanted)
        around = self._genome.bases(chrom, low, max(own + len(bases), wanted + length))
        same_span = around[own - low :][: len(bases)]
        if np.count_nonzero((same_span != bases) & (same_span != N) & (bases != N)) > _MOST_MISMATCHES * len(bases):
            raise Error(
                f"{self._describe(example)}: its DNA is not that at {chrom}:{own:,} in {self._genome.path}. "
                "Is that another assembly?"
            )
        return around[wanted - low :][:length]

    def _fingerprint(self, thorough: bool = False) -> str:
        options = (
            [self._columns is None or self._columns.tolist(), self._genome and self._genome.key] if thorough else ""
        )
        return f"{self._identity}{options}"


def _centred(start: Any, end: Any, length: int) -> Any:
    """A BED row covers the input in Basenji2 and only the target in Borzoi, but the centre is the same."""
    return start - (length - (end - start)) // 2


def _statistics(path: str) -> dict[str, Any]:
    try:
        statistics = json.loads("".join(lines_of(path)))
        return {name: whole_number(f"{path}: {name}", statistics.get(name)) for name in ("seq_length", "num_targets")}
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
    rows, counts, intervals = list(read_bed(bed)), iter(np.diff(store.firsts).tolist()), []
    for split, files in shards.items():
        own, records = [row for row in rows if row.label == split], sum(next(counts) for _ in files)
        has_gaps = [number for number, _ in files] != list(range(len(files)))
        if records != len(own):
            message = f"{bed} has {len(own):,} rows of {split!r}, but the shards have {records:,} records"
            if records > len(own) or has_gaps:
                raise Error(f"{message}, so they cannot be matched. Fetch all shards, or pass coordinates=False.")
            warnings.warn(f"{message}. Are the last shards missing?", stacklevel=3)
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
) -> Basenji:
    """Open a split, or several such as folds, of a published folder.

    An example has "sequence" (indices into ACGTN), "target" (float16 [bins, tracks]) and perhaps "umap". From
    sequences.bed it has "chrom", "start" and "end", and "sequence_start", where its DNA begins.

    `tracks` chooses columns by position or identifier, or as listed in another targets file. With a `fasta`, the DNA
    is `length` bases around the same centre. `window` is as for `read`.
    """
    folder, splits = storage.locate(path), [split] if isinstance(split, str) else list(dict.fromkeys(split))
    statistics = _statistics(f"{folder}/statistics.json")
    found: dict[str, list[tuple[int, str]]] = {}
    for file in storage.files_in(f"{folder}/tfrecords"):
        if match := _SHARD.fullmatch(file.name):
            found.setdefault(match["split"], []).append((int(match["number"]), file.path))
    for name in splits:
        one_of(f"split in {folder}/tfrecords", name, sorted(found))
    shards = {name: sorted(found[name]) for name in splits}
    dataset = Basenji([path for files in shards.values() for _, path in files], statistics, window)

    listed = read_tracks(f"{folder}/targets.txt") if storage.stat(f"{folder}/targets.txt") else []
    if listed and len(listed) != statistics["num_targets"]:
        raise Error(
            f"{folder}/targets.txt has {len(listed):,} tracks, but statistics.json says {statistics['num_targets']:,}."
        )
    dataset._choose(listed, None if tracks is None else _columns(tracks, listed, statistics["num_targets"]))
    if (fasta is None) != (length is None) or (fasta and not coordinates):
        raise Error("A wider window needs both fasta= and length=, and coordinates.")
    if coordinates and (fasta or storage.stat(f"{folder}/sequences.bed")):
        intervals = _intervals(f"{folder}/sequences.bed", shards, dataset._store)
        length = statistics["seq_length"] if length is None else whole_number("length", length)
        dataset._locate(intervals, Genome(fasta) if fasta else None, length)
    return dataset
