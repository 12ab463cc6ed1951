"""The policy `Buckets`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np

from .._errors import Error, names_in, one_of, whole_number
from .._kernels.codes import Ints
from .._schema import is_variable
from .bands import optimal_tops
from .cells import Cells
from .census import By, Census, merged
from .grouping import Grouping
from .policy import Form, Policy, check_numbers


def _rounded_up(lengths: Any, multiple: int) -> Any:
    return -(-lengths // multiple) * multiple


@dataclass(frozen=True)
class Buckets(Policy):
    """Batches of examples of nearly equal length: rows times the padded length is at most `max_tokens`.

    Args:
        max_tokens: One budget for the longest `by` feature, or a budget for each feature to batch by.
        by: The features whose lengths count. By default, those of variable length.
        shapes: A number k pads every batch to one of the k shapes that pad least. A list gives the padded lengths.
        max_rows: The most rows in a batch.
        row_multiple: The number of rows is a multiple of this.
        length_multiple: The padded length is a multiple of this.
        min_length: Shorter examples are dropped.
        max_length: Longer examples are too long, as are those that do not fit the budget or the shapes.
        too_long: "split" cuts such an example into pieces and loses nothing. "crop" takes one window of it, another in
            each epoch, and "truncate" its start. "keep" may exceed the budget with a single row. The others are "drop"
            and "error".

    >>> data = bm.from_arrays({"ids": [[1] * 2] * 8 + [[1] * 8] * 2})
    >>> sorted(batch["ids"].shape for batch in bm.Loader(data, bm.Buckets(max_tokens=16)))
    [(2, 8), (8, 2)]
    """

    max_tokens: int | Mapping[str, int]
    _: KW_ONLY
    by: str | Sequence[str] | None = None
    shapes: int | Sequence[int] | None = None
    max_rows: int | None = None
    row_multiple: int = 1
    length_multiple: int = 1
    min_length: int = 0
    max_length: int | None = None
    too_long: Literal["error", "split", "crop", "drop", "truncate", "keep"] = "error"

    def __post_init__(self) -> None:
        check_numbers(self, row_multiple=1, length_multiple=1, min_length=0, max_length=1)
        check_numbers(self, max_rows=self.row_multiple)
        one_of("too_long", self.too_long, ("error", "split", "crop", "drop", "truncate", "keep"))
        if self.by is not None:
            object.__setattr__(self, "by", tuple(names_in("by", self.by)))
        self._check_budgets()
        self._check_shapes()
        if not self._limit(self._least_budget):
            raise Error(f"max_tokens={self.max_tokens} is less than row_multiple times length_multiple.")
        if self.min_length > self._limit(self._least_budget) and self.too_long != "keep":
            limit = self._limit(self._least_budget)
            raise Error(f"min_length={self.min_length} is above the greatest length allowed, {limit}.")

    def _check_budgets(self) -> None:
        if not (isinstance(self.max_tokens, Mapping) and self.max_tokens):
            check_numbers(self, max_tokens=1)
            return
        budgets = {name: whole_number(f"max_tokens[{name!r}]", n) for name, n in self.max_tokens.items()}
        object.__setattr__(self, "max_tokens", budgets)
        if self.by is not None and set(self.by) != budgets.keys():
            raise Error("With a budget for each feature, those are the ones to batch by. Leave out by=.")
        if len(set(budgets.values())) > 1 and (self.min_length or isinstance(self.shapes, Iterable)):
            raise Error("min_length and a list of shapes are of one length, so they need one budget.")

    def _check_shapes(self) -> None:
        if not isinstance(self.shapes, Iterable):
            check_numbers(self, shapes=1)
            return
        lengths = tuple(sorted({whole_number("A length in shapes", length) for length in self.shapes}))
        object.__setattr__(self, "shapes", lengths)
        if not lengths or any(length % self.length_multiple for length in lengths):
            raise Error(f"shapes={list(lengths)} must list lengths, each a multiple of {self.length_multiple}.")
        if lengths[-1] * self.row_multiple > self._least_budget:
            raise Error(f"A batch of the shape {lengths[-1]:,} would not fit in max_tokens={self.max_tokens}.")
        if self.too_long == "keep":
            raise Error('too_long="keep" would make shapes that are not in the list.')

    @property
    def _least_budget(self) -> int:
        return self.max_tokens if isinstance(self.max_tokens, int) else min(self.max_tokens.values())

    def _budget(self, name: str) -> int:
        return self.max_tokens if isinstance(self.max_tokens, int) else self.max_tokens[name]

    def _limit(self, budget: int) -> int:
        fitting = budget // self.row_multiple // self.length_multiple * self.length_multiple
        return min(
            fitting, self.max_length or fitting, self.shapes[-1] if isinstance(self.shapes, Sequence) else fitting
        )

    @property
    def _too_long(self) -> str:
        return self.too_long

    def _limits(self, census: Census) -> dict[str, int]:
        return {name: self._limit(self._budget(name)) for name, _ in self._by(census)}

    def _by(self, census: Census) -> By:
        """A feature with a smaller budget counts for so much more in an example's length."""
        is_named = self.by is not None or not isinstance(self.max_tokens, int)
        if self.shapes or not (is_named or any(is_variable(census.schema[n]) for n, _ in census.sequences(None))):
            census.require_bounds(census.schema)
        if isinstance(self.max_tokens, int):
            return census.sequences(self.by)
        most = max(self.max_tokens.values())
        return tuple((name, most // self.max_tokens[name]) for name, _ in census.sequences(list(self.max_tokens)))

    def _padded(self, lengths: Ints, limit: int) -> Any:
        kept = lengths if self.too_long == "keep" else np.minimum(lengths, limit)
        if isinstance(self.shapes, Sequence):
            return np.array(self.shapes)[np.searchsorted(self.shapes, kept)]
        return _rounded_up(kept, self.length_multiple)

    def _grouping(self, census: Census) -> Grouping:
        by, each = self._by(census), self._limits(census)
        limits: tuple[tuple[By, int], ...] = tuple((((name, 1),), limit) for name, limit in each.items())
        if isinstance(self.max_tokens, int):
            limits = ((by, self._limit(self.max_tokens)),)
        for own, limit in limits if self.too_long == "error" else ():
            advice = (
                'Pass too_long="split" to keep every token, or "crop", "truncate", "drop" or "keep", or raise the limit'
            )
            census.refuse_longer(own, limit, advice)
        dropping = limits if self.too_long == "drop" else ()
        if self.shapes is None:
            return Grouping(by, "buckets", (), self.min_length, dropping)
        limit = max((each[name] * factor for name, factor in by), default=self._limit(self._least_budget))
        tops = (
            list(self.shapes) if isinstance(self.shapes, Sequence) else self._best_tops(census, by, limit, self.shapes)
        )
        return Grouping(by, "cuts", tuple(top + 1 for top in tops[:-1]), self.min_length, dropping)

    def _best_tops(self, census: Census, by: By, limit: int, shapes: int) -> list[int]:
        lengths, counts = census.histogram(by)
        kept = (lengths >= self.min_length) & ((lengths <= limit) | (self.too_long != "drop"))
        variants = 1 if census.variants is None else int(np.count_nonzero(np.bincount(census.variants)))
        if shapes < variants:
            raise Error(f"shapes={shapes} is too few for {variants} sources with different features.")
        return optimal_tops(merged([(self._padded(lengths[kept], limit), counts[kept])]), shapes // variants)

    def _form(self, census: Census, cells: Cells) -> Form:
        limits, rows = self._limits(census), np.full(len(cells), self.max_rows or self._least_budget)
        widths = {name: self._padded(cells.covering(most), limits[name]) for name, most in cells.maxima.items()}
        if isinstance(self.shapes, Sequence) and widths:
            widths = dict.fromkeys(widths, np.maximum.reduce(list(widths.values())))
        for name, padded in (widths or {"": self._padded(np.ones_like(rows), self._limit(self._least_budget))}).items():
            rows = np.minimum(rows, (self._budget(name) if widths else self._least_budget) // np.maximum(1, padded))
        return Form(
            rows=np.maximum(1, rows // self.row_multiple) * self.row_multiple,
            widths=self._static_widths(census, widths, len(cells)) if self.shapes else {},
            limits=limits if self.too_long in ("truncate", "crop") else {},
            multiple=self.length_multiple,
            row_multiple=self.row_multiple,
            always_full=self.shapes is not None,
        )

    def _static_widths(self, census: Census, padded: dict[str, Ints], cells: int) -> dict[str, Ints]:
        """A feature that does not form the cells is padded to its longest example of all."""
        widths = {}
        for name, feature in census.schema.items():
            if is_variable(feature) and name in padded:
                widths[name] = padded[name]
            elif is_variable(feature):
                widths[name] = np.full(cells, _rounded_up(census.greatest(name), self.length_multiple))
        return widths
