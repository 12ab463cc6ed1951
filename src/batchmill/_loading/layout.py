"""Where the examples of a draw lie in its batches."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from .. import _buffers as buffers
from .. import _kernels as kernels
from .._columns.column import Array, Target, as_bytes, offsets_of
from .._kernels.codes import Ints
from .._planning.draw import Draw
from .._schema import Feature

_NO_PATTERN = np.zeros(0, np.uint8)


@dataclass(frozen=True)
class Layout:
    """Where examples lie in the flat array that holds one feature of several batches."""

    starts: Ints
    takes: Ints
    edges: Ints
    shapes: list[tuple[int, ...]]
    skips: Ints | None = None

    def split(self, flat: Array) -> list[Array]:
        tail = flat.shape[1:]
        if self.shapes.count(self.shapes[0]) == len(self.shapes):
            return list(flat.reshape(len(self.shapes), *self.shapes[0], *tail))
        if not flat.dtype.hasobject and flat.size:  # One call for each batch is faster than a slice and a reshape.
            offsets, dtype = (self.edges[:-1] * flat.strides[0]).tolist(), flat.dtype
            return [np.ndarray(shape + tail, dtype, flat, at) for shape, at in zip(self.shapes, offsets, strict=True)]
        spans = zip(pairwise(self.edges.tolist()), self.shapes, strict=True)
        return [flat[start:stop].reshape(shape + tail) for (start, stop), shape in spans]

    def padded(self, dtype: np.dtype[Any], pad: Array, tail: tuple[int, ...] = ()) -> Target:
        """An array with `pad` wherever no example goes, so that each byte is written once."""
        if dtype.hasobject:
            return Target(np.full((self.edges[-1], *tail), pad, dtype), self.starts, self.takes, self.skips)
        out = buffers.empty((self.edges[-1], *tail), dtype)
        pattern = as_bytes(pad) if any(pad.tobytes()) else _NO_PATTERN
        kernels.pad_gaps(as_bytes(out), self.starts, self.takes, out.strides[0], pattern)
        return Target(out, self.starts, self.takes, self.skips)

    def is_like(self, other: Layout) -> bool:
        """Whether the examples have the same places and lengths in both."""
        return self is other or (self.shapes == other.shapes and np.array_equal(self.takes, other.takes))

    def is_real(self) -> Array:
        """A flat array that is True where an example is."""
        flat = np.ones(self.edges[-1], bool)
        kernels.pad_gaps(as_bytes(flat), self.starts, self.takes, 1, _NO_PATTERN)
        return flat

    def holding(self, values: Array, pad: int) -> list[Array]:
        """Batches of one value for each example."""
        flat = np.full(self.edges[-1], pad, values.dtype)
        flat[self.starts] = values
        return self.split(flat)


def layout_of(draw: Draw, name: str | None, feature: Feature, takes: Ints) -> Layout:
    starts, widths = draw.place(name, feature, takes)
    return Layout(
        starts,
        takes,
        offsets_of(draw.shapes.rows * widths),
        draw.shapes.shapes_of(name, feature, widths),
        draw.skips_of(name),
    )
