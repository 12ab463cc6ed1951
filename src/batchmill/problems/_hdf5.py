"""Converting a gene-expression HDF5 file into records."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._building.job import Task
from .._building.sink import Sink
from .._columns.column import Array
from .._errors import Error, require
from .._vocabulary import EOS
from ..genomics import DNAEncoder

SPLITS = {"train": "train", "dev": "valid", "test": "test"}  # and their names in the HDF5 file
_TASK_BYTES, _READ_BYTES = 256 << 20, 16 << 20


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    h5py = require("h5py", "genomics")
    try:
        with h5py.File(path, "r") as file:
            yield file
    except OSError as error:
        raise Error(f"{path} cannot be read as HDF5: {error}") from error


def _agree(dna: tuple[int, ...], missing: tuple[int, ...], counts: tuple[int, ...]) -> bool:
    if dna[2:] != (4,) or len(counts) != 3 or not all(counts[1:]):
        return False
    return missing == counts[:2] and dna[0] == counts[0] and dna[1] % counts[1] == 0


def _layouts(path: str) -> dict[str, tuple[int, int, int, int]]:
    """Each split's records, bases, bins and tracks."""
    layouts = {}
    with _opened(path) as file:
        for split, stem in SPLITS.items():
            for name in (names := [f"{stem}_{part}" for part in ("in", "na", "out")]):
                if not hasattr(file.get(name), "shape"):
                    raise Error(f"{path} has no dataset {name!r}. It has: {', '.join(file) or 'none'}.")
            dna, missing, counts = (file[name].shape for name in names)
            if not _agree(dna, missing, counts):
                raise Error(
                    f"{path}: the shapes of {', '.join(names)} disagree: {dna}, {missing} and {counts}. Expected "
                    "[N, bases, 4], [N, bins] and [N, bins, tracks], with a whole number of bases in a bin."
                )
            layouts[split] = (*dna[:2], *counts[1:])
    if len({(bases // bins, tracks) for _, bases, bins, tracks in layouts.values()}) > 1:
        raise Error(f"{path}: the splits disagree on the bin width or the tracks: {layouts}.")
    return layouts


@dataclass(frozen=True)
class _Convert(Task):
    path: str
    encoder: DNAEncoder
    output: str
    records: range
    at_once: int

    def run(self, sink: Sink) -> None:
        stem = SPLITS[self.output]
        with _opened(self.path) as file:
            for first in self.records[:: self.at_once]:
                part = slice(first, min(first + self.at_once, self.records.stop))
                rows = zip(*(file[f"{stem}_{name}"][part] for name in ("in", "na", "out")), strict=True)
                for number, row in enumerate(rows, first):
                    sink.add_example(self.output, self._example(number, *row))

    def _example(self, number: int, dna: Array, missing: Array, counts: Array) -> dict[str, Array]:
        stem = f"{self.path}: {SPLITS[self.output]}"
        try:
            ids = self.encoder.encode(dna)
        except Error as error:
            raise Error(f"{stem}_in: record {number:,}: {error}") from None
        counts = counts.astype(np.float32)
        if len(bad := np.argwhere(~np.isfinite(counts))):
            fault = "NaN" if np.isnan(counts[*bad[0]]) else "infinite"
            raise Error(f"{stem}_out: record {number:,}, bin {bad[0, 0]:,}, track {bad[0, 1]} is {fault}.")
        return {
            "inputs": np.append(ids, EOS),
            "targets": counts.ravel(),
            "targets_mask": missing != 0,
            "targets_shape": np.array(counts.shape),
        }


def conversion_tasks(path: str, encoder: DNAEncoder) -> list[Task]:
    tasks: list[Task] = []
    for split, (count, bases, bins, tracks) in _layouts(path).items():
        size = 4 * bases + 4 * bins * tracks
        step, at_once = max(1, _TASK_BYTES // size), max(1, _READ_BYTES // size)
        tasks += [
            _Convert(path, encoder, split, range(i, min(count, i + step)), at_once) for i in range(0, count, step)
        ]
    return tasks
