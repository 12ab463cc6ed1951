"""A reference genome."""

from __future__ import annotations

import os
from collections.abc import Mapping

import numpy as np

from .._digest import digest
from .._errors import Error
from .._kernels.codes import Bytes
from .._storage import storage
from .._storage.backends import is_remote
from ._chromosomes import ChromosomeNames
from ._dna import N, indices_of_text
from ._fasta_index import indexed
from ._tables import Interval

_KEY_VERSION = 2  # The key is part of saved states.


class Genome:
    """A FASTA file. Any thread or process may read it."""

    def __init__(self, path: storage.PathLike, aliases: Mapping[str, str] | None = None) -> None:
        self.path = storage.locate(path)
        if is_remote(self.path) or (file := storage.stat(self.path)) is None:
            raise Error(f"There is no local FASTA file {self.path}.")
        self._file = file
        self.key = digest([self.path, file.size, os.path.getmtime(self.path), _KEY_VERSION])
        entries, self._read = indexed(file)
        self._entries = {entry.name: entry for entry in entries}
        self.lengths = {entry.name: entry.length for entry in entries}
        self.names = ChromosomeNames(self.lengths, aliases or {})

    def located(self, interval: Interval) -> Interval:
        """The interval under this file's name for its chromosome, which it must lie in."""
        if (chrom := self.names.find(interval.chrom)) is None:
            raise Error(f"{interval.place}: {self.names.lacks(interval.chrom, self.path)}.")
        if interval.end > (length := self.lengths[chrom]):
            raise Error(f"{interval.place}: the window ends at {interval.end:,}, off the end of {chrom} ({length:,}).")
        return interval._replace(chrom=chrom)

    def bases(self, chrom: str, start: int, end: int) -> Bytes:
        """Base indices, with N beyond the chromosome's ends."""
        low = max(0, start)
        high = min(end, self.lengths[chrom])
        bases = np.full(end - start, N, np.uint8)
        if low >= high:
            return bases
        place = f"{self.path}: {chrom}:{low:,}-{high:,}"
        try:
            text = self._entries[chrom].text(self._read, low, high)
            bases[low - start : high - start] = indices_of_text(text.decode("ascii", "replace"))
        except ValueError as error:
            raise Error(f"{place}: {error}. If the file was edited, delete {self._file.name}.fai.") from None
        except Error as error:
            raise Error(f"{place}: {error}") from None
        finally:
            storage.check_unchanged(self._file)  # That would be the cause of any other error.
        return bases
