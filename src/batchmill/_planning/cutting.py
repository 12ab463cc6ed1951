"""Cutting examples into pieces: for `too_long="split"` and `"crop"`, and for `Chunk`.

The planner knows nothing of this. It plans the *items* of a cutter's census as if they were examples, and the cutter
then turns a draw of items into one of pieces. Those have the tags "skip", where each starts in its example, and
"length". With a limit of 4, examples of the lengths 3 and 10 make these items:

    split    3 of example 0 | the last 2 of example 1 | 1's first 4 | 1's next 4
    crop     3 of example 0 | some 4 of example 1
    chunk    3 of example 0 and 1 of example 1 | 1's next 4 | its next 4 | its last 1
"""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from typing import Protocol

import numpy as np

from .. import _kernels as kernels
from .._columns.column import Array, concatenated_ranges, constant, offsets_of
from .._columns.lengths import Lengths, common_length, lengths_at, positions_in
from .._errors import Error
from .._kernels.codes import Ints
from .._schema import fixed_length
from .census import By, Census, Histogram, check_count, chunks, merged
from .draw import Draw
from .totals import Totals


class Cutter(Protocol):
    census: Census  # of the items
    names: tuple[str, ...]  # the features that are cut
    places: str  # Says where the cuts are, for saved states. It is empty if the items are the examples.

    def pieces(self, draw: Draw, whole: Census, key: int) -> Draw:
        """`whole` has the examples' lengths in this epoch, and `key` decides what is random."""


def alike(census: Census, names: list[str], what: str) -> tuple[str, ...]:
    """The named features, which must have equal lengths, and then the others that have just the same."""
    if census.alike is not None:
        return census.alike
    first = names[0]
    for name in names[1:]:
        if (example := _first_difference(census, first, name)) is not None:
            own = [census.lengths(each)[example : example + 1][0] for each in (first, name)]
            raise Error(
                f"{census.describe(example)}: feature {first!r} has length {own[0]:,}, but {name!r} has {own[1]:,}. "
                f"{what} cuts them alike, so they must be equal. Leave one out with columns=, or declare its shape."
            )
    others = [name for name, feature in census.schema.items() if feature.shape and name not in names]
    return (*names, *(name for name in others if _has_same_lengths(census, first, name)))


def _has_same_lengths(census: Census, one: str, other: str) -> bool:
    if other in census.unbounded:
        return False
    length = fixed_length(census.schema[other])
    if length is None:
        return _first_difference(census, one, other) is None
    if census.is_computed and fixed_length(census.schema[one]) is None:  # Its real lengths may be below their bounds.
        return False
    # A look at the first example settles nearly every case, with no pass over the lengths.
    if not census.count or census.lengths(one)[:1][0] != length:
        return False
    return _first_difference(census, one, other) is None


def _first_difference(census: Census, one: str, other: str) -> int | None:
    def search() -> Ints:
        for part in chunks(census.count):
            if (differs := census.lengths(one)[part] != census.lengths(other)[part]).any():
                return np.array([part.start + differs.argmax()])
        return np.zeros(0, np.int64)

    if census.lengths(one) is census.lengths(other):
        return None
    (found,) = census.kept(["difference", one, other], lambda _: [search()])
    return int(found[0]) if len(found) else None


class Cropper:
    """Takes one window of a long example, at a place that depends only on the key and the example."""

    places = ""

    def __init__(self, census: Census, names: tuple[str, ...], limit: int) -> None:
        self.census, self.names, self._limit = census, names, limit

    def pieces(self, draw: Draw, whole: Census, key: int) -> Draw:
        chances = draw.tags.get("index", draw.examples).copy()
        kernels.permute(chances, 1 << 62, key)
        if whole.is_computed:  # The places have to wait for the real lengths.
            return replace(draw, tags=draw.tags | {"chance": chances})
        return cropped(draw, chances, lengths_at(whole.lengths(self.names[0]), draw.examples), self._limit)


def cropped(draw: Draw, chances: Ints, lengths: Ints, limit: int) -> Draw:
    """`chances` has a large random number for each example."""
    return replace(draw, tags=draw.tags | {"skip": chances % (np.maximum(0, lengths - limit) + 1)})


class Splitter:
    """Item i is what is left of example i after its full pieces. Those follow, in the order of their examples."""

    def __init__(self, census: Census, names: tuple[str, ...], limit: int) -> None:
        self.names, self._whole, self._limit = names, census, limit
        self._one = np.int32(1) if limit < 1 << 31 else np.int64(1)
        self._full = Totals(census, names[0], self._full_pieces, f"pieces of {limit}")
        self.places = f"pieces of {limit:,}" if self._full.total else ""
        check_count("The dataset, in pieces,", count := census.count + self._full.total)
        schema = {
            n: replace(f, shape=(None, *f.shape[1:]), default=None) if n in names else f
            for n, f in census.schema.items()
        }
        cut = _ItemLengths(self, count, None)

        @cache
        def bounds(name: str) -> tuple[Lengths, Lengths]:
            if name in names:
                return cut, cut
            length = common_length(census.lengths(name))
            return (_ItemLengths(self, count, name) if length is None else constant(length, count),) * 2

        self.census = Census(
            schema,
            count,
            bounds,
            lambda item: census.describe(int(self._examples(np.array([item]))[0][0])),
            None if census.variants is None else census.variants[self._examples(np.arange(count))[0]],
            lambda topic, compute: census.kept([topic, "split", names, limit], compute),
            known_histogram=self._histogram,
            alike=names,
            counted=census.counted,
        )

    def _full_pieces(self, lengths: Array) -> Array:
        """The arithmetic is as narrow as the limit allows, which keeps a pass over all lengths fast."""
        counts: Array = (np.maximum(lengths, self._one) - 1) // self._limit
        return counts

    def _histogram(self, by: By) -> Histogram | None:
        if not by or any(name not in self.names or factor != 1 for name, factor in by):
            return None
        lengths, counts = self._whole.histogram(((self.names[0], 1),))
        full = np.array([self._limit]), np.array([self._full.total])
        return merged([(lengths - self._full_pieces(lengths) * self._limit, counts), full])

    def _examples(self, items: Ints) -> tuple[Ints, Ints]:
        """Each item's example, and its number among that example's full pieces, or -1 for the rest."""
        examples, numbers, are_full = items.copy(), np.full(len(items), -1), items >= self._whole.count
        examples[are_full], numbers[are_full] = self._full.find(items[are_full] - self._whole.count)
        return examples, numbers

    def item_lengths(self, items: slice | Ints, name: str | None) -> Array:
        """In a feature that is not cut or, with no `name`, in those that are."""
        count, lengths = self._whole.count, self._whole.lengths(name or self.names[0])
        if (
            name is None
            and isinstance(items, slice)
            and items.step is None
            and items.stop is not None
            and items.stop <= count
        ):
            own = lengths[items]
            return np.subtract(own, self._full_pieces(own) * self._limit)  # type: ignore[no-any-return]
        items = positions_in(items, self.census.count)
        if name is not None:
            return lengths[self._examples(items)[0]]
        result, own = np.full(len(items), self._limit), lengths_at(lengths, items[items < count])
        result[items < count] = own - self._full_pieces(own) * self._limit
        return result

    def pieces(self, draw: Draw, whole: Census, key: int) -> Draw:
        examples, skips, lengths = self.spans(draw.examples)
        return replace(draw, examples=examples, tags={"skip": skips, "length": lengths})

    def spans(self, items: Ints) -> tuple[Ints, Ints, Ints]:
        """Each item's example, skip and length."""
        examples, numbers = self._examples(items)
        skips, lengths, are_rests = numbers * self._limit, np.full(len(examples), self._limit), numbers < 0
        own = lengths_at(self._whole.lengths(self.names[0]), examples[are_rests])
        skips[are_rests] = self._full_pieces(own) * self._limit
        lengths[are_rests] = own - skips[are_rests]
        return examples, skips, lengths


class _ItemLengths:
    def __init__(self, splitter: Splitter, count: int, name: str | None) -> None:
        self._splitter, self._count, self._name = splitter, count, name

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, items: slice | Ints) -> Array:
        return self._splitter.item_lengths(items, self._name)


class Chunker:
    """Item i is the row that starts at token `i * (length - overlap)` of all the examples, end to end.

    If more examples are to come, there are only whole rows, in a `multiple`. If some came before, the first `overlap`
    tokens have been delivered already.
    """

    def __init__(
        self, census: Census, names: tuple[str, ...], length: int, overlap: int, multiple: int | None, has_begun: bool
    ) -> None:
        self.names, self._whole, self._length, self._stride = names, census, length, length - overlap
        self.places = f"rows of {length:,} with an overlap of {overlap:,}"
        self._totals = Totals(census, names[0])
        self._total = self._totals.total
        if multiple is None:
            rows = max(-(-(self._total - overlap) // self._stride), int(self._total > 0 and not has_begun))
        else:
            rows = max(0, self._total - overlap) // self._stride // multiple * multiple
        check_count("The dataset, in rows,", rows)
        self.census = Census(census.schema, rows, lambda name: (constant(length, rows),) * 2, "row {:,}".format)

    @property
    def tokens(self) -> int:
        """In all rows, so an overlap counts in each of its own."""
        rows = self.census.count
        return rows and (rows - 1) * self._length + min(self._length, self._total - (rows - 1) * self._stride)

    def tokens_in(self, rows: Ints) -> int:
        return int(np.minimum(self._length, self._total - rows * self._stride).sum())

    def _between(self, starts: Ints, stops: Ints) -> tuple[Ints, Ints, Ints, Ints]:
        """The number of pieces in each of these ranges of tokens, and each piece's example, skip and length."""
        ends, offsets = self._totals.find(np.stack([starts, stops - 1], axis=1).ravel())
        firsts, counts = ends[::2], np.maximum(1, ends[1::2] - ends[::2] + 1)
        examples = concatenated_ranges(firsts, counts)
        lengths, skips = lengths_at(self._whole.lengths(self.names[0]), examples), np.empty_like(examples)
        pieces = kernels.cut_ranges(stops - starts, offsets.reshape(-1, 2), counts, examples, skips, lengths)
        if pieces < 0:
            raise Error(f"{self._whole.describe(int(firsts[-1 - pieces]))}: the index is damaged near here.")
        return counts, examples[:pieces], skips[:pieces], lengths[:pieces]

    def pieces(self, draw: Draw, whole: Census, key: int) -> Draw:
        starts = draw.examples * self._stride
        counts, examples, skips, lengths = self._between(starts, np.minimum(starts + self._length, self._total))
        segments = np.ones(len(draw), np.int64)
        np.maximum.at(segments, np.arange(len(draw)).repeat(np.diff(draw.bounds)), counts)
        outlines, tags = replace(draw.outlines, segments=segments), {"skip": skips, "length": lengths}
        return Draw(outlines, examples, draw.row_of.repeat(counts), offsets_of(counts)[draw.bounds], tags)

    def tail(self) -> tuple[Ints, Ints, Ints]:
        """The example, skip and length of each piece from the start of the row that would come next."""
        starts = np.array([self.census.count * self._stride])
        starts = starts[starts < self._total]
        return self._between(starts, np.full_like(starts, self._total))[1:]

    def losses(self, rows: Ints) -> tuple[int, int]:
        """The pieces in these rows, and the tokens that are in no others."""
        rows = np.sort(rows)
        starts, stops = rows * self._stride, np.minimum(rows * self._stride + self._length, self._total)
        pieces = len(self._between(starts, stops)[1])
        firsts, lasts = rows[np.diff(rows, prepend=-2) > 1], rows[np.diff(rows, append=rows[-1:] + 2) > 1]
        lows = np.where(firsts > 0, (firsts - 1) * self._stride + self._length, 0)
        highs = np.where(lasts + 1 < self.census.count, (lasts + 1) * self._stride, self._total)
        return pieces, int(np.maximum(0, highs - lows).sum())
