"""A column of values, and the place in a batch that values are copied to."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache, reduce
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .. import _kernels as kernels
from .._errors import Error
from .._kernels.codes import SAME_TYPE, Bytes, Ints
from .._schema import Feature, array_dtype, element_shape, merge

Array: TypeAlias = NDArray[Any]


class UnfitValueError(Exception):
    """A value does not fit a dtype. Whoever knows which example and feature that is reports it."""

    def __init__(self, position: int, cause: str) -> None:
        super().__init__(position, cause)
        self.position = position
        self.cause = cause

    def at(self, where: str, feature: str) -> Error:
        return Error(f"{where}: feature {feature!r}: {self.cause}.")


def as_bytes(array: Array) -> Bytes:
    """A flat view of a contiguous array's memory."""
    return array.reshape(-1).view(np.uint8)


def offsets_of(lengths: Any) -> Ints:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=offsets[1:], dtype=np.int64)
    return offsets


def ranges_of(edges: Ints, points: Ints) -> Ints:
    """The range that each point lies in: with the edges 0 3 3 5, the points 2 and 3 are in ranges 0 and 2."""
    found = np.empty(len(points), np.int64)
    kernels.find_ranges(edges, np.ascontiguousarray(points), found)
    return found


def concatenated_ranges(starts: Ints, lengths: Ints) -> Ints:
    """The ranges that begin at `starts`, end to end: starts 5, 0 with lengths 2, 3 give 5 6 0 1 2."""
    offsets = offsets_of(lengths)
    positions: Ints = (starts - offsets[:-1]).repeat(lengths)
    return positions + np.arange(offsets[-1])


def constant(value: Any, count: int) -> Array:
    """That many of a non-negative integer, in no memory."""
    one = np.array([value], np.min_scalar_type(value) if value < 1 << 32 else np.int64)
    return np.ndarray(count, one.dtype, one.tobytes(), strides=(0,))


def compact(values: Array) -> Array:
    """Non-negative integers in the least memory: the smallest dtype, or none at all if they are equal."""
    most = int(values.max(initial=0))
    same = constant(most, len(values))
    return same if len(values) and most == values.min() else values.astype(same.dtype, copy=False)


def concatenated_compact(parts: list[Array]) -> Array:
    """Concatenate `compact` arrays, keeping them so."""
    parts = [part for part in parts if len(part)]
    if parts and all(part.strides == (0,) and part[0] == parts[0][0] for part in parts):
        return constant(parts[0][0], sum(map(len, parts)))
    return np.concatenate(parts) if parts else np.zeros(0, np.uint8)


def cast(values: Array, dtype: np.dtype[Any]) -> Array:
    """Change dtype. Floats may be rounded, but nothing wraps, overflows or loses a fraction."""
    if values.dtype == dtype:
        return values
    if not values.size:
        return np.empty(values.shape, dtype)
    kinds = values.dtype.kind + dtype.kind
    if not (kinds in ("MM", "mm", "cc") or (kinds[0] in "biuf" and kinds[1] in "biufc")):
        raise UnfitValueError(0, f"{values.flat[0]!r:.60} is not of type {dtype}")
    with np.errstate(all="ignore"):
        result = values.astype(dtype)
        unfit = np.isinf(result) != np.isinf(values) if dtype.kind in "fc" else result != values
    if dtype.kind in "mM":
        unfit &= ~np.isnat(values)
    if unfit.any():
        at = np.unravel_index(unfit.argmax(), unfit.shape)
        raise UnfitValueError(int(at[0]) if at else 0, f"{values[at]} does not fit in {dtype}")
    return result


def cast_exactly(values: Array, dtype: np.dtype[Any]) -> Array:
    """Like `cast`, but whole numbers, which are often ids, may not be rounded."""
    result = cast(values, dtype)
    if values.dtype.kind in "iu" and result.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            rounded = result.astype(values.dtype) != values
        if rounded.any():
            at = np.unravel_index(rounded.argmax(), rounded.shape)
            raise UnfitValueError(int(at[0]), f"{values[at]} would be rounded in {result.dtype}")
    return result


@cache
def conversion_of(stored: np.dtype[Any], wanted: np.dtype[Any]) -> tuple[int, int, int, int] | None:
    """The last arguments of the kernel `convert_spans`, if it can turn the one into the other."""
    if stored == wanted:
        return stored.itemsize, SAME_TYPE, wanted.itemsize, 0
    if stored.kind not in "iu" or wanted.kind not in "iu" or np.uint64 in (stored, wanted):
        return None
    has_sign_to_extend = stored.kind == "i" and stored.itemsize < 8
    sign = 1 << 8 * stored.itemsize - 1 if has_sign_to_extend else 0
    return stored.itemsize, sign, wanted.itemsize, int(np.iinfo(wanted).min)


@dataclass(frozen=True)
class Column:
    """One feature of many examples. Example i is `values[offsets[i]:offsets[i + 1]]`; a scalar is one element."""

    feature: Feature
    values: Array
    offsets: Ints

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def examples(self) -> list[Any]:
        if not self.feature.shape:
            return list(self.values[self.offsets[0] : self.offsets[-1]])
        edges = self.offsets.tolist()
        return [self.values[start:stop] for start, stop in pairwise(edges)]


Block: TypeAlias = dict[str, Column]


def block_length(block: Block) -> int:
    return len(next(iter(block.values()), ()))


def concatenated(blocks: list[Block]) -> Block:
    """Join blocks whose features can be merged."""
    whole = {}
    for name in blocks[0]:
        columns = [block[name] for block in blocks]
        feature = reduce(lambda a, b: merge(a, b) or a, (column.feature for column in columns))
        parts = [np.empty((0, *element_shape(feature)), array_dtype(feature))]
        parts += [c.values[c.offsets[0] : c.offsets[-1]] for c in columns if c.offsets[-1] > c.offsets[0]]
        lengths = np.concatenate([np.diff(column.offsets) for column in columns])
        whole[name] = Column(feature, np.concatenate(parts), offsets_of(lengths))
    return whole


@dataclass(frozen=True)
class Target:
    """Where one feature goes: `takes[i]` elements of example i belong at `out[starts[i]:]`.

    They are its first, or else those after `skips[i]`.
    """

    out: Array
    starts: Ints
    takes: Ints
    skips: Ints | None = None

    def only(self, examples: Array | slice) -> Target:
        skips = None if self.skips is None else self.skips[examples]
        return Target(self.out, self.starts[examples], self.takes[examples], skips)

    def copy_from(self, values: Array, origins: Ints) -> None:
        """Fill from contiguous `values`, where example i starts at `origins[i]`."""
        if not self.takes.any():
            return
        origins = origins if self.skips is None else origins + self.skips
        if values.dtype.hasobject and self.out.dtype.hasobject:
            self.out[concatenated_ranges(self.starts, self.takes)] = values[concatenated_ranges(origins, self.takes)]
        elif values.dtype.hasobject:
            raise UnfitValueError(0, f"{values.flat[0]!r:.60} is not of type {self.out.dtype}")
        elif values.dtype == self.out.dtype:
            element_bytes = math.prod(values.shape[1:]) * values.itemsize
            kernels.copy_spans(as_bytes(self.out), self.starts, as_bytes(values), origins, self.takes, element_bytes)
        else:
            self.copy_from_bytes(
                as_bytes(values), origins * (math.prod(values.shape[1:]) * values.itemsize), values.dtype
            )

    def copy_from_bytes(self, data: Bytes, origins: Ints, dtype: np.dtype[Any], exactly: bool = False) -> None:
        """Fill from values of `dtype`, where what example i takes starts at byte `origins[i]`, aligned or not."""
        out = self.out
        values = math.prod(self.out.shape[1:])
        conversion = conversion_of(dtype, out.dtype)
        if conversion is not None:
            starts, counts = (self.starts, self.takes) if values == 1 else (self.starts * values, self.takes * values)
            if kernels.convert_spans(as_bytes(out), starts, data, origins, counts, *conversion) < 0:
                return
        offsets = offsets_of(self.takes)  # NumPy converts the rest, and finds the value that did not fit.
        taken = Target(np.empty((offsets[-1], *out.shape[1:]), dtype), offsets[:-1], self.takes)
        taken.copy_from_bytes(data, origins, dtype)
        try:
            converted = (cast_exactly if exactly else cast)(taken.out, out.dtype)
            Target(out, self.starts, self.takes).copy_from(converted, taken.starts)
        except UnfitValueError as error:
            example = int(np.searchsorted(offsets, error.position, "right")) - 1
            raise UnfitValueError(example, error.cause) from None
