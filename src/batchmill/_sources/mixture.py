"""Weighted mixtures of datasets."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from functools import reduce

import numpy as np

from .._columns.column import Array, Target, concatenated_compact, constant, offsets_of
from .._columns.lengths import DerivedLengths, Lengths
from .._digest import digest
from .._errors import Error
from .._kernels.codes import Ints
from .._planning.keys import key_of
from .._schema import Feature, Schema, merge_as_read, merge_schemas
from . import mixed
from .blocks import outcomes_of
from .computed import Outcome, is_computed, unbounded
from .shares import Share
from .source import Purpose, ShardedFiles, Source, files_in_any_order, lengths_of


class Mixture:
    """The sources' shares, end to end. It is a `Mixed` source, and a `Computed` one if any of them is.

    If `merge` refuses the sources' schemas, each source keeps its own.
    """

    def __init__(
        self, names: list[str], shares: list[Share], merge: Callable[[Schema, Schema], Schema] = merge_schemas
    ) -> None:
        self._names, self._shares, self._epoch = names, shares, 0
        self._edges = offsets_of([share.size for share in shares])
        self.is_computed = any(is_computed(share.source) for share in shares)
        self.unbounded = frozenset().union(*(unbounded(share.source) for share in shares))
        used = [share.source.schema for share in shares if share.size] or [shares[0].source.schema]
        try:
            self.schema = dict(reduce(merge, used))
            self._each: list[Schema] = [self.schema]
        except Error:
            self.schema, self._each = _union(used), [share.source.schema for share in shares]

    def __len__(self) -> int:
        return int(self._edges[-1])

    def _split(self, examples: Ints) -> Iterator[tuple[Source, Ints, Ints]]:
        """Each source that has some of these examples, which of them it has, and its own positions for those."""
        origins = self._origins_of(examples)
        order, edges = np.argsort(origins, kind="stable"), offsets_of(np.bincount(origins))
        for number in np.flatnonzero(np.diff(edges)):
            share, which = self._shares[number], order[edges[number] : edges[number + 1]]
            own = share.examples(examples[which] - self._edges[number], self._epoch)
            yield mixed.in_epoch(share.source, self._epoch), which, own

    def lengths(self, name: str) -> Lengths:
        def of(examples: Ints) -> Ints:
            lengths = np.zeros_like(examples)
            for source, which, own in self._split(examples):
                if name in source.schema:
                    lengths[which] = lengths_of(source, name, source.schema[name], own)
            return lengths

        return DerivedLengths(len(self), of)

    def bounds(self, name: str) -> tuple[Array, Array]:
        lows, highs = [], []
        for share in (share for share in self._shares if share.size):
            absent = constant(0, 1)
            low, high = mixed.bounds(share.source, name) if name in share.source.schema else (absent, absent)
            lows.append(share.bound(low[:], np.minimum))
            highs.append(share.bound(high[:], np.maximum))
        return concatenated_compact(lows), concatenated_compact(highs)

    def fill(self, examples: Ints, targets: Mapping[str, Target]) -> None:
        for source, which, own in self._split(examples):
            parts = {name: target.only(which) for name, target in targets.items()}
            source.fill(own, {name: part for name, part in parts.items() if part.takes.any()})

    def compute(self, examples: Ints, keys: Ints) -> list[Outcome]:
        """Each source, and each repeat of an example, gets other random numbers."""
        origins = self._origins_of(examples)
        positions, outcomes = examples - self._edges[origins], dict[int, Outcome]()
        keys = keys ^ np.array([key_of(self._names[origin]) for origin in origins], np.int64)
        for source, which, own in self._split(examples):
            repeats = positions[which] - positions[which] % len(source)
            outcomes.update(zip(which.tolist(), outcomes_of(source, own, keys[which] + repeats), strict=True))
        return [outcomes[place] for place in range(len(examples))]

    def fingerprint(self, purpose: Purpose = "state") -> str:
        return digest([[share.source.fingerprint(purpose), share.size] for share in self._shares])

    def files(self) -> list[ShardedFiles]:
        return [files for share in self._shares if share.size for files in files_in_any_order(share.source)]

    def describe(self, example: int) -> str:
        source, _, own = next(self._split(np.array([example])))
        return f"source {self._names[self._origins_of(np.array([example]))[0]]!r}: {source.describe(int(own[0]))}"

    def in_epoch(self, epoch: int) -> Source:
        if all(share.by_length is None and not mixed.changes_by_epoch(share.source) for share in self._shares):
            return self
        moved = copy.copy(self)
        moved._epoch = epoch
        return moved

    def _origins_of(self, examples: Ints) -> Array:
        return (self._edges.searchsorted(examples, "right") - 1).astype(np.uint16)

    def origins(self) -> Lengths:
        return DerivedLengths(len(self), self._origins_of)

    def schemas(self) -> list[Schema]:
        return self._each


def with_one_schema(source: Source) -> Source:
    """A mixture whose sources differ only in `raw` and integer width, at the widest. Any other source as it is.

    `mix` keeps such sources in steps of their own, as its released orders require. Some uses need one schema.
    """
    if isinstance(source, Mixture) and len(source.schemas()) > 1:
        return Mixture(source._names, source._shares, merge_as_read)
    return source


def _union(schemas: list[Schema]) -> dict[str, Feature]:
    union: dict[str, Feature] = {}
    for name, feature in (item for schema in schemas for item in schema.items()):
        known = union.setdefault(name, feature)
        if bool(known.shape) != bool(feature.shape):
            raise Error(f"Feature {name!r} is a scalar in one source and a sequence in another. Rename one.")
        if known.shape[:1] != feature.shape[:1]:
            union[name] = Feature(known.dtype, (None, *known.shape[1:]))
    return union
