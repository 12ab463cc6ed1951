"""A draw: batches in a row, with the examples that each holds and the shape that it has."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .. import _kernels as kernels
from .._columns.column import Array, concatenated_ranges, offsets_of
from .._errors import Error
from .._kernels.codes import Ints
from .._schema import Feature, fixed_length
from .policy import Form

BY_EXAMPLES = -1  # the width of a batch that is as wide as its longest example


@dataclass(frozen=True)
class BatchShapes:
    """The shapes of some batches, as far as they are known before their examples are.

    Attributes:
        form: What the policy decided for all of them.
        rows: Each batch's rows.
        variants: Which of the source's schemas each has.
        segments: The room for examples in one of its rows.
        widths: Each batch's padded length, for the features that have a fixed one.
    """

    form: Form
    rows: Ints
    variants: Ints
    segments: Ints
    widths: dict[str, Ints]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, batches: slice | Ints) -> BatchShapes:
        widths = {name: each[batches] for name, each in self.widths.items()}
        return BatchShapes(self.form, self.rows[batches], self.variants[batches], self.segments[batches], widths)

    @staticmethod
    def concatenated(parts: Sequence[BatchShapes]) -> BatchShapes:
        return BatchShapes(
            parts[0].form,
            np.concatenate([part.rows for part in parts]),
            np.concatenate([part.variants for part in parts]),
            np.concatenate([part.segments for part in parts]),
            {name: np.concatenate([part.widths[name] for part in parts]) for name in parts[0].widths},
        )

    def widths_of(self, name: str | None, feature: Feature) -> Ints:
        """A feature's elements in a row of each batch, or `BY_EXAMPLES`. The array is new."""
        if name in self.widths:
            return self.widths[name].copy()
        length = fixed_length(feature)
        if length is None or name in self.form.cut:
            return np.full(len(self), BY_EXAMPLES)
        if self.form.packed:
            return length * self.segments
        return np.full(len(self), min(length, self.form.limits.get(name or "", length)))

    def shapes_of(self, name: str | None, feature: Feature, widths: Ints) -> list[tuple[int, ...]]:
        """Up to the feature's first axis. Beside packed features, the others have a column for each segment."""
        axes = [self.rows, widths]
        if self.form.packed and name not in self.form.limits:
            axes = [self.rows, self.segments, widths // self.segments]
        if not feature.shape:
            axes.pop()
        return list(zip(*(axis.tolist() for axis in axes), strict=True))


@dataclass(frozen=True)
class Draw:
    """Batch b has the examples from `bounds[b]` to `bounds[b + 1]`. All other arrays have an entry for each example.

    Attributes:
        examples: Their positions in the source. Before a cutter has seen the draw, they are that cutter's items.
        row_of: Each one's row in its batch.
        skips: For pieces, where each starts in its example.
        lengths: For pieces, their lengths, unless each goes on to the limit or to its example's end.
        numbers: What the user calls the examples, where that is not their position: as in a blend, or a generator.
        carried: For examples that are themselves the rest of a longer one, how much of it came before.
        keys: For examples that are yet to be computed, the keys of their random numbers.
        chances: For such examples that are to be cropped, a large random number in place of a skip.
    """

    shapes: BatchShapes
    examples: Ints
    row_of: Ints
    bounds: Ints
    skips: Ints | None = None
    lengths: Ints | None = None
    numbers: Ints | None = None
    carried: Ints | None = None
    keys: Ints | None = None
    chances: Ints | None = None

    @staticmethod
    def empty(shapes: BatchShapes) -> Draw:
        """Batches of nothing but padding."""
        nothing = np.zeros(0, np.int64)
        return Draw(shapes, nothing, nothing, np.zeros(len(shapes) + 1, np.int64))

    @staticmethod
    def concatenated(draws: Sequence[Draw]) -> Draw:
        if len(draws) == 1:
            return draws[0]
        filled = [draw for draw in draws if len(draw.examples)] or draws

        def joined(parts: list[Ints | None]) -> Ints | None:
            present = [part for part in parts if part is not None]
            return np.concatenate(present) if present else None

        return Draw(
            BatchShapes.concatenated([draw.shapes for draw in draws]),
            np.concatenate([draw.examples for draw in draws]),
            np.concatenate([draw.row_of for draw in draws]),
            offsets_of(np.concatenate([draw.counts for draw in draws])),
            skips=joined([draw.skips for draw in filled]),
            lengths=joined([draw.lengths for draw in filled]),
            numbers=joined([draw.numbers for draw in filled]),
            carried=joined([draw.carried for draw in filled]),
            keys=joined([draw.keys for draw in filled]),
            chances=joined([draw.chances for draw in filled]),
        )

    def __len__(self) -> int:
        return len(self.shapes)

    @property
    def counts(self) -> Ints:
        """The examples in each batch."""
        return self.bounds[1:] - self.bounds[:-1]

    @property
    def indexes(self) -> Ints:
        """What the user calls each example."""
        return self.examples if self.numbers is None else self.numbers

    @property
    def offsets(self) -> Ints:
        """Where each piece starts in what the user calls its example."""
        offsets = np.zeros_like(self.examples) if self.skips is None else self.skips
        return offsets if self.carried is None else offsets + self.carried

    def __getitem__(self, batches: slice | Ints) -> Draw:
        if isinstance(batches, slice) and batches.step is None:
            start, stop, _ = batches.indices(len(self))
            bounds = self.bounds[start : stop + 1]
            return self.taking(slice(bounds[0], bounds[-1]), self.shapes[batches], bounds - bounds[0])
        counts = self.counts[batches]
        chosen = concatenated_ranges(self.bounds[:-1][batches], counts)
        return self.taking(chosen, self.shapes[batches], offsets_of(counts))

    def taking(self, chosen: slice | Array, shapes: BatchShapes, bounds: Ints) -> Draw:
        """A draw of the `chosen` examples, in other batches. They keep their rows."""

        def own(values: Ints | None) -> Ints | None:
            return None if values is None else values[chosen]

        return Draw(
            shapes,
            self.examples[chosen],
            self.row_of[chosen],
            bounds,
            skips=own(self.skips),
            lengths=own(self.lengths),
            numbers=own(self.numbers),
            carried=own(self.carried),
            keys=own(self.keys),
            chances=own(self.chances),
        )

    def only(self, is_kept: Array) -> Draw:
        """Without the other examples, and without their rows unless rows are packed."""
        form = self.shapes.form
        draw = self.taking(is_kept, self.shapes, offsets_of(is_kept)[self.bounds])
        if form.packed:
            return draw
        used = draw.counts
        shapes = replace(self.shapes, rows=form.rows_for(self.shapes.rows, used))
        return replace(draw, shapes=shapes, row_of=concatenated_ranges(np.zeros_like(used), used))

    def reduced(self, is_kept: Array, keeps_shapes: bool) -> Draw:
        """Without the other examples. Their rows go too, unless the batch `keeps_shapes` or would have no row."""
        kept = self.only(is_kept)
        shapes = self.shapes
        if not shapes.form.drops_rows(keeps_shapes):
            return replace(kept, shapes=shapes)
        fewest_rows = replace(shapes.form, always_full=False).rows_for(shapes.rows, kept.counts)
        rows = np.where(kept.counts < self.counts, fewest_rows, shapes.rows)
        return replace(kept, shapes=replace(shapes, rows=rows))

    def without_empty_rows(self) -> Draw:
        """With the packed rows that still have examples moved up, so that filler comes last."""
        batch_of = np.arange(len(self)).repeat(self.counts)
        starts_a_row = (np.diff(self.row_of, prepend=-1) != 0) | (np.diff(batch_of, prepend=-1) != 0)
        rows_so_far = np.cumsum(starts_a_row)
        return replace(self, row_of=rows_so_far - rows_so_far[self.bounds[batch_of]])

    def takes(self, name: str, whole_lengths: Callable[[str], Ints]) -> Ints:
        """How much of a feature each example puts into its batch. `whole_lengths` is asked only if it is needed."""
        form = self.shapes.form
        if name in form.cut and self.lengths is not None:
            return self.lengths
        lengths = whole_lengths(name)
        skips = self.skips_of(name)
        if skips is not None:
            lengths = np.maximum(0, lengths - skips)
        if name in form.limits:
            lengths = np.minimum(lengths, form.limits[name])
        return lengths

    def skips_of(self, name: str | None) -> Ints | None:
        """A feature that is not cut comes whole with each piece."""
        return self.skips if name in self.shapes.form.cut else None

    def place(self, name: str | None, feature: Feature, takes: Ints) -> tuple[Ints, Ints]:
        """Each example's start when the batches lie end to end, and each batch's elements in a row."""
        starts = np.empty_like(takes)
        widths = self.shapes.widths_of(name, feature)
        rows = np.ascontiguousarray(self.shapes.rows)
        form = self.shapes.form
        room = form.room_for(takes) if name in form.limits else takes
        if kernels.place(room, self.row_of, self.bounds, rows, form.multiple, widths, starts) < 0:
            raise Error(
                f"Feature {name!r} is longer than it was when the dataset's tables were made. Delete those in the "
                'folder _batchmill/tables beside the data, and run "batchmill cache --clear".'
            )
        return starts, widths
