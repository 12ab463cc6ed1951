"""Some examples of a source, ready to be copied: first their lengths are asked for, and then they fill their places."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np

from .._columns.column import Array, Target
from .._errors import Error, warn
from .._kernels.codes import Ints
from .gathering import FileSpans


class Fetched(ABC):
    """The examples go by their places in the request. `errors` has those that a mapped function skipped."""

    errors: dict[int, Error]

    @abstractmethod
    def lengths(self, name: str) -> Ints:
        """The real ones. That of a skipped example means nothing."""

    @abstractmethod
    def fill(self, targets: Mapping[str, Target]) -> None:
        """A target takes nothing of a skipped example."""

    def spans(self, name: str, takes: Ints, skips: Ints | None) -> list[FileSpans] | None:
        """Where these parts of a feature lie, if all are numbers in files that are held or mapped."""
        return None

    def string_bytes(self, name: str) -> Ints | int:
        """About how much new memory each example's strings will take, in a feature of text that is yet to be read."""
        return 0


class Unskipped(Fetched):
    """Those of `count` fetched examples that were not skipped, numbered from 0. `is_kept` marks them among all."""

    def __init__(self, fetched: Fetched, count: int) -> None:
        self._fetched = fetched
        self.errors = {}
        self.is_kept: Array = np.ones(count, bool)
        self.is_kept[list(fetched.errors)] = False

    def lengths(self, name: str) -> Ints:
        return self._fetched.lengths(name)[self.is_kept]

    def fill(self, targets: Mapping[str, Target]) -> None:
        self._fetched.fill({name: self._over_all(target) for name, target in targets.items()})

    def _over_all(self, target: Target) -> Target:
        def spread(values: Ints) -> Ints:
            result = np.zeros(len(self.is_kept), np.int64)
            result[self.is_kept] = values
            return result

        skips = None if target.skips is None else spread(target.skips)
        return Target(target.out, spread(target.starts), spread(target.takes), skips)


class NoExamples(Fetched):
    """As in a batch of filler."""

    def __init__(self) -> None:
        self.errors = {}

    def lengths(self, name: str) -> Ints:
        return np.zeros(0, np.int64)

    def fill(self, targets: Mapping[str, Target]) -> None:
        pass


def errors_in_order(fetched: Fetched) -> list[Error]:
    return [fetched.errors[place] for place in sorted(fetched.errors)]


def warn_of_skipped(error: Error) -> None:
    warn(f"Skipped {error}", stacklevel=3)
