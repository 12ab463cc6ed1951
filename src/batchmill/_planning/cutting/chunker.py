"""The cutter of `Chunk`."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ... import _kernels as kernels
from ..._columns.column import concatenated_ranges, constant, offsets_of
from ..._columns.lengths import Lengths, lengths_at
from ..._errors import Error
from ..._kernels.codes import Ints
from ..census import Census, check_count
from ..draw import Draw
from ..running_totals import RunningTotals
from .cutter import Cutter, Pieces


def rows_of(tokens: int, length: int, overlap: int, has_begun: bool = False) -> int:
    """How many rows so many tokens make. If they `has_begun`, the first `overlap` have been delivered already."""
    beyond_overlap = max(0, tokens - overlap)
    if beyond_overlap or has_begun:
        return -(-beyond_overlap // (length - overlap))
    return min(1, tokens)  # They all fit in the overlap, but no row has had them yet.


class Chunker(Cutter):
    """Item i is the row that starts at token `i * (length - overlap)` of all the examples, end to end.

    If more examples are to come, there are only whole rows, in a `multiple`. If some came before, it `has_begun`, and
    the first `overlap` tokens have been delivered already.
    """

    joins_examples = True

    def __init__(
        self, census: Census, names: tuple[str, ...], length: int, overlap: int, multiple: int | None, has_begun: bool
    ) -> None:
        self.names = names
        self.places = f"rows of {length:,} with an overlap of {overlap:,}"
        self._whole = census
        self._length = length
        self._stride = length - overlap
        self._has_begun = has_begun
        self._totals = RunningTotals(census, names[0])
        self._tokens = self._totals.total
        if multiple is None:
            rows = rows_of(self._tokens, length, overlap, has_begun)
        else:
            rows = max(0, self._tokens - overlap) // self._stride // multiple * multiple
        check_count("The dataset, in rows,", rows)
        lengths = constant(length, rows)
        self.census = Census(census.schema, rows, lambda name: (lengths, lengths), "row {:,}".format)

    def _pieces_between(self, starts: Ints, stops: Ints) -> tuple[Ints, Pieces]:
        """The number of pieces in each of these ranges of tokens, and all those pieces."""
        firsts, lasts, offsets = self._totals.find_ends(starts, stops)
        counts = np.maximum(1, lasts - firsts + 1)
        examples = concatenated_ranges(firsts, counts)
        lengths = lengths_at(self._whole.lengths(self.names[0]), examples)
        skips = np.empty_like(examples)
        # It trims the first and last piece of each range, and takes out the empty examples.
        kept = kernels.cut_ranges(stops - starts, offsets, counts, examples, skips, lengths)
        if kept < 0:
            raise Error(f"{self._whole.describe(int(firsts[-1 - kept]))}: the index is damaged near here.")
        return counts, Pieces(examples[:kept], skips[:kept], lengths[:kept])

    def _pieces_of(self, rows: Ints) -> tuple[Ints, Pieces]:
        starts = rows * self._stride
        return self._pieces_between(starts, np.minimum(starts + self._length, self._tokens))

    def pieces(self, draw: Draw, whole: Census, key: int, numbers: Lengths | None) -> Draw:
        counts, pieces = self._pieces_of(draw.examples)
        segments = np.ones(len(draw), np.int64)
        np.maximum.at(segments, np.arange(len(draw)).repeat(draw.counts), counts)
        return Draw(
            replace(draw.shapes, segments=segments),
            pieces.examples,
            draw.row_of.repeat(counts),
            offsets_of(counts)[draw.bounds],
            skips=pieces.skips,
            lengths=pieces.lengths,
        )

    def items_in_epoch(self, whole: Census) -> Census:
        return self.census

    def unplanned(self, items: Ints) -> Pieces:
        """All its rows fill whole steps, so that is everything from the start of the row that would come next."""
        starts = np.array([self.census.count * self._stride])
        starts = starts[starts < self._tokens]
        _, pieces = self._pieces_between(starts, np.full_like(starts, self._tokens))
        return pieces

    def tokens_in(self, items: Ints, planned_lengths: Ints) -> int:
        """An overlap counts in each of its rows."""
        return int(np.minimum(self._length, self._tokens - items * self._stride).sum())

    def lost_without(self, items: Ints, planned_lengths: Ints) -> tuple[int, int]:
        """A token in an overlap is lost only if both its rows are."""
        rows = np.sort(items)
        _, pieces = self._pieces_of(rows)
        run_firsts = rows[np.diff(rows, prepend=-2) > 1]  # of each run of neighbouring rows
        run_lasts = rows[np.diff(rows, append=rows[-1:] + 2) > 1]
        has_row_before = (run_firsts > 0) | self._has_begun
        end_of_row_before = np.where(has_row_before, (run_firsts - 1) * self._stride + self._length, 0)
        start_of_row_after = np.where(run_lasts + 1 < self.census.count, (run_lasts + 1) * self._stride, self._tokens)
        return len(pieces.examples), int(np.maximum(0, start_of_row_after - end_of_row_before).sum())

    @property
    def unfilled(self) -> int:
        if not self.census.count:
            return 0
        last_start = (self.census.count - 1) * self._stride
        return max(0, last_start + self._length - self._tokens)
