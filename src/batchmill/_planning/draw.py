"""A draw: batches in a row, with the examples that each holds and the shape that it has."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from .. import _kernels as kernels
from .._columns.column import Array, concatenated_ranges, offsets_of
from .._errors import Error
from .._kernels.codes import Ints
from .._schema import Feature, fixed_length
from .policy import Form

BY_EXAMPLES = -1  # the width of a batch that is as wide as its longest example


@dataclass(frozen=True)
class Outlines:
    """The shapes of some batches, before their examples are known.

    Each has `rows` rows, the schema `variants`, and room for `segments` examples in a row. `widths` has the
    features whose padded length is fixed.
    """

    form: Form
    rows: Ints
    variants: Ints
    segments: Ints
    widths: dict[str, Ints]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, batches: slice | Ints) -> Outlines:
        widths = {name: each[batches] for name, each in self.widths.items()}
        return Outlines(self.form, self.rows[batches], self.variants[batches], self.segments[batches], widths)

    @staticmethod
    def concatenated(parts: Sequence[Outlines]) -> Outlines:
        arrays = (np.concatenate([getattr(part, name) for part in parts]) for name in ("rows", "variants", "segments"))
        rows, variants, segments = arrays
        widths = {name: np.concatenate([part.widths[name] for part in parts]) for name in parts[0].widths}
        return Outlines(parts[0].form, rows, variants, segments, widths)

    def widths_of(self, name: str | None, feature: Feature) -> Ints:
        """A feature's elements in a row of each batch, or `BY_EXAMPLES`. The array is new."""
        if name in self.widths:
            return self.widths[name].copy()
        if (length := fixed_length(feature)) is None or name in self.form.cut:
            return np.full(len(self), BY_EXAMPLES)
        if self.form.packed:
            return length * self.segments
        return np.full(len(self), min(length, self.form.limits.get(name or "", length)))

    def shapes_of(self, name: str | None, feature: Feature, widths: Ints) -> list[tuple[int, ...]]:
        """Up to the feature's first axis. Beside packed features, the others have a column for each segment."""
        axes = [self.rows, widths]
        if self.form.packed and name not in self.form.limits:
            axes = [self.rows, self.segments, widths // self.segments]
        return list(zip(*(axis.tolist() for axis in (axes if feature.shape else axes[:-1])), strict=True))


@dataclass(frozen=True)
class Draw:
    """Batch b has the examples from `bounds[b]` to `bounds[b + 1]`. `row_of` is each example's row in its batch.

    `tags` has further values for each example. "index" is its number for the user, where that is another, and
    "origin" that of its source in a blend. A piece has a "skip" and perhaps a "length", and an "offset" for the user if
    its example is itself a piece. An example that is yet to be computed has the "key" of its random numbers, and a
    "chance" in place of the skip of a crop.
    """

    outlines: Outlines
    examples: Ints
    row_of: Ints
    bounds: Ints
    tags: dict[str, Ints] = field(default_factory=dict)

    @staticmethod
    def empty(outlines: Outlines) -> Draw:
        """Batches of nothing but padding."""
        nothing = np.zeros(0, np.int64)
        return Draw(outlines, nothing, nothing, np.zeros(len(outlines) + 1, np.int64))

    @staticmethod
    def concatenated(draws: Sequence[Draw]) -> Draw:
        filled = [draw for draw in draws if len(draw.examples)] or draws
        return Draw(
            Outlines.concatenated([draw.outlines for draw in draws]),
            np.concatenate([draw.examples for draw in draws]),
            np.concatenate([draw.row_of for draw in draws]),
            offsets_of(np.concatenate([np.diff(draw.bounds) for draw in draws])),
            {name: np.concatenate([draw.tags[name] for draw in filled]) for name in filled[0].tags},
        )

    def __len__(self) -> int:
        return len(self.outlines)

    def __getitem__(self, batches: slice | Ints) -> Draw:
        counts = np.diff(self.bounds)[batches]
        own = concatenated_ranges(self.bounds[:-1][batches], counts)
        return self._with(own, self.outlines[batches], offsets_of(counts))

    def _with(self, kept: Array, outlines: Outlines, bounds: Ints) -> Draw:
        tags = {name: values[kept] for name, values in self.tags.items()}
        return Draw(outlines, self.examples[kept], self.row_of[kept], bounds, tags)

    def only(self, kept: Array) -> Draw:
        """Without the examples where `kept` is False, and without their rows unless rows are packed."""
        draw, form = self._with(kept, self.outlines, offsets_of(kept)[self.bounds]), self.outlines.form
        if form.packed:
            return draw
        used = np.diff(draw.bounds)
        outlines = replace(self.outlines, rows=form.rows_for(self.outlines.rows, used))
        return replace(draw, outlines=outlines, row_of=concatenated_ranges(np.zeros_like(used), used))

    def without_empty_rows(self) -> Draw:
        """With the packed rows that still have examples moved up, so that filler comes last."""
        counts = np.diff(self.bounds)
        batch_of = np.arange(len(self)).repeat(counts)
        rows_so_far = np.cumsum((np.diff(self.row_of, prepend=-1) != 0) | (np.diff(batch_of, prepend=-1) != 0))
        return replace(self, row_of=rows_so_far - rows_so_far[self.bounds[batch_of]])

    def takes(self, name: str, lengths_of: Callable[[Ints], Ints]) -> Ints:
        """How much of each example goes into its batch. `lengths_of` gives the feature's whole lengths."""
        form = self.outlines.form
        if name in form.cut and "length" in self.tags:
            return self.tags["length"]
        lengths = lengths_of(self.examples)
        if (skips := self.skips(name)) is not None:
            lengths = np.maximum(0, lengths - skips)
        return np.minimum(lengths, form.limits[name]) if name in form.limits else lengths

    def skips(self, name: str) -> Ints | None:
        return self.tags.get("skip") if name in self.outlines.form.cut else None

    def offsets(self) -> Ints:
        """Where each piece starts in its example."""
        return self.tags.get("offset", self.tags.get("skip", np.zeros_like(self.examples)))

    def place(self, name: str | None, feature: Feature, takes: Ints) -> tuple[Ints, Ints]:
        """Each example's start when the batches lie end to end, and each batch's elements in a row."""
        starts, widths = np.empty_like(takes), self.outlines.widths_of(name, feature)
        rows = np.ascontiguousarray(self.outlines.rows)
        if kernels.place(takes, self.row_of, self.bounds, rows, self.outlines.form.multiple, widths, starts) < 0:
            raise Error(
                f"Feature {name!r} is longer than it was when the dataset's tables were made. Delete those in the "
                'folder _batchmill/tables beside the data, and run "batchmill cache --clear".'
            )
        return starts, widths
