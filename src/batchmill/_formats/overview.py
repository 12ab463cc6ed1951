"""What `inspect` and `index` say of stored files, whatever their format."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

PERCENTILES = {"min": 0, "median": 50, "p99": 99, "max": 100}


@dataclass(frozen=True)
class FeatureSummary:
    """`present` counts records. `feature` is the code of a way to read it, unless its kinds differ."""

    name: str
    kind: str
    present: int
    lengths: dict[str, int]
    feature: str | None


@dataclass(frozen=True)
class Overview:
    """`compression` counts the files of each kind, in a format whose files are compressed whole."""

    files: int
    bytes: int
    compression: dict[str, int]
    records: int
    features: list[FeatureSummary]
    metadata: dict[str, Any]


@dataclass(frozen=True)
class IndexedCounts:
    """What a dataset's indexes cover."""

    files: int
    records: int
