"""The dtype and the padding value that each feature has in batches."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._columns.column import Array, UnfitValueError, cast
from .._errors import Error
from .._schema import Feature, array_dtype, is_text, is_variable


@dataclass(frozen=True)
class FeatureOutput:
    """A stored `feature` comes in batches as this `dtype`. `pad` is one value of that."""

    feature: Feature
    dtype: np.dtype[Any]
    pad: Array


def output_of(name: str, feature: Feature, pad: Any, int_dtype: Any, widens: bool) -> FeatureOutput:
    """`pad` and `int_dtype` are the loader's options: one value for all features, or a mapping by name.

    If it `widens`, integers that PyTorch's losses refuse come as int64.
    """
    dtype = _dtype_of(name, feature, int_dtype, widens)
    return FeatureOutput(feature, dtype, _pad_of(name, feature, dtype, pad))


def as_stored(output: FeatureOutput) -> FeatureOutput:
    """With integers left as narrow as they are stored, if they were only to be widened and the padding fits."""
    stored = array_dtype(output.feature)
    if stored.kind not in "iu" or not np.can_cast(stored, output.dtype):
        return output
    try:
        return FeatureOutput(output.feature, stored, cast(output.pad, stored))
    except UnfitValueError:
        return output


def _dtype_of(name: str, feature: Feature, int_dtype: Any, widens: bool) -> np.dtype[Any]:
    stored = array_dtype(feature)
    wanted = None
    if isinstance(int_dtype, Mapping):
        wanted = int_dtype.get(name)
    elif stored.kind in "iu":
        wanted = int_dtype
    if wanted is None and widens and feature.dtype in ("int32", "uint16", "uint32"):
        wanted = "int64"
    if wanted is None:
        return stored
    dtype = array_dtype(Feature(wanted))
    if dtype.kind not in "iu" or stored.kind not in "iub":
        raise Error(f"int_dtype turns integers into integers, not {name!r} ({feature.dtype}) into {dtype}.")
    return dtype


def _pad_of(name: str, feature: Feature, dtype: np.dtype[Any], pad: Any) -> Array:
    is_named = isinstance(pad, Mapping) and name in pad
    value = pad.get(name, 0) if isinstance(pad, Mapping) else pad
    try:
        return _as_pad(value, feature, dtype)
    except (UnfitValueError, ValueError) as error:
        # One value for all features is meant for the sequences of numbers. Any other that it does not fit gets a blank.
        is_sequence_of_numbers = is_variable(feature) and dtype.kind in "iufc"
        if is_named or is_sequence_of_numbers:
            raise Error(f"Feature {name!r} cannot be padded with {value!r}, since it is {dtype}.") from error
        return np.array([_blank(feature, dtype)], dtype)


def _as_pad(value: Any, feature: Feature, dtype: np.dtype[Any]) -> Array:
    """An array of that one value. It raises if the value does not fit the dtype."""
    if not is_text(feature):
        return cast(np.array([value]), dtype).reshape(1)
    if not isinstance(value, type(_blank(feature, dtype))):
        raise UnfitValueError(0, f"{value!r} is not of type {feature.dtype}")
    return cast(np.array([value], object), dtype).reshape(1)


def _blank(feature: Feature, dtype: np.dtype[Any]) -> Any:
    if feature.dtype == "bytes":
        return b""
    if feature.dtype == "str":
        return ""
    if dtype.kind in "mM":  # times and durations
        return "NaT"
    return 0
