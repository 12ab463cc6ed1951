"""`from_arrays`: datasets of NumPy arrays, DataFrames and Arrow tables."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .._columns.foreign import HeldColumn, checked_column, flattened
from .._columns.nested import split_column
from .._dataset import Dataset
from .._errors import Error, require, warn
from .._sources.arrays import Arrays


def _with_index(frame: Any) -> list[tuple[Any, Any]]:
    columns = list(frame.items())
    for level, name in enumerate(frame.index.names):
        if name is None or name in frame.columns:
            name = "index_label" if frame.index.nlevels == 1 else f"index_label_{level}"
        columns.append((name, sys.modules["pandas"].Series(frame.index.get_level_values(level), copy=False)))
    return columns


def _named_columns(data: Any) -> Iterable[tuple[Any, Any]]:
    if hasattr(data, "iloc"):
        return _with_index(data.to_frame(data.name or "x") if data.ndim == 1 else data)
    if isinstance(data, Mapping):
        return data.items()
    if hasattr(data, "with_format") and hasattr(data, "features"):  # Hugging Face; slicing applies any selection
        if not hasattr(data, "__len__"):
            raise Error("A streaming dataset has no arrays. Use from_generator(lambda: dataset).")
        if data.format["type"] == "custom":
            warn(
                "The dataset's transform is not applied, so these are its stored values. "
                "Apply the function with the dataset's map() first, or with Dataset.map() afterwards.",
                stacklevel=3,
            )
        data = data.with_format("arrow")[:]
    if hasattr(data, "__arrow_c_stream__") and hasattr(data, "schema"):
        table = flattened(require("pyarrow", "arrow").table(data))
        return zip(table.column_names, table.columns, strict=True)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return [(name, data[name]) for name in data.dtype.names]
    if isinstance(data, list) and data and isinstance(data[0], Mapping):
        raise Error("from_arrays() takes columns. For a list of dicts, use from_generator(lambda: rows) or write().")
    return [("x", data)]


def from_arrays(data: Any) -> Dataset:
    """A dataset of data that is already in memory, or mapped into it.

    Memory is shared where the layout allows, so do not change the data while it is in use.

    Args:
        data: A mapping of columns, a pandas DataFrame, an Arrow table, a Polars frame, a Hugging Face dataset, or one
            array, which becomes the feature "x". A column may be a list of arrays of unequal length. A DataFrame's
            index becomes a feature too, named "index_label" if it has no name.

    >>> bm.from_arrays({"ids": [[1, 2], [3]], "label": [0.5, None]})[1]
    {'ids': array([3]), 'label': np.float64(nan)}
    """
    columns: dict[str, HeldColumn] = {}
    for key, whole in _named_columns(data):
        if hasattr(whole, "with_format"):
            raise Error(f"This is a dict of datasets. Choose one, as in data[{str(key)!r}].")
        for name, values in split_column(str(key), whole):
            if name in columns:
                raise Error(f"There are two columns named {name!r}.")
            columns[name] = checked_column(name, values)
    if len({column.count for column in columns.values()}) != 1:
        rows = ", ".join(f"{name!r} has {column.count:,}" for name, column in columns.items())
        raise Error(f"Columns must have the same number of rows, but {rows}." if rows else "There are no columns.")
    return Dataset._over(Arrays(columns))
