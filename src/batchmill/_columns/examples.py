"""From examples, which are dicts of Python and NumPy values, to columns."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from .._errors import Error
from .._schema import Feature, Schema, array_dtype, merge
from .column import Block, Column, UnfitValueError
from .conforming import conform, default_of
from .inferring import TEXT_TYPES, column_of

_BLOCK_ROWS = 4096
_BLOCK_BYTES = 8 << 20


class Collector:
    """Gathers examples into blocks, and checks that all have the same keys, kinds and step shapes.

    `describe(n)` names the n-th example in errors. Features that are not `declared` are inferred.
    """

    def __init__(self, declared: Schema, describe: Callable[[int], str] = "example {:,}".format) -> None:
        self._declared = declared
        self._describe = describe
        self._seen: dict[str, Feature] = {}
        self._cells: dict[str, list[Any]] = {}
        self._done = self.rows = self._bytes = 0

    def add(self, example: Any) -> bool:
        """Take a copy of an example, since a generator may reuse its arrays. Return whether a block is full."""
        if type(example) is not dict or example.keys() != self._cells.keys() or not example:
            example = self._completed(example)
        for name, cells in self._cells.items():
            value = example[name]
            kind = type(value)
            if kind is np.ndarray:
                self._bytes += value.nbytes
                value = value.copy() if self._bytes < _BLOCK_BYTES else value  # A full block is flushed at once.
            elif kind is list:
                self._bytes += 32 * len(value)
                value = _snapshot(value) if value and not isinstance(value[0], (int, float, str)) else value[:]
            elif kind in TEXT_TYPES:
                self._bytes += len(value)
            elif kind is not int and kind is not float:
                try:
                    value = _snapshot(value)
                except (TypeError, RuntimeError) as error:  # as from a tensor that NumPy cannot view
                    raise Error(f"{self._describe(self._done + self.rows)}: feature {name!r}: {error}") from error
                self._bytes += getattr(value, "nbytes", 8)
            cells.append(value)
        self.rows += 1
        return self.rows >= _BLOCK_ROWS or self._bytes >= _BLOCK_BYTES

    def _completed(self, example: Any) -> Mapping[str, Any]:
        where = self._describe(self._done + self.rows)
        if not isinstance(example, Mapping) or not example:
            raise Error(f"{where}: expected a dict of features, found {example!r:.80}.")
        defaults = {
            name: default_of(name, feature, array_dtype(feature)).reshape(feature.shape)  # type: ignore[arg-type]
            for name, feature in self._declared.items()
            if feature.default is not None and name not in example
        }
        complete = {**example, **defaults}
        if not self._cells:
            self._cells = {name: [] for name in (*complete, *self._declared)}
        for name in complete:
            if not isinstance(name, str):
                raise Error(f"{where}: feature names must be strings, not {name!r}.")
            if name not in self._cells:
                raise Error(f"{where} has the key {name!r}, which earlier ones lack.")
        if lacking := self._cells.keys() - complete.keys():
            raise Error(f"{where} lacks the key {min(lacking)!r}.")
        return complete

    def flush(self) -> Block:
        """The examples added since the last flush, of which there must be some."""
        block = {}
        for name, cells in self._cells.items():
            try:
                block[name] = self._column(name, cells)
            except UnfitValueError as error:
                where = self._describe(self._done + error.position)
                raise error.at(where, name) from None
            cells.clear()
        self._done += self.rows
        self.rows = self._bytes = 0
        return block

    def _column(self, name: str, cells: list[Any]) -> Column:
        if name in self._declared:
            return conform(column_of(cells), self._declared[name])
        column = column_of(cells)
        seen = self._seen.get(name, column.feature)
        if array_dtype(seen).kind == "f" and np.can_cast(column.values.dtype, seen.dtype):
            column = conform(column, replace(column.feature, dtype=seen.dtype))
        if (merged := merge(seen, column.feature)) is None:
            fractions = [i for i, cell in enumerate(cells) if np.asarray(cell).dtype.kind == "f"]
            advice = "Declare it with features=" if fractions else "They must agree"
            cause = f"it is {column.feature} from here on, but was {seen}. {advice}"
            raise UnfitValueError(fractions[0] if fractions else 0, cause)
        self._seen[name] = merged
        return column if merged == column.feature else conform(column, merged)


def blocks_of(examples: Iterable[Any], collector: Collector) -> Iterator[Block]:
    for example in examples:
        if collector.add(example):
            yield collector.flush()
    if collector.rows:
        yield collector.flush()


def _snapshot(value: Any) -> Any:
    if isinstance(value, (list, tuple, range)):
        return [_snapshot(item) for item in value]
    if isinstance(value, (bytearray, memoryview)):
        return bytes(value)
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        return None
    return np.asarray(value).copy() if hasattr(value, "__array__") and not np.isscalar(value) else value
