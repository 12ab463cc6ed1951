"""What every cutter does, and the two whose items are the examples themselves."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ... import _kernels as kernels
from ..._columns.lengths import Lengths, lengths_at
from ..._kernels.codes import Ints
from ..census import Census
from ..draw import Draw


class Pieces(NamedTuple):
    """Piece i has `lengths[i]` elements of `examples[i]`, after `skips[i]`. With no `lengths`, examples are whole."""

    examples: Ints
    skips: Ints
    lengths: Ints | None


class Cutter(ABC):
    """`census` is that of its items, and `names` are the features that it cuts.

    `places` says where the cuts are, for saved states. It is empty if the items are the examples.
    """

    census: Census
    names: tuple[str, ...] = ()
    places = ""
    joins_examples = False  # whether an item may have pieces of several, so that their number in a row is not planned

    @abstractmethod
    def pieces(self, draw: Draw, whole: Census, key: int, numbers: Lengths | None) -> Draw:
        """The draw of pieces for a draw of items.

        `whole` has the examples' lengths in this epoch. `key` decides what is random about an example, together with
        its entry in `numbers`, or else its position.
        """

    @abstractmethod
    def items_in_epoch(self, whole: Census) -> Census:
        """The census of its items, where the examples have these lengths."""

    def unplanned(self, items: Ints) -> Pieces:
        """What is left for later if these items are in no step, as at the end of a generator's buffer."""
        return Pieces(np.sort(items), np.zeros_like(items), None)

    def tokens_in(self, items: Ints, planned_lengths: Ints) -> int:
        """The tokens that these items hold, where the plan counts so many for each."""
        return int(planned_lengths.sum())

    def lost_without(self, items: Ints, planned_lengths: Ints) -> tuple[int, int]:
        """The examples or pieces, and the tokens, that are lost if these items are in no step."""
        return len(items), int(planned_lengths.sum())

    @property
    def unfilled(self) -> int:
        """How many tokens fewer all its items hold than their census says."""
        return 0


class Uncut(Cutter):
    def __init__(self, census: Census) -> None:
        self.census = census

    def pieces(self, draw: Draw, whole: Census, key: int, numbers: Lengths | None) -> Draw:
        return draw

    def items_in_epoch(self, whole: Census) -> Census:
        return whole


class Cropper(Cutter):
    """Takes one window of a long example, at a place that depends only on the key and the example."""

    def __init__(self, census: Census, names: tuple[str, ...], limit: int) -> None:
        self.census = census
        self.names = names
        self._limit = limit

    def pieces(self, draw: Draw, whole: Census, key: int, numbers: Lengths | None) -> Draw:
        chances = draw.examples.copy() if numbers is None else numbers[draw.examples]
        kernels.permute(chances, 1 << 62, key)
        draw = replace(draw, chances=chances)
        if whole.is_computed:  # The places have to wait for the real lengths.
            return draw
        return cropped(draw, lengths_at(whole.lengths(self.names[0]), draw.examples), self._limit)

    def items_in_epoch(self, whole: Census) -> Census:
        return whole


def cropped(draw: Draw, lengths: Ints, limit: int) -> Draw:
    """With its `chances` turned into skips, now that the examples' lengths are known."""
    assert draw.chances is not None
    places = np.maximum(0, lengths - limit) + 1
    return replace(draw, skips=draw.chances % places, chances=None)
