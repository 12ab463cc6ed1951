"""Making batches from a draw: laying them out, padding them, and having the dataset fill them."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from .. import _kernels as kernels
from .._columns import buffers
from .._columns.column import Array, Target, UnfitValueError, as_bytes, cast, offsets_of
from .._errors import Error, one_of
from .._kernels.codes import Ints
from .._planning.order import Draw
from .._planning.plan import Plan
from .._schema import Feature, Schema, array_dtype, fixed_length, is_text, is_variable, step_items, step_shape
from .._sources.dataset import Dataset

Batch: TypeAlias = dict[str, Any]
EXTRAS = ("index", "length", "valid", "source")
WIDEN = object()  # as `int_dtype`: int64 in place of the types that PyTorch's losses refuse
_BATCH_OVERHEAD = 1024  # bytes of Python objects
_NO_PATTERN = np.zeros(0, np.uint8)


@dataclass(frozen=True)
class Filled:
    """Batches, and for each a row of `counts`: its examples, its tokens, and its positions, padding included."""

    batches: list[Batch]
    counts: list[list[int]]
    size: int


@dataclass(frozen=True)
class _Output:
    """How one feature appears in batches."""

    feature: Feature
    dtype: np.dtype[Any]
    pad: Array


@dataclass(frozen=True)
class _Layout:
    """Where examples lie in the flat array that holds one feature of several batches."""

    starts: Ints
    takes: Ints
    edges: Ints
    shapes: list[tuple[int, ...]]

    def split(self, flat: Array) -> list[Array]:
        tail = flat.shape[1:]
        if self.shapes.count(self.shapes[0]) == len(self.shapes):
            return list(flat.reshape(len(self.shapes), *self.shapes[0], *tail))
        spans = zip(pairwise(self.edges.tolist()), self.shapes, strict=True)
        return [flat[start:stop].reshape(shape + tail) for (start, stop), shape in spans]

    def padded(self, dtype: np.dtype[Any], pad: Array, tail: tuple[int, ...] = ()) -> Target:
        """An array with `pad` wherever no example goes, so that each byte is written once."""
        if dtype.hasobject:
            return Target(np.full((self.edges[-1], *tail), pad, dtype), self.starts, self.takes)
        out = buffers.empty((self.edges[-1], *tail), dtype)
        pattern = as_bytes(pad) if any(pad.tobytes()) else _NO_PATTERN
        kernels.pad_gaps(as_bytes(out), self.starts, self.takes, out.strides[0], pattern)
        return Target(out, self.starts, self.takes)

    def holding(self, values: Array, pad: int) -> list[Array]:
        """Batches of one value for each example."""
        flat = np.full(self.edges[-1], pad, values.dtype)
        flat[self.starts] = values
        return self.split(flat)


class Batcher:
    """The options that shape batches, checked against the dataset. Any thread may call `fill`."""

    def __init__(self, dataset: Dataset, plan: Plan, pad: Any, int_dtype: Any, extras: Iterable[str]) -> None:
        self._extras = tuple(extras)
        if "source" in self._extras and dataset._origins() is None:
            raise Error('The "source" extra needs a dataset made by mix().')
        for option, value in (("pad", pad), ("int_dtype", int_dtype)):
            for name in value if isinstance(value, Mapping) and dataset.schema else ():
                one_of(f"feature in {option}", name, dataset.schema)
        self._outputs = [
            {name: _output(name, feature, pad, int_dtype) for name, feature in schema.items()}
            for schema in dataset._schemas()
        ]
        self._check_names(dataset.schema, plan.form.limits if plan.form.packed else ())

    def _check_names(self, schema: Schema, packed: Iterable[str]) -> None:
        added: list[str] = [extra for extra in ("index", "source") if extra in self._extras]
        added += [f"{name}_valid" for name in schema if "valid" in self._extras]
        added += [f"{name}_length" for name in schema if "length" in self._extras and schema[name].shape]
        added += [f"{name}_{extra}" for name in packed for extra in ("segment_ids", "positions")]
        for name in schema.keys() & added:
            raise Error(f"The batch would have two keys {name!r}: a feature and an extra. Leave one out.")

    def row_bytes(self, plan: Plan) -> Ints:
        """About how large a row is at most, by the cell that its step starts in."""
        sizes = np.full(len(plan.cells), 64)  # for the arrays that plan it
        for kind, outputs in enumerate(self._outputs):
            for name, output in outputs.items():
                steps = plan.form.widths.get(name, plan.cells.maxima.get(name))
                if steps is None:
                    steps = plan.census.histogram(((name, 1),))[0][-1:] if is_variable(output.feature) else None
                    steps = np.array(fixed_length(output.feature)) if steps is None else steps
                itemsize = 256 if is_text(output.feature) else output.dtype.itemsize
                sizes += (plan.cells.kinds == kind) * steps * (itemsize * step_items(output.feature))
        return sizes

    def shapes(self, plan: Plan) -> list[dict[str, tuple[int, ...]]] | None:
        """The shapes that features can have in a batch, if they are known in advance."""
        found: list[dict[str, tuple[int, ...]]] = [{} for _ in range(len(plan.cells))]
        for kind, outputs in enumerate(self._outputs):
            cells = np.flatnonzero(plan.cells.kinds == kind)
            for name, output in outputs.items():
                widths = plan.widths(name, output.feature, cells)
                if (widths < 0).any() or (plan.short.any() and not plan.always_full):
                    return None
                shapes = _batch_shapes(plan, name, output.feature, plan.form.rows[cells], widths)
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

        tokens = positions = np.zeros(len(draw) + 1, np.int64)
        sequences = plan.cells.maxima or [name for name, output in outputs.items() if is_variable(output.feature)]
        for name in layouts.keys() & sequences:
            tokens, positions = tokens + offsets_of(layouts[name].takes)[draw.bounds], positions + layouts[name].edges
        totals = np.array([draw.bounds, tokens, positions]).T
        size = sum(_size(arrays) for arrays in columns.values()) + _BATCH_OVERHEAD * len(draw)
        batches: list[Batch] = [{} for _ in range(len(draw))]
        for name, arrays in columns.items():
            for batch, array in zip(batches, arrays, strict=True):
                batch[name] = array
        return Filled(batches, (totals[1:] - totals[:-1]).tolist(), size)

    def _layout(self, dataset: Dataset, draw: Draw, name: str, feature: Feature) -> _Layout:
        return _laid_out(draw, name, feature, draw.takes(name, dataset._lengths_of(name, feature, draw.examples)))

    def _extra_columns(
        self, dataset: Dataset, draw: Draw, index: Ints, outputs: dict[str, _Output], layouts: dict[str, _Layout]
    ) -> dict[str, list[Array]]:
        columns = {}
        each = _laid_out(draw, None, Feature("int64", ()), np.ones_like(draw.examples))
        for name, layout in layouts.items():
            if draw.plan.form.packed and name in draw.plan.form.limits:
                ids, positions = (layout.padded(np.dtype(np.uint32), np.zeros(1, np.uint32)).out for _ in range(2))
                kernels.mark_segments(layout.starts, layout.takes, each.starts % draw.plan.segments, ids, positions)
                columns[f"{name}_segment_ids"] = layout.split(ids.view(np.int32))
                columns[f"{name}_positions"] = layout.split(positions.view(np.int32))
            if "length" in self._extras and outputs[name].feature.shape:
                columns[f"{name}_length"] = each.holding(layout.takes.astype(np.int32), 0)
            if "valid" in self._extras:
                valid = np.ones(layout.edges[-1], bool)
                kernels.pad_gaps(as_bytes(valid), layout.starts, layout.takes, 1, _NO_PATTERN)
                columns[f"{name}_valid"] = layout.split(valid)
        if "index" in self._extras:
            columns["index"] = each.holding(index, -1)
        if "source" in self._extras and (origins := dataset._origins()) is not None:
            columns["source"] = each.holding(origins[draw.examples].astype(np.int32), -1)
        return columns


def _size(arrays: list[Array]) -> int:
    """The bytes in batches that are views of one flat array."""
    flat: Any = arrays[0].base
    strings = sum(map(sys.getsizeof, flat.flat)) if flat.dtype.hasobject else 0
    return int(flat.nbytes) + strings


def _batch_shapes(plan: Plan, name: str | None, feature: Feature, rows: Ints, widths: Ints) -> list[tuple[int, ...]]:
    """Up to the feature's first axis. Beside packed features, the others have a column for each segment."""
    axes = [rows, widths]
    if plan.form.packed and name not in plan.form.limits:
        axes = [rows, np.full_like(rows, plan.segments), widths // plan.segments]
    return list(zip(*(axis.tolist() for axis in (axes if feature.shape else axes[:-1])), strict=True))


def _laid_out(draw: Draw, name: str | None, feature: Feature, takes: Ints) -> _Layout:
    starts, widths = draw.place(name, feature, takes)
    shapes = _batch_shapes(draw.plan, name, feature, draw.rows, widths)
    return _Layout(starts, takes, offsets_of(draw.rows * widths), shapes)


def _output(name: str, feature: Feature, pad: Any, int_dtype: Any) -> _Output:
    dtype = array_dtype(feature)
    narrow = int_dtype.get(name) if isinstance(int_dtype, Mapping) else int_dtype if dtype.kind in "iu" else None
    if narrow is WIDEN:
        narrow = "int64" if feature.dtype in ("int32", "uint16", "uint32") else None
    if narrow is not None:
        dtype = array_dtype(Feature(narrow))
        if dtype.kind not in "iu" or array_dtype(feature).kind not in "iub":
            raise Error(f"int_dtype turns integers into integers, not {name!r} ({feature.dtype}) into {dtype}.")
    named = isinstance(pad, Mapping) and name in pad
    value = pad.get(name, 0) if isinstance(pad, Mapping) else pad
    blank = {"bytes": b"", "str": ""}.get(feature.dtype, "NaT" if dtype.kind in "mM" else 0)
    try:
        if is_text(feature) and not isinstance(value, type(blank)):
            raise UnfitValueError(0, f"{value!r} is not of type {feature.dtype}")
        return _Output(feature, dtype, cast(np.array([value], object if is_text(feature) else None), dtype).reshape(1))
    except (UnfitValueError, ValueError) as error:
        # One value for all features is meant for the sequences of numbers.
        if named or (is_variable(feature) and dtype.kind in "iufc"):
            raise Error(f"Feature {name!r} cannot be padded with {value!r}, since it is {dtype}.") from error
        return _Output(feature, dtype, np.array([blank], dtype))
