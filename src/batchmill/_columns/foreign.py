"""Columns from NumPy, pandas and Arrow, without a copy where the layout allows.

A missing value never becomes a number: it is NaN, NaT or None, and integers and bools with gaps become float64.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._errors import Error
from .._kernels.codes import Ints
from .._schema import Feature, element_shape, fixed_length, is_text, is_variable
from .column import Array, Column, UnfitValueError
from .inferring import LARGEST_EXACT_FLOAT, column_of
from .nested import leaves_of


@dataclass(frozen=True)
class HeldColumn:
    """Like a `Column`, but with no offsets if every example has the same length."""

    feature: Feature
    values: Array
    offsets: Ints | None
    count: int

    @staticmethod
    def of(column: Column) -> HeldColumn:
        if is_variable(column.feature):
            return HeldColumn(column.feature, np.ascontiguousarray(column.values), column.offsets, len(column))
        values = column.values[column.offsets[0] : column.offsets[-1]]
        return HeldColumn(column.feature, np.ascontiguousarray(values), None, len(column))

    def column(self) -> Column:
        if self.offsets is not None:
            return Column(self.feature, self.values, self.offsets)
        return Column(self.feature, self.values, np.arange(self.count + 1) * (fixed_length(self.feature) or 0))


def checked_column(name: str, values: Any) -> HeldColumn:
    """A user's column. An error names it."""
    try:
        return held_column(values)
    except UnfitValueError as error:
        raise Error(f"row {error.position:,}: column {name!r}: {error.cause}.") from None
    except Error as error:
        raise Error(f"Column {name!r}: {error}") from None


def held_column(values: Any) -> HeldColumn:
    """One feature's values for all examples. An `UnfitValueError` gives the row at fault."""
    if hasattr(values, "iloc") and values.ndim == 1:
        return _from_pandas(values)
    if hasattr(values, "__arrow_c_array__") or (hasattr(values, "__arrow_c_stream__") and not hasattr(values, "iloc")):
        import pyarrow

        return from_arrow(values if isinstance(values, pyarrow.Array) else pyarrow.chunked_array(values))
    if hasattr(values, "__array__"):
        return _from_numpy(np.asanyarray(values))
    if isinstance(values, Sequence) and not isinstance(values, (str, bytes)):
        return _from_objects(list(values))
    raise UnfitValueError(0, f"expected an array or a list, found {values!r:.60}")


def _from_numpy(array: Array) -> HeldColumn:
    if not array.ndim:
        raise UnfitValueError(0, f"expected a value for each row, found the single value {array[()]!r:.60}")
    if array.dtype.kind in "OSUT":
        flat = _from_objects(array.ravel().tolist())
        return flat if array.ndim == 1 else _reshaped(flat, array.shape)
    if np.ma.is_masked(array):
        missing = np.ma.getmaskarray(array).ravel()
        return _reshaped(_with_gaps(_from_numpy(np.asarray(array).ravel()[~missing]), missing), array.shape)
    feature = Feature(array.dtype, array.shape[1:])
    values = np.ascontiguousarray(array, array.dtype.newbyteorder("="))
    return HeldColumn(feature, values.reshape(-1, *element_shape(feature)), None, len(array))


def _reshaped(scalars: HeldColumn, shape: tuple[int, ...]) -> HeldColumn:
    if scalars.feature.shape:
        raise UnfitValueError(0, "an array of arrays must have one axis")
    feature = replace(scalars.feature, shape=shape[1:])
    return HeldColumn(feature, scalars.values.reshape(-1, *element_shape(feature)), None, shape[0])


def _from_objects(cells: list[Any]) -> HeldColumn:
    pandas = sys.modules.get("pandas")
    blanks = {type(None), *((type(pandas.NA), type(pandas.NaT)) if pandas else ())}
    kinds = set(map(type, cells))
    if not kinds & blanks and not (float in kinds and kinds & {str, bytes}):
        return HeldColumn.of(column_of(cells))
    missing = np.array([type(cell) in blanks or (type(cell) is float and cell != cell) for cell in cells])
    present = np.flatnonzero(~missing)
    try:
        column = column_of([cells[i] for i in present])
    except UnfitValueError as error:
        raise UnfitValueError(int(present[error.position]), error.cause) from None
    return _with_gaps(HeldColumn.of(column), missing)


def _with_gaps(present: HeldColumn, missing: Array) -> HeldColumn:
    """Spread the values that are `present` over the rows that are not `missing`."""
    values = present.values
    if not missing.any():
        return present
    if present.feature.shape:
        raise UnfitValueError(int(missing.argmax()), "the list is missing. Make it an empty one, or drop the row")
    if values.dtype.kind in "iub":
        if values.itemsize == 8 and (inexact := (values > LARGEST_EXACT_FLOAT) | (values < -LARGEST_EXACT_FLOAT)).any():
            cause = f"the column has missing values, so it must be float64, which cannot hold {values[inexact][0]}"
            raise UnfitValueError(int(np.flatnonzero(~missing)[inexact.argmax()]), cause)
        values = values.astype(np.float64)
    filled = np.full(len(missing), {"O": None, "M": "NaT", "m": "NaT"}.get(values.dtype.kind, np.nan), values.dtype)
    filled[~missing] = values
    return HeldColumn(
        present.feature if is_text(present.feature) else Feature(values.dtype, ()), filled, None, len(missing)
    )


def _from_pandas(series: Any) -> HeldColumn:
    """Categories give their values, periods their starts, and times with a zone are in UTC."""
    import pandas

    dtype = series.dtype
    if isinstance(dtype, pandas.ArrowDtype):
        return from_arrow(series.array.__arrow_array__())
    if isinstance(dtype, np.dtype):
        return _from_numpy(series.to_numpy())
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return _from_pandas(series.dt.tz_convert(None))
    if isinstance(dtype, pandas.PeriodDtype):
        return _from_pandas(series.dt.to_timestamp())
    missing = series.isna().to_numpy()
    present = series[~missing] if missing.any() else series
    if isinstance(dtype, pandas.CategoricalDtype):
        return _with_gaps(_from_pandas(present.astype(dtype.categories.dtype)), missing)
    if isinstance(dtype, pandas.StringDtype):
        return _with_gaps(HeldColumn(Feature("str", ()), present.to_numpy(object), None, len(present)), missing)
    return _with_gaps(_from_numpy(present.to_numpy(getattr(dtype, "numpy_dtype", None))), missing)


def flattened(table: Any) -> Any:
    """An Arrow table with its structs, and lists of them, as columns."""
    import pyarrow as pa

    leaves = list(leaves_of(table.schema))
    columns = [leaf.values_in(table.column(leaf.top)) for leaf in leaves]
    return pa.Table.from_arrays(columns, [leaf.name for leaf in leaves])


def from_arrow(array: Any) -> HeldColumn:
    """A column in several chunks is joined, which copies it."""
    import pyarrow as pa

    types = pa.types
    if isinstance(array, pa.ChunkedArray):
        array = _in_one_chunk(array)
    kind = array.type
    if isinstance(kind, pa.FixedShapeTensorType) and not array.null_count:
        return _from_numpy(array.to_numpy_ndarray())
    if isinstance(kind, pa.BaseExtensionType):
        return from_arrow(array.storage)
    if types.is_dictionary(kind) and types.is_string_view(kind.value_type):  # Arrow cannot decode these.
        return from_arrow(array.dictionary.cast(pa.large_string()).take(array.indices))
    if types.is_dictionary(kind):
        return from_arrow(array.dictionary_decode())
    if types.is_string_view(kind) or types.is_binary_view(kind):
        return from_arrow(array.cast(pa.large_string() if types.is_string_view(kind) else pa.large_binary()))
    if types.is_null(kind):
        return from_arrow(array.cast(pa.float64()))
    if types.is_decimal(kind):
        return _from_decimals(array)
    if array.null_count:
        return _with_gaps(from_arrow(array.drop_null()), array.is_null().to_numpy(zero_copy_only=False))
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return _from_arrow_lists(array, kind.list_size if types.is_fixed_size_list(kind) else None)
    if types.is_nested(kind) or types.is_time(kind) or types.is_interval(kind):
        raise UnfitValueError(0, f"a feature cannot hold {kind}. Leave the column out, or convert it")
    values = array.to_numpy(zero_copy_only=False)
    if values.dtype.hasobject:
        return HeldColumn(Feature("str" if "string" in str(kind) else "bytes", ()), values, None, len(values))
    return _from_numpy(values)


def _from_decimals(array: Any) -> HeldColumn:
    """Those with no digits after the point are int64, and the rest float64. A whole number is never rounded."""
    import pyarrow as pa

    rough = array.cast(pa.float64())
    is_whole = array.type.scale <= 0
    limit = 1 << 63 if is_whole else LARGEST_EXACT_FLOAT
    for row in np.flatnonzero(abs(rough.to_numpy(zero_copy_only=False)) >= limit // 2).tolist():
        if not -limit <= (value := array[row].as_py()) < limit:
            dtype = "int64" if is_whole else "float64 without rounding"
            raise UnfitValueError(row, f"{value} does not fit in {dtype}. Convert the column to text")
    return from_arrow(array.cast(pa.int64()) if is_whole else rough)


def _in_one_chunk(chunked: Any) -> Any:
    import pyarrow as pa

    if chunked.num_chunks == 1:
        return chunked.chunk(0)
    if pa.types.is_list(chunked.type):  # The joined offsets may pass 32 bits.
        chunked = chunked.cast(pa.large_list(chunked.type.value_field))
    elif pa.types.is_string(chunked.type) or pa.types.is_binary(chunked.type):
        chunked = chunked.cast(pa.large_string() if pa.types.is_string(chunked.type) else pa.large_binary())
    return chunked.combine_chunks()


def _from_arrow_lists(array: Any, length: int | None) -> HeldColumn:
    offsets = np.arange(len(array) + 1) * length if length is not None else array.offsets.to_numpy().astype(np.int64)
    offsets = offsets - offsets[0] if offsets[0] else offsets
    try:
        steps = from_arrow(array.flatten())
        shape = steps.feature.shape
        if steps.offsets is not None:
            widths = np.diff(steps.offsets)
            if (uneven := (widths != widths[:1]) | (widths == 0)).any():
                raise UnfitValueError(int(uneven.argmax()), "only the first axis may vary in length")
            shape = (int(widths[0]) if len(widths) else 1, *shape[1:])
    except UnfitValueError as error:
        raise UnfitValueError(int(offsets.searchsorted(error.position, "right")) - 1, error.cause) from None
    feature = Feature(steps.feature.dtype, (length, *shape))
    values = steps.values.reshape(-1, *element_shape(feature))
    return HeldColumn(feature, values, offsets if length is None else None, len(array))
