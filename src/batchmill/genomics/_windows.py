"""Windows on a genome: where they lie, which are left out, and which split each is in."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence

import numpy as np

from .._errors import Error, names_in, warn, whole_number
from .._progress import progress
from .._storage import storage
from .._text import counted
from ._chromosomes import ChromosomeNames, some_names
from ._dna import N
from ._fasta import Genome
from ._tables import Interval, read_bed, split_named

_MOSTLY = 0.5


def tiled(lengths: Mapping[str, int], length: int | None, stride: int | None) -> list[Interval]:
    """Windows along each chromosome."""
    size = whole_number("length", length)
    step = size if stride is None else whole_number("stride", stride)
    if 0 < len(short := [chrom for chrom, end in lengths.items() if end < size]) < len(lengths):
        warn(f"Left out {some_names(short)}, for being shorter than a window.", stacklevel=3)
    return [
        Interval(chrom, start, start + size, "", f"{chrom}:{start:,}")
        for chrom, end in lengths.items()
        for start in range(0, end - size + 1, step)
    ]


def located(windows: list[Interval], genome: Genome) -> list[Interval]:
    """The windows under the genome's names. There must be some, and all of one length."""
    if not windows:
        raise Error("There are no windows: the BED file is empty, or every chromosome is shorter than a window.")
    for window in windows:
        if (size := window.end - window.start) != (first := windows[0].end - windows[0].start):
            raise Error(f"{window.place}: the window has {size:,} bases, but the first has {first:,}.")
    return list(map(genome.located, windows))


def usable(
    windows: list[Interval], genome: Genome, exclude: storage.PathLike | None, max_n: float | None
) -> list[Interval]:
    """Those that touch no region in the BED file `exclude`, and in which at most the share `max_n` is N."""
    if max_n is not None and not (isinstance(max_n, numbers.Real) and 0 <= max_n <= 1):
        raise Error(f"max_n is a share of the bases, from 0 to 1, not {max_n!r}.")
    if exclude is not None:
        windows = _outside(windows, genome, storage.locate(exclude))
    if max_n is not None and max_n < 1:
        windows = [each for each, share in zip(windows, _shares_of_n(windows, genome), strict=True) if share <= max_n]
    if not windows:
        raise Error("No window is left after exclude= (--exclude) and max_n= (--max-n).")
    return windows


def oriented(windows: list[Interval], stranded: bool | None) -> list[Interval]:
    """Each window with the strand that it is to be read on, "+" or "-"."""
    if stranded not in (None, True, False):
        raise Error(f"stranded must be True or False, not {stranded!r}.")
    if not stranded:
        minus = [window for window in windows if window.strand == "-"]
        if minus and stranded is None:
            warn(
                f"{minus[0].place}: the minus strand is given for {counted(len(minus), 'window')} of {len(windows):,}, "
                "from this one on, but the plus strand is read. stranded=True (--stranded) reads each on its own "
                "strand, and stranded=False (--no-stranded) accepts the plus strand.",
                stacklevel=3,
            )
        return [window._replace(strand="+") for window in windows]
    for window in windows:
        if window.strand not in ("+", "-", ".", ""):
            raise Error(f"{window.place}: expected a strand (+, - or .) in the sixth column, found {window.strand!r}.")
    if not any(window.strand in ("+", "-") for window in windows):
        warn(
            "No window has + or - in the sixth column of a BED file, so all are read on the plus strand. "
            "Leave out stranded=True (--stranded) to accept that.",
            stacklevel=3,
        )
    return [window if window.strand == "-" else window._replace(strand="+") for window in windows]


def warn_of_gaps(windows: list[Interval], genome: Genome) -> None:
    if gaps := [each for each, share in zip(windows, _shares_of_n(windows, genome), strict=True) if share > _MOSTLY]:
        warn(
            f"{gaps[0].place}: {counted(len(gaps), 'window')} of {len(windows):,}, from this one on, are mostly N, as "
            "gaps in an assembly are. max_n=0.5 (--max-n) leaves them out, and 1 keeps them.",
            stacklevel=3,
        )


def _shares_of_n(windows: list[Interval], genome: Genome) -> list[float]:
    shares: list[float] = []
    with progress("looking for gaps", len(windows)) as advance:
        for chrom, start, end, *_ in windows:
            shares.append(np.count_nonzero(genome.bases(chrom, start, end) == N) / (end - start))
            advance(1)
    return shares


def _outside(windows: list[Interval], genome: Genome, bed: str) -> list[Interval]:
    regions: dict[str | None, list[tuple[int, int]]] = {}
    for region in read_bed(bed):
        regions.setdefault(genome.names.find(region.chrom), []).append((region.start, region.end))
    if list(regions) == [None]:
        warn(f"{bed} leaves nothing out: it names no chromosome of {genome.path}.", stacklevel=4)
    starts = {chrom: np.array([start for start, _ in sorted(own)]) for chrom, own in regions.items()}
    reaches = {chrom: np.maximum.accumulate([0, *(end for _, end in sorted(own))]) for chrom, own in regions.items()}

    def is_outside(window: Interval) -> bool:
        """Whether all the regions that start before its end also end before its start."""
        chrom = window.chrom
        return chrom not in regions or bool(reaches[chrom][starts[chrom].searchsorted(window.end)] <= window.start)

    return list(filter(is_outside, windows))


def labelled(
    windows: list[Interval], aliases: Mapping[str, str], valid: Sequence[str], test: Sequence[str]
) -> list[Interval]:
    """Each window with its split as its label. `valid` and `test` name chromosomes or folds, and win over labels."""
    chroms = ChromosomeNames((window.chrom for window in windows), aliases)
    own = [split_named(window.label) for window in windows]
    folds = {label for label in own if label and label.startswith("fold")}
    held_out: dict[str | None, str] = {}
    for split, names in (("valid", valid), ("test", test)):
        for name in names_in(split, names):
            if (found := name.lower() if name.lower() in folds else chroms.find(name)) is None:
                raise Error(f"For the split {split!r}, {chroms.lacks(name, 'the list of windows')}.")
            if held_out.setdefault(found, split) != split:
                raise Error(f"{name} is in both valid and test.")
    if folds and folds.isdisjoint(held_out):
        warn(f"The folds {some_names(sorted(folds))} all go to train. valid= and test= may name folds.", stacklevel=3)
    by_label = {"valid": "valid", "test": "test"} | held_out
    return [
        window._replace(label=held_out.get(window.chrom) or by_label.get(label, "train"))
        for window, label in zip(windows, own, strict=True)
    ]
