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
from .census import By, Census, by_feature, merged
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
        limit = self._limit(self._least_budget)
        if not limit:
            raise Error(f"max_tokens={self.max_tokens} is less than row_multiple times length_multiple.")
        if self.min_length > limit and self.too_long != "keep":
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
        """The greatest length of a feature that has this budget."""
        room_in_a_row = budget // self.row_multiple
        limit = room_in_a_row // self.length_multiple * self.length_multiple
        if self.max_length:
            limit = min(limit, self.max_length)
        if isinstance(self.shapes, Sequence):
            limit = min(limit, self.shapes[-1])
        return limit

    @property
    def _too_long(self) -> str:
        return self.too_long

    def _limits(self, census: Census) -> dict[str, int]:
        return {name: self._limit(self._budget(name)) for name, _ in self._by(census)}

    def _by(self, census: Census) -> By:
        """What an example's length is measured by. A feature with half the budget counts double."""
        is_named = self.by is not None or not isinstance(self.max_tokens, int)
        has_one_that_varies = any(is_variable(census.schema[name]) for name, _ in census.sequences(None))
        if self.shapes or not (is_named or has_one_that_varies):
            census.require_bounds(census.schema)
        if isinstance(self.max_tokens, int):
            return census.sequences(self.by)
        largest_budget = max(self.max_tokens.values())
        names = [name for name, _ in census.sequences(list(self.max_tokens))]
        return tuple((name, largest_budget // self.max_tokens[name]) for name in names)

    def _padded(self, lengths: Ints, limit: int) -> Any:
        """The widths of batches whose longest examples have these lengths."""
        if self.too_long != "keep":
            lengths = np.minimum(lengths, limit)
        if isinstance(self.shapes, Sequence):
            return np.array(self.shapes)[np.searchsorted(self.shapes, lengths)]
        return _rounded_up(lengths, self.length_multiple)

    def _grouping(self, census: Census) -> Grouping:
        by = self._by(census)
        limits: tuple[tuple[By, int], ...]
        if isinstance(self.max_tokens, int):
            limits = ((by, self._limit(self.max_tokens)),)
        else:
            limits = tuple((by_feature(name), limit) for name, limit in self._limits(census).items())
        if self.too_long == "error":
            advice = (
                'Pass too_long="split" to keep every token, or "crop", "truncate", "drop" or "keep", or raise the limit'
            )
            if census.concatenated:
                advice = 'Pass too_long="drop" or "keep", or raise the limit'
            for limited, limit in limits:
                census.refuse_longer(limited, limit, advice)
        dropped_over = limits if self.too_long == "drop" else ()
        if self.shapes is None:
            return Grouping(by, "buckets", (), self.min_length, dropped_over)
        tops = self.shapes if isinstance(self.shapes, Sequence) else self._best_tops(census, by, self.shapes)
        cuts = tuple(top + 1 for top in tops[:-1])
        return Grouping(by, "cuts", cuts, self.min_length, dropped_over)

    def _best_tops(self, census: Census, by: By, shapes: int) -> list[int]:
        """The padded lengths that pad least, if there may be only so many `shapes` over all variants."""
        scaled_limits = [self._limit(self._budget(name)) * factor for name, factor in by]
        limit = max(scaled_limits, default=self._limit(self._least_budget))
        lengths, counts = census.histogram(by)
        is_kept = lengths >= self.min_length
        if self.too_long == "drop":
            is_kept &= lengths <= limit
        variants = 1
        if census.variants is not None:
            variants = int(np.count_nonzero(np.bincount(census.variants)))
        if shapes < variants:
            raise Error(f"shapes={shapes} is too few for {variants} sources with different features.")
        padded = merged([(self._padded(lengths[is_kept], limit), counts[is_kept])])
        return optimal_tops(padded, shapes // variants)

    def _form(self, census: Census, cells: Cells) -> Form:
        limits = self._limits(census)
        widths = {name: self._padded(cells.covering(maxima), limits[name]) for name, maxima in cells.maxima.items()}
        if isinstance(self.shapes, Sequence) and widths:  # A listed length holds for all features at once.
            widest = np.maximum.reduce(list(widths.values()))
            widths = dict.fromkeys(widths, widest)
        return Form(
            rows=self._rows(widths, len(cells)),
            widths=self._static_widths(census, widths, len(cells)) if self.shapes else {},
            limits=limits if self.too_long in ("truncate", "crop") else {},
            multiple=self.length_multiple,
            row_multiple=self.row_multiple,
            always_full=self.shapes is not None,
        )

    def _rows(self, widths: dict[str, Ints], cells: int) -> Ints:
        """The rows of a full batch from each cell, such that every feature keeps to its budget at these widths."""
        rows: Ints = np.full(cells, self.max_rows or self._least_budget)
        for name, width in widths.items():
            rows = np.minimum(rows, self._budget(name) // np.maximum(1, width))
        if not widths:  # There are only scalars, so an example counts as one token.
            width = self._padded(np.ones_like(rows), self._limit(self._least_budget))
            rows = np.minimum(rows, self._least_budget // np.maximum(1, width))
        return np.maximum(1, rows // self.row_multiple) * self.row_multiple

    def _static_widths(self, census: Census, padded: dict[str, Ints], cells: int) -> dict[str, Ints]:
        """With `shapes`, each varying feature's width by cell. One that is not batched by is padded to its longest."""
        widths = {}
        for name, feature in census.schema.items():
            if not is_variable(feature):
                continue
            if name in padded:
                widths[name] = padded[name]
            else:
                widths[name] = np.full(cells, _rounded_up(census.greatest(name), self.length_multiple))
        return widths
