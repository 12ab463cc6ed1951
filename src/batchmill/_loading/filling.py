"""Making batches from a draw: laying them out, padding them, and having the source fill them."""

from __future__ import annotations

import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .. import _buffers as buffers
from .. import _kernels as kernels
from .._columns.column import Array, offsets_of
from .._errors import Error, Warnings, one_of
from .._kernels.codes import Ints
from .._planning.cutting import cropped
from .._planning.draw import Draw
from .._planning.policy import Form
from .._schema import Feature, Schema, element_shape, element_values, is_text, is_variable
from .._sources import mixed
from .._sources.computed import Results, is_computed
from .._sources.source import Source, lengths_of
from .layout import Layout, layout_of
from .outputs import Output, output_of
from .run_transform import Batch as Batch
from .run_transform import RunTransform
from .unlearned import CutWatcher

EXTRAS = ("index", "length", "valid", "source", "offset")
_BATCH_OVERHEAD = 1024  # bytes of Python objects
_SEGMENT_BYTES = 8  # for a packed token's segment id and position
_STRING_BYTES = 256  # a guess
_ONE_EACH = Feature("int64", ())


@dataclass(frozen=True)
class BatchOptions:
    """The loader's options that shape a batch. With `widens`, integers that PyTorch's losses refuse come as int64."""

    pad: Any
    int_dtype: Any
    extras: tuple[str, ...]
    widens: bool
    run_transform: RunTransform | None = None
    warnings: Warnings = field(default_factory=Warnings)


@dataclass(frozen=True)
class Filled:
    """Batches, and for each a row of `counts`.

    Those are its examples; the tokens of all its sequences, and their positions, padding included; and the same two
    for the one feature that steps count.
    """

    batches: list[Batch]
    counts: list[list[int]]
    size: int
    takes: dict[str, Ints]  # of each example
    origins: Ints | None  # of each example, in a blend
    skipped: list[Error]


class Batcher:
    """Makes batches of one source, once the options are checked against it. Any thread may call `fill`."""

    def __init__(self, source: Source, form: Form, options: BatchOptions) -> None:
        self.source, self._extras, self._run_transform = source, options.extras, options.run_transform
        self._packed = list(form.limits) if form.packed else []
        if "source" in self._extras and mixed.origins(source) is None:
            raise Error('The "source" extra needs a dataset made by mix() or blend().')
        for option, value in (("pad", options.pad), ("int_dtype", options.int_dtype)):
            if isinstance(value, Mapping) and source.schema:
                for name in value:
                    one_of(f"feature in {option}", name, source.schema)
        self._outputs = [
            {name: output_of(name, f, options.pad, options.int_dtype, options.widens) for name, f in schema.items()}
            for schema in mixed.schemas(source)
        ]
        self._check_names(source.schema, form)
        chosen = options.run_transform.learning(source.schema) if options.run_transform else None
        self._has_packed_tokens = chosen is not None and chosen.tokens in self._packed
        self._cut_watcher = CutWatcher(source, list(form.limits), chosen, options.warnings)

    def _check_names(self, schema: Schema, form: Form) -> None:
        added: list[str] = [extra for extra in ("index", "source", "offset") if extra in self._extras]
        added += [f"{name}_valid" for name in schema if "valid" in self._extras]
        added += [f"{name}_length" for name in schema if "length" in self._extras and schema[name].shape]
        added += [f"{name}_{extra}" for name in form.limits for extra in ("segment_ids", "positions") if form.packed]
        if clashes := schema.keys() & added:
            raise Error(f"The batch would have two keys {min(clashes)!r}: a feature and an extra. Leave one out.")

    def element_bytes(self, variant: int) -> dict[str, int]:
        """The size of one element of each feature in a batch, with what is added to it."""
        sizes = {
            name: (_STRING_BYTES if is_text(output.feature) else output.dtype.itemsize) * element_values(output.feature)
            for name, output in self._outputs[variant].items()
        }
        for name in sizes.keys() & self._packed:
            sizes[name] += self._run_transform.added_bytes if self._run_transform else _SEGMENT_BYTES
        return sizes

    def layout(self, draw: Draw, name: str, results: Results | None = None) -> Layout:
        feature = self._outputs[draw.outlines.variants[0]][name].feature

        def lengths(examples: Ints) -> Ints:
            return results.lengths(name) if results else lengths_of(self.source, name, feature, examples)

        return layout_of(draw, name, feature, draw.takes(name, lengths))

    def _computed(self, draw: Draw) -> tuple[Draw, Results | None]:
        """For a mapped dataset, its results, and the draw without the examples that were skipped."""
        if not (is_computed(self.source) and len(draw.examples)):
            return draw, None
        schema, form = mixed.schemas(self.source)[draw.outlines.variants[0]], draw.outlines.form
        results = Results(self.source, schema, draw.examples, self.source.compute(draw.examples, draw.tags["key"]))
        if results.skipped:
            draw = draw.only(results.kept).without_empty_rows()
        if "chance" in draw.tags and (first := form.cut[0]) in schema:
            for name in schema.keys() & form.cut[1:]:
                if (differs := results.lengths(name) != results.lengths(first)).any():
                    raise Error(
                        f"{self.source.describe(int(draw.examples[differs.argmax()]))}: {first!r} and {name!r} have "
                        'the same bounds, so too_long="crop" cuts them alike, but their real lengths differ.'
                    )
            draw = cropped(draw, draw.tags["chance"], results.lengths(first), form.limits[first])
        return draw, results

    def fill(self, draw: Draw) -> Filled:
        """The draw's batches must all have one schema."""
        outputs, form = self._outputs[draw.outlines.variants[0]], draw.outlines.form
        draw, results = self._computed(draw)
        layouts = {name: self.layout(draw, name, results) for name in outputs}
        targets = {name: layouts[name].padded(o.dtype, o.pad, element_shape(o.feature)) for name, o in outputs.items()}
        if results:
            results.fill(targets)
        elif len(draw.examples):
            self.source.fill(draw.examples, targets)
        flats = {name: target.out for name, target in targets.items()}
        self._cut_watcher.check(draw, flats, layouts, results)
        batches, size = self._batches(draw, outputs, layouts, flats)
        sequences = form.by or [name for name, output in outputs.items() if is_variable(output.feature)]
        return Filled(
            batches,
            _counts(draw, layouts, sequences),
            size + _BATCH_OVERHEAD * len(draw),
            {name: layout.takes for name, layout in layouts.items()},
            draw.tags.get("origin"),
            results.skipped if results else [],
        )

    def _batches(
        self, draw: Draw, outputs: dict[str, Output], layouts: dict[str, Layout], flats: dict[str, Array]
    ) -> tuple[list[Batch], int]:
        """The batches, and their bytes."""
        if self._run_transform and self._has_packed_tokens:
            arranged = self._run_transform.of_packed(flats, layouts)
            if arranged:
                return arranged, sum(map(size_of, arranged))
        columns = {name: layouts[name].split(flat) for name, flat in flats.items()}
        if self._extras or self._packed:
            columns |= self._extra_columns(draw, outputs, layouts)
        batches: list[Batch] = [{} for _ in range(len(draw))]
        for name, arrays in columns.items():
            for batch, array in zip(batches, arrays, strict=True):
                batch[name] = array
        if self._run_transform:
            batches = [self._run_transform(batch, None) for batch in batches]
            return batches, sum(map(size_of, batches))
        return batches, sum(map(_size_of_views, columns.values()))

    def _extra_columns(
        self, draw: Draw, outputs: dict[str, Output], layouts: dict[str, Layout]
    ) -> dict[str, list[Array]]:
        columns = {}
        if self._extras:
            each = layout_of(draw, None, _ONE_EACH, np.ones_like(draw.examples))
        for name, layout in layouts.items():
            if name in self._packed:
                columns[f"{name}_segment_ids"], columns[f"{name}_positions"] = _segments(draw, layout)
            if "length" in self._extras and outputs[name].feature.shape:
                columns[f"{name}_length"] = each.holding(layout.takes.astype(np.int32), 0)
            if "valid" in self._extras:
                columns[f"{name}_valid"] = layout.split(layout.is_real())
        if "index" in self._extras:
            columns["index"] = each.holding(draw.tags.get("index", draw.examples), -1)
        if "source" in self._extras and (origins := mixed.origins(self.source)) is not None:
            columns["source"] = each.holding(origins[draw.examples].astype(np.int32), -1)
        if "offset" in self._extras:
            columns["offset"] = each.holding(draw.offsets(), -1)
        return columns


def _segments(draw: Draw, layout: Layout) -> tuple[list[Array], list[Array]]:
    ids, positions = (buffers.empty((layout.edges[-1],), np.dtype(np.uint32)) for _ in range(2))
    kernels.mark_segments(layout.starts, layout.takes, draw.row_of, draw.bounds, ids, positions)
    return layout.split(ids.view(np.int32)), layout.split(positions.view(np.int32))


def _counts(draw: Draw, layouts: dict[str, Layout], sequences: Collection[str]) -> list[list[int]]:
    """As `Filled` has them."""
    counted = draw.outlines.form.counted
    before = np.zeros((5, len(draw) + 1), np.int64)  # of each batch, and then of the end
    examples, tokens, positions, step_tokens, step_positions = before
    examples += draw.bounds
    for name, layout in layouts.items():
        if name not in sequences and name != counted:
            continue
        own_tokens = offsets_of(layout.takes)[draw.bounds]
        if name in sequences:
            tokens += own_tokens
            positions += layout.edges
        if name == counted:
            step_tokens += own_tokens
            step_positions += layout.edges
    if counted is None:
        step_tokens += draw.bounds
        step_positions += offsets_of(draw.outlines.rows)
    counts: list[list[int]] = np.diff(before).T.tolist()
    return counts


def size_of(batch: Any) -> int:
    """The bytes in the arrays of a batch, in whatever container a transform left it."""
    values = batch.values() if isinstance(batch, dict) else batch if isinstance(batch, (tuple, list)) else [batch]
    return sum([getattr(value, "nbytes", 0) for value in values])


def _size_of_views(arrays: list[Array]) -> int:
    """The bytes in batches that are views of one flat array."""
    flat: Any = arrays[0].base
    strings = sum(map(sys.getsizeof, flat.flat)) if flat.dtype.hasobject else 0
    return int(flat.nbytes) + strings
