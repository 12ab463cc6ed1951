"""The targets of windows: which tracks there are, and their pooled values."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from .._columns.column import Array
from .._errors import Error, one_of, warn, whole_number
from .._storage import storage
from .._storage.storage import PathLike
from ._chromosomes import ChromosomeNames, some_names
from ._coverage import STATISTICS, TRANSFORMS, binned, chromosomes_of, open_track
from ._fasta import Genome
from ._tables import Interval, Track, read_tracks, strand_pairs


def tracks_of(given: PathLike | Sequence[PathLike], defaults: Track) -> list[Track]:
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


@dataclass(frozen=True)
class Targets:
    """For each track, `chroms` has its names for the genome's chromosomes. `crop` bases at each end get no bins."""

    tracks: list[Track]
    chroms: list[dict[str, str]]
    pool_width: int
    crop: int
    transform: str

    def bins(self, length: int) -> int:
        bins, rest = divmod(length - 2 * self.crop, self.pool_width)
        if rest or bins < 1:
            raise Error(
                f"A window of {length:,} bases, less {self.crop:,} at each end, "
                f"is not a whole number of bins of {self.pool_width:,}."
            )
        return bins

    def read(self, windows: Sequence[Interval]) -> Array:
        """[windows, bins, tracks]. It goes track by track, so that only one file is open however many there are.

        On the minus strand the bins are reversed, and stranded tracks change places with their pairs.
        """
        values = np.zeros((len(windows), self.bins(windows[0].end - windows[0].start), len(self.tracks)), np.float16)
        for column, (track, chroms) in enumerate(zip(self.tracks, self.chroms, strict=True)):
            with open_track(track) as reader:
                for own, window in zip(values, windows, strict=True):
                    if window.chrom in chroms:
                        span = chroms[window.chrom], window.start + self.crop, window.end - self.crop
                        own[:, column] = binned(reader, track, *span, self.pool_width, self.transform)
        for number, window in enumerate(windows):
            if window.strand == "-":
                values[number] = values[number, ::-1].take(strand_pairs(self.tracks), axis=1)
        return values


class TrackSet:
    """Tracks, with their chromosomes matched to a genome's."""

    def __init__(self, tracks: list[Track], genome: Genome, aliases: Mapping[str, str]) -> None:
        self._tracks = tracks
        self._genome = genome
        self._aliases = aliases
        self._lengths = [chromosomes_of(track) for track in tracks]
        self._chroms = []
        for lengths in self._lengths:
            names = ChromosomeNames(lengths, aliases)
            found = {chrom: names.find(chrom, prefers_alias=True) for chrom in genome.lengths}
            self._chroms.append({chrom: own for chrom, own in found.items() if own is not None})

    def covered(self) -> dict[str, int]:
        """The lengths of the chromosomes that some track has. If none, then all, so that `targets` can say why."""
        lengths = self._genome.lengths
        have = set().union(*self._chroms)
        if have and (bare := [chrom for chrom in lengths if chrom not in have]):
            warn(f"Left out {some_names(bare)}, which no track has. See aliases= (--alias).", stacklevel=3)
        unmatched = {
            name: None
            for known, chroms in zip(self._lengths, self._chroms, strict=True)
            for name in sorted(known.keys() - chroms.values())
        }
        if have and unmatched:
            warn(f"Left out {some_names(unmatched)}, which tracks have but the FASTA lacks.", stacklevel=3)
        return {chrom: length for chrom, length in lengths.items() if chrom in have or not have}

    def targets(self, windows: list[Interval], pool_width: int, crop: int, transform: str) -> Targets:
        """For these windows, which must lie inside the tracks."""
        one_of("transform", transform, TRANSFORMS)
        pool_width = whole_number("pool_width", pool_width)
        crop = whole_number("crop", crop, 0)
        last = {window.chrom: window for window in sorted(windows, key=lambda window: window.end)}
        for track, lengths, chroms in zip(self._tracks, self._lengths, self._chroms, strict=True):
            if len(absent := [chrom for chrom in last if chrom not in chroms]) == len(last):
                lack = ChromosomeNames(lengths, {}).lacks(absent[0], track.file)
                raise Error(f"The names differ: {lack}. See aliases= (--alias).")
            if absent:
                warn(f"{track.file} lacks {some_names(absent)}, so its targets there are 0.", stacklevel=3)
            for chrom in (chrom for chrom in last if chrom in chroms):
                window = last[chrom]
                length = lengths[chroms[chrom]]
                expected = self._genome.lengths[chrom]
                if window.end - crop > length:
                    where = f"{chroms[chrom]} in {track.file} ({length:,})"
                    raise Error(f"{window.place}: the window is off the end of {where}.")
                if length != expected and chrom not in self._aliases:
                    warn(
                        f"{chroms[chrom]} has {length:,} bases in {track.file}, but {expected:,} in the FASTA. "
                        "Is that another assembly?",
                        stacklevel=3,
                    )
        used = [{chrom: chroms[chrom] for chrom in last if chrom in chroms} for chroms in self._chroms]
        return Targets(self._tracks, used, pool_width, crop, transform)
