"""Building a Basenji folder from a FASTA file and bigWig tracks."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import astuple, dataclass, fields, replace

from .._building import engine
from .._building.job import Additions, Job, Task
from .._building.output import Output
from .._building.sink import Sink
from .._building.workers import Workers
from .._errors import Error
from .._schema import Feature
from .._storage import storage
from .._storage.access import Access, StorageOptions
from .._storage.identity import identify
from .._storage.storage import PathLike
from ._dna import on_strand
from ._fasta import Genome
from ._tables import Interval, Track, read_bed
from ._targets import Targets, TrackSet, tracks_of
from ._windows import labelled, located, oriented, tiled, usable, warn_of_gaps

_TASK_BYTES, _SHARD_BYTES = 128 << 20, 256 << 20
_TASK_BASES = 1 << 26  # read from all tracks


@dataclass(frozen=True)
class _BuildWindows(Task):
    genome: Genome
    targets: Targets
    windows: list[Interval]

    def key(self) -> str:
        return repr([(*window[:4], "-") if window.strand == "-" else window[:4] for window in self.windows])

    def run(self, sink: Sink) -> None:
        for target, window in zip(self.targets.read(self.windows), self.windows, strict=True):
            sequence = on_strand(self.genome.bases(*window[:3]), window.strand)
            sink.add_example(window.label, {"sequence": sequence, "target": target})


def _bed_line(window: Interval, with_strand: bool) -> str:
    columns = [window.chrom, str(window.start), str(window.end), window.label]
    if with_strand:
        columns += ["0", window.strand]  # A score comes before the strand.
    return "\t".join(columns) + "\n"


def _side_files(
    folder: str, targets: Targets, windows: list[Interval], statistics: dict[str, object]
) -> dict[str, bytes]:
    table = io.StringIO()
    csv.writer(table, delimiter="\t", lineterminator="\n").writerows(
        [["", *(field.name for field in fields(Track)[1:])], *map(astuple, targets.tracks)]
    )
    return {
        f"{folder}/statistics.json": json.dumps(statistics, indent=2).encode(),
        f"{folder}/sequences.bed": "".join(_bed_line(window, "stranded" in statistics) for window in windows).encode(),
        f"{folder}/targets.txt": table.getvalue().encode(),
    }


def build(
    out: PathLike,
    fasta: PathLike,
    tracks: PathLike | Sequence[PathLike],
    *,
    bed: PathLike | None = None,
    stranded: bool | None = None,
    length: int | None = None,
    stride: int | None = None,
    pool_width: int = 128,
    crop: int = 0,
    valid: Sequence[str] = (),
    test: Sequence[str] = (),
    exclude: PathLike | None = None,
    max_n: float | None = None,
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

    Args:
        out: The folder, or a URL.
        fasta: The genome.
        tracks: bigWig files, or a targets.txt that gives each file its own `sum_stat`, `scale` and clips.
        bed: A BED file of windows. Those that it labels valid or test go to that split.
        stranded: Read the windows that `bed` puts on the minus strand on that strand: the DNA is
            reverse-complemented, the bins are reversed, and stranded tracks change places. Otherwise they come as
            plus, with a warning unless this is False.
        length: Without a `bed`, tile the genome with windows of so many bases.
        stride: The bases between the starts of such windows; by default, the length.
        pool_width: The bases in a bin.
        crop: The bases at each end of a window that get no bins.
        valid: The chromosomes, or folds of the BED file, to validate on.
        test: Those to test on.
        exclude: A BED file of regions, such as gaps and blacklists. Windows that touch one are left out.
        max_n: Leave out windows in which a greater share of the bases is N.
        aliases: Other files' names for the FASTA's chromosomes. Pairs such as chr1 and 1 match by themselves.
        transform: The order of the steps below: "current", or "borzoi" as in the published Borzoi data.
        sum_stat: How a bin's values are pooled: "sum", "mean", "max", "sum_sqrt" or "mean_sqrt".
        scale: Multiply the values by this.
        clip: The greatest value to keep.
        clip_soft: Take the root of what lies above this.
        overwrite: Replace a folder that is there.
        workers: Local processes; by default, one for each core.
        executor: Run on this `concurrent.futures.Executor` instead.
        storage_options: For fsspec, if `out` is a URL.

    >>> import pathlib, pybigtools
    >>> _ = pathlib.Path("genome.fa").write_text(">chr1\\n" + "ACGT" * 256)
    >>> pybigtools.open("cage.bw", "w").write({"chr1": 1024}, [("chr1", 0, 128, 1.0)])
    >>> build("toy", "genome.fa", "cage.bw", length=256)
    {'train': 4}
    """
    if (bed is None) == (length is None) or (bed and stride):
        raise Error("Give either a BED file of windows, or a window length and stride.")
    aliases = dict(aliases or {})
    defaults = Track("", "", clip=clip, clip_soft=clip_soft, scale=scale, sum_stat=sum_stat)
    genome = Genome(fasta, aliases)
    track_set = TrackSet(tracks_of(tracks, defaults), genome, aliases)
    windows = list(read_bed(storage.locate(bed))) if bed else tiled(track_set.covered(), length, stride)
    windows = usable(labelled(located(windows, genome), aliases, valid, test), genome, exclude, max_n)
    windows = oriented(windows, stranded)
    targets = track_set.targets(windows, pool_width, crop, transform)
    splits = {split: [window for window in windows if window.label == split] for split in ("train", "valid", "test")}
    job = _job(storage.locate(out), genome, targets, splits, bool(stranded))
    if max_n is None:
        warn_of_gaps(windows, genome)
    engine.build(replace(job, overwrite=overwrite, access=Access(storage_options)), Workers(workers, executor))
    return {split: len(own) for split, own in splits.items() if own}


def _job(folder: str, genome: Genome, targets: Targets, splits: dict[str, list[Interval]], stranded: bool) -> Job:
    windows = [window for own in splits.values() for window in own]
    length = windows[0].end - windows[0].start
    tracks = len(targets.tracks)
    bins = targets.bins(length)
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
        tasks += [_BuildWindows(genome, targets, own[first : first + step]) for first in range(0, len(own), step)]
    statistics = {
        "num_targets": tracks,
        "seq_length": length,
        "seq_1hot": True,
        "pool_width": targets.pool_width,
        "crop_bp": targets.crop,
        "target_length": bins,
        **{f"{split}_seqs": len(own) for split, own in splits.items() if own},
        "transform": targets.transform,
    }
    if stranded:
        statistics["stranded"] = True
    additions = Additions({"transform": targets.transform}, _side_files(folder, targets, windows, statistics))
    return Job(
        outputs,
        tasks,
        identify((genome, targets)),
        heavy=True,
        side_files=list(additions.files),
        finish=lambda _: additions,
    )
