"""Making batches from a draw: laying them out, padding them, and having the source fill them."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .._columns.column import Array
from .._errors import Error, Warnings, one_of
from .._planning.cutting.cutter import cropped
from .._planning.draw import Draw
from .._planning.policy import Form
from .._schema import element_shape, element_values, is_text, is_variable
from .._sources.fetched import Fetched, NoExamples, Unskipped, errors_in_order
from .._sources.source import Source
from .extras import Extras
from .layout import Layout, layout_of
from .outputs import FeatureOutput, output_of
from .run_transform import Batch, RunTransform
from .stats import SourceTokens, batch_counts, tokens_by_source
from .unlearned import CutWatcher

_BATCH_OVERHEAD = 1024  # bytes of Python objects
_SEGMENT_BYTES = 8  # for a packed token's segment id and position
_STRING_BYTES = 256  # a guess


@dataclass(frozen=True)
class BatchOptions:
    """The loader's options that shape a batch.

    Attributes:
        widens: Whether integers that PyTorch's losses refuse come as int64.
        counts_sources: Whether to say which source the tokens are from, as for a blend.
        keeps_shapes: Whether a skipped example's row stays, as filler.
    """

    pad: Any
    int_dtype: Any
    extras: tuple[str, ...]
    widens: bool
    counts_sources: bool
    run_transform: RunTransform | None = None
    keeps_shapes: bool = False
    warnings: Warnings = field(default_factory=Warnings)

    @property
    def marks_filler(self) -> bool:
        return bool({"index", "valid"} & set(self.extras))


@dataclass(frozen=True)
class Filled:
    """Batches, which take `size` bytes. Each has a row of `counts`, as `batch_counts` gives them."""

    batches: list[Batch]
    counts: list[list[int]]
    size: int
    source_tokens: SourceTokens | None
    skipped: list[Error]


class Batcher:
    """Makes batches of one source, once the options are checked against it. Any thread may call `fill`."""

    def __init__(self, source: Source, form: Form, options: BatchOptions) -> None:
        self.source = source
        self._form = form
        self._options = options
        for name in form.concatenated if source.schema else ():
            one_of("feature in concatenate", name, source.schema)
        for option, value in (("pad", options.pad), ("int_dtype", options.int_dtype)):
            if isinstance(value, Mapping) and source.schema:
                for name in value:
                    one_of(f"feature in {option}", name, source.schema)
        self._outputs = [  # for each variant
            {name: output_of(name, f, options.pad, options.int_dtype, options.widens) for name, f in schema.items()}
            for schema in source.schemas()
        ]
        extras = options.extras
        if options.run_transform and not form.marks_segments:  # Nothing else would tell it where the padding is.
            extras += ("valid",)
        self._extras = Extras(source, extras, form)
        self._packed = self._extras.segmented
        learning = options.run_transform.learning(source.schema) if options.run_transform else None
        self._has_packed_tokens = learning is not None and learning.tokens in self._packed
        self._cut_watcher = CutWatcher(source, list(form.limits), learning, options.warnings)

    def serves(self, source: Source, form: Form) -> bool:
        own = self._form
        is_packed_alike = form.packed == own.packed and form.marks_segments == own.marks_segments
        return source is self.source and is_packed_alike and form.limits.keys() == own.limits.keys()

    def element_bytes(self, variant: int) -> dict[str, int]:
        """The size of one element of each feature in a batch, with what is added to it."""
        run_transform = self._options.run_transform
        sizes = {}
        for name, output in self._outputs[variant].items():
            value_bytes = _STRING_BYTES if is_text(output.feature) else output.dtype.itemsize
            sizes[name] = value_bytes * element_values(output.feature)
            if name in self._packed:
                sizes[name] += run_transform.added_bytes if run_transform else _SEGMENT_BYTES
        return sizes

    def planned_layout(self, draw: Draw, name: str) -> Layout:
        """Where a feature would lie if each example were as long as the source says ahead."""
        feature = self._outputs[draw.shapes.variants[0]][name].feature
        takes = draw.takes(name, lambda name: self.source.lengths_of(name, draw.examples))
        return layout_of(draw, name, feature, takes)

    def fill(self, draw: Draw) -> Filled:
        """The draw's batches must all have one schema."""
        outputs = self._outputs[draw.shapes.variants[0]]
        fetched = self.source.fetch(draw.examples, draw.keys) if len(draw.examples) else NoExamples()
        skipped = errors_in_order(fetched)
        if skipped:
            fetched = Unskipped(fetched, len(draw.examples))
            draw = self._without_skipped(draw, fetched.is_kept)
        if draw.chances is not None:
            draw = self._cropped(draw, fetched, outputs)

        layouts = {}
        targets = {}
        for name, output in outputs.items():
            layouts[name] = layout_of(draw, name, output.feature, draw.takes(name, fetched.lengths))
            targets[name] = layouts[name].padded(output.dtype, output.pad, element_shape(output.feature))
        fetched.fill(targets)
        flats = {name: target.out for name, target in targets.items()}
        self._cut_watcher.check(draw, flats, layouts, fetched)

        batches, size = self._batches(draw, flats, layouts)
        sequences = draw.shapes.form.by or [name for name, output in outputs.items() if is_variable(output.feature)]
        return Filled(
            batches,
            batch_counts(draw, layouts, sequences),
            size + _BATCH_OVERHEAD * len(draw),
            tokens_by_source(self.source, draw, layouts) if self._options.counts_sources else None,
            skipped,
        )

    def _without_skipped(self, draw: Draw, is_kept: Array) -> Draw:
        options = self._options
        kept = draw.reduced(is_kept, options.keeps_shapes).without_empty_rows()
        has_new_filler = (kept.counts < draw.counts) & (kept.counts < kept.shapes.rows)
        if has_new_filler.any() and not draw.shapes.form.packed and not options.marks_filler:
            options.warnings.give(
                "filler",
                "A skipped example leaves a filler row, since the batch must keep its shape or would be empty. Ask for "
                'the extra "index" or "valid" to tell such rows from real ones.',
            )
        return kept

    def _cropped(self, draw: Draw, fetched: Fetched, outputs: dict[str, FeatureOutput]) -> Draw:
        """For computed examples, whose real lengths are known only now."""
        form = draw.shapes.form
        first, *others = form.cut
        if first not in outputs:
            return draw
        lengths = fetched.lengths(first)
        for name in outputs.keys() & others:
            differs = fetched.lengths(name) != lengths
            if differs.any():
                raise Error(
                    f"{self.source.describe(int(draw.examples[differs.argmax()]))}: {first!r} and {name!r} have "
                    'the same bounds, so too_long="crop" cuts them alike, but their real lengths differ.'
                )
        return cropped(draw, lengths, form.limits[first])

    def _batches(self, draw: Draw, flats: dict[str, Array], layouts: dict[str, Layout]) -> tuple[list[Batch], int]:
        """The batches, and their bytes. Each feature's batches lie end to end in one of the `flats`."""
        run_transform = self._options.run_transform
        if run_transform and self._has_packed_tokens:
            arranged = run_transform.of_packed(flats, layouts)
            if arranged:
                return arranged, sum(map(size_of, arranged))
        columns = {name: layouts[name].split(flat) for name, flat in flats.items()}
        columns |= self._extras.columns(draw, layouts)
        batches: list[Batch] = [{} for _ in range(len(draw))]
        for name, arrays in columns.items():
            for batch, array in zip(batches, arrays, strict=True):
                batch[name] = array
        if run_transform:
            batches = [run_transform(batch, None) for batch in batches]
            return batches, sum(map(size_of, batches))
        return batches, sum(map(_size_of_views, columns.values()))


def size_of(batch: Any) -> int:
    """The bytes in the arrays of a batch, in whatever container a transform left it."""
    if isinstance(batch, dict):
        values = list(batch.values())
    elif isinstance(batch, (tuple, list)):
        values = list(batch)
    else:
        values = [batch]
    return sum([getattr(value, "nbytes", 0) for value in values])


def _size_of_views(arrays: list[Array]) -> int:
    """The bytes in batches that are views of one flat array."""
    flat: Any = arrays[0].base
    strings = sum(map(sys.getsizeof, flat.flat)) if flat.dtype.hasobject else 0
    return int(flat.nbytes) + strings
