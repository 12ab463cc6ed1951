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
_GUESSED_OBJECT_BYTES = 256


class Arrays(StoredSource):
    """`describe` says where an example came from, given its position."""

    def __init__(self, columns: Mapping[str, HeldColumn], describe: Callable[[int], str] = "row {:,}".format) -> None:
        self.schema = {name: column.feature for name, column in columns.items()}
        self._columns = dict(columns)
        self._describe = describe
        self._varying_lengths = {}
        for name, column in columns.items():
            if column.offsets is not None:
                self._varying_lengths[name] = compact(np.diff(column.offsets))
        self._sampled_fingerprint: str | None = None

    @staticmethod
    def of(block: Block, describe: Callable[[int], str] = "example {:,}".format) -> Arrays:
        return Arrays({name: HeldColumn.of(column) for name, column in block.items()}, describe)

    def __len__(self) -> int:
        return next((column.count for column in self._columns.values()), 0)

    def lengths(self, name: str) -> Array:
        length = fixed_length(self.schema[name])
        if length is None:
            return self._varying_lengths[name]
        return constant(length, len(self))

    def fill(self, examples: Ints, targets: Mapping[str, Target]) -> None:
        for name, target in targets.items():
            column = self._columns[name]
            if column.offsets is None:
                starts = examples * (fixed_length(column.feature) or 0)
            else:
                starts = column.offsets.take(examples)
            try:
                target.copy_from(column.values, starts)
            except UnfitValueError as error:
                raise error.at(self.describe(int(examples[error.position])), name) from None

    def fingerprint(self, purpose: Purpose = "state") -> str:
        if purpose == "cache":  # It is never kept, since the user may have changed the arrays meanwhile.
            return self._digest(reads_all=True)
        if self._sampled_fingerprint is None:
            self._sampled_fingerprint = self._digest(reads_all=False)
        return self._sampled_fingerprint

    def _digest(self, reads_all: bool) -> str:
        parts = []
        for name, column in sorted(self._columns.items()):
            of_values = _checksums(column.values, reads_all)
            of_offsets = True if column.offsets is None else _checksums(column.offsets, reads_all)
            parts.append((name, column.count, of_values, of_offsets))
        return digest(parts)

    def describe(self, example: int) -> str:
        return self._describe(example)

    def file_sets(self) -> list[FileSet]:
        return []

    def windows(self) -> None:
        return None

    def provenance(self) -> list[Provenance]:
        return []


def _checksums(values: Array, reads_all: bool) -> list[int]:
    """One for each piece of the values: of all pieces, or of at most about `_SAMPLES` that are evenly spread."""
    flat = values.reshape(-1)
    value_bytes = _GUESSED_OBJECT_BYTES if flat.dtype.hasobject else flat.itemsize
    piece_size = _SAMPLED_BYTES // _SAMPLES // value_bytes
    stride = piece_size if reads_all else max(piece_size, len(flat) // _SAMPLES)
    checksums = []
    for start in range(0, len(flat), stride):
        piece = flat[start : start + piece_size]
        if flat.dtype.hasobject:
            piece = np.frombuffer(ascii(piece.tolist()).encode(), np.uint8)
        checksums.append(kernels.checksum(as_bytes(piece)))
    return checksums
