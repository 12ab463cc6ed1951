"""Examples held in memory."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from .. import _kernels as kernels
from .._columns.column import Array, Block, Target, UnfitValueError, as_bytes, compact, constant
from .._columns.foreign import HeldColumn
from .._digest import digest
from .._kernels.codes import Ints
from .._schema import fixed_length
from .._storage.fileset import FileSet
from .source import Provenance, Purpose, StoredSource

_SAMPLED_BYTES = 64 << 20  # A larger column is sampled for its fingerprint: it may be a file many times the memory.
_SAMPLES = 256


class Arrays(StoredSource):
    def __init__(self, columns: Mapping[str, HeldColumn], describe: Callable[[int], str] = "row {:,}".format) -> None:
        self._columns, self._place = dict(columns), describe
        self.schema = {name: column.feature for name, column in columns.items()}
        self._sizes = {n: compact(np.diff(c.offsets)) for n, c in columns.items() if c.offsets is not None}
        self._fingerprints: dict[bool, str] = {}

    @staticmethod
    def of(block: Block, describe: Callable[[int], str] = "example {:,}".format) -> Arrays:
        return Arrays({name: HeldColumn.of(column) for name, column in block.items()}, describe)

    def __len__(self) -> int:
        return next((column.count for column in self._columns.values()), 0)

    def lengths(self, name: str) -> Array:
        length = fixed_length(self.schema[name])
        return self._sizes[name] if length is None else constant(length, len(self))

    def fill(self, examples: Ints, targets: Mapping[str, Target]) -> None:
        for name, target in targets.items():
            column = self._columns[name]
            length = fixed_length(column.feature) or 0
            try:
                origins = examples * length if column.offsets is None else column.offsets.take(examples)
                target.copy_from(column.values, origins)
            except UnfitValueError as error:
                raise error.at(self.describe(int(examples[error.position])), name) from None

    def fingerprint(self, purpose: Purpose = "state") -> str:
        thorough = purpose == "cache"
        if thorough or thorough not in self._fingerprints:  # The user may have changed the arrays since.
            sums = [
                (n, c.count, _sum(c.values, thorough), c.offsets is None or _sum(c.offsets, thorough))
                for n, c in sorted(self._columns.items())
            ]
            self._fingerprints[thorough] = digest(sums)
        return self._fingerprints[thorough]

    def describe(self, example: int) -> str:
        return self._place(example)

    def file_sets(self) -> list[FileSet]:
        return []

    def windows(self) -> None:
        return None

    def provenance(self) -> list[Provenance]:
        return []


def _sum(values: Array, thorough: bool) -> list[int]:
    flat = values.reshape(-1)
    size = _SAMPLED_BYTES // _SAMPLES // (256 if flat.dtype.hasobject else flat.itemsize)
    stride = size if thorough else max(size, len(flat) // _SAMPLES)
    pieces = (flat[start : start + size] for start in range(0, len(flat), stride))
    if flat.dtype.hasobject:
        pieces = (np.frombuffer(ascii(piece.tolist()).encode(), np.uint8) for piece in pieces)
    return [kernels.checksum(as_bytes(piece)) for piece in pieces]
