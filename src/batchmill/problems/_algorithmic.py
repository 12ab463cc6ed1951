"""tensor2tensor's algorithmic problems. The order of random draws is theirs, so the datasets are too."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import Any, ClassVar

import numpy as np
from numpy.random import RandomState

from .._errors import Error
from .._kernels.codes import Ints
from .._threads import cached_property
from .._vocabulary import EOS, RESERVED
from ._draws import Draws
from ._encoders import SymbolEncoder
from ._problem import Problem
from ._registry import register

Case = tuple[list[int], list[int]]


def _stored(symbols: list[int]) -> Ints:
    ids = np.fromiter([*symbols, EOS - RESERVED], np.int64, len(symbols) + 1)
    ids += RESERVED
    return ids


class Algorithmic(Problem):
    """Random cases of a task on symbols. Dev cases are longer, to test generalisation."""

    input_space_id: ClassVar[int] = 10
    target_space_id: ClassVar[int] = 11
    extra_symbols: ClassVar[int] = 0

    num_symbols: int = 2
    train_length: int = 40
    dev_length: int = 400

    @property
    def vocab_size(self) -> int:
        return RESERVED + self.num_symbols + self.extra_symbols

    def case(self, max_length: int, draws: Draws) -> Case:
        raise NotImplementedError

    def examples(self, split: str, count: int, rng: RandomState) -> Iterator[dict[str, Ints]]:
        max_length = self.train_length if split == "train" else self.dev_length
        with Draws(rng) as draws:
            for _ in range(count):
                inputs, targets = self.case(max_length, draws)
                yield {"inputs": _stored(inputs), "targets": _stored(targets)}


@register
class AlgorithmicIdentityBinary40(Algorithmic):
    """Copy a sequence of bits."""

    def case(self, max_length: int, draws: Draws) -> Case:
        inputs = draws.many(self.num_symbols, draws.one(max_length) + 1)
        return inputs, inputs


@register
class AlgorithmicIdentityDecimal40(AlgorithmicIdentityBinary40):
    """Copy a sequence of digits."""

    num_symbols = 10


@register
class AlgorithmicShiftDecimal40(Algorithmic):
    """Add 10 to each digit of a sequence."""

    num_symbols = 20
    dev_length = 80

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        if self.num_symbols <= 10:
            raise Error(f"Shifting by 10 needs more than 10 symbols, not {self.num_symbols}.")

    def case(self, max_length: int, draws: Draws) -> Case:
        inputs = draws.many(self.num_symbols - 10, draws.one(max_length) + 1)
        return inputs, [symbol + 10 for symbol in inputs]


@register
class AlgorithmicReverseBinary40(AlgorithmicIdentityBinary40):
    """Reverse a sequence of bits."""

    def case(self, max_length: int, draws: Draws) -> Case:
        inputs, _ = super().case(max_length, draws)
        return inputs, inputs[::-1]


@register
class AlgorithmicReverseDecimal40(AlgorithmicReverseBinary40):
    """Reverse a sequence of digits."""

    num_symbols = 10


@register
class AlgorithmicReverseBinary40Test(AlgorithmicReverseBinary40):
    """Reverse a sequence of bits; tiny, for tests."""

    train_length = dev_length = 10
    train_size, dev_size, num_shards = 1000, 100, 1


@register
class AlgorithmicReverseNlplike8k(Algorithmic):
    """Reverse a sentence of 8,000 Zipf-distributed words."""

    extra_symbols = 1  # Ranks count from 1.
    num_symbols = 8000
    train_length = dev_length = 70
    alpha: float = 1.3

    @cached_property
    def _cumulative(self) -> Any:
        weights = np.cumsum(np.arange(1, self.num_symbols + 1, dtype=np.float64) ** -self.alpha)
        return weights / weights[-1]

    def case(self, max_length: int, draws: Draws) -> Case:
        length = int(abs(draws.rng.normal(max_length / 2, max_length / 10)) + 1)
        inputs = (self._cumulative.searchsorted(draws.rng.random_sample(length)) + 1).tolist()
        return inputs, inputs[::-1]


@register
class AlgorithmicReverseNlplike32k(AlgorithmicReverseNlplike8k):
    """Reverse a sentence of 32,000 Zipf-distributed words."""

    num_symbols = 32000
    alpha = 1.05


@register
class AlgorithmicAdditionBinary40(Algorithmic):
    """Add two binary numbers, least significant digit first."""

    extra_symbols = 1
    separator: ClassVar[str] = "+"

    @property
    def encoders(self) -> dict[str, Any]:
        return dict.fromkeys(self.features, SymbolEncoder(self.num_symbols, self.separator))

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        if min(self.train_length, self.dev_length) < 3:
            raise Error("Two numbers and a separator need a length of at least 3.")
        if self.num_symbols < 2:
            raise Error("num_symbols is the base, so it must be at least 2.")

    def combine(self, a: list[int], b: list[int]) -> Iterable[int]:
        """The result's digits before carrying."""
        return map(sum, zip_longest(a, b, fillvalue=0))

    def _number(self, digits: int, draws: Draws) -> list[int]:
        if digits == 1:
            return [draws.one(self.num_symbols)]
        return [*draws.many(self.num_symbols, digits - 1), draws.one(self.num_symbols - 1) + 1]

    def case(self, max_length: int, draws: Draws) -> Case:
        first = draws.one(max_length // 2) + 1
        second = draws.one(max_length - first - 1) + 1
        a, b = self._number(first, draws), self._number(second, draws)
        base, digits, carry = self.num_symbols, [], 0
        for value in self.combine(a, b):
            carry, digit = divmod(carry + value, base)
            digits.append(digit)
        while carry:
            carry, digit = divmod(carry, base)
            digits.append(digit)
        while len(digits) > 1 and not digits[-1]:
            digits.pop()
        return [*a, base, *b], digits


@register
class AlgorithmicAdditionDecimal40(AlgorithmicAdditionBinary40):
    """Add two decimal numbers, least significant digit first."""

    num_symbols = 10


@register
class AlgorithmicMultiplicationBinary40(AlgorithmicAdditionBinary40):
    """Multiply two binary numbers, least significant digit first."""

    separator = "*"

    def combine(self, a: list[int], b: list[int]) -> Iterable[int]:
        return list(np.convolve(a, b).tolist())


@register
class AlgorithmicMultiplicationDecimal40(AlgorithmicMultiplicationBinary40):
    """Multiply two decimal numbers, least significant digit first."""

    num_symbols = 10
