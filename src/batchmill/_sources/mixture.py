"""Weighted mixtures of datasets."""

from __future__ import annotations

import copy
import math
import numbers
from collections.abc import Iterator, Mapping
from functools import reduce

import numpy as np

from .._columns.column import Array, Target, constant, joined, narrowed, offsets_of
from .._digest import digest
from .._errors import Error, one_of, whole_number
from .._files.fileset import FileSet
from .._kernels.codes import Ints
from .._planning.census import check_count
from .._schema import Feature, Schema, merge_schemas
from .dataset import Dataset
from .shares import Share, apportion

MAX_SOURCES = 4096


class Mixture(Dataset):
    def __init__(self, names: list[str], shares: list[Share]) -> None:
        self._names, self._shares, self._epoch = names, shares, 0
        self._edges = offsets_of([share.size for share in shares])
        self._origin = np.repeat(np.arange(len(shares), dtype=np.uint16), np.diff(self._edges))
        used = [share.source.schema for share in shares if share.size] or [shares[0].source.schema]
        try:
            self._schema = dict(reduce(merge_schemas, used))
            self._each: list[Schema] = [self._schema]
        except Error:
            self._schema, self._each = _union(used), [share.source.schema for share in shares]

    def __len__(self) -> int:
        return int(self._edges[-1])

    def _split(self, examples: Ints) -> Iterator[tuple[Dataset, Ints, Ints]]:
        """Each source that has some of these examples, which of them it has, and its own positions for those."""
        origins = self._origin[examples]
        order, edges = np.argsort(origins, kind="stable"), offsets_of(np.bincount(origins))
        for number in np.flatnonzero(np.diff(edges)):
            share, which = self._shares[number], order[edges[number] : edges[number + 1]]
            own = share.examples(examples[which] - self._edges[number], self._epoch)
            yield share.source._in_epoch(self._epoch), which, own

    def _lengths_of(self, name: str, feature: Feature, examples: Ints) -> Ints:
        lengths = np.zeros_like(examples)
        for source, which, own in self._split(examples):
            if name in source.schema:
                lengths[which] = source._lengths_of(name, source.schema[name], own)
        return lengths

    def _lengths(self, name: str) -> Array:
        return narrowed(self._lengths_of(name, self._schema[name], np.arange(len(self))))

    def _bounds(self, name: str) -> tuple[Array, Array]:
        lows, highs = [], []
        for share in (share for share in self._shares if share.size):
            absent = constant(0, 1)
            low, high = share.source._bounds(name) if name in share.source.schema else (absent, absent)
            lows.append(share.bound(low, np.minimum))
            highs.append(share.bound(high, np.maximum))
        return joined(lows), joined(highs)

    def _fill(self, examples: Ints, targets: Mapping[str, Target]) -> None:
        for source, which, own in self._split(examples):
            parts = {name: target.only(which) for name, target in targets.items()}
            source._fill(own, {name: part for name, part in parts.items() if part.takes.any()})

    def _fingerprint(self, thorough: bool = False) -> str:
        return digest([[share.source._fingerprint(thorough), share.size] for share in self._shares])

    def _files(self) -> list[FileSet]:
        return [files for share in self._shares if share.size for files in share.source._files()]

    def _describe(self, example: int) -> str:
        source, _, own = next(self._split(np.array([example])))
        return f"source {self._names[self._origin[example]]!r}: {source._describe(int(own[0]))}"

    def _damage(self) -> dict[str, int]:
        return {key: sum(share.source._damage()[key] for share in self._shares) for key in super()._damage()}

    def _in_epoch(self, epoch: int) -> Dataset:
        if all(share.ring is None and share.source._in_epoch(epoch) is share.source for share in self._shares):
            return self
        moved = copy.copy(self)
        moved._epoch = epoch
        return moved

    def _origins(self) -> Array | None:
        return self._origin

    def _schemas(self) -> list[Schema]:
        return self._each


def _union(schemas: list[Schema]) -> dict[str, Feature]:
    union: dict[str, Feature] = {}
    for name, feature in (item for schema in schemas for item in schema.items()):
        known = union.setdefault(name, feature)
        if bool(known.shape) != bool(feature.shape):
            raise Error(f"Feature {name!r} is a scalar in one source and a sequence in another. Rename one.")
        if known.shape[:1] != feature.shape[:1]:
            union[name] = Feature(known.dtype, (None, *known.shape[1:]))
    return union


def mix(
    sources: Mapping[str, Dataset], *, weights: Mapping[str, float] | None = None, size: int | None = None
) -> Dataset:
    """A dataset of `size` examples, by default as many as the sources have, taken from them in proportion to `weights`.

    Weights count examples, not tokens. If a source's share is three times its size, each of its examples appears
    three times in an epoch, at random places: one may come twice before another has come at all. A source with more
    examples than its share is gone through over several epochs, and no example returns in a later epoch before all
    have had their turn. Indexing shows the first epoch.

    The "source" extra numbers the sources in the order given. If their features differ, each step is from one source.
    """
    if not isinstance(sources, Mapping) or not 0 < len(sources) <= MAX_SOURCES:
        raise Error(f"mix() takes a mapping from names to datasets, with 1 to {MAX_SOURCES:,} entries.")
    for name, source in sources.items():
        if not isinstance(source, Dataset) or len(source._schemas()) > 1:
            raise Error(f"Source {name!r} must be a dataset with a length and one schema, not {source!r:.60}.")
    weights = {name: len(source) for name, source in sources.items()} if weights is None else weights
    if not isinstance(weights, Mapping):
        raise Error(f"weights= takes a mapping from the sources' names to numbers, not {weights!r:.60}.")
    for name in weights:
        one_of("source in weights", name, sources)
    for name, source in sources.items():
        weight = weights.get(name)
        if not isinstance(weight, numbers.Real) or not 0 <= float(weight) < math.inf:
            raise Error(f"Source {name!r} needs a weight of 0 or more, not {weight!r}.")
        check_count(f"Source {name!r}", len(source) if weight else 0)
        if weight and not len(source):
            raise Error(f"Source {name!r} has a weight but no examples.")
    size = sum(map(len, sources.values())) if size is None else whole_number("size", size, 0)
    check_count("The mixture", size)
    if size and not any(weights.values()):
        raise Error("All weights are 0.")
    shares = apportion(size, [weights[name] for name in sources])
    for name, share in zip(sources, shares, strict=True):
        if weights[name] and size and not share:
            raise Error(f"Source {name!r} would get none of the {size:,} examples. Raise size= or its weight.")
        if share and share % len(sources[name]) and sources[name]._in_epoch(1) is not sources[name]:
            raise Error(
                f"Source {name!r} is a mixture that changes by epoch, so part of it could be missed. "
                "Mix its sources here."
            )
    return Mixture(list(sources), [Share.of(*pair) for pair in zip(sources.values(), shares, strict=True)])
