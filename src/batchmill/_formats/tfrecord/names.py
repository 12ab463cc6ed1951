"""The table of feature names that the parsing kernel looks entries up in."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..._kernels.codes import NAME_FACTOR, Ints, Table


class Key(NamedTuple):
    """A feature as it is stored. A SequenceExample may use a name both in its context and for a list."""

    name: str
    is_list: bool = False


class Names:
    """Numbers keys from 0 in the order they are added.

    `words` holds each name from its end, eight bytes at a time. `slots` is a hash table with linear probing, whose rows
    are a key's number or -1, its `is_list`, its length in bytes, and where it starts in `words`.
    """

    def __init__(self, keys: Iterable[Key] = ()) -> None:
        self.keys: list[Key] = []
        self.words: Ints = np.zeros(0, np.int64)
        self.slots: Table = np.full((8, 4), -1)
        self._entries: list[tuple[int, tuple[int, int, int, int]]] = []
        for key in keys:
            self.add(key)

    def add(self, key: Key) -> None:
        name = key.name.encode()
        mixed = 0
        words = [int.from_bytes(name[max(0, end - 8) : end], "little") for end in range(len(name), 0, -8)]
        for word in words:
            mixed = (mixed ^ word) * NAME_FACTOR % (1 << 64)
        self._entries.append((mixed >> 32, (len(self.keys), key.is_list, len(name), len(self.words))))
        self.keys.append(key)
        self.words = np.concatenate([self.words, np.array(words, np.uint64).view(np.int64)])
        crowded = 4 * len(self.keys) > len(self.slots)
        if crowded:
            self.slots = np.full((4 * len(self.slots), 4), -1)
        for fraction, row in self._entries if crowded else self._entries[-1:]:
            slot = fraction * len(self.slots) >> 32
            while self.slots[slot % len(self.slots), 0] >= 0:
                slot += 1
            self.slots[slot % len(self.slots)] = row
