"""Weighted mixtures of datasets."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np

from .._columns.column import Array, Target, concatenated_compact, constant, offsets_of, ranges_of
from .._columns.lengths import DerivedLengths, Lengths
from .._digest import digest
from .._errors import Error
from .._kernels.codes import Ints
from .._planning.keys import key_of
from .._schema import Feature, Schema, merge_as_read, merge_schemas
from .._storage.fileset import FileSet
from .fetched import Fetched
from .gathering import FileSpans
from .shares import Share
from .source import MappedFunction, Provenance, Purpose, Source, refuse_windows


class _Part(NamedTuple):
    """Those in some list of a mixture's examples that come from one `source`, whose number is `origin`.

    `places` says where they are in that list, and `examples` what their positions are in the source.
    """

    origin: int
    source: Source
    places: Ints
    examples: Ints


class Mixture(Source):
    """The sources' shares, end to end. If `merge` refuses the sources' schemas, each source keeps its own."""

    def __init__(
        self, names: list[str], shares: list[Share], merge: Callable[[Schema, Schema], Schema] = merge_schemas
    ) -> None:
        self._names = names
        self._shares = shares
        self._epoch = 0
        self._edges = offsets_of([share.size for share in shares])
        self._used = [share.source for share in shares if share.size]
        self._is_computed = any(share.source.is_computed for share in shares)
        self._changes = any(share.by_length is not None or share.source.changes_by_epoch for share in shares)
        schemas = [source.schema for source in self._used] or [shares[0].source.schema]
        try:
            self.schema = dict(reduce(merge, schemas))
            self._schemas: list[Schema] = [self.schema]
        except Error:
            self.schema = _union(schemas)
            self._schemas = [share.source.schema for share in shares]

    def __len__(self) -> int:
        return int(self._edges[-1])

    def _parts(self, examples: Ints) -> Iterator[_Part]:
        """One for each source that has some of these examples."""
        origins = self._origins_of(examples)
        by_origin = np.argsort(origins, kind="stable")
        edges = offsets_of(np.bincount(origins))
        for origin in np.flatnonzero(np.diff(edges)).tolist():
            share = self._shares[origin]
            places = by_origin[edges[origin] : edges[origin + 1]]
            positions_in_share = examples[places] - self._edges[origin]
            own_examples = share.examples(positions_in_share, self._epoch)
            yield _Part(origin, share.source.in_epoch(self._epoch), places, own_examples)

    def lengths(self, name: str) -> Lengths:
        def lengths_at(examples: Ints) -> Ints:
            lengths = np.zeros_like(examples)
            for part in self._parts(examples):
                if name in part.source.schema:
                    lengths[part.places] = part.source.lengths_of(name, part.examples)
            return lengths

        return DerivedLengths(len(self), lengths_at)

    def bounds(self, name: str) -> tuple[Array, Array]:
        lows = []
        highs = []
        for share in self._shares:
            if not share.size:
                continue
            if name in share.source.schema:
                low, high = share.source.bounds(name)
            else:
                low = high = constant(0, 1)
            lows.append(share.bound(low[:], np.minimum))
            highs.append(share.bound(high[:], np.maximum))
        return concatenated_compact(lows), concatenated_compact(highs)

    def fetch(self, examples: Ints, keys: Ints | None) -> Fetched:
        parts = []
        for part in self._parts(examples):
            own_keys = None
            if keys is not None:  # Each source, and each repeat of an example, gets other random numbers.
                positions = examples[part.places] - self._edges[part.origin]
                repeat_starts = positions - positions % len(part.source)
                own_keys = (keys[part.places] ^ key_of(self._names[part.origin])) + repeat_starts
            parts.append((part.places, part.source.fetch(part.examples, own_keys)))
        return _Interleaved(len(examples), parts)

    def fingerprint(self, purpose: Purpose = "state") -> str:
        return digest([[share.source.fingerprint(purpose), share.size] for share in self._shares])

    def describe(self, example: int) -> str:
        (part,) = self._parts(np.array([example]))
        return f"source {self._names[part.origin]!r}: {part.source.describe(int(part.examples[0]))}"

    def file_sets(self) -> list[FileSet]:
        return [files for source in self._used for files in source.file_sets()]

    def windows(self) -> None:
        for source in self._used:
            refuse_windows(source)

    def provenance(self) -> list[Provenance]:
        return [each for source in self._used for each in source.provenance()]

    @property
    def is_computed(self) -> bool:
        return self._is_computed

    def functions(self) -> list[MappedFunction]:
        return [each for source in self._used for each in source.functions()]

    @property
    def has_exact_lengths(self) -> bool:
        return all(share.source.has_exact_lengths for share in self._shares)

    @property
    def copying_depth(self) -> int:
        return max(share.source.copying_depth for share in self._shares)

    @property
    def unbounded(self) -> frozenset[str]:
        return frozenset().union(*(share.source.unbounded for share in self._shares))

    def in_epoch(self, epoch: int) -> Source:
        if not self._changes:
            return self
        moved = copy.copy(self)
        moved._epoch = epoch
        return moved

    def _origins_of(self, examples: Ints) -> Array:
        return ranges_of(self._edges, examples).astype(np.uint16)

    def origins(self) -> Lengths:
        return DerivedLengths(len(self), self._origins_of)

    def schemas(self) -> list[Schema]:
        return self._schemas


class _Interleaved(Fetched):
    """`count` examples. Each of the `parts` has the places of some among them, and those examples."""

    def __init__(self, count: int, parts: list[tuple[Ints, Fetched]]) -> None:
        self._count = count
        self._parts = parts
        self.errors = {}
        for places, fetched in parts:
            for place_in_part, error in fetched.errors.items():
                self.errors[int(places[place_in_part])] = error

    def lengths(self, name: str) -> Ints:
        lengths = np.empty(self._count, np.int64)
        for places, fetched in self._parts:
            lengths[places] = fetched.lengths(name)
        return lengths

    def fill(self, targets: Mapping[str, Target]) -> None:
        for places, fetched in self._parts:
            own = {name: target.only(places) for name, target in targets.items()}
            fetched.fill({name: target for name, target in own.items() if target.takes.any()})

    def spans(self, name: str, takes: Ints, skips: Ints | None) -> list[FileSpans] | None:
        found = []
        for places, fetched in self._parts:
            own = fetched.spans(name, takes[places], None if skips is None else skips[places])
            if own is None:
                return None
            found += [each._replace(places=places[each.places]) for each in own]
        return found

    def string_bytes(self, name: str) -> Ints:
        sizes = np.empty(self._count, np.int64)
        for places, fetched in self._parts:
            sizes[places] = fetched.string_bytes(name)
        return sizes


def with_one_schema(source: Source) -> Source:
    """A mixture whose sources differ only in `raw` and integer width, at the widest. Any other source as it is.

    `mix` keeps such sources in steps of their own, as its released orders require. Some uses need one schema.
    """
    if isinstance(source, Mixture) and len(source.schemas()) > 1:
        return Mixture(source._names, source._shares, merge_as_read)
    return source


def _union(schemas: list[Schema]) -> dict[str, Feature]:
    """Every feature of any of them. One whose lengths differ between them counts as varying."""
    union: dict[str, Feature] = {}
    for schema in schemas:
        for name, feature in schema.items():
            known = union.setdefault(name, feature)
            if bool(known.shape) != bool(feature.shape):
                raise Error(f"Feature {name!r} is a scalar in one source and a sequence in another. Rename one.")
            if known.shape[:1] != feature.shape[:1]:
                union[name] = Feature(known.dtype, (None, *known.shape[1:]))
    return union
