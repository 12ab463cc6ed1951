"""The windows of a build: where they lie, and which split each is in."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from .._errors import Error, whole_number
from ._fasta import Genome, unknown_chromosome
from ._tables import Interval


def tiled(lengths: Mapping[str, int], length: int | None, stride: int | None) -> list[Interval]:
    """Windows along each chromosome."""
    size = whole_number("length", length)
    step = size if stride is None else whole_number("stride", stride)
    return [
        Interval(chrom, start, start + size, "", f"{chrom}:{start:,}")
        for chrom, end in lengths.items()
        for start in range(0, end - size + 1, step)
    ]


def labelled(windows: list[Interval], genome: Genome, valid: Sequence[str], test: Sequence[str]) -> list[Interval]:
    """The windows, checked, each with its split as its label."""
    if not windows:
        raise Error("There are no windows: the BED file is empty, or every chromosome is shorter than a window.")
    for window in windows:
        genome.check(window)
        if (size := window.end - window.start) != (first := windows[0].end - windows[0].start):
            raise Error(f"{window.place}: the window has {size:,} bases, but the first has {first:,}.")
    held_out: dict[str, str] = {}
    used = {window.chrom: None for window in windows}
    for split, chroms in (("valid", valid), ("test", test)):
        for chrom in [chroms] if isinstance(chroms, str) else chroms:
            if chrom not in used:
                raise Error(f"For the split {split!r}, {unknown_chromosome(chrom, used, 'the list of windows')}.")
            if held_out.setdefault(chrom, split) != split:
                raise Error(f"{chrom} is in both valid and test.")
    return [window._replace(label=held_out.get(window.chrom, "train")) for window in windows]
