"""Making a column fit the feature that was declared for it."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._errors import Error
from .._schema import Feature, array_dtype, element_shape, element_values, fixed_length, is_text
from .column import Array, Column, UnfitValueError, cast, cast_exactly, offsets_of


def default_of(name: str, feature: Feature, dtype: np.dtype[Any]) -> Array:
    """A feature's default, as the steps of one example."""
    try:
        value = np.array(feature.default, object if is_text(feature) else None)
        if is_text(feature) and any(type(item).__name__ != feature.dtype for item in value.flat):
            raise ValueError(value)
        return cast(np.broadcast_to(value, (fixed_length(feature) or 0, *element_shape(feature))).copy(), dtype)
    except (ValueError, UnfitValueError):
        raise Error(f"The default of feature {name!r} does not fit {feature}.") from None


def conform(column: Column, feature: Feature) -> Column:
    """Give a column the dtype and shape of `feature`. Flat values are folded, but no axis is rearranged."""
    values = column.values
    offsets = column.offsets
    if is_text(feature) and values.size and feature.dtype != column.feature.dtype:
        raise UnfitValueError(0, f"{values.flat[0]!r:.60} is not of type {feature.dtype}")
    if values.ndim > 1 and values.shape[1:] != element_shape(feature):
        raise UnfitValueError(0, f"expected shape {feature.shape}, found {column.feature.shape}")
    try:
        values = cast_exactly(values, array_dtype(feature))
    except UnfitValueError as error:
        raise UnfitValueError(int(np.searchsorted(offsets, error.position, "right")) - 1, error.cause) from None
    items = np.diff(offsets) * element_values(column.feature)
    if (wrong := wrong_size(items, feature)) is not None:
        raise UnfitValueError(wrong, f"{items[wrong]:,} values do not make shape {feature.shape}")
    values = values[offsets[0] : offsets[-1]].reshape(-1, *element_shape(feature))
    return Column(feature, values, offsets_of(items // element_values(feature)))


def wrong_size(items: Array, feature: Feature, unit: int = 1) -> int | None:
    """The first example whose `items`, `unit` of them to a value, cannot take the feature's shape."""
    length = fixed_length(feature)
    step = np.int64(element_values(feature) * unit)
    if length is None and step == 1:
        return None
    wrong = items % step != 0 if length is None else items != length * step
    if feature.default is not None:
        wrong &= items != 0
    return int(wrong.argmax()) if wrong.any() else None
