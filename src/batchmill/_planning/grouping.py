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
    """Which examples are kept, and how they form cells: at the given `cuts`, or in bands fitted to the data."""

    by: By = ()
    style: Literal["cuts", "buckets", "packing"] = "cuts"
    cuts: tuple[int, ...] = ()
    shortest: int = 0
    limits: tuple[tuple[By, int], ...] = ()  # An example is dropped if it is over any of these.

    def reduced(self, census: Census) -> Grouping:
        """Without what makes no difference to this data, so that equal cells have equal groupings."""
        if not self.by:
            return Grouping()
        lengths = census.histogram(self.by)[0]
        cuts = {int(lengths[i]) for i in np.searchsorted(lengths, self.cuts) if 0 < i < len(lengths)}
        limits = tuple((by, limit) for by, limit in self.limits if (census.histogram(by)[0] > limit).any())
        return replace(self, cuts=tuple(sorted(cuts)), limits=limits)

    def drops(self, census: Census, part: slice | Ints) -> tuple[Array, Array]:
        """Which examples are too short, and which too long, in every epoch."""
        short = census.longest(self.by, part) < self.shortest
        long = np.zeros_like(short)
        for by, limit in self.limits:
            long |= census.longest(by, part, least=True) > limit
        return short, long & ~short

    @property
    def filters(self) -> bool:
        return bool(self.shortest or self.limits)
