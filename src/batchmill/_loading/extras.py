"""What a batch gets beside its features: segments and positions if it is packed, and the loader's `extras`."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from .. import _buffers as buffers
from .. import _kernels as kernels
from .._columns.column import Array
from .._errors import Error
from .._planning.draw import Draw
from .._planning.policy import Form
from .._schema import Feature
from .._sources.source import Source
from .layout import Layout, layout_of

EXTRAS = ("index", "length", "valid", "source", "offset")
_ONE_EACH = Feature("int64", ())


class Extras:
    """`names` are those of `EXTRAS` that were asked for."""

    def __init__(self, source: Source, names: tuple[str, ...], form: Form) -> None:
        self._source = source
        self._names = names
        self.segmented = list(form.limits) if form.packed and form.marks_segments else []
        self._with_valid = source.schema.keys() - form.concatenated if "valid" in names else set()
        if "source" in names and source.origins() is None:
            raise Error('The "source" extra needs a dataset made by mix() or blend().')
        clashes = source.schema.keys() & self._keys()
        if clashes:
            raise Error(f"The batch would have two keys {min(clashes)!r}: a feature and an extra. Leave one out.")

    def _keys(self) -> list[str]:
        keys: list[str] = [name for name in ("index", "source", "offset") if name in self._names]
        for name, feature in self._source.schema.items():
            if name in self._with_valid:
                keys.append(f"{name}_valid")
            if "length" in self._names and feature.shape:
                keys.append(f"{name}_length")
            if name in self.segmented:
                keys += [f"{name}_segment_ids", f"{name}_positions"]
        return keys

    def columns(self, draw: Draw, layouts: Mapping[str, Layout]) -> dict[str, list[Array]]:
        """By its key, each further array of each batch. `layouts` are those of the features."""
        columns = {}
        if self._names:
            by_example = layout_of(draw, None, _ONE_EACH, np.ones_like(draw.examples))
        for name, layout in layouts.items():
            if name in self.segmented:
                columns[f"{name}_segment_ids"], columns[f"{name}_positions"] = _segments(draw, layout)
            if "length" in self._names and self._source.schema[name].shape:
                columns[f"{name}_length"] = by_example.holding(layout.takes.astype(np.int32), pad=0)
            if name in self._with_valid:
                columns[f"{name}_valid"] = layout.split(layout.is_real())
        if "index" in self._names:
            columns["index"] = by_example.holding(draw.indexes, pad=-1)
        origins = self._source.origins()
        if "source" in self._names and origins is not None:
            columns["source"] = by_example.holding(origins[draw.examples].astype(np.int32), pad=-1)
        if "offset" in self._names:
            columns["offset"] = by_example.holding(draw.offsets, pad=-1)
        return columns


def _segments(draw: Draw, layout: Layout) -> tuple[list[Array], list[Array]]:
    ids = buffers.empty((layout.edges[-1],), np.dtype(np.uint32))
    positions = buffers.empty((layout.edges[-1],), np.dtype(np.uint32))
    kernels.mark_segments(layout.starts, layout.takes, draw.row_of, draw.bounds, ids, positions)
    return layout.split(ids.view(np.int32)), layout.split(positions.view(np.int32))
