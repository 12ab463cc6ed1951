"""Splitting items at random, but the same way every time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._building.splitting import SplitChooser
from .._errors import Error
from ._pipeline import Pipeline
from ._statistics import Counter


class RandomPartition(Pipeline):
    """A stage that sends each item to one of several outputs, and counts them.

    The choice is a hash, so it does not depend on the order of the inputs or the number of workers.

    Args:
        type_: The class of the items.
        names: The outputs.
        probabilities: Those of all outputs but the last, which gets the rest.
        seed: Goes into the hash.
        key: A function that gives what to hash in place of the item. Items with equal keys stay together.
        name: For reports.

    >>> split = RandomPartition(int, ["eval", "train"], [0.1])
    >>> {name: len(items) for name, items in bm.pipelines.load_pipeline(split, range(1000)).items()}
    {'eval': 104, 'train': 896}
    """

    def __init__(
        self,
        type_: type,
        names: Sequence[str],
        probabilities: Sequence[float],
        *,
        seed: int = 0,
        key: Callable[[Any], Any] | None = None,
        name: str | None = None,
    ) -> None:
        if len(probabilities) != len(names) - 1:
            raise Error(f"{len(names)} names need {len(names) - 1} probabilities; the last gets what is left.")
        self._splitter = SplitChooser(list(names), list(probabilities), seed)
        self._key = key
        super().__init__(type_, dict.fromkeys(names, type_), name)

    def transform(self, item: Any) -> dict[str, list[Any]]:
        chosen = self._splitter.choose(self._key(item) if self._key else item)
        self.set_stats([Counter(f"{chosen}_count", 1)])
        return {name: [item] if name == chosen else [] for name in self._splitter.names}
