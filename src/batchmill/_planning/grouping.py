"""A policy's rule for forming cells. Saved states hold it, so that its cells can be formed again."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from .._columns.column import Array
from .._kernels.codes import Ints
from .census import By, Census


@dataclass(frozen=True)
class Grouping:
    """Which examples are kept, and how they form cells.

    Attributes:
        by: What an example's length is measured by.
        style: With "cuts", bands start at the given `cuts`. Otherwise they are fitted to the data, for that use.
        shortest: A shorter example is dropped.
        limits: An example is dropped if it is over any of these.
    """

    by: By = ()
    style: Literal["cuts", "buckets", "packing"] = "cuts"
    cuts: tuple[int, ...] = ()
    shortest: int = 0
    limits: tuple[tuple[By, int], ...] = ()

    def reduced(self, census: Census) -> Grouping:
        """Without what makes no difference to this data, so that equal cells have equal groupings."""
        if not self.by:
            return Grouping()
        lengths, _ = census.histogram(self.by)
        cuts = set()
        for place in np.searchsorted(lengths, self.cuts):  # Each cut moves up to a length that occurs.
            if 0 < place < len(lengths):
                cuts.add(int(lengths[place]))
        exceeded = []
        for by, limit in self.limits:
            limited_lengths, _ = census.histogram(by)
            if (limited_lengths > limit).any():
                exceeded.append((by, limit))
        return replace(self, cuts=tuple(sorted(cuts)), limits=tuple(exceeded))

    def drops(self, census: Census, part: slice | Ints) -> tuple[Array, Array]:
        """Which examples are too short, and which too long, in every epoch."""
        is_short = census.longest(self.by, part) < self.shortest
        is_long = np.zeros_like(is_short)
        for by, limit in self.limits:
            is_long |= census.longest(by, part, least=True) > limit
        return is_short, is_long & ~is_short

    @property
    def filters(self) -> bool:
        """Whether it may drop examples."""
        return bool(self.shortest or self.limits)
