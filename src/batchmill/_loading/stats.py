"""Counts of all that a loader has handed out."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .._columns.column import offsets_of
from .._kernels.codes import Ints
from .._planning.draw import Draw
from .._sources.source import Source
from .layout import Layout


def batch_counts(draw: Draw, layouts: Mapping[str, Layout], sequences: Collection[str]) -> list[list[int]]:
    """A row for each batch, as `Stats.add_batch` takes it."""
    counted = draw.shapes.form.counted
    before = np.zeros((5, len(draw) + 1), np.int64)  # each batch, and then the end
    examples, tokens, positions, step_tokens, step_positions = before
    examples += draw.bounds
    for name, layout in layouts.items():
        if name not in sequences and name != counted:
            continue
        own_tokens = offsets_of(layout.takes)[draw.bounds]
        if name in sequences:
            tokens += own_tokens
            positions += layout.edges
        if name == counted:
            step_tokens += own_tokens
            step_positions += layout.edges
    if counted is None:
        step_tokens += draw.bounds
        step_positions += offsets_of(draw.shapes.rows)
    counts: list[list[int]] = (before[:, 1:] - before[:, :-1]).T.tolist()
    return counts


class SourceTokens(NamedTuple):
    """For each example of some batches, the number of its source and its tokens."""

    origins: Ints
    tokens: Ints

    def part(self, examples: slice) -> SourceTokens:
        return SourceTokens(self.origins[examples], self.tokens[examples])


def tokens_by_source(source: Source, draw: Draw, layouts: Mapping[str, Layout]) -> SourceTokens:
    origins = source.origins()
    assert origins is not None
    counted = draw.shapes.form.counted
    tokens = layouts[counted].takes if counted else np.ones_like(draw.examples)
    return SourceTokens(origins[draw.examples], tokens)


@dataclass
class Stats:
    """`tokens` and `positions` are of all sequences, and the two with "step" of the one feature that steps count.

    The tokens of a blend's `sources` are added up a run at a time, which costs least. So the latest run is kept, and
    the count of examples tells how much of it has been handed out.
    """

    sources: list[str] = field(default_factory=list)
    batches: int = 0
    examples: int = 0
    tokens: int = 0
    positions: int = 0
    step_tokens: int = 0
    step_positions: int = 0
    skipped: int = 0
    wait_seconds: float = 0.0
    _waits: int = 0
    _sum_of_fills: float = 0.0
    _earlier_source_tokens: Ints | None = None
    _latest_run: list[SourceTokens] = field(default_factory=list)
    _examples_before_run: int = 0

    def add_batch(self, examples: int, tokens: int, positions: int, step_tokens: int, step_positions: int) -> None:
        self.batches += 1
        self.examples += examples
        self.tokens += tokens
        self.positions += positions
        self.step_tokens += step_tokens
        self.step_positions += step_positions

    def add_wait(self, seconds: float, queue_fill: float) -> None:
        self.wait_seconds += seconds
        self._waits += 1
        self._sum_of_fills += queue_fill

    def begin_run(self, source_tokens: list[SourceTokens]) -> None:
        if self.sources:
            self._earlier_source_tokens = self._source_tokens()
            self._latest_run = source_tokens
            self._examples_before_run = self.examples

    def _source_tokens(self) -> Ints:
        sums = np.zeros(len(self.sources), np.int64)
        if self._earlier_source_tokens is not None:
            sums += self._earlier_source_tokens
        handed_out = self.examples - self._examples_before_run
        for origins, tokens in self._latest_run:
            np.add.at(sums, origins[:handed_out], tokens[:handed_out])
            handed_out = max(0, handed_out - len(origins))
        return sums

    def as_dict(self) -> dict[str, float]:
        by_source = zip(self.sources, self._source_tokens().tolist(), strict=True)
        return {
            "batches": self.batches,
            "examples": self.examples,
            "tokens": self.tokens,
            "step_tokens": self.step_tokens,
            **{f"tokens/{name}": tokens for name, tokens in by_source},
            "skipped": self.skipped,
            "padding": _padding(self.tokens, self.positions),
            "step_padding": _padding(self.step_tokens, self.step_positions),
            "wait_seconds": self.wait_seconds,
            "queue_fill": self._sum_of_fills / max(1, self._waits),
        }


def _padding(tokens: int, positions: int) -> float:
    return 1 - tokens / positions if positions else 0.0
