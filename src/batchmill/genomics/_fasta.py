"""A reference genome."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._digest import digest
from .._errors import Error, require
from .._kernels.codes import Bytes
from .._storage import storage
from .._storage.backends import is_remote
from ._chromosomes import Names
from ._dna import N, indices_of_text
from ._fasta_index import indexed
from ._tables import Interval

_INDEX_VERSION = 2  # Indexes in the cache from before it may describe uneven lines wrongly.


class Genome:
    """A FASTA file. Each process opens it for itself, since a shared handle shares its position."""

    def __init__(self, path: storage.PathLike, aliases: Mapping[str, str] | None = None) -> None:
        self.path = storage.locate(path)
        if is_remote(self.path) or (file := storage.stat(self.path)) is None:
            raise Error(f"There is no local FASTA file {self.path}.")
        self._file, self.key = file, digest([self.path, file.size, os.path.getmtime(self.path), _INDEX_VERSION])
        self._handles: dict[int, Any] = {}
        self.lengths: dict[str, int] = {name: entry.rlen for name, entry in self._fasta().faidx.index.items()}
        self.names = Names(self.lengths, aliases or {})

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_handles": {}}

    def __del__(self) -> None:
        for fasta in getattr(self, "_handles", {}).values():
            fasta.close()

    def _fasta(self) -> Any:
        if os.getpid() not in self._handles:
            pyfaidx = require("pyfaidx", "genomics")
            try:
                fasta = pyfaidx.Fasta(**indexed(self._file, self.key), as_raw=True, rebuild=False)
            except (pyfaidx.FastaIndexingError, pyfaidx.UnsupportedCompressionFormat, OSError, ValueError) as error:
                raise Error(f"{self.path} cannot be read as FASTA: {error}") from error
            self._handles.setdefault(os.getpid(), fasta)
        return self._handles[os.getpid()]

    def located(self, interval: Interval) -> Interval:
        """The interval under this file's name for its chromosome, which it must lie in."""
        if (chrom := self.names.find(interval.chrom)) is None:
            raise Error(f"{interval.place}: {self.names.lacks(interval.chrom, self.path)}.")
        if interval.end > (length := self.lengths[chrom]):
            raise Error(f"{interval.place}: the window ends at {interval.end:,}, off the end of {chrom} ({length:,}).")
        return interval._replace(chrom=chrom)

    def bases(self, chrom: str, start: int, end: int) -> Bytes:
        """Base indices, with N beyond the chromosome's ends."""
        low, high = max(0, start), min(end, self.lengths[chrom])
        bases = np.full(end - start, N, np.uint8)
        try:
            bases[low - start : high - start] = indices_of_text(self._fasta()[chrom][low:high])
        except (Error, ValueError) as error:
            raise Error(f"{self.path}: {chrom}:{low:,}-{high:,}: {error}") from None
        return bases
