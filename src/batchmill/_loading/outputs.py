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
    feature: Feature
    dtype: np.dtype[Any]
    pad: Array


def output_of(name: str, feature: Feature, pad: Any, int_dtype: Any, widens: bool) -> FeatureOutput:
    dtype = array_dtype(feature)
    narrow = int_dtype.get(name) if isinstance(int_dtype, Mapping) else int_dtype if dtype.kind in "iu" else None
    if narrow is None and widens and feature.dtype in ("int32", "uint16", "uint32"):
        narrow = "int64"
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
        return FeatureOutput(
            feature, dtype, cast(np.array([value], object if is_text(feature) else None), dtype).reshape(1)
        )
    except (UnfitValueError, ValueError) as error:
        # One value for all features is meant for the sequences of numbers.
        if named or (is_variable(feature) and dtype.kind in "iufc"):
            raise Error(f"Feature {name!r} cannot be padded with {value!r}, since it is {dtype}.") from error
        return FeatureOutput(feature, dtype, np.array([blank], dtype))
