"""Building a Basenji folder from a FASTA file and bigWig tracks."""

from __future__ import annotations

import csv
import io
import json
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import astuple, dataclass, fields, replace
from pathlib import Path

import numpy as np

from .._building import engine
from .._building.identity import identify
from .._building.job import Job, Summary, Task
from .._building.output import Output
from .._building.sink import Sink
from .._building.workers import Workers
from .._errors import Error, one_of, warn, whole_number
from .._schema import Feature
from .._storage import storage
from .._storage.access import Access, StorageOptions
from .._storage.storage import PathLike
from ._coverage import STATISTICS, TRANSFORMS, binned, chromosomes_of, open_track
from ._fasta import Genome, unknown_chromosome
from ._tables import Interval, Track, read_bed, read_tracks, strand_pairs
from ._windows import labelled, tiled

_TASK_BYTES, _SHARD_BYTES = 128 << 20, 256 << 20
_TASK_BASES = 1 << 26  # read from all tracks


@dataclass(frozen=True)
class _Recipe:
    genome: Genome
    tracks: list[Track]
    aliases: dict[str, str]
    pool_width: int
    crop: int
    transform: str


@dataclass(frozen=True)
class _BuildWindows(Task):
    """Track by track, so that only one file is open however many there are."""

    recipe: _Recipe
    windows: list[Interval]
    bins: int

    def key(self) -> str:
        return repr([window[:4] for window in self.windows])

    def run(self, sink: Sink) -> None:
        recipe = self.recipe
        targets = np.zeros((len(self.windows), self.bins, len(recipe.tracks)), np.float16)
        for column, track in enumerate(recipe.tracks):
            with open_track(track) as reader:
                known = reader.chroms()
                for target, window in zip(targets, self.windows, strict=True):
                    if (chrom := recipe.aliases.get(window.chrom, window.chrom)) in known:
                        span = window.start + recipe.crop, window.end - recipe.crop
                        target[:, column] = binned(reader, track, chrom, *span, recipe.pool_width, recipe.transform)
        for target, window in zip(targets, self.windows, strict=True):
            sink.add_example(window.label, {"sequence": recipe.genome.bases(*window[:3]), "target": target})


def _tracks(given: PathLike | Sequence[PathLike], defaults: Track) -> list[Track]:
    tracks: list[Track] = []
    for path in map(storage.locate, [given] if isinstance(given, (str, os.PathLike)) else given):
        if path.lower().endswith((".txt", ".tsv")):
            listed = read_tracks(path)
            pairs = [str(len(tracks) + pair) for pair in strand_pairs(listed)]
            found = [
                replace(t, file=os.path.join(os.path.dirname(path), t.file), strand_pair=p)
                for t, p in zip(listed, pairs, strict=True)
            ]
        else:
            found = [replace(defaults, identifier=Path(path).stem, file=path, strand_pair=str(len(tracks)))]
        tracks += [replace(track, id=str(number)) for number, track in enumerate(found, len(tracks))]
    if not tracks:
        raise Error("There are no tracks.")
    for track in tracks:
        one_of(f"sum_stat of track {track.identifier!r}", track.sum_stat, STATISTICS)
    return tracks


def _check_tracks(windows: list[Interval], lengths: list[dict[str, int]], recipe: _Recipe) -> None:
    last = {recipe.aliases.get(w.chrom, w.chrom): w for w in sorted(windows, key=lambda window: window.end)}
    for track, known in zip(recipe.tracks, lengths, strict=True):
        absent = [chrom for chrom in last if chrom not in known]
        if len(absent) == len(last):
            raise Error(
                f"The names differ: {unknown_chromosome(absent[0], known, track.file)}. See aliases= (--alias)."
            )
        if absent:
            warn(f"{track.file} lacks {', '.join(absent[:5])}, so its targets there are 0.", stacklevel=3)
        for chrom, window in last.items():
            if window.end - recipe.crop > known.get(chrom, window.end):
                raise Error(f"{window.place}: the window is off the end of {chrom} in {track.file} ({known[chrom]:,}).")


def _side_files(
    folder: str, recipe: _Recipe, windows: list[Interval], statistics: dict[str, object]
) -> dict[str, bytes]:
    table = io.StringIO()
    csv.writer(table, delimiter="\t", lineterminator="\n").writerows(
        [["", *(field.name for field in fields(Track)[1:])], *map(astuple, recipe.tracks)]
    )
    return {
        f"{folder}/statistics.json": json.dumps(statistics, indent=2).encode(),
        f"{folder}/sequences.bed": "".join("\t".join(map(str, window[:4])) + "\n" for window in windows).encode(),
        f"{folder}/targets.txt": table.getvalue().encode(),
    }


def build(
    out: PathLike,
    fasta: PathLike,
    tracks: PathLike | Sequence[PathLike],
    *,
    bed: PathLike | None = None,
    length: int | None = None,
    stride: int | None = None,
    pool_width: int = 128,
    crop: int = 0,
    valid: Sequence[str] = (),
    test: Sequence[str] = (),
    aliases: Mapping[str, str] | None = None,
    transform: str = "current",
    sum_stat: str = "sum",
    scale: float = 1.0,
    clip: float | None = None,
    clip_soft: float | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    executor: Executor | None = None,
    storage_options: StorageOptions = None,
) -> dict[str, int]:
    """Write a folder that `read_basenji` opens, and return the number of windows in each split.

    `tracks` are bigWig files, pooled as `sum_stat`, `scale`, `clip` and `clip_soft` say, or a targets.txt that says so
    for each. Windows come from a `bed` file, or are `length` bases every `stride`. `crop` bases at each end get no
    bins. The chromosomes in `valid` and `test` are held out. `aliases` gives the tracks' names for the FASTA's
    chromosomes. `transform` is "current", or "borzoi" for that of the published Borzoi data.
    `storage_options` go to fsspec, if `out` is a URL.
    """
    one_of("transform", transform, TRANSFORMS)
    if (bed is None) == (length is None) or (bed and stride):
        raise Error("Give either a BED file of windows, or a window length and stride.")
    recipe = _Recipe(
        genome=Genome(fasta),
        tracks=_tracks(tracks, Track("", "", clip=clip, clip_soft=clip_soft, scale=scale, sum_stat=sum_stat)),
        aliases=dict(aliases or {}),
        pool_width=whole_number("pool_width", pool_width),
        crop=whole_number("crop", crop, 0),
        transform=transform,
    )
    in_tracks = [chromosomes_of(track) for track in recipe.tracks]
    windows = list(read_bed(storage.locate(bed))) if bed else tiled(_covered(recipe, in_tracks), length, stride)
    windows = labelled(windows, recipe.genome, valid, test)
    _check_tracks(windows, in_tracks, recipe)
    splits = {split: [window for window in windows if window.label == split] for split in ("train", "valid", "test")}
    job = replace(_job(storage.locate(out), recipe, splits), overwrite=overwrite, access=Access(storage_options))
    engine.build(job, Workers(workers, executor))
    return {split: len(own) for split, own in splits.items() if own}


def _covered(recipe: _Recipe, in_tracks: list[dict[str, int]]) -> dict[str, int]:
    """The chromosomes that a track has. If none, then all, so that `_check_tracks` can say how the names differ."""
    lengths = recipe.genome.lengths
    covered = [chrom for chrom in lengths if any(recipe.aliases.get(chrom, chrom) in known for known in in_tracks)]
    return {chrom: lengths[chrom] for chrom in covered or lengths}


def _job(folder: str, recipe: _Recipe, splits: dict[str, list[Interval]]) -> Job:
    windows = [window for own in splits.values() for window in own]
    length, tracks = windows[0].end - windows[0].start, len(recipe.tracks)
    bins, rest = divmod(length - 2 * recipe.crop, recipe.pool_width)
    if rest or bins < 1:
        raise Error(
            f"A window of {length:,} bases, less {recipe.crop:,} at each end, "
            f"is not a whole number of bins of {recipe.pool_width:,}."
        )
    features = {
        "sequence": Feature("uint8", (length,), raw=True),
        "target": Feature("float16", (bins, tracks), raw=True),
    }
    record_bytes = length + 2 * bins * tracks
    step = max(1, min(_TASK_BYTES // record_bytes, _TASK_BASES // (length * tracks)))
    outputs, tasks = {}, []
    for split, own in splits.items():
        shards = max(1, -(-record_bytes * len(own) // max(record_bytes, _SHARD_BYTES)))
        outputs[split] = Output(f"{folder}/tfrecords/{split}-.tfr", shards, "runs", "zlib", features)
        tasks += [_BuildWindows(recipe, own[first : first + step], bins) for first in range(0, len(own), step)]
    statistics = {
        "num_targets": tracks,
        "seq_length": length,
        "seq_1hot": True,
        "pool_width": recipe.pool_width,
        "crop_bp": recipe.crop,
        "target_length": bins,
        **{f"{split}_seqs": len(own) for split, own in splits.items() if own},
        "transform": recipe.transform,
    }
    summary = Summary({"transform": recipe.transform}, _side_files(folder, recipe, windows, statistics))
    return Job(outputs, tasks, identify(recipe), heavy=True, side_files=list(summary.files), finish=lambda _: summary)
