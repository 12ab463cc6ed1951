"""`read_windows`: DNA and tracks, read from their own files when a batch is made."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from .._columns.foreign import held_column
from .._dataset import Dataset
from .._digest import digest
from .._errors import Error, names_in, one_of, whole_number
from .._schema import Feature
from .._sources.arrays import Arrays
from .._storage import storage
from .._storage.storage import PathLike
from ._basenji import Basenji
from ._chromosomes import some_names
from ._dna import on_strand
from ._fasta import Genome
from ._tables import Interval, Track, read_bed, split_named
from ._targets import Targets, TrackSet, tracks_of
from ._windows import located, oriented, usable


@dataclass(frozen=True)
class _ReadWindow:
    genome: Genome
    targets: Targets | None
    shift: int

    def __call__(self, row: dict[str, Any], rng: np.random.Generator) -> dict[str, Any]:
        chrom = row["chrom"]
        start = int(row["start"])
        end = int(row["end"])
        by = int(rng.integers(-min(self.shift, start), min(self.shift, self.genome.lengths[chrom] - end) + 1))
        strand = row.get("strand", "+")
        example = {"sequence": on_strand(self.genome.bases(chrom, start + by, end + by), strand)}
        if self.targets:
            (example["target"],) = self.targets.read([Interval(chrom, start + by, end + by, "", "", strand)])
        return example | row | {"sequence_start": np.int64(start + by)}

    def version(self) -> str:
        """It is the same for a copy of the files in another folder."""
        targets = self.targets and replace(self.targets, tracks=[replace(t, file="") for t in self.targets.tracks])
        sizes = [os.path.getsize(track.file) for track in (self.targets.tracks if self.targets else ())]
        return digest([self.genome.lengths, targets and asdict(targets), sizes, self.shift])


def _in_split(windows: list[Interval], split: str | Sequence[str] | None, bed: str) -> list[Interval]:
    """As in a build, a window with no label is for training."""
    labels = [split_named(window.label) or "train" for window in windows]
    if split is None and len(set(labels)) > 1:
        raise Error(f"{bed} has the splits {some_names(dict.fromkeys(labels))}. Choose with split=.")
    wanted = set(labels) if split is None else {split_named(name) or name for name in names_in("split", split)}
    for name in wanted:
        one_of(f"split in {bed}:", name, dict.fromkeys(labels))
    return [window for window, label in zip(windows, labels, strict=True) if label in wanted]


def read_windows(
    fasta: PathLike,
    bed: PathLike,
    tracks: PathLike | Sequence[PathLike] | None = None,
    *,
    split: str | Sequence[str] | None = None,
    stranded: bool | None = None,
    shift: int = 0,
    pool_width: int = 128,
    crop: int = 0,
    exclude: PathLike | None = None,
    max_n: float | None = None,
    aliases: Mapping[str, str] | None = None,
    transform: str = "current",
    sum_stat: str = "sum",
    scale: float = 1.0,
    clip: float | None = None,
    clip_soft: float | None = None,
    processes: int = 0,
) -> Basenji:
    """A dataset of windows on a genome, with no build. Its examples are those that `build` would store.

    Like `read_basenji`, it has the attributes `tracks` and `strand_pairs`.

    Args:
        fasta: The genome.
        bed: A BED file of windows, all of one length.
        tracks: bigWig files, or a targets.txt. Without any, there is no "target".
        split: The label, or labels, of the windows to take. It is required if the BED file has several.
        stranded: As for `build`. If it is True, an example also has its "strand", "+" or "-".
        shift: Move each window, with its targets, up to so many bases either way. It moves anew in each epoch, and
            stays on its chromosome. "sequence_start" says where it went.
        pool_width: As for `build`.
        crop: As for `build`.
        exclude: As for `build`.
        max_n: As for `build`.
        aliases: As for `build`.
        transform: As for `build`.
        sum_stat: As for `build`.
        scale: As for `build`.
        clip: As for `build`.
        clip_soft: As for `build`.
        processes: Read in so many worker processes, which is faster for many tracks.

    >>> import pathlib, pybigtools
    >>> _ = pathlib.Path("genome.fa").write_text(">chr1\\n" + "ACGT" * 256)
    >>> pybigtools.open("cage.bw", "w").write({"chr1": 1024}, [("chr1", 0, 128, 1.0)])
    >>> _ = pathlib.Path("windows.bed").write_text("chr1 0 256")
    >>> read_windows("genome.fa", "windows.bed", "cage.bw")[0]["target"].tolist()
    [[128.0], [0.0]]
    """
    aliases = dict(aliases or {})
    path = storage.locate(bed)
    genome = Genome(fasta, aliases)
    windows = usable(_in_split(located(list(read_bed(path)), genome), split, path), genome, exclude, max_n)
    windows = oriented(windows, stranded)
    length = windows[0].end - windows[0].start
    features = {"sequence": Feature("uint8", (length,))}
    targets = None
    if tracks is not None:
        defaults = Track("", "", clip=clip, clip_soft=clip_soft, scale=scale, sum_stat=sum_stat)
        targets = TrackSet(tracks_of(tracks, defaults), genome, aliases).targets(windows, pool_width, crop, transform)
        features["target"] = Feature("float16", (targets.bins(length), len(targets.tracks)))
    names = ["chrom", "start", "end"]
    if stranded:
        names.append("strand")
    columns = {name: held_column([getattr(window, name) for window in windows]) for name in names}
    rows = Dataset._over(Arrays(columns, [window.place for window in windows].__getitem__))
    read = _ReadWindow(genome, targets, whole_number("shift", shift, 0))
    features |= {**rows.schema, "sequence_start": Feature("int64", ())}
    version = read.version()
    if stranded:  # A saved state knows the rows only by a sample.
        version = digest([version, [window.strand for window in windows]])
    dataset = Basenji._over(rows.map(read, features=features, processes=processes, version=version)._source)
    dataset.tracks = targets.tracks if targets else []
    return dataset
