"""The table of feature names that the parsing kernel looks entries up in."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from .. import _kernels as kernels
from .._kernels.codes import Bytes, Table


class Key(NamedTuple):
    """A feature as it is stored. A SequenceExample may use a name both in its context and for a list."""

    name: str
    is_list: bool = False


class Names:
    """Numbers keys from 0 in the order they are added."""

    def __init__(self, keys: Iterable[Key] = ()) -> None:
        self.keys: list[Key] = []
        self.text: Bytes = np.zeros(0, np.uint8)
        self.slots: Table = np.full((8, 4), -1)
        self._entries: list[tuple[int, tuple[int, int, int, int]]] = []
        for key in keys:
            self.add(key)

    def add(self, key: Key) -> None:
        encoded = np.frombuffer(key.name.encode(), np.uint8)
        self._entries.append((kernels.checksum(encoded), (len(self.keys), key.is_list, len(self.text), len(encoded))))
        self.keys.append(key)
        self.text = np.concatenate([self.text, encoded])
        crowded = 4 * len(self.keys) > len(self.slots)
        if crowded:
            self.slots = np.full((4 * len(self.slots), 4), -1)
        for slot, row in self._entries if crowded else self._entries[-1:]:
            while self.slots[slot % len(self.slots), 0] >= 0:
                slot += 1
            self.slots[slot % len(self.slots)] = row
