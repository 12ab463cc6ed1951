"""Deciding how each stored feature is read: its dtype, its shape, and each record's length."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..._columns.column import Array, compact, constant, offsets_of
from ..._columns.conforming import wrong_size
from ..._columns.lengths import SparseLengths
from ..._columns.nested import columns_named
from ..._digest import digest
from ..._errors import Error, one_of
from ..._kernels import codes
from ..._schema import Feature, Schema, array_dtype, element_values, fixed_length, is_text, is_variable
from ..container import is_rare
from ..joined_tables import joined_table
from .index import Index
from .names import Key

KIND_NAMES = {codes.NO_KIND: "empty", codes.BYTES: "bytes", codes.FLOAT: "float", codes.INT64: "int64"}
_DTYPES = {codes.NO_KIND: "int64", codes.BYTES: "bytes", codes.FLOAT: "float32", codes.INT64: "int64"}


@dataclass(frozen=True)
class Field:
    """A feature of a dataset, and where it comes from.

    It is decoded as `feature`, and then converted if it is `presented` as another dtype. `lengths` are the stored
    steps, 0 where a default stands in.

    `width` is that of a feature list's steps if they are alike, and else 0. Where they differ the list reads flat, and
    a companion marked `widths` has each step's.
    """

    key: Key
    kind: int
    feature: Feature
    presented: Feature
    lengths: Array | SparseLengths
    width: int
    widths: bool


class Catalogue:
    """The features found in the indexes of a dataset's shards. `describe` names a record in errors."""

    def __init__(self, indexes: list[Index], describe: Callable[[int], str], store_key: str | None = None) -> None:
        self._indexes = indexes
        self._describe = describe
        self._store_key = store_key
        self._firsts = offsets_of([len(index) for index in indexes]).tolist()
        self._holders: dict[Key, list[tuple[int, Index]]] = {}  # the indexes that have each key, with their numbers
        for number, index in enumerate(indexes):
            for key in index.features:
                self._holders.setdefault(key, []).append((number, index))
        keys = sorted(self._holders)
        self.names: dict[str, tuple[Key, bool]] = {key.name: (key, False) for key in keys if not key.is_list}
        taken = {key.name for key in keys}
        for key in (key for key in keys if key.is_list):
            name = _unused(key.name + "_steps", taken) if key.name in self.names else key.name
            self.names[name] = key, False
            if not self._width(key):
                self.names[_unused(name + "_widths", taken)] = key, True

    def _width(self, key: Key) -> int:
        widths = {index.features[key].width for _, index in self._holders.get(key, [])} - {None}
        return 0 if len(widths) > 1 else next(iter(widths), 1) or 0

    def _kind(self, key: Key) -> int:
        found = []
        for number, index in self._holders.get(key, []):
            stored = index.features[key]
            empty = not stored.counts.any()
            found += [(empty, self._firsts[number] + record, kind) for kind, record in stored.kinds.items()]
        found.sort()
        kind = found[0][2] if found else codes.NO_KIND
        for empty, record, other in found:
            if other == codes.MIXED:
                raise Error(f"{self._describe(record)}: the steps of feature {key.name!r} differ in kind.")
            if other != kind and not empty:
                raise Error(
                    f"{self._describe(record)}: feature {key.name!r} is {KIND_NAMES[other]} here, but "
                    f"{KIND_NAMES[kind]} in earlier records. Leave it out with columns= to read the rest."
                )
        return kind

    def per_record(self, key: Key, sizes: bool) -> Array | SparseLengths:
        found = [(number, index.features[key]) for number, index in self._holders.get(key, [])]
        if is_rare(sum(stored.present for _, stored in found), self._firsts[-1]):
            positions = [np.zeros(0, np.int64)]
            values = [np.zeros(0, np.uint8)]
            for number, stored in found:
                own = stored.sizes if sizes else stored.counts
                kept = np.flatnonzero(own)
                records = kept if stored.records is None else stored.records[kept].astype(np.int64)
                positions.append(self._firsts[number] + records)
                values.append(own[kept])
            return SparseLengths(self._firsts[-1], np.concatenate(positions), np.concatenate(values))
        parts = [constant(0, len(index)) for index in self._indexes]
        for number, stored in found:
            own = stored.sizes if sizes else stored.counts
            parts[number] = own if stored.records is None else SparseLengths(len(parts[number]), stored.records, own)[:]
        return joined_table(self._store_key and digest([self._store_key, key, sizes]), parts)

    def field(self, name: str, feature: Feature | None = None) -> Field:
        """Read `name` as `feature`, or else as the list that is stored."""
        key, widths = self.names.get(name, (Key(name), False))
        kind = codes.INT64 if widths else self._kind(key)
        width = self._width(key) if key.is_list else 0
        if feature is None:
            feature = Feature(_DTYPES[kind], (None, width) if width else (None,))
        as_text = feature.raw or is_text(feature)
        wrong_kind = as_text != (kind == codes.BYTES) or (kind == codes.FLOAT and feature.dtype[0] not in "fc")
        if (wrong_kind and self.per_record(key, widths)[:].any()) or (feature.raw and key.is_list):
            advice = " Numbers stored as bytes need raw=True." if kind == codes.BYTES and not as_text else ""
            where = self._describe(int((self.per_record(key, widths)[:] > 0).argmax()))
            raise Error(f"{where}: feature {name!r} holds {KIND_NAMES[kind]} values, not {feature}.{advice}")
        stored_items = self.per_record(key, sizes=widths or feature.raw)
        lengths = self._checked_lengths(name, feature, stored_items)
        return Field(key, codes.NO_KIND if wrong_kind else kind, feature, feature, lengths, width, widths)

    def _checked_lengths(self, name: str, feature: Feature, stored: Array | SparseLengths) -> Array | SparseLengths:
        """Each record's steps, given its values or, for a raw feature, its bytes."""
        unit = array_dtype(feature).itemsize if feature.raw else 1
        step = element_values(feature) * unit
        if isinstance(stored, SparseLengths) and is_variable(feature) and not (stored.values % np.int64(step)).any():
            return replace(stored, values=compact(stored.values // np.int64(step)))
        items = stored[:]
        if (wrong := wrong_size(items, feature, unit)) is not None:
            advice = " Give it a default, or a variable length." if items[wrong] == 0 else ""
            raise Error(
                f"{self._describe(wrong)}: feature {name!r} has {items[wrong]:,} "
                f"{'bytes' if feature.raw else 'values'}, which do not make {feature}.{advice}"
            )
        if fixed_length(feature) is not None and feature.default is None:
            return constant(fixed_length(feature) or 0, len(items))
        return items if step == 1 else compact(items // np.int64(step))

    def fields(self, written: Schema, declared: Schema, columns: Sequence[str] | None) -> dict[str, Field]:
        """The chosen features, as the user `declared` them, or else as they were `written`."""
        known = dict.fromkeys([*written, *self.names])
        for name, feature in declared.items():
            if feature.default is None and self._firsts[-1] and name not in known:
                one_of("feature", name, known)
        known |= dict.fromkeys(declared)
        chosen = list(known) if columns is None else columns
        if known and columns is not None:
            chosen = columns_named(columns, known)
        return {name: self._as_declared(name, written.get(name), declared.get(name)) for name in chosen}

    def _as_declared(self, name: str, written: Feature | None, declared: Feature | None) -> Field:
        """Where the stored bits depend on the dtype that was written, they are decoded as that and then converted."""
        if written is None or declared is None or is_text(written) or is_text(declared):
            return self.field(name, declared or written)
        if declared.raw and declared.dtype != written.dtype:
            raise Error(f"Feature {name!r} was written as {written.dtype}. To convert it, leave out raw=True.")
        are_times = {array_dtype(written).kind, array_dtype(declared).kind} <= {"m", "M"}
        if not (written.raw or are_times or "uint64" in (written.dtype, declared.dtype)):
            return self.field(name, declared)
        return replace(self.field(name, replace(declared, dtype=written.dtype, raw=written.raw)), presented=declared)


def _unused(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    taken.add(name)
    return name
