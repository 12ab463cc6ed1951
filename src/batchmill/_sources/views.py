"""Views: some of a source's examples, all of them several times, or each without its last element."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from .._columns.column import Target, constant
from .._columns.lengths import DerivedLengths, Lengths, SlicedLengths, common_length, lengths_at
from .._digest import digest, digest_of_parts
from .._kernels.codes import Ints
from .._planning.census import chunks
from .._schema import Schema
from .._threads import cached_property
from . import mixed
from .blocks import outcomes_of
from .computed import Outcome, is_computed, unbounded
from .source import Purpose, ShardedFiles, Source, files_in_any_order


class View:
    """The examples of `base` at `positions`, or else all of them `times` over. It is `Mixed` or `Computed` if
    its base is.
    """

    def __init__(self, base: Source, positions: Ints | range | None, times: int = 1) -> None:
        self._base, self._positions, self._times, self.schema = base, positions, times, base.schema
        self.is_computed, self.unbounded = is_computed(base), unbounded(base)

    def __len__(self) -> int:
        return len(self._base) * self._times if self._positions is None else len(self._positions)

    def _in_base(self, examples: Ints) -> Ints:
        if isinstance(self._positions, range):
            return (self._positions.start + examples * self._positions.step) % max(1, len(self._base))
        return examples % len(self._base) if self._positions is None else self._positions.take(examples)

    def _own(self, lengths: Lengths) -> Lengths:
        if (length := common_length(lengths)) is not None:
            return constant(length, len(self))
        if isinstance(self._positions, range) and self._positions.step == 1 and self._positions.start >= 0:
            return SlicedLengths(lengths, self._positions)
        return DerivedLengths(len(self), lambda examples: lengths_at(lengths, self._in_base(examples)))

    def lengths(self, name: str) -> Lengths:
        return self._own(self._base.lengths(name))

    def fill(self, examples: Ints, targets: Mapping[str, Target]) -> None:
        self._base.fill(self._in_base(examples), targets)

    def compute(self, examples: Ints, keys: Ints) -> list[Outcome]:
        """`examples - in_base` is where an example's repeat starts, so each repeat gets other random numbers."""
        in_base = self._in_base(examples)
        return outcomes_of(self._base, in_base, keys + examples - in_base if self._positions is None else keys)

    def fingerprint(self, purpose: Purpose = "state") -> str:
        if purpose == "cache" and isinstance(own := self._positions, range):
            return digest([self._base.fingerprint(purpose), own.start, own.stop, own.step])
        return digest([self._base.fingerprint(purpose), self._times, self._chosen])

    @cached_property
    def _chosen(self) -> str | None:
        parts = (self._in_base(np.arange(part.start, part.stop)).data for part in chunks(len(self)))
        return None if self._positions is None else digest_of_parts(parts)

    def describe(self, example: int) -> str:
        return self._base.describe(int(self._in_base(np.array([example]))[0]))

    def files(self) -> Sequence[ShardedFiles]:
        return files_in_any_order(self._base)

    def in_epoch(self, epoch: int) -> Source:
        base = mixed.in_epoch(self._base, epoch)
        return self if base is self._base else View(base, self._positions, self._times)

    def bounds(self, name: str) -> tuple[Lengths, Lengths]:
        if not mixed.changes_by_epoch(self._base):
            return (self.lengths(name),) * 2
        least, greatest = mixed.bounds(self._base, name)
        return self._own(least), self._own(greatest)

    def origins(self) -> Lengths | None:
        origins = mixed.origins(self._base)
        return None if origins is None else self._own(origins)

    def schemas(self) -> list[Schema]:
        return mixed.schemas(self._base)


class Trimmed(View):
    """`base`, which is no mixture, without the last element of one feature.

    Sources fill only as many elements as they are asked for, so reporting a shorter length is all it takes.
    """

    def __init__(self, base: Source, name: str) -> None:
        super().__init__(base, None)
        self._name = name
        self.schema = {**base.schema, name: replace(base.schema[name], shape=(None, *base.schema[name].shape[1:]))}

    def lengths(self, name: str) -> Lengths:
        whole = self._base.lengths(name)
        return DerivedLengths(len(self), lambda at: np.maximum(whole[at], 1) - 1) if name == self._name else whole

    def fingerprint(self, purpose: Purpose = "state") -> str:
        return f"{self._base.fingerprint(purpose)}-{self._name}"

    def schemas(self) -> list[Schema]:
        return [self.schema]
