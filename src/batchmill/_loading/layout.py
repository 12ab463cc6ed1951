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

_ZEROS = np.zeros(0, np.uint8)  # Given no pattern, the kernel pads with zero bytes.


@dataclass(frozen=True)
class Layout:
    """Where examples lie in the flat array that holds one feature of several batches, end to end.

    A batch of the shape (2, 4), with examples of the lengths 3 and 4, has the starts 0 4 and the edges 0 8.

    Attributes:
        starts: Each example's first element in the flat array.
        takes: How many elements it has there.
        edges: Each batch's first element, and then the length of the array.
        shapes: Each batch's, up to the feature's first axis.
        skips: For pieces, where each starts in its example.
        is_full: Whether it is known to have no padding.
    """

    starts: Ints
    takes: Ints
    edges: Ints
    shapes: list[tuple[int, ...]]
    skips: Ints | None = None
    is_full: bool = False

    def part(self, start: int, stop: int, examples: slice) -> Layout:
        """Of the batches from `start` to `stop`, which hold these examples."""
        first = self.edges[start]
        return Layout(
            self.starts[examples] - first,
            self.takes[examples],
            self.edges[start : stop + 1] - first,
            self.shapes[start:stop],
            None if self.skips is None else self.skips[examples],
            self.is_full,
        )

    def split(self, flat: Array) -> list[Array]:
        """The batches in a flat array, as views."""
        element_shape = flat.shape[1:]
        have_one_shape = self.shapes.count(self.shapes[0]) == len(self.shapes)
        if have_one_shape:
            return list(flat.reshape(len(self.shapes), *self.shapes[0], *element_shape))
        if not flat.dtype.hasobject and flat.size:  # One call for each batch is faster than a slice and a reshape.
            dtype = flat.dtype
            byte_offsets = (self.edges[:-1] * flat.strides[0]).tolist()
            placed = zip(self.shapes, byte_offsets, strict=True)
            return [np.ndarray(shape + element_shape, dtype, flat, offset) for shape, offset in placed]
        spans = zip(pairwise(self.edges.tolist()), self.shapes, strict=True)
        return [flat[start:stop].reshape(shape + element_shape) for (start, stop), shape in spans]

    def padded(self, dtype: np.dtype[Any], pad: Array, element_shape: tuple[int, ...] = ()) -> Target:
        """A flat array for a source to fill. It has `pad` only where no example goes, so each byte is written once."""
        shape = (self.edges[-1], *element_shape)
        if dtype.hasobject:
            return Target(np.full(shape, pad, dtype), self.starts, self.takes, self.skips)
        flat = buffers.empty(shape, dtype)
        if not self.is_full:
            pattern = as_bytes(pad) if any(pad.tobytes()) else _ZEROS
            kernels.pad_gaps(as_bytes(flat), self.starts, self.takes, flat.strides[0], pattern)
        return Target(flat, self.starts, self.takes, self.skips)

    def is_like(self, other: Layout) -> bool:
        """Whether the examples have the same places and lengths in both."""
        return self is other or (self.shapes == other.shapes and np.array_equal(self.takes, other.takes))

    def is_real(self) -> Array:
        """A flat array that is True where an example is."""
        flat = np.ones(self.edges[-1], bool)
        kernels.pad_gaps(as_bytes(flat), self.starts, self.takes, 1, _ZEROS)
        return flat

    def holding(self, values: Array, pad: int) -> list[Array]:
        """Batches of one value for each example."""
        flat = np.full(self.edges[-1], pad, values.dtype)
        flat[self.starts] = values
        return self.split(flat)


def layout_of(draw: Draw, name: str | None, feature: Feature, takes: Ints) -> Layout:
    """Of one feature, of which each example puts `takes` elements into its batch."""
    if name in draw.shapes.form.concatenated:
        offsets = offsets_of(takes)
        edges = offsets[draw.bounds]
        return Layout(offsets[:-1], takes, edges, [(length,) for length in np.diff(edges).tolist()])
    starts, widths = draw.place(name, feature, takes)
    edges = offsets_of(draw.shapes.rows * widths)
    shapes = draw.shapes.shapes_of(name, feature, widths)
    return Layout(starts, takes, edges, shapes, draw.skips_of(name), is_full=takes.sum() == edges[-1])
