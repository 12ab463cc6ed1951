"""The policies `Fixed`, `Buckets` and `Pack`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np

from .._errors import Error, names_in, one_of, whole_number
from .._kernels.codes import Ints
from .._schema import is_variable
from .bands import optimal_tops
from .cells import Cells
from .census import Census, merged
from .grouping import Grouping
from .policy import Form, Policy

_LARGEST = 1 << 40  # so that products with ranks and lengths fit in int64


def _check_numbers(policy: Policy, **least: int) -> None:
    """Refuse bad values, and make the rest plain ints: a hash of their JSON identifies a policy in saved states."""
    for name, minimum in least.items():
        if (value := getattr(policy, name)) is not None or name not in ("shapes", "max_rows", "max_length"):
            object.__setattr__(policy, name, whole_number(name, value, minimum))
            if value > _LARGEST:
                raise Error(f"{name}={value:,} is over the limit of {_LARGEST:,}.")


def _rounded_up(lengths: Any, multiple: int) -> Any:
    return -(-lengths // multiple) * multiple


@dataclass(frozen=True)
class Fixed(Policy):
    """Batches of `size` examples on each rank, each feature padded to its longest member."""

    size: int

    def __post_init__(self) -> None:
        _check_numbers(self, size=1)

    def _grouping(self, census: Census) -> Grouping:
        return Grouping()

    def _form(self, census: Census, cells: Cells) -> Form:
        return Form(np.full(len(cells), self.size))


@dataclass(frozen=True)
class Buckets(Policy):
    """Batches of examples of nearly equal length: rows times the longest `by` feature is at most `max_tokens`.

    `by` defaults to the features of variable length. `shapes=k` pads every batch to one of the k shapes that pad
    least. Rows are a multiple of `row_multiple`, and padded lengths of `length_multiple`.

    Examples shorter than `min_length` are dropped. `too_long` says what becomes of those over `max_length`, or too
    long for the budget: "error", "drop", "truncate", or "keep", which may exceed the budget with a single row.
    """

    max_tokens: int
    _: KW_ONLY
    by: str | Sequence[str] | None = None
    shapes: int | None = None
    max_rows: int | None = None
    row_multiple: int = 1
    length_multiple: int = 1
    min_length: int = 0
    max_length: int | None = None
    too_long: Literal["error", "drop", "truncate", "keep"] = "error"

    def __post_init__(self) -> None:
        _check_numbers(self, max_tokens=1, shapes=1, row_multiple=1, length_multiple=1, min_length=0, max_length=1)
        _check_numbers(self, max_rows=self.row_multiple)
        one_of("too_long", self.too_long, ("error", "drop", "truncate", "keep"))
        if self.by is not None:
            object.__setattr__(self, "by", tuple(names_in("by", self.by)))
        if not self._limit:
            raise Error(f"max_tokens={self.max_tokens} is less than row_multiple times length_multiple.")
        if self.min_length > self._limit and self.too_long != "keep":
            raise Error(f"min_length={self.min_length} is above the greatest length allowed, {self._limit}.")

    @property
    def _limit(self) -> int:
        fitting = self.max_tokens // self.row_multiple // self.length_multiple * self.length_multiple
        return min(fitting, self.max_length or fitting)

    def _padded(self, lengths: Any) -> Any:
        kept = lengths if self.too_long == "keep" else np.minimum(lengths, self._limit)
        return _rounded_up(kept, self.length_multiple)

    def _grouping(self, census: Census) -> Grouping:
        by = census.sequences(self.by)
        if self.too_long == "error":
            census.refuse_longer(by, self._limit, 'Raise the limit, or pass too_long="drop", "truncate" or "keep"')
        limits = ((by, self._limit),) if self.too_long == "drop" else ()
        if self.shapes is None:
            return Grouping(by, "buckets", (), self.min_length, limits)
        lengths, counts = census.histogram(by)
        kept = (lengths >= self.min_length) & ((lengths <= self._limit) | (not limits))
        variants = 1 if census.variants is None else len(np.unique(census.variants))
        if self.shapes < variants:
            raise Error(f"shapes={self.shapes} is too few for {variants} sources with different features.")
        tops = optimal_tops(merged([(self._padded(lengths[kept]), counts[kept])]), self.shapes // variants)
        return Grouping(by, "cuts", tuple(top + 1 for top in tops[:-1]), self.min_length, limits)

    def _form(self, census: Census, cells: Cells) -> Form:
        rows = self.max_tokens // np.maximum(1, self._padded(cells.covering(cells.longest())))
        rows = np.minimum(rows, self.max_rows or self.max_tokens) // self.row_multiple
        return Form(
            rows=np.maximum(1, rows) * self.row_multiple,
            widths=self._static_widths(census, cells) if self.shapes else {},
            limits=dict.fromkeys(cells.maxima, self._limit) if self.too_long == "truncate" else {},
            multiple=self.length_multiple,
            row_multiple=self.row_multiple,
            always_full=self.shapes is not None,
        )

    def _static_widths(self, census: Census, cells: Cells) -> dict[str, Ints]:
        """A feature that does not form the cells is padded to its longest example of all."""
        widths = {}
        for name, feature in census.schema.items():
            if is_variable(feature) and name in cells.maxima:
                widths[name] = self._padded(cells.covering(cells.maxima[name]))
            elif is_variable(feature):
                widths[name] = np.full(len(cells), _rounded_up(census.greatest(name), self.length_multiple))
        return widths


@dataclass(frozen=True)
class Pack(Policy):
    """Batches of `rows` rows on each rank, each row holding as many whole examples as fit in `length`.

    `length` is one number for all features of variable length, or a number for each feature to pack. Each gets
    `<feature>_segment_ids` (from 1; 0 is padding) and `<feature>_positions`. Other features get one column for
    each segment. `too_long` is "error", "drop" or "truncate".
    """

    length: int | Mapping[str, int]
    rows: int
    _: KW_ONLY
    too_long: Literal["error", "drop", "truncate"] = "error"

    def __post_init__(self) -> None:
        _check_numbers(self, rows=1)
        one_of("too_long", self.too_long, ("error", "drop", "truncate"))
        if isinstance(self.length, Mapping) and self.length:
            length: Any = {name: whole_number(f"length[{name!r}]", n) for name, n in sorted(self.length.items())}
        else:
            length = whole_number("length", self.length)
        object.__setattr__(self, "length", length)

    def _limits(self, census: Census) -> dict[str, int]:
        if isinstance(self.length, int):
            return {name: self.length for name, _ in census.sequences(None)}
        return {name: self.length[name] for name, _ in census.sequences(list(self.length))}

    def _grouping(self, census: Census) -> Grouping:
        limits = self._limits(census)
        if census.schema and not limits:
            raise Error("Pack needs a sequence, but every feature is a scalar.")
        for name, feature in census.schema.items():
            if name not in limits and is_variable(feature):
                raise Error(
                    f"Feature {name!r} varies in length, so Pack needs a length for it. Give it one, leave it out "
                    "with columns=, or declare its shape with features=."
                )
        each = tuple((((name, 1),), limit) for name, limit in limits.items())
        if self.too_long == "error":
            for by, limit in each:
                census.refuse_longer(by, limit, 'Raise the length, or pass too_long="drop" or "truncate"')
        return Grouping(tuple((name, 1) for name in limits), "packing", limits=each if self.too_long == "drop" else ())

    def _form(self, census: Census, cells: Cells) -> Form:
        limits = self._limits(census)
        widths = {name: np.full(len(cells), limit) for name, limit in limits.items()}
        return Form(np.full(len(cells), self.rows), widths, limits, packed=True)
