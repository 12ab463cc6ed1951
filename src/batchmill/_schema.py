"""The type and shape of a feature."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from ._errors import Error

_MOST_ITEMS = 1 << 30


@dataclass(frozen=True, init=False)
class Feature:
    """The dtype and shape of one feature of an example.

    Args:
        dtype: A NumPy number, bool or time type, or "bytes" or "str".
        shape: () for a scalar. It may start with None, for a length that varies.
        raw: The values are stored as one string of little-endian bytes.
        default: Stands in where a record lacks the feature, which must then have a fixed shape.

    >>> bm.Feature("float16", shape=(896, 5313), raw=True)
    Feature('float16', shape=(896, 5313), raw=True)
    """

    dtype: str
    shape: tuple[int | None, ...]
    raw: bool
    default: Any = field(hash=False)

    def __init__(
        self, dtype: Any, shape: Sequence[int | None] = (None,), *, raw: bool = False, default: Any = None
    ) -> None:
        default = default.tolist() if isinstance(default, np.ndarray) and default.dtype.kind not in "mM" else default
        vars(self).update(dtype=_dtype_name(dtype), shape=_checked_shape(shape), raw=raw, default=default)
        if raw and is_text(self):
            raise Error(f"raw=True reads bytes as numbers, so it needs a number type, not {self.dtype!r}.")
        if default is not None and is_variable(self):
            raise Error("A default needs a fixed shape; a missing feature of variable length is just empty.")

    def __repr__(self) -> str:
        raw = ", raw=True" if self.raw else ""
        default = "" if self.default is None else f", default={self.default!r}"
        return f"Feature({self.dtype!r}, shape={self.shape}{raw}{default})"


Schema: TypeAlias = Mapping[str, Feature]


def _dtype_name(dtype: Any) -> str:
    try:
        parsed = np.dtype("str" if dtype == "string" else dtype)
    except (TypeError, ValueError, SyntaxError):
        raise Error(f"{dtype!r} is not a dtype.") from None
    if dtype is None or parsed.name in ("datetime64", "timedelta64"):
        raise Error(f"{dtype!r} is not a whole dtype. Name one such as 'float32' or 'datetime64[s]'.")
    if parsed.kind not in "biufcmMSUT" or parsed.char in "gG":
        raise Error(f"A feature holds numbers, times, 'bytes' or 'str', not {parsed}.")
    return {"S": "bytes", "U": "str", "T": "str"}.get(parsed.kind, parsed.name)


def _checked_shape(shape: Any) -> tuple[int | None, ...]:
    sizes = [None if size == -1 else size for size in (shape if isinstance(shape, Sequence) else [shape])]
    for axis, size in enumerate(sizes):
        if not (isinstance(size, numbers.Integral) and int(size) >= min(axis, 1)) and (axis or size is not None):
            raise Error(f"Shape {shape!r}: only the first axis may be None or 0; the rest must be positive.")
    if math.prod(int(size or 1) for size in sizes) > _MOST_ITEMS:
        raise Error(f"Shape {shape!r} has more than {_MOST_ITEMS:,} values, which is the limit.")
    return tuple(None if size is None else int(size) for size in sizes)


def is_text(feature: Feature) -> bool:
    return feature.dtype in ("bytes", "str")


def is_variable(feature: Feature) -> bool:
    return feature.shape[:1] == (None,)


def array_dtype(feature: Feature) -> np.dtype[Any]:
    return np.dtype(object if is_text(feature) else feature.dtype)


def fixed_length(feature: Feature) -> int | None:
    """The length of every example, if they all have the same. A scalar has length 1."""
    return feature.shape[0] if feature.shape else 1


def element_shape(feature: Feature) -> tuple[int, ...]:
    """An element is one entry along the first axis, such as a token or a frame. Lengths count elements."""
    return tuple(size or 0 for size in feature.shape[1:])


def element_values(feature: Feature) -> int:
    return math.prod(element_shape(feature))


def merge(a: Feature, b: Feature) -> Feature | None:
    """The feature that holds the examples of both without loss, or None if there is none."""
    for empty, other in ((a, b), (b, a)):
        if empty.shape == (0,) and other.shape and a != b:  # Empty lists say nothing about their type.
            return other if other.shape == (0,) else replace(other, shape=(None, *other.shape[1:]), default=None)
    if len(a.shape) != len(b.shape) or a.shape[1:] != b.shape[1:]:
        return None
    dtype = a.dtype
    if a.dtype != b.dtype:
        dtypes = array_dtype(a), array_dtype(b)
        if a.raw or b.raw or any(d.kind not in "iub" for d in dtypes) or np.result_type(*dtypes).kind == "f":
            return None
        dtype = np.result_type(*dtypes).name
    if a.shape == b.shape:
        return replace(a, dtype=dtype)
    return replace(a, dtype=dtype, shape=(None, *a.shape[1:]), default=None)


def merge_schemas(a: Schema, b: Schema) -> dict[str, Feature]:
    """Merge feature by feature. The error's message completes a sentence about where `b` comes from."""
    if a.keys() != b.keys():
        raise Error(f"has the features {sorted(b)}, but earlier ones have {sorted(a)}")
    merged = {}
    for name, feature in a.items():
        if (both := merge(feature, b[name])) is None:
            raise Error(f"has feature {name!r} as {b[name]}, but earlier ones have it as {feature}")
        merged[name] = both
    return merged


def merge_as_read(a: Schema, b: Schema) -> dict[str, Feature]:
    """Like `merge_schemas`, for values that have been read, so that it no longer matters whether they were `raw`."""
    differing = {name for name in a.keys() & b.keys() if a[name].dtype != b[name].dtype}

    def as_read(schema: Schema) -> Schema:
        return {name: replace(each, raw=False) if name in differing else each for name, each in schema.items()}

    return merge_schemas(as_read(a), as_read(b))


def schema_to_json(schema: Schema) -> dict[str, Any]:
    return {name: {"dtype": f.dtype, "shape": list(f.shape), "raw": f.raw} for name, f in schema.items()}


def schema_from_json(stored: Mapping[str, Any]) -> dict[str, Feature]:
    return {name.encode().decode(): Feature(f["dtype"], f["shape"], raw=f["raw"]) for name, f in stored.items()}


def checked_schema(features: object) -> dict[str, Feature]:
    """The `features=` option as a dict."""
    if features is None:
        return {}
    if not isinstance(features, Mapping) or not all(
        isinstance(name, str) and isinstance(feature, Feature) for name, feature in features.items()
    ):
        raise Error(f"features= must map names to batchmill.Feature, not {features!r}.")
    return dict(features)
