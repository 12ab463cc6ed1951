"""The cutter of `too_long="split"`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from ..._columns.column import Array, constant
from ..._columns.lengths import Lengths, common_length, lengths_at, positions_in
from ..._kernels.codes import Ints
from ..census import By, Census, Compute, Histogram, check_count, merged
from ..draw import Draw
from ..running_totals import RunningTotals
from .cutter import Cutter, Pieces


class Splitter(Cutter):
    """Item i is the *rest* of example i, which is what its full pieces leave. All the full pieces follow, in order.

    An example of just the limit has no full piece, so that its rest is not empty.
    """

    def __init__(self, census: Census, names: tuple[str, ...], limit: int) -> None:
        self.names = names
        self._whole = census
        self._limit = limit
        self._one = np.int32(1) if limit < 1 << 31 else np.int64(1)
        self._full = RunningTotals(census, names[0], self._full_pieces, f"pieces of {limit}")
        if self._full.total:
            self.places = f"pieces of {limit:,}"
        self._count = census.count + self._full.total
        check_count("The dataset, in pieces,", self._count)
        self.census = self._census_of_items()

    def _census_of_items(self) -> Census:
        whole = self._whole
        schema = dict(whole.schema)
        for name in self.names:
            schema[name] = replace(schema[name], shape=(None, *schema[name].shape[1:]), default=None)
        cut_lengths = _ItemLengths(self, None)

        @cache
        def bounds(name: str) -> tuple[Lengths, Lengths]:
            lengths: Lengths = cut_lengths
            if name not in self.names:
                length = common_length(whole.lengths(name))
                lengths = _ItemLengths(self, name) if length is None else constant(length, self._count)
            return lengths, lengths

        def describe(item: int) -> str:
            examples, _ = self._examples(np.array([item]))
            return whole.describe(int(examples[0]))

        def cached(topic: Any, compute: Compute) -> Sequence[Array]:
            return whole.cached([topic, "split", self.names, self._limit], compute)

        variants = None
        if whole.variants is not None:
            examples, _ = self._examples(np.arange(self._count))
            variants = whole.variants[examples]
        return Census(
            schema,
            self._count,
            bounds,
            describe,
            variants,
            cached,
            known_histogram=self._histogram,
            alike=self.names,
            counted=whole.counted,
        )

    def _full_pieces(self, lengths: Array) -> Array:
        """The arithmetic is as narrow as the limit allows, which keeps a pass over all lengths fast."""
        counts: Array = (np.maximum(lengths, self._one) - 1) // self._limit
        return counts

    def _rests(self, lengths: Array) -> Array:
        rests: Array = lengths - self._full_pieces(lengths) * self._limit
        return rests

    def _histogram(self, by: By) -> Histogram | None:
        """That of the cut features follows from the examples' own, with no pass over the items."""
        if not by or any(name not in self.names or factor != 1 for name, factor in by):
            return None
        lengths, counts = self._whole.histogram(((self.names[0], 1),))
        of_full_pieces = (np.array([self._limit]), np.array([self._full.total]))
        return merged([(self._rests(lengths), counts), of_full_pieces])

    def _examples(self, items: Ints) -> tuple[Ints, Ints]:
        """Each item's example, and its number among that example's full pieces, or -1 for the rest."""
        examples = items.copy()
        numbers = np.full(len(items), -1)
        are_full = items >= self._whole.count
        examples[are_full], numbers[are_full] = self._full.find(items[are_full] - self._whole.count)
        return examples, numbers

    def item_lengths(self, items: slice | Ints, name: str | None) -> Array:
        """In a feature that is not cut or, with no `name`, in those that are."""
        example_count = self._whole.count
        lengths = self._whole.lengths(name or self.names[0])
        if name is None and isinstance(items, slice):
            start, stop, step = items.indices(self._count)
            if step == 1 and stop <= example_count:  # A slice of lengths is much faster to read.
                return self._rests(lengths[start:stop])
        items = positions_in(items, self._count)
        if name is not None:
            examples, _ = self._examples(items)
            return lengths[examples]
        result = np.full(len(items), self._limit)
        are_rests = items < example_count
        result[are_rests] = self._rests(lengths_at(lengths, items[are_rests]))
        return result

    def _pieces_of(self, items: Ints) -> Pieces:
        examples, numbers = self._examples(items)
        skips = numbers * self._limit
        lengths = np.full(len(examples), self._limit)
        are_rests = numbers < 0
        whole_lengths = lengths_at(self._whole.lengths(self.names[0]), examples[are_rests])
        lengths[are_rests] = self._rests(whole_lengths)
        skips[are_rests] = whole_lengths - lengths[are_rests]
        return Pieces(examples, skips, lengths)

    def pieces(self, draw: Draw, whole: Census, key: int, numbers: Lengths | None) -> Draw:
        pieces = self._pieces_of(draw.examples)
        return replace(draw, examples=pieces.examples, skips=pieces.skips, lengths=pieces.lengths)

    def items_in_epoch(self, whole: Census) -> Census:
        return self.census

    def unplanned(self, items: Ints) -> Pieces:
        return self._pieces_of(np.sort(items))


class _ItemLengths:
    def __init__(self, splitter: Splitter, name: str | None) -> None:
        self._splitter = splitter
        self._name = name

    def __len__(self) -> int:
        return self._splitter.census.count

    def __getitem__(self, items: slice | Ints) -> Array:
        return self._splitter.item_lengths(items, self._name)
