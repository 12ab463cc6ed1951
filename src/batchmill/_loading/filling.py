"""Making batches from a draw: laying them out, padding them, and having the dataset fill them."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from .. import _kernels as kernels
from .._columns.column import Array, offsets_of
from .._errors import Error, one_of
from .._kernels.codes import Ints
from .._planning.order import Draw
from .._planning.plan import Plan
from .._schema import Feature, Schema, fixed_length, is_text, is_variable, step_items, step_shape
from .._sources.dataset import Dataset
from .layout import Layout, batch_shapes, laid_out
from .outputs import Output, output_of

Batch: TypeAlias = dict[str, Any]
EXTRAS = ("index", "length", "valid", "source")
_BATCH_OVERHEAD = 1024  # bytes of Python objects
_UNEVEN = 32  # If the longest example is this many times the mean, it says little about most batches.


@dataclass(frozen=True)
class Filled:
    """Batches, and for each a row of `counts`: its examples, its tokens, and its positions, padding included."""

    batches: list[Batch]
    counts: list[list[int]]
    size: int


class Batcher:
    """The options that shape batches, checked against the dataset. Any thread may call `fill`."""

    def __init__(
        self, dataset: Dataset, plan: Plan, pad: Any, int_dtype: Any, widens: bool, extras: Iterable[str]
    ) -> None:
        self._extras = tuple(extras)
        if "source" in self._extras and dataset._origins() is None:
            raise Error('The "source" extra needs a dataset made by mix().')
        for option, value in (("pad", pad), ("int_dtype", int_dtype)):
            if isinstance(value, Mapping) and dataset.schema:
                for name in value:
                    one_of(f"feature in {option}", name, dataset.schema)
        self._outputs = [
            {name: output_of(name, feature, pad, int_dtype, widens) for name, feature in schema.items()}
            for schema in dataset._schemas()
        ]
        self._check_names(dataset.schema, plan.form.limits if plan.form.packed else ())

    def _check_names(self, schema: Schema, packed: Iterable[str]) -> None:
        added: list[str] = [extra for extra in ("index", "source") if extra in self._extras]
        added += [f"{name}_valid" for name in schema if "valid" in self._extras]
        added += [f"{name}_length" for name in schema if "length" in self._extras and schema[name].shape]
        added += [f"{name}_{extra}" for name in packed for extra in ("segment_ids", "positions")]
        if clashes := schema.keys() & added:
            raise Error(f"The batch would have two keys {min(clashes)!r}: a feature and an extra. Leave one out.")

    def row_bytes(self, plan: Plan) -> tuple[Ints, dict[str, int]]:
        """About how large a row is at most, by the cell that its step starts in.

        That leaves out features with a few far longer examples, whose bound would make every batch seem huge. They
        come second, each with its bytes for a position, to be measured batch by batch.
        """
        sizes, uneven = np.full(len(plan.cells), 64), dict[str, int]()  # 64 for the arrays that plan it
        for kind, outputs in enumerate(self._outputs):
            for name, output in outputs.items():
                itemsize = 256 if is_text(output.feature) else output.dtype.itemsize
                position_bytes = itemsize * step_items(output.feature)
                if (steps := _most_steps(plan, name, output.feature)) is None:
                    uneven[name] = max(position_bytes, uneven.get(name, 0))
                else:
                    sizes += (plan.cells.kinds == kind) * steps * position_bytes
        return sizes, uneven

    def shapes(self, plan: Plan) -> list[dict[str, tuple[int, ...]]] | None:
        """The shapes that features can have in a batch, if they are known in advance."""
        found: list[dict[str, tuple[int, ...]]] = [{} for _ in range(len(plan.cells))]
        for kind, outputs in enumerate(self._outputs):
            cells = np.flatnonzero(plan.cells.kinds == kind)
            for name, output in outputs.items():
                widths = plan.widths(name, output.feature, cells)
                if (widths < 0).any() or (plan.short.any() and not plan.always_full):
                    return None
                shapes = batch_shapes(plan, name, output.feature, plan.form.rows[cells], widths)
                for cell, shape in zip(cells, shapes, strict=True):
                    found[cell][name] = shape + step_shape(output.feature)
        return list({str(shapes): shapes for shapes in found}.values())

    def fill(self, dataset: Dataset, draw: Draw, numbers: Ints | None) -> Filled:
        """`numbers` are those of the dataset's examples in what the user gave, if it is a part of that."""
        plan, examples = draw.plan, draw.examples
        outputs = self._outputs[plan.cells.kinds[draw.lead[0]] if len(draw.lead) and len(plan.cells) else 0]
        layouts = {name: self._layout(dataset, draw, name, output.feature) for name, output in outputs.items()}
        targets = {name: layouts[name].padded(o.dtype, o.pad, step_shape(o.feature)) for name, o in outputs.items()}
        if len(examples):
            dataset._fill(examples, targets)
        columns = {name: layouts[name].split(target.out) for name, target in targets.items()}
        if self._extras or plan.form.packed:
            index = examples if numbers is None else numbers[examples]
            columns |= self._extra_columns(dataset, draw, index, outputs, layouts)
        batches: list[Batch] = [{} for _ in range(len(draw))]
        for name, arrays in columns.items():
            for batch, array in zip(batches, arrays, strict=True):
                batch[name] = array
        size = sum(_size(arrays) for arrays in columns.values()) + _BATCH_OVERHEAD * len(draw)
        sequences = plan.cells.maxima or [name for name, output in outputs.items() if is_variable(output.feature)]
        return Filled(batches, _counts(draw, [layouts[name] for name in layouts.keys() & sequences]), size)

    def _layout(self, dataset: Dataset, draw: Draw, name: str, feature: Feature) -> Layout:
        return laid_out(draw, name, feature, draw.takes(name, dataset._lengths_of(name, feature, draw.examples)))

    def _extra_columns(
        self, dataset: Dataset, draw: Draw, index: Ints, outputs: dict[str, Output], layouts: dict[str, Layout]
    ) -> dict[str, list[Array]]:
        columns = {}
        each = laid_out(draw, None, Feature("int64", ()), np.ones_like(draw.examples))
        for name, layout in layouts.items():
            if draw.plan.form.packed and name in draw.plan.form.limits:
                ids, positions = (layout.padded(np.dtype(np.uint32), np.zeros(1, np.uint32)).out for _ in range(2))
                kernels.mark_segments(layout.starts, layout.takes, each.starts % draw.plan.segments, ids, positions)
                columns[f"{name}_segment_ids"] = layout.split(ids.view(np.int32))
                columns[f"{name}_positions"] = layout.split(positions.view(np.int32))
            if "length" in self._extras and outputs[name].feature.shape:
                columns[f"{name}_length"] = each.holding(layout.takes.astype(np.int32), 0)
            if "valid" in self._extras:
                columns[f"{name}_valid"] = layout.valid()
        if "index" in self._extras:
            columns["index"] = each.holding(index, -1)
        if "source" in self._extras and (origins := dataset._origins()) is not None:
            columns["source"] = each.holding(origins[draw.examples].astype(np.int32), -1)
        return columns


def _most_steps(plan: Plan, name: str, feature: Feature) -> Array | None:
    """A bound on a feature's steps in a row: one for each cell, or one for all. None if it would be very loose."""
    if (by_cell := plan.form.widths.get(name, plan.cells.maxima.get(name))) is not None:
        return by_cell
    if not is_variable(feature):
        return np.array(fixed_length(feature))
    lengths, counts = plan.census.histogram(((name, 1),))
    mean = int(lengths @ counts) // max(1, plan.census.count)
    return None if lengths.max(initial=0) > _UNEVEN * (mean + 1) else lengths[-1:]


def _counts(draw: Draw, sequences: list[Layout]) -> list[list[int]]:
    tokens = positions = np.zeros(len(draw) + 1, np.int64)
    for layout in sequences:
        tokens, positions = tokens + offsets_of(layout.takes)[draw.bounds], positions + layout.edges
    totals = np.array([draw.bounds, tokens, positions]).T
    counts: list[list[int]] = (totals[1:] - totals[:-1]).tolist()
    return counts


def _size(arrays: list[Array]) -> int:
    """The bytes in batches that are views of one flat array."""
    flat: Any = arrays[0].base
    strings = sum(map(sys.getsizeof, flat.flat)) if flat.dtype.hasobject else 0
    return int(flat.nbytes) + strings
