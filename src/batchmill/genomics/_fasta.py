"""A reference genome."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._digest import digest
from .._errors import Error, require
from .._kernels.codes import Bytes
from .._storage import cache, storage
from .._storage.backends import is_remote
from ._dna import N, indices_of_text
from ._tables import Interval


def unknown_chromosome(name: str, known: Iterable[str], where: str) -> str:
    names = list(known)
    other = name[3:] if name.startswith("chr") else f"chr{name}"
    hint = f"It calls it {other!r}" if other in names else f"It has {', '.join(map(repr, names[:5]))}"
    return f"there is no chromosome {name!r} in {where}. {hint}"


class Genome:
    """A FASTA file, plain or bgzipped. Each process opens it for itself, since a shared handle shares its position."""

    def __init__(self, path: storage.PathLike) -> None:
        self.path = storage.locate(path)
        if is_remote(self.path) or (file := storage.stat(self.path)) is None:
            raise Error(f"There is no local FASTA file {self.path}.")
        self.key = digest([self.path, file.size, os.path.getmtime(self.path)])
        self._handles: dict[int, Any] = {}
        self.lengths: dict[str, int] = {name: entry.rlen for name, entry in self._fasta().faidx.index.items()}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_handles": {}}

    def __del__(self) -> None:
        for fasta in getattr(self, "_handles", {}).values():
            fasta.close()

    def _fasta(self) -> Any:
        if os.getpid() not in self._handles:
            pyfaidx = require("pyfaidx", "genomics")
            try:
                with cache.taking_turns_at(self.key):
                    self._handles[os.getpid()] = pyfaidx.Fasta(self.path, as_raw=True, **self._index_names(pyfaidx))
            except (pyfaidx.FastaIndexingError, pyfaidx.UnsupportedCompressionFormat, OSError, ValueError) as error:
                raise Error(f"{self.path} cannot be read as FASTA: {error}") from error
        return self._handles[os.getpid()]

    def _index_names(self, pyfaidx: Any) -> dict[str, str]:
        """The indexes beside the file if they are current, or else ones in the cache, made if need be."""
        endings = {"indexname": ".fai"} | ({"gzi_indexname": ".gzi"} if self.path.endswith((".gz", ".bgz")) else {})
        beside = {option: self.path + ending for option, ending in endings.items()}
        if all(
            os.path.exists(name) and os.path.getmtime(name) >= os.path.getmtime(self.path) for name in beside.values()
        ):
            return beside
        cached = {option: str(cache.index_path(self.key + ending)) for option, ending in endings.items()}
        if not all(map(os.path.exists, cached.values())):
            drafts = {option: f"{name}.{os.urandom(4).hex()}" for option, name in cached.items()}
            cache.index_path(self.key).parent.mkdir(parents=True, exist_ok=True)
            pyfaidx.Fasta(self.path, **drafts).close()
            for option, name in cached.items():
                os.replace(drafts[option], name)
        return cached

    def check(self, interval: Interval) -> None:
        if interval.chrom not in self.lengths:
            raise Error(f"{interval.place}: {unknown_chromosome(interval.chrom, self.lengths, self.path)}.")
        if interval.end > (length := self.lengths[interval.chrom]):
            raise Error(
                f"{interval.place}: the window ends at {interval.end:,}, off the end of {interval.chrom} ({length:,})."
            )

    def bases(self, chrom: str, start: int, end: int) -> Bytes:
        """Base indices, with N beyond the chromosome's ends."""
        low, high = max(0, start), min(end, self.lengths[chrom])
        bases = np.full(end - start, N, np.uint8)
        try:
            bases[low - start : high - start] = indices_of_text(self._fasta()[chrom][low:high])
        except (Error, ValueError) as error:
            raise Error(f"{self.path}: {chrom}:{low:,}-{high:,}: {error}") from None
        return bases
