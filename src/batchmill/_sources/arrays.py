"""Datasets held in memory."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from .. import _kernels as kernels
from .._columns.column import Array, Block, Target, UnfitValueError, as_bytes, constant, narrowed
from .._columns.foreign import Held, flattened, held
from .._digest import digest
from .._errors import Error, require
from .._kernels.codes import Ints
from .._schema import fixed_length
from .dataset import Dataset

_SAMPLED_BYTES = 64 << 20  # A larger column is sampled for its fingerprint: it may be a file many times the memory.
_SAMPLES = 256


class Arrays(Dataset):
    def __init__(self, columns: Mapping[str, Held], describe: Callable[[int], str] = "row {:,}".format) -> None:
        self._columns, self._place = dict(columns), describe
        self._schema = {name: column.feature for name, column in columns.items()}
        self._sizes = {n: narrowed(np.diff(c.offsets)) for n, c in columns.items() if c.offsets is not None}
        self._fingerprints: dict[bool, str] = {}

    @staticmethod
    def of(block: Block, describe: Callable[[int], str] = "example {:,}".format) -> Arrays:
        return Arrays({name: Held.of(column) for name, column in block.items()}, describe)

    def __len__(self) -> int:
        return next((column.count for column in self._columns.values()), 0)

    def _lengths(self, name: str) -> Array:
        length = fixed_length(self._schema[name])
        return self._sizes[name] if length is None else constant(length, len(self))

    def _fill(self, examples: Ints, targets: Mapping[str, Target]) -> None:
        for name, target in targets.items():
            column = self._columns[name]
            length = fixed_length(column.feature) or 0
            try:
                origins = examples * length if column.offsets is None else column.offsets.take(examples)
                target.copy_from(column.values, origins)
            except UnfitValueError as error:
                raise error.at(self._describe(int(examples[error.position])), name) from None

    def _fingerprint(self, thorough: bool = False) -> str:
        if thorough or thorough not in self._fingerprints:  # The user may have changed the arrays since.
            sums = [
                (n, c.count, _sum(c.values, thorough), c.offsets is None or _sum(c.offsets, thorough))
                for n, c in sorted(self._columns.items())
            ]
            self._fingerprints[thorough] = digest(sums)
        return self._fingerprints[thorough]

    def _describe(self, example: int) -> str:
        return self._place(example)


def _sum(values: Array, thorough: bool) -> list[int]:
    flat = values.reshape(-1)
    size = _SAMPLED_BYTES // _SAMPLES // (256 if flat.dtype.hasobject else flat.itemsize)
    stride = size if thorough else max(size, len(flat) // _SAMPLES)
    pieces = (flat[start : start + size] for start in range(0, len(flat), stride))
    if flat.dtype.hasobject:
        pieces = (np.frombuffer(ascii(piece.tolist()).encode(), np.uint8) for piece in pieces)
    return [kernels.checksum(as_bytes(piece)) for piece in pieces]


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
    """A dataset of an array (as feature "x"), a mapping of columns, a DataFrame, or an Arrow table.

    A column may be a list of arrays of unequal length. Polars frames and Hugging Face datasets count as Arrow
    tables. A DataFrame's index becomes a feature too, named "index_label" if it has no name. Memory is shared where
    the layout allows, so do not change the data while it is in use.

    >>> from_arrays({"ids": [[1, 2], [3]], "label": [0.5, None]})[1]
    {'ids': array([3]), 'label': np.float64(nan)}
    """
    columns: dict[str, Held] = {}
    for key, values in _named_columns(data):
        if (name := str(key)) in columns:
            raise Error(f"There are two columns named {name!r}.")
        if hasattr(values, "with_format"):
            raise Error(f"This is a dict of datasets. Choose one, as in data[{name!r}].")
        try:
            columns[name] = held(values)
        except UnfitValueError as error:
            raise Error(f"row {error.position:,}: column {name!r}: {error.cause}.") from None
        except Error as error:
            raise Error(f"Column {name!r}: {error}") from None
    if len({column.count for column in columns.values()}) != 1:
        rows = ", ".join(f"{name!r} has {column.count:,}" for name, column in columns.items())
        raise Error(f"Columns must have the same number of rows, but {rows}." if rows else "There are no columns.")
    return Arrays(columns)
