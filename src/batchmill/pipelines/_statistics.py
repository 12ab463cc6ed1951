"""Counters and histograms that can be merged."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from .._errors import Error
from .._text import printable


def _plain(number: Any) -> Any:
    return number.item() if isinstance(number, np.generic) else number


class Statistic(ABC):
    def __init__(self, name: str) -> None:
        self._name = name

    @property
    def name(self) -> str:
        """What it is called in reports."""
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        if not name or not isinstance(name, str):
            raise Error(f"A statistic's name must be a string that is not empty, not {name!r}.")
        self._name = name

    def copy(self) -> Self:
        """A copy that shares no counts with this one."""
        twin = copy.copy(self)
        vars(twin).update({name: value[:] for name, value in vars(self).items() if isinstance(value, list)})
        return twin

    def merge_from(self, other: Statistic) -> None:
        """Add the counts of an `other` statistic of the same name, kind and edges."""
        if type(other) is not type(self):
            raise Error(f"Cannot merge a {type(other).__name__} into the {type(self).__name__} {self.name!r}.")
        if other.name != self.name:
            raise Error(f"Cannot merge statistics with different names: {other.name!r} and {self.name!r}.")
        self._add(other)

    @abstractmethod
    def _add(self, other: Any) -> None: ...

    @abstractmethod
    def _to_json(self) -> dict[str, Any]: ...

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}: {self._to_json()}>"


class Counter(Statistic):
    """A named sum, for `Pipeline.set_stats`.

    Args:
        name: What it is called in reports.
        count: Its value at the start. The attribute of that name has the current one.

    >>> notes = Counter("notes", 2)
    >>> notes.increment(3)
    >>> print(notes)
    notes: 5
    """

    def __init__(self, name: str, count: float = 0) -> None:
        super().__init__(name)
        self.count = count

    def increment(self, amount: float = 1) -> None:
        """Add an `amount`."""
        self.count += _plain(amount)

    def _add(self, other: Counter) -> None:
        self.increment(other.count)

    def _to_json(self) -> dict[str, Any]:
        return {"count": _plain(self.count)}

    def __str__(self) -> str:
        return f"{printable(self.name)}: {int(self.count)}"


class Histogram(Statistic):
    """Counts of values by range, for `Pipeline.set_stats`. The attribute `counts` has one more entry than `edges`.

    Args:
        name: What it is called in reports.
        edges: Where the buckets part. There is a bucket beyond each end, and a value on an edge goes up.
        verbose: Print empty buckets too.

    >>> bars = Histogram("bars", [8, 16])
    >>> bars.increment(8)
    >>> bars.counts
    [0, 1, 0]
    """

    def __init__(self, name: str, edges: Iterable[float], *, verbose: bool = False) -> None:
        super().__init__(name)
        self.edges = sorted(set(map(_plain, edges)))
        self.verbose = verbose
        self.counts: list[float] = [0] * (len(self.edges) + 1)

    def increment(self, value: float, amount: float = 1) -> None:
        """Add an `amount` to the bucket of a `value`."""
        self.counts[bisect_right(self.edges, value)] += _plain(amount)

    def _add(self, other: Histogram) -> None:
        if other.edges != self.edges:
            raise Error(f"Cannot merge histograms {self.name!r} with edges {other.edges} and {self.edges}.")
        self.counts = [a + b for a, b in zip(self.counts, other.counts, strict=True)]

    def _to_json(self) -> dict[str, Any]:
        return {"edges": self.edges, "counts": self.counts}

    def __str__(self) -> str:
        buckets = zip(["-inf", *self.edges], [*self.edges, "inf"], self.counts, strict=True)
        return f"{printable(self.name)}:\n" + "\n".join(
            f"  [{a},{b}): {int(n)}" for a, b, n in buckets if n or self.verbose
        )


def statistic_from_json(name: str, stored: dict[str, Any]) -> Statistic:
    if "count" in stored:
        return Counter(name, stored["count"])
    histogram = Histogram(name, stored["edges"])
    histogram.counts = stored["counts"]
    return histogram


def merge_into(merged: dict[str, Statistic], statistics: Iterable[Statistic]) -> None:
    for statistic in statistics:
        if statistic.name in merged:
            merged[statistic.name].merge_from(statistic)
        else:
            merged[statistic.name] = statistic.copy()
