"""The policies `Fixed`, `Pack` and `Chunk`, whose batches have a given number of rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np

from .._errors import Error, one_of, whole_number
from .._schema import is_variable
from .cells import Cells
from .census import Census
from .grouping import Grouping
from .policy import Form, Policy, check_numbers


@dataclass(frozen=True)
class Fixed(Policy):
    """Batches with the same number of examples, each feature padded to its longest member.

    Args:
        size: The examples in a batch, on each rank.

    >>> data = bm.from_arrays({"ids": [[1, 2, 3], [4], [5, 6]]})
    >>> [batch["ids"].tolist() for batch in bm.Loader(data, bm.Fixed(2), shuffle=False)]
    [[[1, 2, 3], [4, 0, 0]], [[5, 6]]]
    """

    size: int

    def __post_init__(self) -> None:
        check_numbers(self, size=1)

    def _grouping(self, census: Census) -> Grouping:
        return Grouping()

    def _form(self, census: Census, cells: Cells) -> Form:
        return Form(np.full(len(cells), self.size))


@dataclass(frozen=True)
class Pack(Policy):
    """Batches of `rows` rows on each rank, each row holding as many whole examples as fit in `length`.

    Each packed feature gets `<feature>_segment_ids` (from 1; 0 is padding) and `<feature>_positions`. Other features
    get one column for each segment.

    Args:
        length: One number for all features of variable length, or a number for each feature to pack.
        rows: The rows in a batch.
        too_long: What becomes of an example over the length. "split" cuts it into pieces and loses nothing. "crop"
            takes one window of it, another in each epoch, and "truncate" its start. The others are "drop" and "error".
        max_segments: The most examples in a row, for compiled models that need a bound.
        segment_multiple: Each example is padded to a multiple of this, as context parallelism needs.

    >>> (batch,) = bm.Loader(bm.from_arrays({"ids": [[1, 2, 3], [4]]}), bm.Pack(5, rows=1), shuffle=False)
    >>> batch["ids"], batch["ids_segment_ids"]
    (array([[1, 2, 3, 4, 0]]), array([[1, 1, 1, 2, 0]], dtype=int32))
    """

    length: int | Mapping[str, int]
    rows: int
    _: KW_ONLY
    too_long: Literal["error", "split", "crop", "drop", "truncate"] = "error"
    max_segments: int | None = None
    segment_multiple: int = 1

    def __post_init__(self) -> None:
        check_numbers(self, rows=1, max_segments=1, segment_multiple=1)
        one_of("too_long", self.too_long, ("error", "split", "crop", "drop", "truncate"))
        if isinstance(self.length, Mapping) and self.length:
            length: Any = {name: whole_number(f"length[{name!r}]", n) for name, n in self.length.items()}
        else:
            length = whole_number("length", self.length)
        object.__setattr__(self, "length", length)
        for each in [length] if isinstance(length, int) else length.values():
            if each % self.segment_multiple:
                raise Error(f"The length {each:,} must be a multiple of segment_multiple={self.segment_multiple:,}.")

    @property
    def _too_long(self) -> str:
        return self.too_long

    def _limits(self, census: Census) -> dict[str, int]:
        census.require_bounds(census.schema)
        if isinstance(self.length, int):
            return {name: self.length for name, _ in census.sequences(None)}
        return {name: self.length[name] for name, _ in census.sequences(sorted(self.length))}

    def _as_given(self, census: Census) -> list[str]:
        limits = self._limits(census)
        return list(self.length) if isinstance(self.length, Mapping) and limits else list(limits)

    def _grouping(self, census: Census) -> Grouping:
        limits = self._limits(census)
        if census.concatenated and not limits:
            raise Error("Pack needs a sequence, but every feature is a scalar or is concatenated.")
        if census.schema and not limits:
            raise Error("Pack needs a sequence, but every feature is a scalar.")
        for name, feature in census.schema.items():
            if name not in (*limits, *(census.alike or ())) and is_variable(feature):
                raise Error(
                    f"Feature {name!r} varies in length, so Pack needs a length for it. Give it one, name it in "
                    "concatenate=, leave it out with columns=, or declare its shape with features=."
                )
        each = tuple((((name, 1),), limit) for name, limit in limits.items())
        if self.too_long == "error":
            advice = 'Pass too_long="split" to keep every token, or "crop", "truncate" or "drop", or raise the length'
            if census.concatenated:
                advice = 'Pass too_long="drop", or raise the length'
            for by, limit in each:
                census.refuse_longer(by, limit, advice)
        return Grouping(tuple((name, 1) for name in limits), "packing", limits=each if self.too_long == "drop" else ())

    def _form(self, census: Census, cells: Cells) -> Form:
        limits = self._limits(census)
        return Form(
            rows=np.full(len(cells), self.rows),
            widths={name: np.full(len(cells), limit) for name, limit in limits.items()},
            limits=limits,
            packed=True,
            fills_rows=True,
            most_segments=self.max_segments,
            segment_multiple=self.segment_multiple,
        )


@dataclass(frozen=True)
class Chunk(Policy):
    """Batches of `rows` rows on each rank, cut from all the examples joined in their order. No token is lost.

    Only the last row is padded, and the rows are shuffled over the whole dataset. A batch looks like one from `Pack`:
    each piece of an example is a segment, and positions restart with it. Features that vary in length must have equal
    lengths, and are cut alike.

    Args:
        length: The tokens in a row.
        rows: The rows in a batch.
        overlap: The tokens that neighbouring rows share. With 1, every token is the target of the one before it in
            some row, so Megatron's layout is `Chunk(2049, rows, overlap=1)`.
        segments: With False there are no segment ids or positions, for models that attend across documents. The extra
            "valid" then tells tokens from padding.

    >>> (batch,) = bm.Loader(bm.from_arrays({"ids": [[1, 2, 3], [4, 5]]}), bm.Chunk(2, rows=3), shuffle=False)
    >>> batch["ids"].tolist()
    [[1, 2], [3, 4], [5, 0]]
    """

    length: int
    rows: int
    overlap: int = 0
    _: KW_ONLY
    segments: bool = True

    def __post_init__(self) -> None:
        check_numbers(self, length=1, rows=1, overlap=0)
        if self.overlap >= self.length:
            raise Error(f"overlap={self.overlap:,} must be less than the length, {self.length:,}.")
        if not isinstance(self.segments, bool):
            raise Error(f"segments= takes True or False, not {self.segments!r:.60}.")

    @property
    def _cuts_by(self) -> str:
        return "Chunk"

    def _limits(self, census: Census) -> dict[str, int]:
        if census.schema and not census.sequences(None) and not census.unbounded:
            raise Error("Chunk needs a sequence, but every feature is a scalar.")
        if census.variants is not None:
            raise Error("Chunk joins examples, so the sources of a mixture must have the same features.")
        return {name: self.length for name, _ in census.sequences(None)}

    def _grouping(self, census: Census) -> Grouping:
        return Grouping()

    def _form(self, census: Census, cells: Cells) -> Form:
        limits = self._limits(census)
        widths = {name: np.full(len(cells), self.length) for name in limits}
        return Form(np.full(len(cells), self.rows), widths, limits, packed=True, marks_segments=self.segments)
