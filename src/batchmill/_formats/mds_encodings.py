"""The encodings of MDS's columns: which feature each gives, and where in a shard its values lie.

An array starts with whatever its encoding leaves unsaid: a byte for its dtype, a byte of 4 x axes + w, and each axis's
length in 2^w bytes.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .._columns.column import UnfitValueError
from .._errors import Error
from .._kernels.codes import Ints
from .._schema import Feature, array_dtype, element_values, fixed_length
from .spans.index import Spans

Gather = Callable[[Ints, int], Ints]  # the little-endian number of so many bytes at each offset of a shard

_DTYPES = {  # by their codes
    8: "uint8",
    9: "int8",
    16: "uint16",
    17: "int16",
    18: "float16",
    32: "uint32",
    33: "int32",
    34: "float32",
    64: "uint64",
    65: "int64",
    66: "float64",
}
_TEXTS = ("str", "json", "str_int", "str_float", "str_decimal")


def spans_of(encoding: str, starts: Ints, sizes: Ints, gather: Gather) -> Spans:
    """Sample i has `sizes[i]` bytes of the column, from `starts[i]` on.

    An `UnfitValueError` is for values that cannot be a feature, and a `ValueError` for damage.
    """
    if encoding == "pkl":
        raise UnfitValueError(0, "it holds pickles, which are never loaded")
    if encoding.partition(":")[0] == "ndarray":
        return _array_spans(encoding, _Headers(starts, starts + sizes, gather))
    if encoding == "int" or encoding in _DTYPES.values():
        feature = Feature("int64" if encoding == "int" else encoding, ())
        if (sizes != array_dtype(feature).itemsize).any():
            raise ValueError(f"a value is not of the size of {feature.dtype}")
        return Spans.of_numbers(feature, starts)
    return Spans.of_strings("str" if encoding in _TEXTS else "bytes", starts, sizes)


class _Headers:
    """Reads those of all the arrays of a column at once. `starts` move past what has been read."""

    def __init__(self, starts: Ints, ends: Ints, gather: Gather) -> None:
        self.starts = starts
        self.ends = ends
        self._gather = gather

    def _check_room(self, sizes: Ints | int) -> None:
        if (self.starts + sizes > self.ends).any():
            raise ValueError("an array's header is longer than the array")

    def _next_byte(self) -> Ints:
        self._check_room(1)
        values = self._gather(self.starts, 1)
        self.starts = self.starts + 1
        return values

    def dtype(self) -> str:
        code = _agreed(self._next_byte(), "dtype")
        return _DTYPES.get(code, f"code {code}")

    def shape(self) -> tuple[tuple[int | None, ...], Ints]:
        """The feature's, and each array's length in its first axis."""
        packed = self._next_byte()
        axes: Ints = packed // 4
        widths: Ints = packed % 4
        axis_count = _agreed(axes, "number of axes")
        if not axis_count:
            return (), np.ones_like(self.starts)
        self._check_room(axes << widths)
        lengths = self._next_axis(widths)
        later = [_agreed(self._next_axis(widths), "length in an axis but the first") for _ in range(1, axis_count)]
        return (None, *later), lengths

    def _next_axis(self, widths: Ints) -> Ints:
        lengths = np.empty_like(self.starts)
        for width in set(widths.tolist()):
            has_width = widths == width
            lengths[has_width] = self._gather(self.starts[has_width], 1 << width)
        self.starts = self.starts + (1 << widths)
        return lengths


def _array_spans(encoding: str, headers: _Headers) -> Spans:
    """The encoding is ndarray, ndarray:DTYPE or ndarray:DTYPE:SHAPE."""
    _, stated_dtype, stated_shape = [*encoding.split(":"), "", ""][:3]
    dtype = stated_dtype or headers.dtype()
    if dtype not in _DTYPES.values():
        raise ValueError(f"{dtype!r} is not a dtype")
    shape: tuple[int | None, ...]
    lengths = None
    if stated_shape:
        shape = tuple(map(int, stated_shape.split(",")))
    else:
        shape, lengths = headers.shape()
    try:
        feature = Feature(dtype, shape)
    except Error as error:
        raise UnfitValueError(0, str(error).rstrip(".")) from None
    element_bytes = array_dtype(feature).itemsize * element_values(feature)
    elements, rests = np.divmod(headers.ends - headers.starts, element_bytes)
    expected = fixed_length(feature) if lengths is None else lengths
    if rests.any() or (elements != expected).any():
        raise ValueError("an array's shape does not fit its size")
    return Spans.of_numbers(feature, headers.starts, lengths)


def _agreed(values: Ints, what: str) -> int:
    """The one that all samples have."""
    differs = values != values[0]
    if differs.any():
        raise UnfitValueError(int(differs.argmax()), f"its {what} differs from that of earlier samples")
    return int(values[0])
