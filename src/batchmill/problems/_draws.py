"""`RandomState.randint`, draw for draw, without the cost of a NumPy call for each case."""

from __future__ import annotations

import numpy as np

_WORDS = 1 << 14


class Draws:
    """randint(n) takes 32-bit words until the low bits of one are below n. This reads words in bulk.

    Leaving the `with` block puts the generator where single draws would have left it.
    """

    def __init__(self, rng: np.random.RandomState) -> None:
        self.rng = rng
        self._words: list[int] = []
        self._at = 0
        self._accepted: dict[int, tuple[list[int], list[int], list[int]]] = {}

    def _refill(self) -> None:
        self._state = self.rng.get_state()
        self._block = self.rng.randint(1 << 32, size=_WORDS, dtype=np.uint32)
        self._words, self._at, self._accepted = self._block.tolist(), 0, {}

    def one(self, bound: int) -> int:
        mask = (1 << (bound - 1).bit_length()) - 1
        while mask:
            if self._at == len(self._words):
                self._refill()
            self._at += 1
            if (value := self._words[self._at - 1] & mask) < bound:
                return value
        return 0

    def many(self, bound: int, count: int) -> list[int]:
        drawn = [0] * count if bound == 1 else []
        while missing := count - len(drawn):
            if self._at == len(self._words):
                self._refill()
            if bound not in self._accepted:
                low = self._block & ((1 << (bound - 1).bit_length()) - 1)
                fits = low < bound
                self._accepted[bound] = (
                    low[fits].tolist(),
                    np.flatnonzero(fits).tolist(),
                    (fits.cumsum() - fits).tolist(),
                )
            values, places, before = self._accepted[bound]
            first = before[self._at]
            drawn += values[first : first + missing]
            self._at = places[first + missing - 1] + 1 if len(drawn) == count else _WORDS
        return drawn

    def __enter__(self) -> Draws:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._words:
            self.rng.set_state(self._state)
            self.rng.randint(1 << 32, size=self._at, dtype=np.uint32)
